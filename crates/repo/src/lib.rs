//! What is under review: git (the binary), trees, diffs, chunks, specs and policy.
//!
//! Invariant: synchronous, and never writes to the user's repository.
//! Invariant: policy comes from base, so that a change cannot loosen its own gate.

mod change;
mod diff;
mod dossier;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod git;
mod planting;
mod policy;
mod project;
mod rails;
mod text;

pub use change::stored::{RecentChanges, StoredChange, StoredChanges, raw_text};
pub use change::tree::{FileKind, Tree, TreeFile, clean_path};
pub use change::{Change, DiffSource, Input, store_working_tree};
pub use diff::FileDiff;
pub use dossier::criteria::criterion;
pub use dossier::document::Document;
pub use dossier::fenced;
pub use error::RepoError;
pub use git::checkout::Checkout;
pub use git::{
    branch_name, has_commit, have_one_tree, ignored_paths, repository_identity, repository_name, tracks_any, user_name,
    work_tree_root,
};
pub use planting::{MergedDiff, Site, merged_diffs, spliced};
pub use policy::init::starter_policy;
pub use policy::{FrozenPaths, POLICY_FILE};
pub use project::kinds::{configures_runner, file_name, is_in_test_directory, is_source, is_test_path, is_within};
pub use project::lockfile::{is_lock_file, locked_versions};
pub use project::{Kind, Project, Service};
pub use rails::freeze::{check_frozen_tests, freeze_tests};
pub use rails::inline_tests::InlineTests;
pub use rails::test_lines::{declares_tests, new_tests};
pub use text::quote::{Located, Sources};
pub use text::{mask, text_file};
