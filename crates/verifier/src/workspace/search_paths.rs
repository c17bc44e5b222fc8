//! Makes scripts find the projects' own programs, and find the tree's own code before any installed copy of it.

use std::collections::BTreeSet;
use std::path::Path;

use prosecute_ecosystem::names::is_test_path;
use prosecute_ecosystem::paths::join;
use prosecute_ecosystem::{InstalledPackages, Kind};
use prosecute_repo::{Project, StoredChange, Tree};

use super::Workspace;
use crate::sandbox::TREE;

pub(super) fn install(workspace: &mut Workspace, stored_change: &StoredChange, tree: &Tree) {
    for (kind, root) in import_roots_of_changed_files(stored_change, tree) {
        import_from(workspace, kind, &root);
    }
    let mut projects_with_programs = 0;
    let projects: Vec<_> = workspace
        .projects
        .iter()
        .map(|prepared| prepared.project.clone())
        .collect();
    for project in &projects {
        let directories = existing_program_directories(workspace, project);
        projects_with_programs += usize::from(!directories.is_empty());
        for directory in directories {
            workspace.search_path.insert(0, format!("{TREE}/{directory}"));
        }
        let Some(kind) = project.kind else { continue };
        for root in kind.import_roots(&workspace.root().join(&project.path)) {
            import_from(workspace, kind, &join(&project.path, root));
        }
    }
    if projects_with_programs > 1 {
        // These paths are relative, so that a command gets the programs of the project that it runs in.
        let relative: Vec<_> = package_layouts()
            .flat_map(|layout| layout.program_directories())
            .copied()
            .collect();
        workspace.search_path.insert(0, relative.join(":"));
    }
}

/// Returns each ecosystem's layout of packages, in the reverse of the registry's order. Each directory of programs is
/// put at the front of `PATH` in turn, so those of the first ecosystem end up first.
fn package_layouts() -> impl Iterator<Item = &'static dyn InstalledPackages> {
    Kind::all().rev().filter_map(|kind| kind.installed_packages())
}

/// Returns the directories of programs that exist in the project or above it, with the project's own last. A project
/// may use the programs of any ecosystem.
fn existing_program_directories(workspace: &Workspace, project: &Project) -> Vec<String> {
    let mut places: Vec<_> = Path::new(&project.path).ancestors().filter_map(Path::to_str).collect();
    places.reverse();
    let mut existing = Vec::new();
    for place in places {
        for layout in package_layouts() {
            let directories = layout
                .program_directories()
                .iter()
                .map(|directory| join(place, directory));
            existing.extend(directories.filter(|directory| layout.has_programs(&workspace.root().join(directory))));
        }
    }
    existing
}

/// The directories from which the changed code is imported, wherever its project keeps it.
fn import_roots_of_changed_files(stored_change: &StoredChange, tree: &Tree) -> BTreeSet<(Kind, String)> {
    let root_of = |path: &str| {
        let kind = Kind::of_source(path)?;
        Some((kind, kind.import_root_of(path, &|path| tree.file(path).is_some())?))
    };
    let changed = stored_change.files().iter().map(|diff| diff.path.as_str());
    changed.filter(|path| !is_test_path(path)).filter_map(root_of).collect()
}

/// Puts a directory of the tree first among those from which an ecosystem imports.
fn import_from(workspace: &mut Workspace, kind: Kind, directory: &str) {
    let Some(variable) = kind.import_variable() else { return };
    let mut value = format!("{TREE}/{directory}").trim_end_matches('/').to_owned();
    if let Some(others) = workspace.variable(variable) {
        value = format!("{value}:{others}");
    }
    workspace.set_variable(variable, value);
}
