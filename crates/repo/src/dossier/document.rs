//! Reads the documents that a change is judged against: specs, plans and contracts.

use std::path::Path;

use prosecute_protocol::case::FileHash;
use prosecute_protocol::limits::DOCUMENT_BYTES_MAX;
use prosecute_protocol::text::clip;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::RepoError;
use crate::text::decode::{Text, decode};
use crate::text::text_file;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Document {
    /// The file's name without its directories, which could reveal details of the user's machine.
    pub name: String,
    pub text: String,
    /// The hash of the file's bytes, before decoding.
    #[serde(default)]
    pub(crate) sha256: String,
    /// Whether the change's author wrote the document. Such a document can support a finding, but a defence that cites
    /// it shows only that the author says the behaviour is intended.
    #[serde(default)]
    pub(crate) is_authors: bool,
    /// A warning for the report, if the text may not be what the document's writer saw.
    #[serde(skip)]
    encoding_note: Option<String>,
}

impl Document {
    pub(crate) fn read(path: &Path) -> Result<Self, RepoError> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Self::from_bytes(&name, &text_file::read_bytes(path, DOCUMENT_BYTES_MAX)?)
    }

    pub(crate) fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self, RepoError> {
        let error = |problem: String| RepoError::Document {
            name: name.to_owned(),
            problem,
        };
        let decoded = decode(bytes);
        let text = text_file::normalise(&decoded, name)?;
        let mut text = String::from_utf8_lossy(&text_file::without_colours(text.as_bytes()))
            .trim()
            .to_owned();
        if text.is_empty() {
            return Err(error("it is empty; write it, or leave it out".to_owned()));
        }
        match serde_json::from_str::<Value>(&text) {
            // JSON is printed with one value on each line and no needless escapes, so that a sentence can be quoted.
            Ok(value) => text = format!("{value:#}"),
            Err(cause) if name.to_lowercase().ends_with(".json") => {
                return Err(error(format!(
                    "it is not valid JSON ({cause}); correct it, or save it as Markdown"
                )));
            }
            Err(_) => {}
        }
        Ok(Self {
            name: name.to_owned(),
            text,
            sha256: FileHash::of(name, bytes).sha256,
            is_authors: false,
            encoding_note: encoding_note(name, &decoded),
        })
    }

    pub(crate) fn note_on_encoding(&self) -> Option<String> {
        self.encoding_note.clone()
    }

    /// Makes a document of a pull request's title and body. Returns None if they are empty.
    pub(crate) fn of_author(text: &str) -> Option<Self> {
        let document = Self::from_bytes(
            "pull request",
            clip(text, DOCUMENT_BYTES_MAX).replace('\0', "").as_bytes(),
        )
        .ok()?;
        Some(Self {
            is_authors: true,
            ..document
        })
    }

    pub(crate) fn hash(&self) -> FileHash {
        FileHash {
            name: self.name.clone(),
            sha256: self.sha256.clone(),
        }
    }
}

fn encoding_note(name: &str, text: &Text) -> Option<String> {
    let remedy = "if it is in another encoding, save it as UTF-8";
    if text.is_windows_1252() {
        Some(format!("{name} is not UTF-8, and was read as Windows-1252; {remedy}"))
    } else if text.is_damaged_utf_8() {
        Some(format!(
            "{name} is marked as UTF-8, and its bytes that are not UTF-8 were replaced; {remedy}"
        ))
    } else {
        None
    }
}
