//! The parts of this machine that a run may read.

use std::path::{Path, PathBuf};

use crate::files::entries;

/// Every run may read these directories.
pub(crate) const SYSTEM_DIRECTORIES: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];

/// Paths that a run may read besides the [`SYSTEM_DIRECTORIES`], and entries under those paths that it may not.
#[derive(Debug, Clone, Default)]
pub(crate) struct HostView {
    readable: Vec<PathBuf>,
    held_back: Vec<PathBuf>,
}

impl HostView {
    /// Whether the path lies in a readable directory, or is itself readable. Entries that are held back are not
    /// considered.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        is_in_system_directory(path) || self.readable.iter().any(|readable| path.starts_with(readable))
    }

    pub(crate) fn add(&mut self, path: PathBuf) {
        if !self.covers(&path) {
            self.readable.retain(|readable| !readable.starts_with(&path));
            self.readable.push(path);
        }
    }

    /// Keeps a file or a directory from runs, even if it lies in a readable directory.
    pub(crate) fn hold_back(&mut self, path: PathBuf) {
        if !self.held_back.contains(&path) {
            self.held_back.push(path);
        }
    }

    /// The readable paths that exist. None of them lies under another.
    pub(super) fn readable(&self) -> impl Iterator<Item = &PathBuf> {
        let is_readable = |path: &&PathBuf| path.exists() && !self.held_back.contains(path);
        self.readable.iter().filter(is_readable)
    }

    /// The entries that are held back and lie inside a readable directory. Bubblewrap hides each under an empty mount.
    pub(super) fn held_back(&self) -> impl Iterator<Item = &PathBuf> {
        let is_inside = |entry: &Path| {
            let mut directories = self.readable.iter().filter(|readable| *readable != entry);
            directories.any(|directory| entry.starts_with(directory))
        };
        self.held_back
            .iter()
            .filter(move |entry| entry.exists() && is_inside(entry))
    }

    /// As [`Self::readable`], for Landlock, which cannot hide an entry of a readable directory. Such a directory is
    /// replaced by its other entries. Links among those entries are left out, since their targets could be anywhere.
    pub(crate) fn readable_around_held_back(&self) -> Vec<PathBuf> {
        let mut pending: Vec<_> = self.readable().cloned().collect();
        let mut paths = Vec::new();
        while let Some(path) = pending.pop() {
            if self.held_back.contains(&path) {
                continue;
            }
            if self.held_back.iter().any(|entry| entry.starts_with(&path)) {
                pending.extend(entries(&path).filter(|entry| !entry.is_symlink()));
            } else {
                paths.push(path);
            }
        }
        paths
    }
}

pub(crate) fn is_in_system_directory(path: &Path) -> bool {
    SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
}
