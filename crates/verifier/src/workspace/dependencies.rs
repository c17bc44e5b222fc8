//! Copies installed dependencies into a workspace.
//!
//! The files are copied and not linked, so every tool finds the layout that it expects and may write its caches there.
//! Paths that led to the checkout's code are rewritten to lead to the workspace. Otherwise base, head and a fix would
//! all run the checkout's code.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use prosecute_ecosystem::names::is_package_cache;

use super::Workspace;
use crate::Verifier;
use crate::files::{make_room, walk};
use crate::machine::secrets::has_secret_name;
use crate::relocation::Relocation;

/// The size of the largest file that is copied. A larger file is lent read-only through a link, since a few compiled
/// libraries make up most of a large environment.
const COPIED_BYTES_MAX: u64 = 32 << 20;

/// Whether the entry is at the top of a directory of packages or in its `bin`, where users put files of their own.
/// Deeper down, a file with a name such as `credentials.py` is a package's code.
fn may_be_users_own(entry: &Path) -> bool {
    entry
        .parent()
        .is_some_and(|parent| parent == Path::new("") || parent == Path::new("bin"))
}

/// Copies `source`, a file or a directory of this machine, to the path `destination` of the tree.
pub(super) fn copy_in(
    workspace: &mut Workspace,
    verifier: &Verifier,
    source: &Path,
    destination: &Path,
    relocation: &Relocation,
) -> io::Result<()> {
    let target = make_room(workspace.root(), destination)?;
    let metadata = source.symlink_metadata()?;
    relocation.copy_one(source, &target, &metadata)?;
    workspace.provided.push(destination.to_owned());
    if !metadata.is_dir() {
        return Ok(());
    }
    walk(source, |entry, metadata| {
        let from = source.join(entry);
        let to = target.join(entry);
        if may_be_users_own(entry) && is_package_cache(entry) {
            return Ok(false);
        }
        if may_be_users_own(entry) && has_secret_name(&from) {
            // The file is emptied and not left out, so that a script which begins with `. .venv/bin/activate` still
            // works.
            fs::write(to, "")?;
        } else if metadata.is_file() && metadata.len() > COPIED_BYTES_MAX && verifier.sandbox.can_reach(&from) {
            symlink(verifier.sandbox.name_of_lent(&from, &workspace.place), to)?;
            workspace.view.add(from);
        } else if let Err(error) = relocation.copy_one(&from, &to, metadata) {
            // A file that the user cannot read is skipped, since it is of no use in the checkout either.
            let is_unreadable = error.kind() == io::ErrorKind::PermissionDenied;
            return if is_unreadable { Ok(false) } else { Err(error) };
        }
        Ok(!metadata.is_dir() || fs::read_dir(source.join(entry)).is_ok())
    })
}

/// Copies each entry under `source` that `target` does not have yet. Does nothing if `source` is not a directory.
pub(super) fn merge_in(source: &Path, target: &Path, relocation: &Relocation) -> io::Result<()> {
    if !source.symlink_metadata()?.is_dir() {
        return Ok(());
    }
    walk(source, |entry, metadata| match target.join(entry).symlink_metadata() {
        Ok(existing) => Ok(existing.is_dir()),
        Err(_) => relocation
            .copy_one(&source.join(entry), &target.join(entry), metadata)
            .map(|()| true),
    })
}
