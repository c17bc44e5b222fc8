//! Runs a command that the operator named, such as an agent or a builder. It is trusted, and has no sandbox.
//!
//! Invariant: its whole process group has been killed when the call ends, however it ends.

mod runtime;

use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

pub use crate::runtime::{InterruptionWatch, Interruptions, Runtime, StartError};

const STDOUT_BYTES_MAX: usize = 4 << 20;
const STDERR_BYTES_KEPT: usize = 4 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("could not be run ({0})")]
    Io(#[from] io::Error),
    #[error("did not end within {} s, and was killed", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error("printed over {} MiB, and was killed", STDOUT_BYTES_MAX >> 20)]
    TooMuchOutput,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Output {
    Captured,
    /// Both streams go to our stderr.
    Shown,
}

pub struct Order<'a> {
    /// For `sh -c`.
    pub command: &'a str,
    pub directory: &'a Path,
    pub input: &'a [u8],
    pub output: Output,
    pub time: Duration,
}

pub struct Ended {
    pub status: ExitStatus,
    pub stdout: String,
    /// Only its end.
    pub stderr: String,
}

struct Group(Option<Pid>);

impl Group {
    fn kill(&mut self) {
        // It may be empty already.
        let _ = self.0.take().map(|group| kill_process_group(group, Signal::KILL));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

pub async fn run(Order { command, directory, input, output, time }: Order<'_>) -> Result<Ended, ProcessError> {
    let stream = || if output == Output::Captured { Stdio::piped() } else { io::stderr().into() };
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", command])
        .current_dir(directory)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(stream())
        .stderr(stream());
    // Among them are tokens and the signing key, and a model drives this command.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PROSECUTE_")) {
        shell.env_remove(name);
    }
    let mut child = shell.spawn()?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feeding = async {
        if let Some(mut stdin) = stdin {
            // It need not read all of it.
            let _ = stdin.write_all(input).await;
        }
        Ok(())
    };
    // What it left running would hold the pipes open.
    let waiting = async { Ok(child.wait().await.inspect(|_| group.kill())?) };
    let all = async { tokio::try_join!(waiting, whole(stdout), tail(stderr), feeding) };
    let ended = tokio::time::timeout(time, all).await;
    group.kill();
    child.wait().await?;
    let (status, stdout, stderr, ()) = ended.map_err(|_| ProcessError::TimedOut(time))??;
    Ok(Ended { status, stdout, stderr })
}

async fn whole(stream: Option<impl AsyncRead + Unpin>) -> Result<String, ProcessError> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream
        && stream.take(STDOUT_BYTES_MAX as u64 + 1).read_to_end(&mut bytes).await? > STDOUT_BYTES_MAX
    {
        return Err(ProcessError::TooMuchOutput);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

async fn tail(mut stream: Option<impl AsyncRead + Unpin>) -> Result<String, ProcessError> {
    let mut bytes = Vec::with_capacity(2 * STDERR_BYTES_KEPT);
    while let Some(stream) = &mut stream
        && stream.read_buf(&mut bytes).await? > 0
    {
        bytes.drain(..bytes.len().saturating_sub(STDERR_BYTES_KEPT));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
