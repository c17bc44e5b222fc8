//! Finds bubblewrap, and builds its command line.

use std::env::{split_paths, var_os};
use std::fs;
use std::path::{Path, PathBuf};

use super::{RunPaths, RunSpec, SYSTEM_DIRECTORIES};
use crate::sandbox::TREE_IN_OUTPUT;

/// The directory in which a lent file is mounted if the tree is mounted over the file's own path.
const COVERED: &str = "/run/prosecute/lent";
/// The paths that every run needs. The tree must not be mounted over any of them.
const NEEDED_PATHS: [&str; 7] = [
    "/dev",
    "/etc",
    "/proc",
    "/run/prosecute",
    "/tmp",
    "/usr/bin",
    "/usr/local",
];

/// Looks for `bwrap` on the `PATH`.
pub(super) fn find() -> Option<PathBuf> {
    let search_path = var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    // A relative entry would let the repository under review supply the sandbox.
    let directories = split_paths(&search_path).filter(|directory| directory.is_absolute());
    directories
        .map(|directory| directory.join("bwrap"))
        .find(|program| program.is_file())
}

/// The path at which a tree is mounted. That is the path of the user's checkout if possible, since every absolute path
/// that an installer or a build has written is then right as it is.
pub(super) fn place_of_tree(checkout: Option<&Path>) -> PathBuf {
    let is_usable = |checkout: &&Path| {
        !covers_needed_path(checkout) && !checkout.starts_with(TREE_IN_OUTPUT) && checkout.to_str().is_some()
    };
    checkout
        .filter(is_usable)
        .unwrap_or(Path::new(TREE_IN_OUTPUT))
        .to_owned()
}

fn covers_needed_path(directory: &Path) -> bool {
    let mut needed = NEEDED_PATHS.iter().chain(&SYSTEM_DIRECTORIES);
    needed.any(|path| Path::new(path).starts_with(directory))
}

/// The path at which a lent path of the host is mounted. Nothing is mounted inside the tree, since untrusted code
/// decides what the directories there are.
pub(super) fn name_of_lent(path: &Path, place: &Path) -> PathBuf {
    match path.strip_prefix(place) {
        Ok(inside) => Path::new(COVERED).join(inside),
        Err(_) => path.to_owned(),
    }
}

/// The paths of a run's files as the script sees them.
pub(super) fn inner_paths(place: &Path) -> RunPaths {
    RunPaths {
        tree: place.to_owned(),
        layer: None,
        script: "/run/prosecute/script".into(),
        empty: "/dev/null".into(),
        marks: "/run/prosecute/marks".into(),
        temporary: "/tmp".into(),
    }
}

/// The program and its options. The caller appends the command to run inside the sandbox.
pub(super) fn command(program: &Path, host: &RunPaths, spec: &RunSpec) -> Vec<String> {
    let name = |path: &Path| path.to_string_lossy().into_owned();
    let mut words = vec![name(program)];
    let mut add = |more: &[&str]| words.extend(more.iter().map(|&word| word.to_owned()));
    add(&["--unshare-all", "--unshare-user", "--cap-drop", "ALL"]);
    add(&["--die-with-parent", "--new-session", "--hostname", "localhost"]);
    // The sandbox init passes the seccomp filter on stdin, which is descriptor 0.
    add(&["--seccomp", "0"]);
    if spec.network {
        add(&["--share-net"]);
    }
    for directory in SYSTEM_DIRECTORIES {
        match fs::read_link(directory) {
            Ok(target) => add(&["--symlink", &name(&target), directory]),
            Err(_) => add(&["--ro-bind-try", directory, directory]),
        }
    }
    let inner = inner_paths(spec.place);
    add(&["--proc", "/proc", "--dev", "/dev"]);
    add(&["--bind", &name(&host.temporary), &name(&inner.temporary)]);
    add(&["--ro-bind", &name(&host.script), &name(&inner.script)]);
    add(&["--bind", &name(&host.marks), &name(&inner.marks)]);
    // The tree's parent is an empty stand-in for the user's real directory. The stand-in is made read-only below, so
    // that no write to it seems to succeed.
    let is_ours = |parent: &&Path| !covers_needed_path(parent) && !spec.view.covers(parent);
    let parent = spec.place.parent().filter(is_ours).map(name);
    if let Some(parent) = &parent {
        add(&["--tmpfs", parent]);
    }
    for path in spec.view.readable() {
        add(&["--ro-bind-try", &name(path), &name(&name_of_lent(path, spec.place))]);
    }
    for entry in spec.view.held_back() {
        let covered = name(&name_of_lent(entry, spec.place));
        if entry.is_dir() {
            add(&["--tmpfs", &covered, "--remount-ro", &covered]);
        } else {
            add(&["--ro-bind", &name(&host.empty), &covered]);
        }
    }
    for directory in spec.writable {
        add(&["--bind", &name(directory), &name(directory)]);
    }
    let tree = name(&inner.tree);
    match &host.layer {
        Some(layer) => {
            add(&["--overlay-src", &name(&host.tree), "--overlay-src", &name(layer)]);
            add(&["--tmp-overlay", &tree]);
        }
        None => add(&["--bind", &name(&host.tree), &tree]),
    }
    if let Some(parent) = &parent {
        add(&["--remount-ro", parent]);
    }
    // Output calls the tree /tree, so a script that was written from such output may use that path.
    if tree != TREE_IN_OUTPUT {
        add(&["--symlink", &tree, TREE_IN_OUTPUT]);
    }
    add(&["--chdir", &tree]);
    words
}
