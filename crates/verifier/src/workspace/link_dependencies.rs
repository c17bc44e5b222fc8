//! Puts installed dependencies into a tree without copying them, as a real directory with a link to each package.
//!
//! Whatever points back at the project's code must point at this tree's code, or head and its control would run the
//! same files. So links are made anew, and the small files that contain such paths are rewritten.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use prosecute_ecosystem::names::{is_package_cache, may_hold_secrets};
use prosecute_ecosystem::{InstalledPackages, Kind};
use prosecute_repo::FileKind;

use super::Workspace;
use crate::Verifier;
use crate::edits::EditedFile;
use crate::files::{make_room, walk};
use crate::sandbox::{TREE, replace_bytes};

/// A larger file is taken for a compiled program. It is linked, and never rewritten.
const REWRITTEN_BYTES_MAX: u64 = 64 * 1024;

/// A path that the installed files may contain, and the path in the tree that it is to become.
pub(super) struct Relocation<'a> {
    pub(super) from: &'a Path,
    pub(super) to: &'a Path,
}

/// Whether this is one of the files that people keep beside their dependencies, and that contain credentials.
pub(super) fn is_secret(path: &Path) -> bool {
    may_hold_secrets(&path.file_name().unwrap_or_default().to_string_lossy()) && !path.is_dir()
}

/// Returns the paths to mount for a directory: the directory itself, or its other entries if a secret lies in it.
pub(super) fn without_secrets(directory: &Path) -> Vec<PathBuf> {
    let entries: Vec<_> = fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    if entries.iter().any(|entry| is_secret(entry)) {
        entries
            .into_iter()
            .filter(|entry| !is_secret(entry) && !entry.is_symlink())
            .collect()
    } else {
        vec![directory.to_owned()]
    }
}

fn layouts() -> impl Iterator<Item = &'static dyn InstalledPackages> {
    Kind::all().filter_map(|kind| kind.installed_packages())
}

/// Makes the packages in `source`, a directory of this machine, appear at the path `destination` of the tree.
pub(super) fn link_dependencies(
    workspace: &mut Workspace,
    verifier: &Verifier,
    source: &Path,
    destination: &Path,
    relocations: &[Relocation],
) -> io::Result<()> {
    let new_directory = make_room(workspace.root(), destination)?;
    fs::create_dir(&new_directory)?;
    walk(source, |entry, metadata| {
        let from = source.join(entry);
        let to = new_directory.join(entry);
        // Tools write to their caches, so a cache must not be a link to something read-only.
        if is_secret(&from) || is_package_cache(entry) {
            return Ok(false);
        }
        if metadata.is_dir() && layouts().any(|layout| layout.groups_packages(source, entry)) {
            fs::create_dir(to)?;
            return Ok(true);
        }
        let is_small_file = metadata.is_file() && metadata.len() <= REWRITTEN_BYTES_MAX;
        if metadata.is_symlink() {
            symlink(
                relocate_link(fs::read_link(&from)?, &destination.join(entry), relocations),
                to,
            )?;
        } else if is_small_file && layouts().any(|layout| layout.may_name_tree(source, entry)) {
            let content = relocate_text(fs::read(&from)?, relocations);
            fs::write(to, &content)?;
            let kind = if metadata.permissions().mode() & 0o100 == 0 {
                FileKind::File
            } else {
                FileKind::Executable
            };
            let path = destination.join(entry).to_string_lossy().into_owned();
            let file = EditedFile {
                path,
                kind,
                content,
                original: None,
                spans: Vec::new(),
                utf_16_encoder: None,
            };
            workspace.files_naming_tree.push(file);
        } else {
            symlink(&from, to)?;
        }
        Ok(false)
    })?;
    for path in paths_to_mount(source)? {
        workspace.mount(path, verifier);
    }
    Ok(())
}

/// The parts of `source` that the new links lead to, without anything that may contain a key.
fn paths_to_mount(source: &Path) -> io::Result<Vec<PathBuf>> {
    let Some(scripts) = layouts().find_map(|layout| layout.private_scripts(source)) else {
        return Ok(without_secrets(source));
    };
    let entries = fs::read_dir(source)?.flatten().map(|entry| entry.path());
    let subdirectories = entries.filter(|entry| entry.is_dir() && !entry.is_symlink());
    let mut paths: Vec<_> = subdirectories
        .flat_map(|directory| without_secrets(&directory))
        .collect();
    let is_large = |path: &Path| fs::metadata(path).is_ok_and(|metadata| metadata.len() > REWRITTEN_BYTES_MAX);
    paths.retain(|path| !path.starts_with(&scripts) || is_large(path));
    Ok(paths)
}

fn relocate_text(mut content: Vec<u8>, relocations: &[Relocation]) -> Vec<u8> {
    for Relocation { from, to } in relocations {
        // Collecting the components drops a final slash.
        let in_sandbox: PathBuf = Path::new(TREE).join(to).components().collect();
        content = replace_bytes(&content, from.as_os_str().as_bytes(), in_sandbox.as_os_str().as_bytes());
    }
    content
}

/// Turns an absolute target in the old tree into a relative target in this tree. `link` is the link's path in the tree.
fn relocate_link(target: PathBuf, link: &Path, relocations: &[Relocation]) -> PathBuf {
    let relocate = |Relocation { from, to }: &Relocation| Some(to.join(target.strip_prefix(from).ok()?));
    let Some(in_tree) = relocations.iter().find_map(relocate) else {
        return target;
    };
    let up_to_root = std::iter::repeat_n(Path::new(".."), link.iter().skip(1).count());
    up_to_root.chain([in_tree.as_path()]).collect()
}
