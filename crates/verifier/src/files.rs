//! Reads and writes in directories that untrusted code may have shaped. No function here follows a link.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use prosecute_repo::FileKind;

/// The path of a directory that is nested deeper than this would be too long to use.
const DEPTH_MAX: usize = 2048;

/// Creates the directories above `path`, removes whatever is at `path`, and returns the full path. A link or a file
/// that stands where a directory is needed is removed too.
pub(crate) fn make_room(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let mut place = root.to_owned();
    let mut components = path.components().peekable();
    while let Some(component) = components.next() {
        let Component::Normal(name) = component else {
            return Err(io::Error::other("a path leaves its tree"));
        };
        place.push(name);
        let is_last = components.peek().is_none();
        match fs::symlink_metadata(&place) {
            Ok(metadata) if metadata.is_dir() && !is_last => continue,
            Ok(metadata) if metadata.is_dir() => remove_tree(&place),
            Ok(_) => fs::remove_file(&place)?,
            Err(_) => {}
        }
        if !is_last {
            fs::create_dir(&place)?;
        }
    }
    Ok(place)
}

/// Whether `path` is a directory that is reached through directories alone.
pub(crate) fn is_real_directory(root: &Path, path: &Path) -> bool {
    path.ancestors()
        .all(|above| fs::symlink_metadata(root.join(above)).is_ok_and(|metadata| metadata.is_dir()))
}

/// Writes one entry of a git tree under `root`, in place of whatever was there.
pub(crate) fn write_entry(root: &Path, path: &str, kind: FileKind, content: &[u8]) -> io::Result<()> {
    let path = make_room(root, path.as_ref())?;
    let mode = match kind {
        FileKind::Symlink => return symlink(OsStr::from_bytes(content), path),
        FileKind::Submodule => return fs::create_dir(path),
        FileKind::Executable => 0o755,
        FileKind::File => 0o644,
    };
    File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)?
        .write_all(content)
}

/// Visits each entry under `root` by its relative path, a directory before what is in it. The visitor says whether
/// to go into a directory.
pub(crate) fn walk(root: &Path, mut visit: impl FnMut(&Path, &fs::Metadata) -> io::Result<bool>) -> io::Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(root.join(&directory))? {
            let entry = entry?;
            let path = directory.join(entry.file_name());
            let metadata = entry.metadata()?;
            if visit(&path, &metadata)? && metadata.is_dir() {
                pending.push(path);
            }
        }
    }
    Ok(())
}

/// Copies a file, a link or a directory to a path that does not exist yet.
pub(crate) fn copy_entry(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(from)?;
    copy_one(from, to, &metadata)?;
    if metadata.is_dir() {
        walk(from, |path, metadata| {
            copy_one(&from.join(path), &to.join(path), metadata).map(|()| true)
        })?;
    }
    Ok(())
}

/// Copies one file or link, or makes one empty directory. A file keeps its modification time, since build tools compare
/// such times.
pub(crate) fn copy_one(from: &Path, to: &Path, metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)
    } else if metadata.is_dir() {
        fs::create_dir(to)?;
        let mode = metadata.permissions().mode() & 0o777;
        fs::set_permissions(to, fs::Permissions::from_mode(mode | 0o700))
    } else if metadata.is_file() {
        write_copy(File::open(from)?, to, metadata)
    } else {
        Ok(())
    }
}

/// Writes a new file with this content, and with the mode and the modification time of an original.
pub(crate) fn write_copy(mut content: impl Read, to: &Path, original: &fs::Metadata) -> io::Result<()> {
    let mode = original.permissions().mode() & 0o777;
    let mut copy = File::options().write(true).create_new(true).mode(mode).open(to)?;
    io::copy(&mut content, &mut copy)?;
    copy.set_modified(original.modified()?)
}

/// The paths of the entries in a directory. A directory that cannot be read has none.
pub(crate) fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let listing = fs::read_dir(directory).into_iter().flatten().flatten();
    listing.map(|entry| entry.path())
}

