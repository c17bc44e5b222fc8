//! Decides which files are held back from the directories that are lent.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use prosecute_ecosystem::names::may_hold_secrets;
use prosecute_repo::mask::mask;

use crate::files::entries;
use crate::sandbox::HostView;

/// The size of the largest file that is searched for secrets. A larger file is taken for a program or for data.
const SEARCHED_BYTES_MAX: u64 = 64 * 1024;

/// Whether the file has one of the names under which people keep credentials.
pub(crate) fn has_secret_name(path: &Path) -> bool {
    may_hold_secrets(&path.file_name().unwrap_or_default().to_string_lossy()) && !path.is_dir()
}

/// Whether the file is a small text in which the mask finds a secret.
pub(crate) fn contains_secret(path: &Path) -> bool {
    let is_small = fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.len() <= SEARCHED_BYTES_MAX);
    is_small && fs::read_to_string(path).is_ok_and(|text| mask(&text) != text)
}

/// Whether the file is not executable, and only its owner may read it.
fn is_private(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| metadata.permissions().mode() & 0o144 == 0)
}

/// Holds back each file at the top of the directory that may have a secret.
pub(crate) fn hold_back_in(directory: &Path, view: &mut HostView) {
    let files = entries(directory).filter(|entry| entry.is_file() && !entry.is_symlink());
    for file in files.filter(|file| has_secret_name(file) || is_private(file) || contains_secret(file)) {
        view.hold_back(file);
    }
}
