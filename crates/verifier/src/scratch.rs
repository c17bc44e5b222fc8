//! This process's directory for trees and runs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use prosecute_protocol::BlobId;
use prosecute_repo::{FileKind, Tree};
use tempfile::TempDir;

use crate::VerifierError;

/// Every file of every tree has one age, so that none tells which tree it is in. Zip files need a year after 1980.
const TREE_AGE: Duration = Duration::from_secs(1_600_000_000);
/// A new directory is locked a moment after it is made, and must not be swept in between.
const UNLOCKED_GRACE: Duration = Duration::from_secs(10);
const DEPTH_MAX: usize = 64;

pub(crate) struct Scratch {
    directory: PathBuf,
    /// Held for the life of the process, so that others can tell this directory from one that a crash left.
    _lock: File,
    trees: Mutex<HashMap<BlobId, PathBuf>>,
}

impl Scratch {
    pub(crate) fn claim(root: &Path) -> io::Result<Self> {
        fs::create_dir_all(root)?;
        let root = root.canonicalize()?;
        for entry in fs::read_dir(&root)?.flatten() {
            let is_old = |at: SystemTime| at.elapsed().is_ok_and(|age| age > UNLOCKED_GRACE);
            let is_ours = entry.file_name().as_bytes().starts_with(b"run-");
            if is_ours
                && entry.metadata().and_then(|metadata| metadata.modified()).is_ok_and(is_old)
                && File::open(entry.path()).is_ok_and(|directory| directory.try_lock().is_ok())
            {
                remove_tree(&entry.path());
            }
        }
        let directory = tempfile::Builder::new().prefix("run-").tempdir_in(root)?.keep();
        let lock = File::open(&directory)?;
        lock.lock()?;
        Ok(Self { directory, _lock: lock, trees: Mutex::default() })
    }

    pub(crate) fn temporary(&self) -> io::Result<Temporary> {
        Ok(Temporary(tempfile::tempdir_in(&self.directory)?))
    }

    /// The tree as files, under a name that does not say which it is. Written once, and never changed.
    pub(crate) fn tree(&self, tree: &Tree) -> Result<PathBuf, VerifierError> {
        let mut trees = self.trees.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(directory) = trees.get(tree.id()) {
            return Ok(directory.clone());
        }
        let directory = tempfile::tempdir_in(&self.directory)?;
        for file in tree.files() {
            let written = write_entry(directory.path(), &file.path, file.kind, &tree.read(file)?)?;
            written.map(|file| file.set_modified(SystemTime::UNIX_EPOCH + TREE_AGE)).transpose()?;
        }
        Ok(trees.entry(tree.id().clone()).or_insert(directory.keep()).clone())
    }

    pub(crate) fn remove(&self) {
        remove_tree(&self.directory);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.remove();
    }
}

/// A directory that a script may have written to.
pub(crate) struct Temporary(TempDir);

impl Temporary {
    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        remove_tree(self.path());
    }
}

/// Never writes through a link: the entry itself must be new. Returns the file, if it is one.
pub(crate) fn write_entry(root: &Path, path: &str, kind: FileKind, content: &[u8]) -> io::Result<Option<File>> {
    let path = root.join(path);
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    let mode = match kind {
        FileKind::Symlink => return symlink(std::ffi::OsStr::from_bytes(content), path).map(|()| None),
        FileKind::Submodule => return fs::create_dir(path).map(|()| None),
        FileKind::Executable => 0o755,
        FileKind::File => 0o644,
    };
    let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(content)?;
    Ok(Some(file))
}

/// What cannot be removed is left for the next start to sweep.
fn remove_tree(directory: &Path) {
    if fs::remove_dir_all(directory).is_err() {
        open_up(directory, DEPTH_MAX);
        let _ = fs::remove_dir_all(directory);
    }
}

/// Scripts and build tools leave directories that even their owner may not write to.
fn open_up(directory: &Path, depth: usize) {
    if depth > 0 && fs::symlink_metadata(directory).is_ok_and(|metadata| metadata.is_dir()) {
        let _ = fs::set_permissions(directory, fs::Permissions::from_mode(0o700));
        fs::read_dir(directory).into_iter().flatten().flatten().for_each(|entry| open_up(&entry.path(), depth - 1));
    }
}
