//! Finds bubblewrap, and builds its command line.

use std::env::{split_paths, var_os};
use std::fs;
use std::path::{Path, PathBuf};

use super::{RunPaths, RunSpec, SYSTEM_DIRECTORIES};

/// The path of the tree inside the sandbox.
pub(super) const TREE: &str = "/tree";

/// Looks for `bwrap` on the `PATH`.
pub(super) fn find() -> Option<PathBuf> {
    let search_path = var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    // A relative entry would let the repository under review supply the sandbox.
    let directories = split_paths(&search_path).filter(|directory| directory.is_absolute());
    directories
        .map(|directory| directory.join("bwrap"))
        .find(|program| program.is_file())
}

/// The paths of a run's files as the script sees them.
pub(super) fn inner_paths() -> RunPaths {
    RunPaths {
        tree: TREE.into(),
        layer: None,
        script: "/run/prosecute/script".into(),
        marks: "/run/prosecute/marks".into(),
        temporary: "/tmp".into(),
    }
}

/// The program and its options. The caller appends the command to run inside the sandbox.
pub(super) fn command(program: &Path, host: &RunPaths, readable: &[PathBuf], spec: &RunSpec) -> Vec<String> {
    let name = |path: &Path| path.to_string_lossy().into_owned();
    let mut words = vec![name(program)];
    let mut add = |more: &[&str]| words.extend(more.iter().map(|&word| word.to_owned()));
    add(&[
        "--unshare-all",
        "--unshare-user",
        "--cap-drop",
        "ALL",
        "--die-with-parent",
        "--new-session",
    ]);
    // The sandbox init passes the seccomp filter on stdin, which is descriptor 0.
    add(&["--hostname", "localhost", "--seccomp", "0"]);
    if spec.network {
        add(&["--share-net"]);
    }
    for directory in SYSTEM_DIRECTORIES {
        match fs::read_link(directory) {
            Ok(target) => add(&["--symlink", &name(&target), directory]),
            Err(_) => add(&["--ro-bind-try", directory, directory]),
        }
    }
    let inner = inner_paths();
    add(&[
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--bind",
        &name(&host.temporary),
        &name(&inner.temporary),
    ]);
    add(&[
        "--ro-bind",
        &name(&host.script),
        &name(&inner.script),
        "--bind",
        &name(&host.marks),
        &name(&inner.marks),
    ]);
    for (option, paths) in [("--ro-bind-try", readable), ("--bind", spec.writable)] {
        for path in paths {
            add(&[option, &name(path), &name(path)]);
        }
    }
    match &host.layer {
        Some(layer) => add(&[
            "--overlay-src",
            &name(&host.tree),
            "--overlay-src",
            &name(layer),
            "--tmp-overlay",
            TREE,
        ]),
        None => add(&["--bind", &name(&host.tree), TREE]),
    }
    add(&["--chdir", TREE]);
    words
}
