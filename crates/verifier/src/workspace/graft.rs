//! Puts installed dependencies into a tree without copying them: a real directory, with a link to each package.
//!
//! What points back at the code must point at this tree's, or head and its control would run the same files. So links
//! are made anew, and the small files in which Python keeps such paths are rewritten.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use prosecute_repo::FileKind;

use super::Workspace;
use crate::Verifier;
use crate::edits::EditedFile;
use crate::files::{make_room, walk};
use crate::sandbox::{TREE, replace_bytes};

const POINTER_BYTES_MAX: u64 = 64 * 1024;
/// How the names begin of files that people keep beside their dependencies, and that hold credentials.
const SECRET_NAMES: [&str; 8] =
    [".env", ".npmrc", ".yarnrc", ".netrc", ".pypirc", "pip.conf", "credentials", "activate"];

pub(super) fn is_secret(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    SECRET_NAMES.iter().any(|secret| name.starts_with(secret)) && !path.is_dir()
}

/// The directory as one loan, or entry by entry if a secret lies in it.
pub(super) fn without_secrets(directory: &Path) -> Vec<PathBuf> {
    let entries: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    if entries.iter().any(|entry| is_secret(entry)) {
        entries.into_iter().filter(|entry| !is_secret(entry) && !entry.is_symlink()).collect()
    } else {
        vec![directory.to_owned()]
    }
}

/// Whether a directory holds packages or links to them, and so is made anew and not linked whole.
fn is_structure(path: &Path, is_environment: bool) -> bool {
    let names: Vec<_> = path.iter().map(|name| name.to_string_lossy()).collect();
    match &names.iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
        ["bin" | "lib" | "lib64"] | ["lib" | "lib64", _] | ["lib" | "lib64", _, "site-packages"] => is_environment,
        [name] => *name == ".bin" || name.starts_with('@'),
        _ => false,
    }
}

/// `old_names` are paths that the files may hold, each with the path in the tree that it is to become.
pub(super) fn graft(
    workspace: &mut Workspace,
    verifier: &Verifier,
    source: &Path,
    destination: &Path,
    old_names: &[(&Path, &Path)],
) -> io::Result<()> {
    let target = make_room(workspace.root(), destination)?;
    fs::create_dir(&target)?;
    let is_environment = source.join("pyvenv.cfg").is_file();
    let mut loans = without_secrets(source);
    if is_environment {
        // Its activation scripts are a usual place for keys.
        let entries = fs::read_dir(source)?.flatten().map(|entry| entry.path());
        loans = entries
            .filter(|entry| entry.is_dir() && !entry.is_symlink())
            .flat_map(|entry| without_secrets(&entry))
            .collect();
        loans.retain(|loan| {
            !loan.starts_with(source.join("bin")) || fs::metadata(loan).is_ok_and(|it| it.len() > POINTER_BYTES_MAX)
        });
    }
    walk(source, |path, metadata| {
        let (from, to) = (source.join(path), target.join(path));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // Tools write their caches here, so those must not be links to what is read-only.
        if is_secret(&from) || [".cache", ".vite", ".vite-temp", ".npm", "__pycache__"].contains(&&*name) {
            return Ok(false);
        }
        if metadata.is_dir() && is_structure(path, is_environment) {
            return fs::create_dir(to).map(|()| true);
        }
        let may_point = path.parent().is_some_and(|it| it.as_os_str().is_empty() || it.ends_with("bin"))
            || name.ends_with(".pth")
            || name.ends_with(".egg-link")
            || name.starts_with("__editable__");
        if metadata.is_symlink() {
            symlink(retarget(fs::read_link(&from)?, &destination.join(path), old_names), to)?;
        } else if metadata.is_file() && metadata.len() <= POINTER_BYTES_MAX && is_environment && may_point {
            let new_name = |new: &Path| Path::new(TREE).join(new).components().collect::<PathBuf>();
            let content = old_names.iter().fold(fs::read(&from)?, |content, (old, new)| {
                replace_bytes(&content, old.as_os_str().as_bytes(), new_name(new).as_os_str().as_bytes())
            });
            fs::write(to, &content)?;
            let kind = if metadata.permissions().mode() & 0o100 == 0 { FileKind::File } else { FileKind::Executable };
            let path = destination.join(path).to_string_lossy().into_owned();
            workspace.pointers.push(EditedFile { path, kind, content, original: None, spans: Vec::new(), wide: None });
        } else {
            symlink(&from, to)?;
        }
        Ok(false)
    })?;
    loans.into_iter().for_each(|loan| workspace.lend(loan, verifier));
    Ok(())
}

/// An absolute link into the old tree becomes a relative one into this tree.
fn retarget(target: PathBuf, link: &Path, old_names: &[(&Path, &Path)]) -> PathBuf {
    let inside = old_names.iter().find_map(|(old, new)| Some(new.join(target.strip_prefix(old).ok()?)));
    inside.map_or(target, |inside| link.iter().skip(1).map(|_| Path::new("..")).chain([inside.as_path()]).collect())
}
