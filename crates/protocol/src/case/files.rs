//! The summary of what a change compares, and of the files that it touches.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::words::words;

/// The two sides, as a person would name them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Compared {
    /// Null for a bare diff.
    pub base: Option<String>,
    pub head: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileSummary {
    pub path: String,
    pub old_path: Option<String>,
    pub status: FileStatus,
    /// The number of added lines. Null for a binary file.
    pub added: Option<usize>,
    pub removed: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_out: Option<LeftOut>,
}

words! {
    pub enum FileStatus {
        Added = "added",
        Modified = "modified",
        Deleted = "deleted",
        Renamed = "renamed",
        Copied = "copied",
        Mode = "mode",
        Binary = "binary",
        Symlink = "symlink",
        Submodule = "submodule",
    }
}

words! {
    /// Why no lens reads a file.
    pub enum LeftOut {
        LockFile = "lock-file",
        Vendored = "vendored",
        Generated = "generated",
        Binary = "binary",
        Policy = "policy",
    }
}
