//! A coordinator's reply: one byte that says what it is, and then its content.

use bytes::Bytes;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Frame {
    /// Another part follows.
    Part(Bytes),
    Last(Bytes),
    /// There is no answer yet. Ask again.
    Pending,
    /// This coordinator cannot answer now, and another may.
    Busy,
    Refusal(String),
}

impl Frame {
    pub(crate) fn encode(&self) -> Bytes {
        let (tag, content): (u8, &[u8]) = match self {
            Self::Part(bytes) => (b'+', bytes),
            Self::Last(bytes) => (b'.', bytes),
            Self::Pending => (b'~', &[]),
            Self::Busy => (b'?', &[]),
            Self::Refusal(why) => (b'!', why.as_bytes()),
        };
        [&[tag], content].concat().into()
    }

    pub(crate) fn decode(bytes: &Bytes) -> Self {
        match bytes.first() {
            Some(b'+') => Self::Part(bytes.slice(1..)),
            Some(b'.') => Self::Last(bytes.slice(1..)),
            Some(b'~') => Self::Pending,
            Some(b'!') => Self::Refusal(String::from_utf8_lossy(&bytes[1..]).into_owned()),
            _ => Self::Busy,
        }
    }
}
