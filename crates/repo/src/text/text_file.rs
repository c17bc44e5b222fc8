//! Reads the files that users write, as their editors and shells really save them.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;

use encoding_rs::{UTF_16BE, UTF_16LE};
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
    match Wide::of(bytes) {
        Some(wide) => Cow::Owned(wide.decode(bytes)),
        None => Cow::Borrowed(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)),
    }
}

/// The form of UTF-16 that a file is in.
#[derive(Debug, Clone, Copy)]
pub struct Wide {
    is_big_endian: bool,
    has_mark: bool,
}

impl Wide {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let (is_big_endian, has_mark) = match bytes {
            [0xff, 0xfe, ..] => (false, true),
            [0xfe, 0xff, ..] => (true, true),
            [1..=127, 0, 1..=127, 0, ..] => (false, false),
            [0, 1..=127, 0, 1..=127, ..] => (true, false),
            _ => return None,
        };
        Some(Self { is_big_endian, has_mark })
    }

    /// To UTF-8, with no mark.
    pub fn decode(self, bytes: &[u8]) -> Vec<u8> {
        let encoding = if self.is_big_endian { UTF_16BE } else { UTF_16LE };
        encoding.decode_with_bom_removal(bytes).0.into_owned().into_bytes()
    }

    pub fn encode(self, text: &[u8]) -> Vec<u8> {
        let order = if self.is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
        let mark = self.has_mark.then_some(0xfeff);
        mark.into_iter().chain(String::from_utf8_lossy(text).encode_utf16()).flat_map(order).collect()
    }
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
