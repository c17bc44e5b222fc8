//! Text as models and users meet it: decoded from bytes, with secrets masked, and searched for quotes.

pub mod mask;
pub(crate) mod quote;
pub mod text_file;
