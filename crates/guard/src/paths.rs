//! Where a path really leads.

use std::fs;
use std::path::{Component, Path, PathBuf};

use globset::Glob;
use prosecute_ecosystem::names::is_written_by_tools;

use crate::{Denial, unreadable};

const LINKS_MAX: usize = 40;
const FILES_MAX: usize = 200_000;

/// Follows links and `..` as the system would, also through what does not exist yet.
pub(crate) fn resolve(path: &Path, follows_last: bool) -> Result<PathBuf, Denial> {
    let owned = |path: &Path| path.components().rev().map(|part| PathBuf::from(part.as_os_str())).collect::<Vec<_>>();
    let (mut resolved, mut pending, mut links) = (PathBuf::new(), owned(path), 0);
    while let Some(part) = pending.pop() {
        match part.components().next() {
            Some(Component::ParentDir) => drop(resolved.pop()),
            Some(Component::CurDir) | None => {}
            Some(_) => resolved.push(part),
        }
        let is_followed = (follows_last || !pending.is_empty()) && !resolved.starts_with("/dev");
        if let Some(target) = fs::read_link(&resolved).ok().filter(|_| is_followed) {
            links += 1;
            if links > LINKS_MAX {
                return unreadable(format!("{} is a loop of links", path.display()));
            }
            resolved.pop();
            pending.extend(owned(&target));
        }
    }
    Ok(resolved)
}

/// Empty for what is no directory. Installed packages and caches hold no test of this project.
pub(crate) fn files_under(directory: &Path) -> Result<Vec<PathBuf>, Denial> {
    let is_foreign =
        |path: &Path| path.ends_with(".git") || path.join("CACHEDIR.TAG").exists() || is_written_by_tools(path);
    let (mut files, mut pending) =
        (Vec::new(), Vec::from_iter((!directory.is_symlink()).then(|| directory.to_owned())));
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten().filter(|_| !is_foreign(&directory)) {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) { &mut pending } else { &mut files }
                .push(entry.path());
        }
        if files.len() + pending.len() > FILES_MAX {
            return unreadable("it writes too many files to check");
        }
    }
    Ok(files)
}

/// What the shell would make of a pattern. One that matches nothing stands for itself.
pub(crate) fn expand(directory: &Path, pattern: &str) -> Result<Vec<PathBuf>, Denial> {
    let mut found = vec![directory.to_owned()];
    for part in Path::new(pattern).iter().map(|part| part.to_string_lossy()) {
        if !part.contains(['*', '?', '[']) {
            found.iter_mut().for_each(|path| path.push(&*part));
            continue;
        }
        let glob = Glob::new(&part)
            .or_else(|_| unreadable(format!("{pattern:?} is no pattern that we know")))?
            .compile_matcher();
        let entries = found.iter().flat_map(|directory| fs::read_dir(directory).into_iter().flatten().flatten());
        let is_hidden =
            |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".") && !part.starts_with('.');
        found = entries
            .filter(|it| glob.is_match(it.file_name()) && !is_hidden(it))
            .map(|it| it.path())
            .take(FILES_MAX)
            .collect();
    }
    Ok(if found.is_empty() { vec![directory.join(pattern)] } else { found })
}
