//! What the user asked to have reviewed.

use std::path::PathBuf;

use prosecute_protocol::case::Stage;
use prosecute_protocol::rails::{ExternalResult, Waiver};

/// Where a patch is read from.
#[derive(Debug, Clone)]
pub enum DiffSource {
    File(PathBuf),
    Stdin,
}

/// The arguments that say which change to review, and against which documents.
#[derive(Debug, Clone, Default)]
pub struct Input {
    pub directory: PathBuf,
    pub base: Option<String>,
    pub head: Option<String>,
    pub diff: Option<DiffSource>,
    pub stage: Stage,
    pub spec: Option<PathBuf>,
    /// Documents that are reviewed together with the spec, at the spec stage.
    pub plans: Vec<PathBuf>,
    pub wants_surface: bool,
    /// Whether head is a builder's answer to findings.
    pub is_by_builder: bool,
    /// A pull request's title and body, which serve as the spec if no spec is given.
    pub pull_request_text: Option<String>,
    pub contracts: Vec<PathBuf>,
    pub rails_command: Option<String>,
    /// The waiver counts only if its hash is that of the rails diff.
    pub waiver: Option<Waiver>,
    /// CI's own result, and the commit that it is for.
    pub rails_result: Option<(ExternalResult, String)>,
    /// Whether to include the projects that the change does not touch.
    pub all_projects: bool,
    /// The most changed lines that one chunk may hold.
    pub chunk_lines: usize,
    /// The files that prosecute itself reads or writes. Those that lie untracked in the working tree are no part of the
    /// change.
    pub own_files: Vec<PathBuf>,
}
