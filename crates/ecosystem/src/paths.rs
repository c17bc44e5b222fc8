//! Helpers for paths inside a tree. Such a path is relative, with `/` between its parts. The top is the empty path.

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn directory_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(directory, _)| directory)
}

pub fn join(directory: &str, path: &str) -> String {
    if directory.is_empty() {
        path.to_owned()
    } else {
        format!("{directory}/{path}")
    }
}

/// Whether `path` is `directory` or lies under it.
pub fn is_within(path: &str, directory: &str) -> bool {
    directory.is_empty()
        || path
            .strip_prefix(directory)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Removes empty parts and `.` from a path. Returns None for a path that could lead out of the tree.
pub fn clean_path(path: &str) -> Option<String> {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    (!path.starts_with('/') && !path.contains('\0') && !parts.contains(&"..")).then(|| parts.join("/"))
}

/// Returns the path in the tree that `path` names as seen from `directory`, or None if it leads out of the tree.
pub fn resolve(directory: &str, path: &str) -> Option<String> {
    if path.starts_with('/') {
        return None;
    }
    let mut parts = Vec::new();
    for part in directory.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => parts.truncate(parts.len().checked_sub(1)?),
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}

/// The names of the directories above a file, from the nearest to the top.
pub(crate) fn directories(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit('/').skip(1)
}

/// The file's name without its last extension.
pub(crate) fn stem(path: &str) -> &str {
    let name = file_name(path);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}
