//! Reads the file names in the headers of a patch.

/// The path that the header of a section names.
pub(super) struct HeaderPath {
    pub(super) path: String,
    /// Whether the header's names start with a directory, such as `a/`, that is not part of the path.
    pub(super) prefixed: bool,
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

/// Returns the one path that two names stand for.
pub(super) fn common_path(old: &str, new: &str) -> Option<HeaderPath> {
    if old == new {
        return Some(HeaderPath {
            path: new.to_owned(),
            prefixed: false,
        });
    }
    let (_, old) = old.split_once('/')?;
    let (_, new) = new.split_once('/')?;
    if old == new {
        Some(HeaderPath {
            path: new.to_owned(),
            prefixed: true,
        })
    } else {
        None
    }
}

/// Reads the path from the two names that follow `diff --git `. A name may contain spaces, so the text is split at the
/// first space at which both halves name the same path.
pub(super) fn git_path(names: &str) -> Option<HeaderPath> {
    const NAMES_BYTES_MAX: usize = 16 * 1024;
    if names.len() > NAMES_BYTES_MAX {
        return None;
    }
    let halves = names
        .match_indices(' ')
        .map(|(at, _)| (unquote(&names[..at]), unquote(&names[at + 1..])));
    halves.into_iter().find_map(|(old, new)| common_path(&old, &new))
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
    common_path(old, new).unwrap_or_else(|| {
        let name = if new == "/dev/null" { old } else { new };
        match name.strip_prefix("a/").or(name.strip_prefix("b/")) {
            Some(path) => HeaderPath {
                path: path.to_owned(),
                prefixed: true,
            },
            None => HeaderPath {
                path: name.to_owned(),
                prefixed: false,
            },
        }
    })
}
