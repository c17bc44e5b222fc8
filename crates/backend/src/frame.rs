//! The wire format of a coordinator's reply: a tag of one byte, followed by the content.

use bytes::Bytes;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Frame {
    /// A part of the reply. More parts follow, and each must be requested.
    Part(Bytes),
    /// The last or only part of the reply.
    Last(Bytes),
    /// There is no answer yet, so the request should be repeated.
    Pending,
    /// This coordinator cannot answer now, but another may.
    Busy,
    /// The request is refused for this reason, and repeating it will not help.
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
