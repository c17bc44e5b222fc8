//! What a case is opened with: all that the rules know of the change.

use serde::{Deserialize, Serialize};

use crate::{BlobId, CaseId, Lens, Rails, Severity, Usd};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub case: CaseId,
    /// `PROVIDER/NAME`. None for a case of the rails alone, which has no chunks.
    pub model: Option<String>,
    /// Whether the model has a price, so that its dollars can be counted.
    pub priced: bool,
    pub caps: Caps,
    /// Whether scripts may be run. If not, all evidence is traced.
    pub executable: bool,
    pub charge: Charge,
}

/// The change and the policy that it is held to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    /// The trees, the diff and the documents, which only workers and verifiers open.
    pub subject: BlobId,
    pub chunks: Vec<Chunk>,
    pub lenses: Vec<Lens>,
    pub gate: Gate,
    pub rails: Rails,
    pub has_spec: bool,
    pub has_contracts: bool,
    pub compared: Compared,
    pub files: Vec<FileSummary>,
    /// What a reader of the report should know about how the input was taken.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub dossier: BlobId,
    /// The files that it holds lines of. Empty for the view of the whole change.
    pub paths: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caps {
    pub passes: u32,
    /// None only for a model with no price.
    pub usd: Option<Usd>,
    pub tokens: u64,
    pub time_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cap {
    Passes,
    Usd,
    Tokens,
    Time,
}

/// Which verified findings fail the change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gate {
    pub severity: Severity,
    pub traced: bool,
}

impl Default for Gate {
    fn default() -> Self {
        Self { severity: Severity::Medium, traced: true }
    }
}

/// The two sides, as a person would name them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Compared {
    /// None for a bare diff.
    pub base: Option<String>,
    pub head: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileSummary {
    pub path: String,
    pub old_path: Option<String>,
    pub status: FileStatus,
    /// None for a binary file.
    pub added: Option<usize>,
    pub removed: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_out: Option<LeftOut>,
}

crate::finding::words! {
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

crate::finding::words! {
    /// Why no lens reads a file.
    pub enum LeftOut {
        LockFile = "lock-file",
        Vendored = "vendored",
        Generated = "generated",
        Binary = "binary",
        Policy = "policy",
    }
}
