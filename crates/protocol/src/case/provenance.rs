//! What a case was given, by the names under which anyone can check it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Provenance {
    /// Both are None for a bare diff.
    pub base: Option<Snapshot>,
    pub head: Option<Snapshot>,
    /// The hash of the changed lines.
    pub diff: String,
    pub spec: Option<FileHash>,
    pub contracts: Vec<FileHash>,
    /// None where the defaults applied.
    pub policy: Option<FileHash>,
    /// Head's tests and frozen files.
    pub tests: Vec<FileHash>,
    /// Those for which the list had no room. The tree covers them.
    pub tests_unlisted: usize,
}

/// Git's names for one side.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Snapshot {
    pub tree: String,
    /// None for a working tree, or the result of a patch.
    pub commit: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileHash {
    pub name: String,
    pub sha256: String,
}

impl FileHash {
    pub fn of(name: &str, bytes: &[u8]) -> Self {
        Self { name: name.to_owned(), sha256: crate::ids::BlobId::of(bytes).0 }
    }
}
