//! Reads the file names in the headers of a patch.

/// The path that the header of a section names.
pub(super) struct HeaderPath {
    pub(super) path: String,
    pub(super) prefixes: Prefixes,
}

/// What stands before the path in the two names of a header.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Prefixes {
    None,
    /// Each name starts with one directory, such as `a/`.
    Directory,
    /// The prefixes have any other form, such as `src://` and `dst://`.
    Other,
}

impl Prefixes {
    fn of(old: &str, new: &str) -> Self {
        let is_directory = |prefix: &str| prefix.split_once('/').is_some_and(|(_, rest)| rest.is_empty());
        if old.is_empty() && new.is_empty() {
            Self::None
        } else if is_directory(old) && is_directory(new) {
            Self::Directory
        } else {
            Self::Other
        }
    }

    /// Returns the prefixes of the names after `diff --git `, for a file that was renamed or copied.
    pub(super) fn of_move(names: &str, from: &str, to: &str) -> Self {
        let prefixes = |(old, new): (String, String)| Some(Self::of(old.strip_suffix(from)?, new.strip_suffix(to)?));
        halves(names).find_map(prefixes).unwrap_or(Self::Directory)
    }
}

/// The name in a `---` or `+++` line.
pub(super) struct MarkedName {
    pub(super) name: String,
    /// Whether the file exists on that side.
    pub(super) exists: bool,
}

/// Undoes git's C-style quoting. A name without quotes is returned as it is.
pub(super) fn unquote(name: &str) -> String {
    let Some(quoted) = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return name.to_owned();
    };
    let mut bytes = Vec::new();
    let mut rest = quoted.as_bytes();
    loop {
        let (byte, after) = match rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                after @ ..,
            ] => ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), after),
            [b'\\', letter, after @ ..] => (
                b"abtnvfr"
                    .iter()
                    .position(|known| known == letter)
                    .map_or(*letter, |index| 7 + index as u8),
                after,
            ),
            [byte, after @ ..] => (*byte, after),
        };
        bytes.push(byte);
        rest = after;
    }
}

/// Quotes a name as git does, if the name could be misread without quotes.
pub(super) fn quote(name: &str) -> String {
    let needs_escape = |character: char| character.is_ascii_control() || matches!(character, '"' | '\\');
    if !name.contains(needs_escape) && !name.contains(' ') {
        return name.to_owned();
    }
    let escape = |character: char| match needs_escape(character) {
        true => format!("\\{:03o}", u32::from(character)),
        false => character.to_string(),
    };
    format!("\"{}\"", name.chars().map(escape).collect::<String>())
}

/// Returns the longest path that both names end in, with the prefix of each. A prefix ends in a slash or a colon.
fn split_prefixes<'a>(old: &'a str, new: &'a str) -> Option<(&'a str, [&'a str; 2])> {
    if let Some((old_path, new_path)) = old.strip_prefix("a/").zip(new.strip_prefix("b/")) {
        return (old_path == new_path).then_some((new_path, ["a/", "b/"]));
    }
    if old == new {
        return Some((new, ["", ""]));
    }
    let pairs = old.bytes().rev().zip(new.bytes().rev());
    let shared = pairs.take_while(|(one, other)| one == other).count();
    let is_prefix = |text: &str| text.is_empty() || text.ends_with(['/', ':']);
    (1..=shared).rev().find_map(|length| {
        let (old_prefix, _) = old.split_at_checked(old.len() - length)?;
        let (new_prefix, path) = new.split_at_checked(new.len() - length)?;
        let is_split = is_prefix(old_prefix) && is_prefix(new_prefix) && !path.starts_with('/');
        is_split.then_some((path, [old_prefix, new_prefix]))
    })
}

fn header_path((path, [old, new]): (&str, [&str; 2])) -> HeaderPath {
    HeaderPath {
        path: path.to_owned(),
        prefixes: Prefixes::of(old, new),
    }
}

/// Returns each way to split the text after `diff --git ` into two names. A name may contain spaces.
fn halves(names: &str) -> impl Iterator<Item = (String, String)> {
    const NAMES_BYTES_MAX: usize = 16 * 1024;
    let names = if names.len() > NAMES_BYTES_MAX { "" } else { names };
    names
        .match_indices(' ')
        .map(|(at, _)| (unquote(&names[..at]), unquote(&names[at + 1..])))
}

/// Reads the path from the two names that follow `diff --git `. The split that gives the longest path is the right one.
pub(super) fn git_path(names: &str) -> Option<HeaderPath> {
    let paths = halves(names).filter_map(|(old, new)| split_prefixes(&old, &new).map(header_path));
    paths.max_by_key(|header| header.path.len())
}

/// Parses what follows `--- ` or `+++ `.
pub(super) fn marked_name(rest: &str) -> MarkedName {
    let (name, date) = rest.split_once('\t').unwrap_or((rest, ""));
    // `diff -N` dates an absent file at the epoch, in the local time zone.
    let at_epoch = ["1970-01-01 ", "1969-12-31 "].iter().any(|day| date.starts_with(day));
    MarkedName {
        name: unquote(name.trim_end()),
        exists: name != "/dev/null" && !at_epoch,
    }
}

/// Returns the path for a pair of `---` and `+++` names.
pub(super) fn plain_path(old: &str, new: &str) -> HeaderPath {
    // `diff` also compares files that share only their name, such as `/tmp/util.py` and `src/lib/util.py`. So two
    // prefixes count only if they differ in no more than one part, as `/tmp/old/` and `/tmp/new/` do.
    let are_twins = |[old, new]: [&str; 2]| {
        let differences = old.split('/').zip(new.split('/')).filter(|(one, other)| one != other);
        old.matches('/').count() == new.matches('/').count() && differences.count() <= 1
    };
    let shared = split_prefixes(old, new).filter(|(_, prefixes)| are_twins(*prefixes));
    header_path(shared.unwrap_or_else(|| {
        let name = if new == "/dev/null" { old } else { new };
        let after_scheme = || name.split_once("://").map(|(_, path)| path);
        let path = name.strip_prefix("a/").or(name.strip_prefix("b/"));
        let path = path.or_else(after_scheme).unwrap_or(name);
        let prefix = &name[..name.len() - path.len()];
        (path, [prefix, prefix])
    }))
}
