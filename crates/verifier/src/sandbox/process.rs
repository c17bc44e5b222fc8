//! Runs one process under limits of time and output. Killing it ends all that it started, as the sandbox dies with it.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use prosecute_protocol::Ending;
use prosecute_protocol::limits::{KIB, MIB};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

const OUTPUT_BYTES_MAX: usize = 8 * MIB;
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Returns how it ended, and its stdout and stderr as one stream.
pub(super) fn supervise(mut command: Command, time: Duration) -> io::Result<(Ending, Vec<u8>)> {
    let deadline = Instant::now() + time;
    let (reader, writer) = io::pipe()?;
    // In a group of its own, so that Ctrl-C cannot end a run in a way that looks like the script's own failure.
    let mut child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0).spawn()?;
    // It holds the pipe's other end, which would keep the stream from ending.
    drop(command);
    let mut output = Vec::new();
    let ending = watch(&mut child, reader, deadline, &mut output);
    // Fails only if it has ended already.
    let _ = child.kill();
    child.wait()?;
    Ok((ending?, output))
}

fn watch(child: &mut Child, mut reader: PipeReader, deadline: Instant, output: &mut Vec<u8>) -> io::Result<Ending> {
    let mut buffer = vec![0; 64 * KIB];
    let mut is_open = true;
    loop {
        let Some(left) = deadline.checked_duration_since(Instant::now()) else { return Ok(Ending::TimedOut) };
        if output.len() > OUTPUT_BYTES_MAX {
            return Ok(Ending::TooMuchOutput);
        }
        if is_open {
            let timeout = Timespec::try_from(left).map_err(io::Error::other)?;
            match poll(&mut [PollFd::new(&reader, PollFlags::IN)], Some(&timeout)) {
                Ok(0) | Err(Errno::INTR) => continue,
                ready => ready?,
            };
            let length = reader.read(&mut buffer)?;
            output.extend(&buffer[..length]);
            is_open = length > 0;
        } else if let Some(status) = child.try_wait()? {
            // The sandbox reports a signal to the script as an exit code, so this one hit the sandbox itself.
            let signalled = || io::Error::other(format!("it was ended by signal {}", status.signal().unwrap_or(0)));
            return status.code().map(Ending::Exit).ok_or_else(signalled);
        } else {
            thread::sleep(EXIT_POLL_INTERVAL);
        }
    }
}
