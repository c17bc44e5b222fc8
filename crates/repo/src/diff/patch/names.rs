//! File names in the headers of a patch.

/// Undoes git's C-style quoting. A name without quotes is returned as it is.
pub(super) fn unquote(name: &str) -> String {
    let Some(quoted) = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else { return name.to_owned() };
    let mut bytes = Vec::new();
    let mut rest = quoted.as_bytes();
    loop {
        let (byte, after) = match rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', after @ ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), after)
            }
            [b'\\', letter, after @ ..] => {
                (b"abtnvfr".iter().position(|known| known == letter).map_or(*letter, |index| 7 + index as u8), after)
            }
            [byte, after @ ..] => (*byte, after),
        };
        bytes.push(byte);
        rest = after;
    }
}

/// The one path that two names stand for, and whether they carry a prefix.
pub(super) fn common_path(old: &str, new: &str) -> Option<(String, bool)> {
    if old == new {
        return Some((new.to_owned(), false));
    }
    let (old, new) = (old.split_once('/')?.1, new.split_once('/')?.1);
    (old == new).then(|| (new.to_owned(), true))
}

/// Splits what follows `diff --git `. Names may hold spaces, so the split is where both halves mean one path.
pub(super) fn git_path(names: &str) -> Option<(String, bool)> {
    const NAMES_BYTES_MAX: usize = 16 * 1024;
    if names.len() > NAMES_BYTES_MAX {
        return None;
    }
    let halves = names.match_indices(' ').map(|(at, _)| (unquote(&names[..at]), unquote(&names[at + 1..])));
    halves.into_iter().find_map(|(old, new)| common_path(&old, &new))
}

/// The name in a `---` or `+++` line, and whether the file exists on that side.
pub(super) fn marked_name(rest: &str) -> (String, bool) {
    let (name, date) = rest.split_once('\t').unwrap_or((rest, ""));
    // `diff -N` dates an absent file at the epoch, in the local time zone.
    let at_epoch = ["1970-01-01 ", "1969-12-31 "].iter().any(|day| date.starts_with(day));
    (unquote(name.trim_end()), name != "/dev/null" && !at_epoch)
}

/// The path for a pair of `---` and `+++` names.
pub(super) fn plain_path(old: &str, new: &str) -> (String, bool) {
    common_path(old, new).unwrap_or_else(|| {
        let name = if new == "/dev/null" { old } else { new };
        match name.strip_prefix("a/").or(name.strip_prefix("b/")) {
            Some(path) => (path.to_owned(), true),
            None => (name.to_owned(), false),
        }
    })
}
