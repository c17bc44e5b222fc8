//! Makes the small git repositories that `demo` and `doctor` review.

use std::io;
use std::path::Path;
use std::process::Command;

/// Makes a repository whose branch `main` has all files of the directory.
pub(super) fn init(directory: &Path, message: &str) -> io::Result<()> {
    git(directory, &["init", "--initial-branch=main"])?;
    commit(directory, message)
}

pub(super) fn commit(directory: &Path, message: &str) -> io::Result<()> {
    git(directory, &["add", "--all"])?;
    git(directory, &["commit", "--message", message])
}

pub(super) fn git(directory: &Path, arguments: &[&str]) -> io::Result<()> {
    // The user's own settings could sign, hook or rewrite these commits, so git gets none of them.
    let output = Command::new("git")
        .current_dir(directory)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .args(["-c", "user.name=demo", "-c", "user.email=demo@example.invalid"])
        .args(arguments)
        .output()
        .map_err(|cause| io::Error::other(format!("cannot run git: {cause}; install it")))?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(())
}
