//! Reads the files that users write, as their editors and shells really save them.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use prosecute_protocol::limits::{KIB, MIB};
use regex::bytes::Regex;

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("cannot read {name}: {source}; check the path and its permissions")]
    Unreadable { name: String, source: io::Error },
    #[error("{name} is over the limit of {}; make it smaller", in_words(*limit))]
    TooLarge { name: String, limit: usize },
    #[error("{0} is not text; save it as UTF-8")]
    NotText(String),
    #[error("{0} is a symbolic link, which is not followed; put the file itself there")]
    Link(String),
}

fn in_words(bytes: usize) -> String {
    if bytes < MIB { format!("{} KiB", bytes / KIB) } else { format!("{} MiB", bytes / MIB) }
}

pub fn read(path: &Path, limit: usize) -> Result<String, TextError> {
    decode(&read_bytes(path, limit)?, &path.display().to_string())
}

pub(crate) fn read_bytes(path: &Path, limit: usize) -> Result<Vec<u8>, TextError> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|source| TextError::Unreadable { name: name.clone(), source })?;
    read_from(file, &name, limit)
}

pub(crate) fn read_from(reader: impl Read, name: &str, limit: usize) -> Result<Vec<u8>, TextError> {
    let mut bytes = Vec::new();
    let read = reader.take(limit as u64 + 1).read_to_end(&mut bytes);
    match read.map_err(|source| TextError::Unreadable { name: name.to_owned(), source })? {
        length if length > limit => Err(TextError::TooLarge { name: name.to_owned(), limit }),
        _ => Ok(bytes),
    }
}

/// Text with `\n` line ends. What is not UTF-8 or UTF-16 is taken for Windows-1252.
pub(crate) fn decode(bytes: &[u8], name: &str) -> Result<String, TextError> {
    let bytes = without_wide_encoding(bytes);
    if bytes.contains(&0) {
        return Err(TextError::NotText(name.to_owned()));
    }
    let text = str::from_utf8(&bytes).map_or_else(|_| encoding_rs::WINDOWS_1252.decode(&bytes).0, Cow::Borrowed);
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// For what was saved from a terminal.
pub(crate) fn without_colours(bytes: &[u8]) -> Cow<'_, [u8]> {
    static COLOUR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").expect("a fixed pattern"));
    COLOUR.replace_all(bytes, &b""[..])
}

/// Drops a byte order mark and turns UTF-16 into UTF-8. Other bytes stay as they are.
pub(crate) fn without_wide_encoding(bytes: &[u8]) -> Cow<'_, [u8]> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or(match bytes {
        [1..=127, 0, 1..=127, 0, ..] => (UTF_16LE, 0),
        [0, 1..=127, 0, 1..=127, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    });
    if encoding == UTF_8 {
        return Cow::Borrowed(&bytes[mark..]);
    }
    Cow::Owned(encoding.decode_without_bom_handling(&bytes[mark..]).0.into_owned().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_common_encoding_gives_the_same_text() {
        let utf16 = |to_bytes: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(to_bytes).collect();
        let saved: [Vec<u8>; 7] = [
            "\u{feff}\u{feff}café\n".into(),
            "café\n".into(),
            "\u{feff}café\r\n".into(),
            b"caf\xe9\r".to_vec(),
            utf16(u16::to_le_bytes, "\u{feff}café\r\n"),
            utf16(u16::to_be_bytes, "\u{feff}café\n"),
            utf16(u16::to_le_bytes, "café\n"),
        ];
        for bytes in saved {
            assert_eq!(decode(&bytes, "spec").unwrap(), "café\n", "{bytes:?}");
        }
        assert!(matches!(decode(b"%PDF\0\0\x01", "spec"), Err(TextError::NotText(_))));
    }

    #[test]
    fn an_endless_input_is_refused() {
        assert!(matches!(read_from(io::repeat(b'x'), "stdin", 2048), Err(TextError::TooLarge { .. })));
    }
}
