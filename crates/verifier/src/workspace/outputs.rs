//! Lends what the user has built in the working tree, where that cannot be out of date.
//!
//! An output belongs to the package whose manifest is nearest above it. The output is lent only if its sources are the
//! same in base, in head and in the working tree. Otherwise one side would run the other's code.

use std::path::Path;

use prosecute_ecosystem::is_prose;
use prosecute_ecosystem::names::{
    is_build_output, is_native_library, is_native_source, is_test_path, lists_dependencies,
};
use prosecute_ecosystem::paths::{directory_of, file_name, is_within};
use prosecute_repo::{FileKind, StoredChange, Tree};

use super::Workspace;
use crate::{EnvironmentProblem, Verifier, VerifierError};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutputKind {
    /// A directory such as `dist`, which may be made from any file of its package.
    Directory,
    /// An extension module, which is made from the package's files in compiled languages.
    NativeLibrary,
}

/// Something that git ignores in the working tree, and that a build has made.
pub(super) struct HostOutput {
    path: String,
    kind: OutputKind,
}

impl HostOutput {
    pub(super) fn at(working_tree: &Path, path: &str) -> Option<Self> {
        let kind = if is_native_library(path) {
            OutputKind::NativeLibrary
        } else if is_build_output(&working_tree.join(path)) {
            OutputKind::Directory
        } else {
            return None;
        };
        let path = path.to_owned();
        Some(Self { path, kind })
    }

    /// The directory of the nearest manifest above the output.
    fn package<'a>(&self, tree: &'a Tree) -> &'a str {
        let manifests = tree
            .files()
            .iter()
            .filter(|file| lists_dependencies(file_name(&file.path)));
        let directories = manifests.map(|file| directory_of(&file.path));
        let above = directories.filter(|directory| is_within(&self.path, directory));
        above.max_by_key(|directory| directory.len()).unwrap_or_default()
    }

    fn is_made_from(&self, path: &str, package: &str) -> bool {
        let is_input = match self.kind {
            OutputKind::Directory => !is_prose(path),
            OutputKind::NativeLibrary => is_native_source(path),
        };
        is_input && is_within(path, package) && !is_test_path(path)
    }
}

/// Copies the host's outputs of this kind into the places that the workspace has not filled itself.
pub(super) fn install(
    kind: OutputKind,
    workspace: &mut Workspace,
    verifier: &Verifier,
    stored_change: &StoredChange,
    tree: &Tree,
) -> Result<(), VerifierError> {
    let host = &verifier.host_files;
    for output in host.outputs.iter().filter(|output| output.kind == kind) {
        let package = output.package(tree);
        let is_rebuilt = workspace.projects.iter().any(|prepared| {
            let project = &prepared.project;
            kind == OutputKind::Directory && project.path == package && project.build.is_some()
        });
        if is_rebuilt || !workspace.is_free(&output.path) {
            continue;
        }
        let is_source = |path: &str| output.is_made_from(path, package);
        let is_changed = stored_change.files().iter().any(|file| is_source(&file.path));
        let has_content = |path: &str| tree.file(path).is_some_and(|file| file.kind != FileKind::Submodule);
        if !is_changed && host.has_same_files(tree, |path| is_source(path) && has_content(path))? {
            host.copy(&output.path, workspace, verifier)?;
        } else if kind == OutputKind::NativeLibrary {
            report_missing(&output.path, workspace);
        }
    }
    Ok(())
}

/// Records that an extension module was not lent, as a problem of each project around it. Code often falls back
/// silently when such a module is missing, so the output of a run would not show the cause.
fn report_missing(path: &str, workspace: &mut Workspace) {
    let around = workspace
        .projects
        .iter_mut()
        .filter(|prepared| prepared.project.contains(path));
    // A project with a build has made its own libraries, perhaps under other names.
    for prepared in around.filter(|prepared| prepared.project.build.is_none()) {
        prepared.problem.get_or_insert(EnvironmentProblem::new(
            format!("{path} was built from sources that differ from this side's, and nothing builds it again"),
            "give the project a `build` in base's prosecute.toml",
        ));
    }
}
