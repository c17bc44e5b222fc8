//! What is under review: git (the binary), trees, diffs, chunks, specs and policy.
//!
//! Invariant: synchronous, and never writes to the user's repository.
//! Invariant: policy comes from base, so that a change cannot loosen its own gate.

mod change;
mod chunk;
mod diff;
mod document;
mod dossier;
mod error;
mod git;
mod kinds;
mod left_out;
mod lockfile;
pub mod mask;
mod patch;
mod policy;
mod quote;
mod sides;
mod subject;
pub mod text_file;
mod tree;

pub use change::{Change, DiffSource, Input, store_working_tree};
pub use diff::FileDiff;
pub use document::Document;
pub use dossier::fenced;
pub use error::RepoError;
pub use git::work_tree_root;
pub use kinds::is_test_path;
pub use policy::CapsPolicy;
pub use quote::{Located, Sources};
pub use subject::{Subject, Subjects, raw_text};
pub use tree::{FileKind, Tree, TreeFile, clean_path};
