//! Lends what the user has built in the working tree, where that cannot be out of date.
//!
//! An output belongs to the package whose manifest is nearest above it. The output is lent only if its sources are the
//! same in base, in head and in the working tree. Otherwise one side would run the other's code.

use std::path::Path;

use prosecute_ecosystem::names::{
    is_build_output, is_generated_from, is_native_library, is_native_source, is_test_path, lists_dependencies,
};
use prosecute_ecosystem::paths::{directory_of, file_name, is_within};
use prosecute_ecosystem::{Kind, is_prose};
use prosecute_repo::{FileKind, Project, StoredChange, Tree};

use super::{PreparedProject, Workspace, with_project_files};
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

    fn is_made_from(&self, path: &str, directories: &[String]) -> bool {
        let is_input = match self.kind {
            OutputKind::Directory => !is_prose(path),
            OutputKind::NativeLibrary => is_native_source(path),
        };
        is_input && directories.iter().any(|directory| is_within(path, directory)) && !is_test_path(path)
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
        let sources = source_directories(package, workspace, tree);
        let is_source = |path: &str| output.is_made_from(path, &sources);
        let is_changed = stored_change.files().iter().any(|file| is_source(&file.path));
        let has_content = |path: &str| tree.file(path).is_some_and(|file| file.kind != FileKind::Submodule);
        if !is_changed && host.has_same_files(tree, |path| is_source(path) && has_content(path))? {
            host.copy(&output.path, workspace, verifier)?;
        } else if kind == OutputKind::NativeLibrary {
            report_missing(&output.path, workspace);
        } else {
            build_again(file_name(&output.path), package, sources, workspace, tree);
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

/// The project that holds the package as one of several.
fn project_around<'a>(package: &'a str, workspace: &'a Workspace) -> impl Iterator<Item = (&'a Project, Kind)> {
    let projects = workspace.projects.iter().map(|prepared| &prepared.project);
    let around = projects.filter(move |project| project.contains(package) && project.path != package);
    around.filter_map(|project| Some((project, project.kind?)))
}

/// The package's directory, and those of the packages beside it that it depends on. A bundle has their code in it.
fn source_directories(package: &str, workspace: &Workspace, tree: &Tree) -> Vec<String> {
    let mut directories = vec![package.to_owned()];
    for (project, kind) in project_around(package, workspace) {
        directories.extend(with_project_files(tree, &project.path, |files| {
            kind.local_dependencies(files, package)
        }));
    }
    directories
}

/// Has a package of a larger project built in the workspace, if the project loads the package from this output.
fn build_again(output: &str, package: &str, sources: Vec<String>, workspace: &mut Workspace, tree: &Tree) {
    let build = project_around(package, workspace).find_map(|(project, kind)| {
        with_project_files(tree, &project.path, |outer| {
            with_project_files(tree, package, |inner| kind.build_of_member(outer, inner, output))
        })
    });
    if build.is_none() {
        return;
    }
    let member = Project {
        path: package.to_owned(),
        build,
        ..Project::default()
    };
    // A package has more sources than any package that it depends on, and so is built after those. The projects come last.
    let has_fewer_sources = |other: &PreparedProject| {
        other
            .member_sources
            .as_ref()
            .is_some_and(|of_other| of_other.len() < sources.len())
    };
    let position = workspace.projects.partition_point(has_fewer_sources);
    workspace
        .projects
        .insert(position, PreparedProject::of_member(member, sources));
}

/// Gives up each project whose generated code is made from a file that the change edits, as `api_pb2.py` is from
/// `api.proto`. The host has that code for one side only, so the other side's tests would prove nothing.
pub(super) fn check_generated_code(workspace: &mut Workspace, stored_change: &StoredChange) {
    for path in &workspace.provided {
        let path = path.to_string_lossy();
        let mut changed = stored_change.files().iter().map(|file| file.path.as_str());
        let Some(source) = changed.find(|source| is_generated_from(&path, source)) else {
            continue;
        };
        let around = workspace
            .projects
            .iter_mut()
            .filter(|prepared| prepared.project.contains(&path));
        for prepared in around.filter(|prepared| prepared.project.build.is_none()) {
            prepared.give_up(EnvironmentProblem::new(
                format!("{path} is generated from {source}, which the change edits, and nothing generates it again"),
                "give the project a `build` in base's prosecute.toml",
            ));
        }
    }
}
