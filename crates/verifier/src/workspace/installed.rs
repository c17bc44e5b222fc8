//! Whether what is installed is what a tree asks for: its own code, and the versions that the change is about.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use prosecute_protocol::finding::Side;
use prosecute_repo::{
    Kind, Project, StoredChange, Tree, clean_path, file_name, is_lock_file, is_test_path, locked_versions, raw_text,
};
use serde_json::Value;

use super::{Workspace, within};
use crate::VerifierError;
use crate::files::make_room;

fn locked(tree: &Tree, project: &Project) -> Result<BTreeSet<(String, String)>, VerifierError> {
    let mut locked = BTreeSet::new();
    for file in
        tree.files().iter().filter(|file| project.depends_on(&file.path) && !file.path.ends_with("package.json"))
    {
        locked.extend(locked_versions(&raw_text(tree, file)?.unwrap_or_default()));
    }
    Ok(locked)
}

fn entries(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn manifest(path: &Path) -> Value {
    let is_small_file = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() < 1 << 20);
    is_small_file.then(|| serde_json::from_slice(&fs::read(path).ok()?).ok()).flatten().unwrap_or_default()
}

fn version_of(root: &Path, project: &Project, name: &str) -> Option<String> {
    if project.kind == Some(Kind::Node) {
        let package = root.join(within(project, "node_modules")).join(clean_path(name)?);
        return manifest(&package.join("package.json"))["version"].as_str().map(str::to_owned);
    }
    let environments = entries(root.join(&project.path)).filter(|it| it.join("pyvenv.cfg").exists());
    let mut packages =
        environments.flat_map(|it| entries(it.join("lib"))).flat_map(|it| entries(it.join("site-packages")));
    let start = format!("{}-", name.to_lowercase().replace(['-', '.'], "_"));
    packages.find_map(|it| {
        Some(it.file_name()?.to_str()?.to_lowercase().strip_prefix(&start)?.strip_suffix(".dist-info")?.to_owned())
    })
}

/// A package whose version the change moves, and which is installed in a version that this side does not lock.
pub(super) fn wrong_version(
    workspace: &Workspace,
    stored_change: &StoredChange,
    side: Side,
    project: &Project,
) -> Result<Option<String>, VerifierError> {
    let tree = |side| stored_change.tree(side).ok_or(VerifierError::NoTree);
    if !stored_change.files().iter().any(|file| project.depends_on(&file.path)) {
        return Ok(None);
    }
    let other = if side == Side::Head { Side::Base } else { Side::Head };
    let (ours, theirs) = (locked(tree(side)?, project)?, locked(tree(other)?, project)?);
    Ok(ours.difference(&theirs).find_map(|(name, wanted)| {
        let installed =
            version_of(workspace.root(), project, name).filter(|it| !ours.contains(&(name.clone(), it.clone())))?;
        Some(format!("{name} {wanted} is locked and {installed} is installed"))
    }))
}

/// Whether the change edits what the project's manifests ask for. [`wrong_version`] answers for its lock files.
pub(super) fn changes_requirements(stored_change: &StoredChange, project: &Project) -> Result<bool, VerifierError> {
    let is_manifest = |path: &&str| project.depends_on(path) && !is_lock_file(file_name(path));
    for path in stored_change.files().iter().map(|file| file.path.as_str()).filter(is_manifest) {
        let requirements =
            |side| Ok::<_, VerifierError>(requirements_in(&stored_change.text(side, path)?.unwrap_or_default()));
        if requirements(Side::Base)? != requirements(Side::Head)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// In JSON or TOML, the values of all keys that speak of dependencies. In any other manifest, its whole text.
fn requirements_in(manifest: &str) -> Vec<Value> {
    let Some(table) = serde_json::from_str(manifest).ok().or_else(|| toml::from_str::<Value>(manifest).ok()) else {
        return vec![manifest.into()];
    };
    let mut requirements = Vec::new();
    let mut pending = vec![&table];
    while let Some(table) = pending.pop() {
        for (key, value) in table.as_object().into_iter().flatten() {
            match key.to_lowercase().contains("dependenc") || key.ends_with("packages") {
                true => requirements.push(value.clone()),
                false => pending.push(value),
            }
        }
    }
    requirements
}

/// Npm may install a copy of a local package, which would stand for the tree's own.
pub(super) fn link_local_packages(workspace: &Workspace, project: &Project) -> io::Result<()> {
    let manifest = manifest(&workspace.root().join(within(project, "package.json")));
    let dependencies =
        ["dependencies", "devDependencies"].into_iter().filter_map(|key| manifest[key].as_object()).flatten();
    for (name, wanted) in dependencies {
        let place = wanted.as_str().and_then(|it| it.strip_prefix("file:")).filter(|it| !it.starts_with('/'));
        if let Some((name, place)) = clean_path(name).filter(|name| !name.is_empty()).zip(place)
            && workspace.root().join(&project.path).join(place).join("package.json").is_file()
        {
            let link = make_room(workspace.root(), within(project, &format!("node_modules/{name}")).as_ref())?;
            symlink(format!("{}{place}", "../".repeat(name.split('/').count())), link)?;
        }
    }
    Ok(())
}

/// The directories from which the changed Python packages are imported, wherever a project keeps them.
pub(super) fn package_roots(stored_change: &StoredChange, tree: &Tree) -> BTreeSet<String> {
    let is_package =
        |directory: &Path| directory.join("__init__.py").to_str().is_some_and(|it| tree.file(it).is_some());
    let changed = stored_change.files().iter().filter(|file| file.path.ends_with(".py") && !is_test_path(&file.path));
    let packages =
        changed.filter_map(|file| Path::new(&file.path).ancestors().skip(1).take_while(|it| is_package(it)).last());
    packages.filter_map(|package| package.parent()?.to_str().map(str::to_owned)).collect()
}
