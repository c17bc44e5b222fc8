//! Turns the bytes of a file into text. Code that needs to know a file's encoding asks [`decode`].

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The text of a file, with the bytes and the encoding that the text came from.
#[derive(Debug)]
pub struct Text<'a> {
    bytes: &'a [u8],
    string: Cow<'a, str>,
    encoding: &'static Encoding,
    /// Whether a byte order mark overruled the default encoding. The mark of a UTF-16 file always does.
    is_chosen_by_mark: bool,
}

/// Decodes bytes in the encoding that their byte order mark names, or else in a default one. The mark is removed.
pub fn decode(bytes: &[u8]) -> Text<'_> {
    // The default is guessed from the bytes only because the first release reads two encodings that have no mark:
    // UTF-16 that starts with two ASCII characters, and Windows-1252.
    let default = match bytes {
        [1..=127, 0, 1..=127, 0, ..] => UTF_16LE,
        [0, 1..=127, 0, 1..=127, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_err() => WINDOWS_1252,
        _ => UTF_8,
    };
    let (string, encoding, _) = default.decode(bytes);
    Text {
        bytes,
        string,
        encoding,
        is_chosen_by_mark: encoding != default,
    }
}

impl Text<'_> {
    pub fn as_str(&self) -> &str {
        &self.string
    }

    pub(crate) fn is_utf_16(&self) -> bool {
        self.encoding == UTF_16LE || self.encoding == UTF_16BE
    }

    pub(crate) fn is_windows_1252(&self) -> bool {
        self.encoding == WINDOWS_1252
    }

    /// Whether the file has the mark of UTF-8 but is not valid UTF-8, so that the text has replacement characters.
    pub(crate) fn is_damaged_utf_8(&self) -> bool {
        self.encoding == UTF_8 && self.is_chosen_by_mark
    }

    /// Returns the bytes that git compares: a UTF-16 file as UTF-8, and any other file as it is, even with its mark.
    pub(crate) fn bytes_for_diff(&self) -> &[u8] {
        if self.is_utf_16() {
            self.string.as_bytes()
        } else {
            self.bytes
        }
    }

    /// Returns the bytes that `git apply` needs of a patch: those of [`Self::bytes_for_diff`], without the mark.
    pub(crate) fn bytes_for_apply(&self) -> &[u8] {
        if self.is_windows_1252() {
            self.bytes
        } else if self.is_damaged_utf_8() {
            &self.bytes[BYTE_ORDER_MARK.len()..]
        } else {
            self.string.as_bytes()
        }
    }

    /// Returns the encoder that writes edited text back in the form of this file. Returns None unless the file is
    /// UTF-16, since other files are edited in their own bytes.
    pub fn encoder(&self) -> Option<Utf16Encoder> {
        let encoder = Utf16Encoder {
            encoding: self.encoding,
            has_mark: self.is_chosen_by_mark,
        };
        self.is_utf_16().then_some(encoder)
    }
}

/// Writes UTF-16 with the byte order and the mark of a decoded file. `encoding_rs` reads UTF-16 but cannot write it.
#[derive(Debug, Clone, Copy)]
pub struct Utf16Encoder {
    encoding: &'static Encoding,
    has_mark: bool,
}

impl Utf16Encoder {
    pub fn encode(self, utf_8: &[u8]) -> Vec<u8> {
        let to_bytes = if self.encoding == UTF_16BE {
            u16::to_be_bytes
        } else {
            u16::to_le_bytes
        };
        let mark = if self.has_mark { BYTE_ORDER_MARK } else { "" };
        let text = String::from_utf8_lossy(utf_8);
        mark.encode_utf16()
            .chain(text.encode_utf16())
            .flat_map(to_bytes)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf_16_is_written_back_with_its_byte_order_and_its_mark() {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            for saved in ["café\r\n", "\u{feff}café\r\n"] {
                let bytes: Vec<u8> = saved.encode_utf16().flat_map(to_bytes).collect();
                let text = decode(&bytes);
                assert_eq!(text.as_str(), "café\r\n");
                assert_eq!(text.bytes_for_diff(), "café\r\n".as_bytes());
                assert_eq!(text.encoder().unwrap().encode(text.as_str().as_bytes()), bytes);
            }
        }
    }

    #[test]
    fn other_files_keep_their_bytes_for_git() {
        for content in ["café".as_bytes(), &b"caf\xe9"[..]] {
            for mark in ["", BYTE_ORDER_MARK] {
                let bytes = [mark.as_bytes(), content].concat();
                let text = decode(&bytes);
                assert_eq!(text.bytes_for_diff(), bytes);
                assert_eq!(text.bytes_for_apply(), content);
                assert!(text.encoder().is_none());
            }
        }
    }
}
