//! This process's directory for trees and runs.
//!
//! It lies in the system's temporary directory. Under the home directory, tools that look upwards for their settings
//! would meet the user's own, which the sandbox does not let them read.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::process::geteuid;
use tempfile::TempDir;

use crate::files::remove_tree;

const PREFIX: &str = "prosecute-run-";
/// A new directory is locked a moment after it is made, and must not be swept in between.
const UNLOCKED_GRACE: Duration = Duration::from_secs(10);

pub(crate) struct Scratch {
    directory: PathBuf,
    /// Held for the life of the process, so that others can tell this directory from one that a crash left.
    _lock: File,
}

/// Root's scripts run as `nobody`, since no limit binds root.
pub(crate) fn script_user() -> Option<u32> {
    geteuid().is_root().then_some(65534)
}

impl Scratch {
    pub(crate) fn claim() -> io::Result<Self> {
        let root = std::env::temp_dir().canonicalize()?;
        for entry in fs::read_dir(&root)?.flatten().filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX)) {
            let is_old = |at: SystemTime| at.elapsed().is_ok_and(|age| age > UNLOCKED_GRACE);
            if entry
                .metadata()
                .is_ok_and(|it| it.is_dir() && it.uid() == geteuid().as_raw() && it.modified().is_ok_and(is_old))
                && File::open(entry.path()).is_ok_and(|directory| directory.try_lock().is_ok())
            {
                remove_tree(&entry.path());
            }
        }
        let directory = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(root)?
            .keep();
        let lock = File::open(&directory)?;
        lock.lock()?;
        if let Some(group) = script_user() {
            chown(&directory, None, Some(group))?;
            fs::set_permissions(&directory, fs::Permissions::from_mode(0o710))?;
        }
        Ok(Self { directory, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.directory
    }

    /// Its name says nothing of what it is for.
    pub(crate) fn temporary(&self) -> io::Result<Temporary> {
        let directory = tempfile::Builder::new().prefix("t").tempdir_in(&self.directory)?;
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755))?;
        Ok(Temporary(directory))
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
