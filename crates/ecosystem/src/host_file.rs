//! Reads the small files that package managers keep on this machine.

use std::fs;
use std::path::{Path, PathBuf};

const FILE_BYTES_MAX: u64 = 16 << 20;

/// Returns the text of a file under `directory`. The text is empty if the file is missing or too large, or if a link
/// leads out of the directory, as a repository's link to a secret would.
pub(crate) fn text_under(directory: &Path, path: &str) -> String {
    let read = || {
        let file = directory.join(path).canonicalize().ok()?;
        let metadata = fs::metadata(&file).ok()?;
        let is_inside = file.starts_with(directory.canonicalize().ok()?);
        if is_inside && metadata.is_file() && metadata.len() <= FILE_BYTES_MAX {
            fs::read_to_string(file).ok()
        } else {
            None
        }
    };
    read().unwrap_or_default()
}

/// The paths of the entries in a directory. A directory that cannot be read has none.
pub(crate) fn entries(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    let listing = fs::read_dir(directory).into_iter().flatten().flatten();
    listing.map(|entry| entry.path())
}
