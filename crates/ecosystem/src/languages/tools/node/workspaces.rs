//! Finds out which packages of a workspace depend on which.

use serde_json::Value;

use super::MANIFEST;
use crate::ProjectFiles;
use crate::paths::{directory_of, file_name, join};

const PACKAGES_MAX: usize = 2000;

pub(super) fn local_dependencies(project: &ProjectFiles, member: &str) -> Vec<String> {
    let manifests = project.paths().filter(|path| file_name(path) == MANIFEST);
    let read = |path: &str| {
        let manifest: Value = serde_json::from_str(&project.read(path)).unwrap_or_default();
        (directory_of(&join(project.directory, path)).to_owned(), manifest)
    };
    let packages: Vec<_> = manifests.take(PACKAGES_MAX).map(read).collect();
    let (mut pending, mut others): (Vec<_>, Vec<_>) =
        packages.into_iter().partition(|(directory, _)| directory == member);
    let mut found = Vec::new();
    while let Some((_, manifest)) = pending.pop() {
        let is_wanted = |(_, other): &mut (String, Value)| {
            let tables = ["dependencies", "devDependencies", "peerDependencies"];
            other["name"]
                .as_str()
                .is_some_and(|name| tables.iter().any(|table| !manifest[table][name].is_null()))
        };
        for package in others.extract_if(.., is_wanted) {
            found.push(package.0.clone());
            pending.push(package);
        }
    }
    found
}
