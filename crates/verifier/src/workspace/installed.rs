//! Checks that what is installed is what a tree asks for: its own code, and the versions that the change is about.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use prosecute_ecosystem::Kind;
use prosecute_ecosystem::manifests::{pins, requirements};
use prosecute_ecosystem::names::{gives_version_ranges, is_lock_file};
use prosecute_ecosystem::paths::{file_name, join};
use prosecute_protocol::finding::Side;
use prosecute_repo::{Project, StoredChange, raw_text};

use super::{Workspace, installs_packages_inside};
use crate::files::make_room;
use crate::{EnvironmentProblem, VerifierError};

/// Points each project's local packages at the tree, and writes its package manager's settings. A project that has a
/// wrong version of a package installed is marked as unusable.
pub(super) fn check(
    workspace: &mut Workspace,
    stored_change: &StoredChange,
    side: Side,
    working_tree: Option<&Path>,
) -> Result<(), VerifierError> {
    for index in 0..workspace.projects.len() {
        let prepared = &workspace.projects[index];
        if !prepared.is_usable || !installs_packages_inside(&prepared.project) {
            continue;
        }
        link_local_packages(workspace, &prepared.project)?;
        write_settings(workspace, &prepared.project, working_tree)?;
        if let Some(wrong) = wrong_version(workspace, stored_change, side, &prepared.project)? {
            let remedy = "--setup-network installs each side's own";
            workspace.projects[index].give_up(EnvironmentProblem::new(format!("on {side}, {wrong}"), remedy));
        }
    }
    Ok(())
}

/// The name and the version of each package that one side locks for the project.
fn locked(
    stored_change: &StoredChange,
    side: Side,
    project: &Project,
) -> Result<BTreeSet<(String, String)>, VerifierError> {
    let tree = stored_change.tree(side).ok_or(VerifierError::NoTree)?;
    let mut locked = BTreeSet::new();
    for file in tree.files() {
        if project.depends_on(&file.path) && !gives_version_ranges(file_name(&file.path)) {
            let text = raw_text(tree, file)?.unwrap_or_default();
            locked.extend(pins(text.lines()).map(|pin| (pin.name.to_owned(), pin.version.to_owned())));
        }
    }
    Ok(locked)
}

/// Describes a package whose locked version differs between base and head, and whose installed version is not one that
/// this side locks. Returns None if there is no such package.
fn wrong_version(
    workspace: &Workspace,
    stored_change: &StoredChange,
    side: Side,
    project: &Project,
) -> Result<Option<String>, VerifierError> {
    let Some(packages) = project.kind.and_then(|kind| kind.installed_packages()) else {
        return Ok(None);
    };
    if !stored_change.files().iter().any(|file| project.depends_on(&file.path)) {
        return Ok(None);
    }
    let other_side = if side == Side::Head { Side::Base } else { Side::Head };
    let locked_here = locked(stored_change, side, project)?;
    let locked_there = locked(stored_change, other_side, project)?;
    let directory = workspace.root().join(&project.path);
    Ok(locked_here.difference(&locked_there).find_map(|(name, wanted)| {
        // In a monorepo, a project may use the packages of a directory above it.
        let mut above = directory
            .ancestors()
            .take_while(|above| above.starts_with(workspace.root()));
        let installed = above.find_map(|above| packages.version_of(above, name))?;
        let is_locked = locked_here.contains(&(name.clone(), installed.clone()));
        (!is_locked).then(|| format!("{name} {wanted} is locked and {installed} is installed"))
    }))
}

/// Whether the change edits what the project's manifests ask for. Lock files are checked by [`wrong_version`] instead.
pub(super) fn changes_requirements(stored_change: &StoredChange, project: &Project) -> Result<bool, VerifierError> {
    let is_manifest = |path: &&str| project.depends_on(path) && !is_lock_file(file_name(path));
    for path in stored_change
        .files()
        .iter()
        .map(|file| file.path.as_str())
        .filter(is_manifest)
    {
        let old = stored_change.text(Side::Base, path)?.unwrap_or_default();
        let new = stored_change.text(Side::Head, path)?.unwrap_or_default();
        if requirements(&old) != requirements(&new) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Replaces installed copies of the tree's own packages with links to the tree.
fn link_local_packages(workspace: &Workspace, project: &Project) -> io::Result<()> {
    let directory = workspace.root().join(&project.path);
    for packages in Kind::all().filter_map(|kind| kind.installed_packages()) {
        for link in packages.links_to_local_packages(&directory) {
            symlink(
                link.target,
                make_room(workspace.root(), join(&project.path, &link.path).as_ref())?,
            )?;
        }
    }
    Ok(())
}

/// Writes the file that tells the project's tool where its packages are.
fn write_settings(workspace: &Workspace, project: &Project, working_tree: Option<&Path>) -> io::Result<()> {
    let directory = workspace.root().join(&project.path);
    let checkout = working_tree.map(|root| root.join(&project.path));
    let packages = project.kind.and_then(|kind| kind.installed_packages());
    let Some(settings) = packages.and_then(|packages| packages.settings(&directory, checkout.as_deref())) else {
        return Ok(());
    };
    let path = join(&project.path, settings.file_name);
    fs::write(make_room(workspace.root(), path.as_ref())?, settings.text)
}
