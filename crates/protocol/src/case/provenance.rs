//! The inputs of a case, named by hashes that anyone can check.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The inputs of a case, named by hashes that anyone can check.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Provenance {
    /// `base` and `head` are both null for a bare diff.
    pub base: Option<Snapshot>,
    pub head: Option<Snapshot>,
    /// The hash of the changed lines.
    pub diff: String,
    pub spec: Option<FileHash>,
    pub contracts: Vec<FileHash>,
    /// The policy file. Null if the defaults applied.
    pub policy: Option<FileHash>,
    /// Head's tests and frozen files.
    pub tests: Vec<FileHash>,
    /// The number of files for which `tests` had no room. The hash of head's tree covers them.
    pub tests_unlisted: usize,
}

/// Git's ids for one side of the change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Snapshot {
    pub tree: String,
    /// Null for a working tree, or for the result of a patch.
    pub commit: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileHash {
    pub name: String,
    pub sha256: String,
}

impl FileHash {
    pub fn of(name: &str, bytes: &[u8]) -> Self {
        Self {
            name: name.to_owned(),
            sha256: crate::ids::BlobId::of(bytes).0,
        }
    }
}
