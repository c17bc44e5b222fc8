//! Gives each run a fresh copy of its tree, where the sandbox has no overlay.
//!
//! A tree with its dependencies can have a hundred thousand files, so a copy is used again. Before the next run, each
//! entry that the last run touched is restored. An entry's change time (ctime) shows whether it was touched, and no run
//! can set that time.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::files::{remove_tree, walk};
use crate::relocation::Relocation;
use crate::scratch::{Scratch, Temporary, script_user};

/// The copies of one tree that no run is using. There are never more copies than runs that were under way at once.
#[derive(Default)]
pub(crate) struct Copies {
    idle: Mutex<Vec<TreeCopy>>,
}

pub(super) struct TreeCopy {
    directory: Temporary,
    relocation: Relocation,
    /// The metadata that each entry had just after it was copied. A directory sorts before its entries.
    stamps: BTreeMap<PathBuf, Stamp>,
}

#[derive(PartialEq)]
enum Stamp {
    Directory {
        mode: u32,
    },
    Other {
        inode: u64,
        size: u64,
        modified: (i64, i64),
        changed: (i64, i64),
    },
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        if metadata.is_dir() {
            return Self::Directory { mode: metadata.mode() };
        }
        Self::Other {
            inode: metadata.ino(),
            size: metadata.size(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// The path under which a run sees a copy.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SeenAt {
    /// The copy is mounted where the original was when it was built.
    PlaceOfOriginal,
    /// The copy is used where it lies, so the original's path in its files is replaced.
    OwnPath,
}

impl Copies {
    /// Returns a copy that is the same as `original`, which must not change while there are copies of it.
    pub(super) fn take(&self, original: &Path, seen_at: SeenAt, scratch: &Scratch) -> io::Result<TreeCopy> {
        let idle = self.idle.lock().pop();
        // A run may have left its copy in a state that cannot be walked. Such a copy is dropped.
        if let Some(mut copy) = idle
            && copy.restore(original).is_ok()
        {
            return Ok(copy);
        }
        TreeCopy::of(original, seen_at, scratch)
    }

    /// Takes a copy back. Every process of its run must have ended.
    pub(super) fn give_back(&self, copy: TreeCopy) {
        self.idle.lock().push(copy);
    }
}

impl TreeCopy {
    fn of(original: &Path, seen_at: SeenAt, scratch: &Scratch) -> io::Result<Self> {
        let directory = scratch.temporary()?;
        lchown(directory.path(), script_user(), script_user())?;
        let relocation = match seen_at {
            SeenAt::PlaceOfOriginal => Relocation::default(),
            SeenAt::OwnPath => Relocation::new(&[(original, directory.path())]),
        };
        let mut copy = Self {
            directory,
            relocation,
            stamps: BTreeMap::new(),
        };
        walk(original, |path, metadata| {
            copy.copy_from(original, path, metadata).map(|()| true)
        })?;
        Ok(copy)
    }

    pub(super) fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Copies one entry of the original, and records its stamp. Sockets and pipes are left out.
    fn copy_from(&mut self, original: &Path, path: &Path, metadata: &Metadata) -> io::Result<()> {
        if !(metadata.is_file() || metadata.is_dir() || metadata.is_symlink()) {
            return Ok(());
        }
        let place = self.path().join(path);
        self.relocation.copy_one(&original.join(path), &place, metadata)?;
        lchown(&place, script_user(), script_user())?;
        self.stamps
            .insert(path.to_owned(), Stamp::of(&place.symlink_metadata()?));
        Ok(())
    }

    /// Removes each entry that is new or has been touched, and then copies each missing entry again.
    fn restore(&mut self, original: &Path) -> io::Result<()> {
        fs::set_permissions(self.path(), fs::Permissions::from_mode(0o755))?;
        let mut untouched = HashSet::new();
        walk(self.path(), |path, metadata| {
            if self.stamps.get(path) == Some(&Stamp::of(metadata)) {
                untouched.insert(path.to_owned());
                return Ok(true);
            }
            let place = self.path().join(path);
            if metadata.is_dir() {
                remove_tree(&place);
            } else {
                fs::remove_file(&place)?;
            }
            if place.symlink_metadata().is_ok() {
                return Err(io::Error::other("an entry of the copy cannot be removed"));
            }
            Ok(false)
        })?;
        let missing: Vec<_> = self
            .stamps
            .keys()
            .filter(|path| !untouched.contains(*path))
            .cloned()
            .collect();
        for path in missing {
            self.copy_from(original, &path, &original.join(&path).symlink_metadata()?)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::files::checksum;

    #[test]
    fn a_copy_is_used_again_with_every_change_undone() {
        let scratch = Scratch::claim().unwrap();
        let original = scratch.temporary().unwrap();
        let shell = |directory: &Path, script: &str| {
            let output = Command::new("sh").args(["-ec", script]).current_dir(directory).output();
            let output = output.unwrap();
            assert!(output.status.success(), "{script}");
            output.stdout
        };
        shell(
            original.path(),
            "mkdir -p a/b gone closed; echo 1 | tee a/b/same a/edited a/mode gone/file closed/file; touch -d @7 a/edited",
        );
        let listing = "find . -mindepth 1 -printf '%p %y %m\\n' | sort";
        let copies = Copies::default();
        let first = copies.take(original.path(), SeenAt::OwnPath, &scratch).unwrap();
        let place = first.path().to_owned();
        let fresh = shell(&place, listing);
        // The edit keeps the file's size and modification time, so only its change time gives it away.
        shell(
            &place,
            "sleep 0.05; echo 2 >a/edited; touch -d @7 a/edited; chmod +x a/mode; rm -r gone; ln -s a gone
             mkdir new; touch new/file a/b/new; chmod 0 closed new",
        );
        copies.give_back(first);
        let second = copies.take(original.path(), SeenAt::OwnPath, &scratch).unwrap();
        assert_eq!(second.path(), place);
        assert_eq!(shell(&place, listing), fresh);
        assert_eq!(checksum(&place).unwrap(), checksum(original.path()).unwrap());
    }
}
