//! Finds the files that a path stands for, by following links, listing directories and expanding patterns.

use std::fs;
use std::path::{Component, Path, PathBuf};

use globset::Glob;
use prosecute_ecosystem::names::is_written_by_tools;

use crate::{Denial, unreadable};

const LINKS_MAX: usize = 40;
const FILES_MAX: usize = 200_000;

/// What [`resolve`] does if the last component of a path is a link.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LastLink {
    Follow,
    Keep,
}

/// Resolves links and `..` as the system would, even through directories that do not exist yet.
pub(crate) fn resolve(path: &Path, last_link: LastLink) -> Result<PathBuf, Denial> {
    let reversed_parts = |path: &Path| {
        path.components()
            .rev()
            .map(|part| PathBuf::from(part.as_os_str()))
            .collect::<Vec<_>>()
    };
    let mut resolved = PathBuf::new();
    let mut pending = reversed_parts(path);
    let mut links = 0;
    while let Some(part) = pending.pop() {
        match part.components().next() {
            Some(Component::ParentDir) => drop(resolved.pop()),
            Some(Component::CurDir) | None => {}
            Some(_) => resolved.push(part),
        }
        let is_followed = (last_link == LastLink::Follow || !pending.is_empty()) && !resolved.starts_with("/dev");
        if is_followed && let Ok(target) = fs::read_link(&resolved) {
            links += 1;
            if links > LINKS_MAX {
                return unreadable(format!("{} is a loop of links", path.display()));
            }
            resolved.pop();
            pending.extend(reversed_parts(&target));
        }
    }
    Ok(resolved)
}

/// Lists the files under a directory, or nothing if the path is not a directory. Installed packages and caches are
/// skipped, because they hold no test of this project.
pub(crate) fn files_under(directory: &Path) -> Result<Vec<PathBuf>, Denial> {
    let is_foreign =
        |path: &Path| path.ends_with(".git") || path.join("CACHEDIR.TAG").exists() || is_written_by_tools(path);
    if directory.is_symlink() {
        return Ok(Vec::new());
    }
    let mut files = Vec::new();
    let mut pending = vec![directory.to_owned()];
    while let Some(directory) = pending.pop() {
        if is_foreign(&directory) {
            continue;
        }
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            } else {
                files.push(entry.path());
            }
        }
        if files.len() + pending.len() > FILES_MAX {
            return unreadable("it writes too many files to check");
        }
    }
    Ok(files)
}

/// Expands a pattern as the shell would. A pattern that matches nothing stands for itself.
pub(crate) fn expand(directory: &Path, pattern: &str) -> Result<Vec<PathBuf>, Denial> {
    let mut found = vec![directory.to_owned()];
    for part in Path::new(pattern).iter().map(|part| part.to_string_lossy()) {
        if !part.contains(['*', '?', '[']) {
            for path in &mut found {
                path.push(&*part);
            }
            continue;
        }
        let glob = Glob::new(&part)
            .or_else(|_| unreadable(format!("{pattern:?} is no pattern that we know")))?
            .compile_matcher();
        let entries = found
            .iter()
            .flat_map(|directory| fs::read_dir(directory).into_iter().flatten().flatten());
        let is_hidden =
            |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".") && !part.starts_with('.');
        found = entries
            .filter(|entry| glob.is_match(entry.file_name()) && !is_hidden(entry))
            .map(|entry| entry.path())
            .take(FILES_MAX)
            .collect();
    }
    Ok(if found.is_empty() {
        vec![directory.join(pattern)]
    } else {
        found
    })
}