/// Returns a checksum of the names, links and contents under `root`. The checksum detects damage, but not forgery.
pub(crate) fn checksum(root: &Path) -> io::Result<u32> {
    let mut sum = 0_u32;
    let mut buffer = vec![0; 64 * 1024];
    walk(root, |path, metadata| {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(path.as_os_str().as_bytes());
        if metadata.is_symlink() {
            hasher.update(fs::read_link(root.join(path))?.as_os_str().as_bytes());
        } else if metadata.is_file() {
            let mut file = File::open(root.join(path))?;
            while let length @ 1.. = file.read(&mut buffer)? {
                hasher.update(&buffer[..length]);
            }
        }
        // The entries' hashes are added up, since the entries come in no fixed order.
        sum = sum.wrapping_add(hasher.finalize());
        Ok(true)
    })?;
    Ok(sum)
}

/// Returns the name and content of each plain file in a directory, sorted by name. The script that wrote the files must
/// have ended. Whatever exceeds the limits is left out.
pub(crate) fn read_files(directory: &Path, files_max: usize, mut bytes_left: u64) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    if !fs::symlink_metadata(directory).is_ok_and(|metadata| metadata.is_dir()) {
        return files;
    }
    for entry in fs::read_dir(directory).into_iter().flatten().flatten().take(files_max) {
        let mut content = Vec::new();
        if entry.file_type().is_ok_and(|kind| kind.is_file())
            && File::open(entry.path())
                .and_then(|file| file.take(bytes_left).read_to_end(&mut content))
                .is_ok()
        {
            bytes_left -= content.len() as u64;
            files.push((entry.file_name().to_string_lossy().into_owned(), content));
        }
    }
    files.sort();
    files
}

/// Whether the directory's file system is known to have fewer than `bytes` free.
pub(crate) fn has_less_free(directory: &Path, bytes: u64) -> bool {
    rustix::fs::statvfs(directory).is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < bytes)
}

/// Makes `user` the owner of a directory and of everything in it. Does nothing if there is no user.
pub(crate) fn hand_over(directory: &Path, user: Option<u32>) -> io::Result<()> {
    if user.is_some() {
        lchown(directory, user, user)?;
        walk(directory, |path, _| {
            lchown(directory.join(path), user, user).map(|()| true)
        })?;
    }
    Ok(())
}

/// Makes `user` the owner of one entry under `root`, and of the directories between the two.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) fn hand_over_path(root: &Path, path: &Path, user: Option<u32>) -> io::Result<()> {
    path.ancestors()
        .try_for_each(|part| lchown(root.join(part), user, user))
}

/// Removes a directory and everything in it. Whatever cannot be removed is left for the next verifier that starts.
pub(crate) fn remove_tree(directory: &Path) {
    if fs::remove_dir_all(directory).is_err() {
        make_writable(directory, DEPTH_MAX);
        let _ = fs::remove_dir_all(directory);
    }
}

/// Lets the owner write to each directory, down to `depth` levels.
/// Scripts and build tools leave directories that even their owner may not write to.
fn make_writable(directory: &Path, depth: usize) {
    if depth > 0 && fs::symlink_metadata(directory).is_ok_and(|metadata| metadata.is_dir()) {
        let _ = fs::set_permissions(directory, fs::Permissions::from_mode(0o700));
        for entry in entries(directory).collect::<Vec<_>>() {
            make_writable(&entry, depth - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_replaces_a_link_and_never_passes_through_it() {
        let root = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        fs::write(outside.path().join("file"), "theirs").unwrap();
        symlink(outside.path(), root.path().join("directory")).unwrap();
        symlink(outside.path().join("file"), root.path().join("file")).unwrap();
        for path in ["directory/file", "file"] {
            write_entry(root.path(), path, FileKind::File, b"ours").unwrap();
            assert_eq!(fs::read(root.path().join(path)).unwrap(), b"ours");
        }
        assert!(write_entry(root.path(), "../file", FileKind::File, b"ours").is_err());
        assert_eq!(fs::read(outside.path().join("file")).unwrap(), b"theirs");
    }
}
