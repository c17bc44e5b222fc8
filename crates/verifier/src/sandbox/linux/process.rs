//! Starts a warden and reads the run's output. Closing the warden's stdin, as our death also does, ends the run.

use std::fs;
use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use prosecute_protocol::finding::Ending;
use prosecute_protocol::limits::{KIB, MIB};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::{EXIT_DISK_FULL, warden};

const OUTPUT_BYTES_MAX: usize = 8 * MIB;
/// The warden keeps the time. This is for a warden that has stopped answering.
const WARDEN_GRACE: Duration = Duration::from_secs(60);

/// How it ended, if the warden lived to say, and its stdout and stderr as one stream.
pub(super) fn supervise(run: &Path, time: Duration) -> io::Result<(Option<Ending>, Vec<u8>)> {
    let (reader, writer) = io::pipe()?;
    // A script that runs as another user must be able to open /dev/stdout.
    rustix::fs::fchmod(&writer, rustix::fs::Mode::from_raw_mode(0o666))?;
    let mut command = Command::new("/proc/self/exe");
    command.arg(warden::ARGUMENT).arg(run).env_clear().current_dir("/");
    // In a group of its own, so that Ctrl-C cannot end a run in a way that looks like the script's own failure.
    let mut child =
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).process_group(0).spawn()?;
    // It holds the pipe's other end, which would keep the stream from ending.
    drop(command);
    let output = read(reader, Instant::now() + time + WARDEN_GRACE, || drop(child.stdin.take()));
    if output.is_err() {
        child.kill()?;
    }
    if child.wait()?.code() == Some(EXIT_DISK_FULL) {
        return Err(Errno::NOSPC.into());
    }
    let output = output?;
    let ending = fs::read(run.join(warden::ENDING)).ok().and_then(|json| serde_json::from_slice(&json).ok());
    Ok((ending.map(|ending| if output.len() > OUTPUT_BYTES_MAX { Ending::TooMuchOutput } else { ending }), output))
}

fn read(mut reader: PipeReader, deadline: Instant, mut stop: impl FnMut()) -> io::Result<Vec<u8>> {
    let (mut output, mut buffer) = (Vec::new(), vec![0; 64 * KIB]);
    loop {
        let left =
            deadline.checked_duration_since(Instant::now()).ok_or(io::Error::other("the run could not be ended"))?;
        match poll(
            &mut [PollFd::new(&reader, PollFlags::IN)],
            Some(&Timespec::try_from(left).map_err(io::Error::other)?),
        ) {
            Ok(0) | Err(Errno::INTR) => continue,
            ready => ready?,
        };
        match reader.read(&mut buffer)? {
            0 => return Ok(output),
            length if output.len() <= OUTPUT_BYTES_MAX => output.extend(&buffer[..length]),
            _ => stop(),
        }
    }
}
