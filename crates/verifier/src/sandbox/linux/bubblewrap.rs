//! The bubblewrap command line.

use std::env::{split_paths, var_os};
use std::fs;
use std::path::{Path, PathBuf};

use super::{Places, SYSTEM_DIRECTORIES};

pub(super) const TREE: &str = "/tree";

pub(super) fn find() -> Option<PathBuf> {
    let search_path = var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    // A relative entry would let the repository under review supply the sandbox.
    split_paths(&search_path).filter(|it| it.is_absolute()).map(|it| it.join("bwrap")).find(|program| program.is_file())
}

/// As a script sees them.
pub(super) fn places() -> Places {
    let (script, marks) = ("/run/prosecute/script".into(), "/run/prosecute/marks".into());
    Places { tree: TREE.into(), layer: None, script, marks, temporary: "/tmp".into() }
}

pub(super) fn command(
    program: &Path,
    ours: &Places,
    readable: &[PathBuf],
    writable: &[PathBuf],
    network: bool,
) -> Vec<String> {
    let name = |path: &Path| path.to_string_lossy().into_owned();
    let mut words = vec![name(program)];
    let mut add = |more: &[&str]| words.extend(more.iter().map(|&word| word.to_owned()));
    add(&["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--new-session"]);
    // The cell puts the filter on stdin.
    add(&["--hostname", "localhost", "--seccomp", "0"]);
    if network {
        add(&["--share-net"]);
    }
    for directory in SYSTEM_DIRECTORIES {
        match fs::read_link(directory) {
            Ok(target) => add(&["--symlink", &name(&target), directory]),
            Err(_) => add(&["--ro-bind-try", directory, directory]),
        }
    }
    let seen = places();
    add(&["--proc", "/proc", "--dev", "/dev", "--bind", &name(&ours.temporary), &name(&seen.temporary)]);
    add(&["--ro-bind", &name(&ours.script), &name(&seen.script), "--bind", &name(&ours.marks), &name(&seen.marks)]);
    for (option, paths) in [("--ro-bind-try", readable), ("--bind", writable)] {
        paths.iter().for_each(|path| add(&[option, &name(path), &name(path)]));
    }
    match &ours.layer {
        Some(layer) => add(&["--overlay-src", &name(&ours.tree), "--overlay-src", &name(layer), "--tmp-overlay", TREE]),
        None => add(&["--bind", &name(&ours.tree), TREE]),
    }
    add(&["--chdir", TREE]);
    words
}
