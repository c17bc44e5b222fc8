//! Specs and contracts.

use std::path::Path;

use prosecute_protocol::case::FileHash;
use prosecute_protocol::limits::DOCUMENT_BYTES_MAX;
use prosecute_protocol::text::clip;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::RepoError;
use crate::text::text_file;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Document {
    /// Without its directories, which may tell of the machine.
    pub name: String,
    pub text: String,
    /// Of the file as it was given.
    #[serde(default)]
    pub(crate) sha256: String,
    /// Whether whoever wrote the change wrote this too, so that it can accuse the change and excuse little.
    #[serde(default)]
    pub(crate) is_authors: bool,
    #[serde(skip)]
    is_guessed: bool,
}

impl Document {
    pub(crate) fn read(path: &Path) -> Result<Self, RepoError> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Self::from_bytes(&name, &text_file::read_bytes(path, DOCUMENT_BYTES_MAX)?)
    }

    pub(crate) fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self, RepoError> {
        let error = |problem: String| RepoError::Document { name: name.to_owned(), problem };
        let text = text_file::decode(bytes, name)?;
        let mut text = String::from_utf8_lossy(&text_file::without_colours(text.as_bytes())).trim().to_owned();
        if text.is_empty() {
            return Err(error("it is empty; write it, or leave it out".to_owned()));
        }
        match serde_json::from_str::<Value>(&text) {
            // One value to a line, and no escapes for plain letters, so that a sentence can be quoted.
            Ok(value) => text = format!("{value:#}"),
            Err(cause) if name.to_lowercase().ends_with(".json") => {
                return Err(error(format!("it is not valid JSON ({cause}); correct it, or save it as Markdown")));
            }
            Err(_) => {}
        }
        let is_guessed = str::from_utf8(&text_file::without_wide_encoding(bytes)).is_err();
        Ok(Self {
            name: name.to_owned(),
            text,
            sha256: FileHash::of(name, bytes).sha256,
            is_authors: false,
            is_guessed,
        })
    }

    pub(crate) fn note_on_encoding(&self) -> Option<String> {
        let remedy = "if it is in another encoding, save it as UTF-8";
        self.is_guessed.then(|| format!("{} is not UTF-8, and was read as Windows-1252; {remedy}", self.name))
    }

    /// None if it is empty.
    pub(crate) fn of_author(text: &str) -> Option<Self> {
        let document =
            Self::from_bytes("pull request", clip(text, DOCUMENT_BYTES_MAX).replace('\0', "").as_bytes()).ok()?;
        Some(Self { is_authors: true, ..document })
    }

    pub(crate) fn hash(&self) -> FileHash {
        FileHash { name: self.name.clone(), sha256: self.sha256.clone() }
    }
}
