//! The few text operations on which the roles must agree.

use sha2::{Digest, Sha256};

/// Collapses each run of white space to one space, and trims the ends.
pub fn fold(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// At most `bytes` of `text`, ending in `…` if it was cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!(
        "{}…",
        &text[..text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()))]
    )
}

/// Returns about `bytes` bytes of `text`, taken from both ends, because a program's output usually says first what is
/// being run, and last what went wrong.
pub fn clip_middle(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(bytes / 2);
    let tail = text.ceil_char_boundary(text.len() - bytes / 2);
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}

pub(crate) fn was_clipped(text: &str) -> bool {
    text.contains(" bytes left out]\n")
}

/// Returns the SHA-256, in hex, of a list of texts. Each text is hashed with its length, so that `["ab", "c"]` and
/// `["a", "bc"]` have different hashes.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(hasher.finalize())
}

/// Quotes a text, so that a shell takes the text as one word whatever characters it has.
pub fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Writes a number with its noun, such as `1 file`, `2 files` or `2 passes`.
pub fn count(number: usize, noun: &str) -> String {
    match number {
        1 => format!("1 {noun}"),
        _ if noun.ends_with('s') => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// Names the first few items, such as `a, b, c and 2 more`.
pub fn name_some(names: &[String]) -> String {
    const NAMED_MAX: usize = 3;
    let named = names[..names.len().min(NAMED_MAX)].join(", ");
    match names.len().saturating_sub(NAMED_MAX) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_never_splits_a_character() {
        for bytes in 3..12 {
            assert!(clip("パンパンパン", bytes).len() <= bytes);
            assert!(clip_middle("パンパンパン", bytes).contains("left out"));
        }
        assert_eq!(clip("short", 5), "short");
    }

    #[test]
    fn digests_tell_where_parts_end() {
        assert_ne!(digest(["ab", "c"]), digest(["a", "bc"]));
    }
}
