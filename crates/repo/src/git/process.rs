//! Starts git as a child process, and bounds its output and its memory.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};
use std::thread;

use prosecute_protocol::limits::MIB;

use crate::RepoError;

pub(super) const LISTING_BYTES_MAX: usize = 512 * MIB;
const MEMORY_BYTES_MAX: usize = 1024 * MIB;
const STDERR_BYTES_KEPT: u64 = 2048;
/// Git sets these variables for its hooks. Inside a hook they would override `--repo`.
const REDIRECTIONS: [&str; 5] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MemoryLimit {
    Unlimited,
    /// The cap is for work whose use of memory depends on the change: git keeps a record for each line that it
    /// compares, and expands a binary patch whole. Only Linux can cap a child that has started.
    Capped,
}

/// Returns a git command that does not prompt, run hooks or take optional locks.
pub(super) fn git_in(directory: &Path) -> Command {
    let mut command = Command::new("git");
    command
        .current_dir(directory)
        .env("LC_ALL", "C")
        .env("GIT_TERMINAL_PROMPT", "0")
        .env("GIT_OPTIONAL_LOCKS", "0");
    for setting in [
        "core.fsmonitor=false",
        "core.splitIndex=false",
        "core.safecrlf=false",
        "core.hooksPath=/dev/null",
    ] {
        command.args(["-c", setting]);
    }
    for name in REDIRECTIONS {
        command.env_remove(name);
    }
    command
}

/// Runs the command, and returns its output without the final line end.
pub(super) fn text(command: &mut Command) -> Result<String, RepoError> {
    let bytes = output(command, b"", LISTING_BYTES_MAX, MemoryLimit::Unlimited)?;
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\n').to_owned())
}

/// Runs the command with `input` on stdin, and returns its output. More than `limit` bytes are an error.
pub(super) fn output(
    command: &mut Command,
    input: &[u8],
    limit: usize,
    memory: MemoryLimit,
) -> Result<Vec<u8>, RepoError> {
    let what = format!("the output of `git {}`", subcommand(command));
    stream(command, input, memory, |stdout| {
        let mut bytes = Vec::new();
        stdout
            .take(limit as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(RepoError::NoGit)?;
        if bytes.len() > limit {
            let limit = format!("{} MiB", limit / MIB);
            return Err(RepoError::TooLarge {
                what,
                limit,
                remedy: "split the change, or git-ignore large files",
            });
        }
        Ok(bytes)
    })
}

/// Runs the command, and hands its stdout to `read`. All three pipes are served at once, since git blocks when any pipe
/// is full.
pub(super) fn stream<T>(
    command: &mut Command,
    input: &[u8],
    memory: MemoryLimit,
    read: impl FnOnce(ChildStdout) -> Result<T, RepoError>,
) -> Result<T, RepoError> {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().map_err(RepoError::NoGit)?;
    #[cfg(target_os = "linux")]
    if memory == MemoryLimit::Capped {
        cap_memory(&child);
    }
    let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three were asked for")
    };
    let mut error_output = Vec::new();
    let result = thread::scope(|scope| {
        // If git stops reading, its exit status says why.
        scope.spawn(move || stdin.write_all(input));
        scope.spawn(|| {
            stderr.by_ref().take(STDERR_BYTES_KEPT).read_to_end(&mut error_output)?;
            io::copy(&mut stderr, &mut io::sink())
        });
        read(stdout).inspect_err(|_| drop(child.kill()))
    });
    let status = child.wait().map_err(RepoError::NoGit)?;
    if result.is_ok() && !status.success() {
        let command = subcommand(command);
        let stderr = String::from_utf8_lossy(&error_output).trim().to_owned();
        if memory == MemoryLimit::Capped && stderr.lines().any(|line| line.starts_with("fatal: Out of memory")) {
            let what = format!("the memory of `git {command}`");
            let limit = format!("{} MiB", MEMORY_BYTES_MAX / MIB);
            return Err(RepoError::TooLarge {
                what,
                limit,
                remedy: "take very large files out of the change",
            });
        }
        return Err(RepoError::Git { command, stderr });
    }
    result
}

#[cfg(target_os = "linux")]
fn cap_memory(git: &std::process::Child) {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let cap = Some(
        getrlimit(Resource::Data)
            .current
            .unwrap_or(u64::MAX)
            .min(MEMORY_BYTES_MAX as u64),
    );
    // The call fails if git has already ended, which does no harm.
    let _ = prlimit(
        Some(Pid::from_child(git)),
        Resource::Data,
        Rlimit {
            current: cap,
            maximum: cap,
        },
    );
}

/// Returns git's subcommand, such as `diff-tree`, for messages.
fn subcommand(command: &Command) -> String {
    let mut words = command.get_args().map(OsStr::to_string_lossy);
    words
        .find(|word| word != "-c" && !word.contains('='))
        .unwrap_or_default()
        .into_owned()
}
