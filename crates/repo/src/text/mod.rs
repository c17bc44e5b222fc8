//! Handles text: decodes it from bytes, masks the secrets in it, and searches it for quotes.

pub mod decode;
pub mod mask;
pub(crate) mod quote;
pub mod text_file;
