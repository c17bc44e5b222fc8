//! What is under review: git (the binary), trees, diffs, chunks, specs and policy.
//!
//! Invariant: synchronous, and never writes to the user's repository.
//! Invariant: policy comes from base, so that a change cannot loosen its own gate.

mod change;
mod checkout;
mod chunk;
mod comparison;
mod coverage;
mod criteria;
mod diff;
mod document;
mod dossier;
mod error;
mod filters;
mod freeze;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod git;
mod globs;
mod history;
mod init;
mod inline_tests;
mod kinds;
mod left_out;
mod lockfile;
pub mod mask;
mod patch;
mod planting;
mod policy;
mod project;
mod quote;
mod rails;
mod sides;
mod stage;
mod subject;
mod test_lines;
pub mod text_file;
mod tree;
mod tree_diff;

pub use change::{Change, DiffSource, Input, store_working_tree};
pub use checkout::Checkout;
pub use criteria::criterion;
pub use diff::FileDiff;
pub use document::Document;
pub use dossier::fenced;
pub use error::RepoError;
pub use freeze::freeze;
pub use git::{
    branch_name, has_commit, have_one_tree, ignored_paths, repository_identity, repository_name, tracks_any, user_name,
    work_tree_root,
};
pub use history::{Inheritance, inherit};
pub use init::starter_policy;
pub use inline_tests::InlineTests;
pub use kinds::{configures_runner, file_name, is_in_test_directory, is_source, is_test_path, is_within};
pub use lockfile::{is_lock_file, locked_versions};
pub use planting::{MergedDiff, Site, merged_diffs, spliced};
pub use policy::{FrozenPaths, POLICY_FILE};
pub use project::{Kind, Project, Service};
pub use quote::{Located, Sources};
pub use subject::{RecentSubjects, Subject, Subjects, raw_text};
pub use test_lines::{declares_tests, new_tests};
pub use tree::{FileKind, Tree, TreeFile, clean_path};
