//! The supervisor: a process that owns one run. It adopts every process that the run starts, enforces the run's limits,
//! and leaves no process alive.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io};

use prosecute_protocol::finding::Ending;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, getpid, kill_process, kill_process_group, pidfd_open, set_child_subreaper,
    wait,
};

use super::watchdog::{Watchdog, descendants};
use super::{Plan, calls, init, read_plan};

/// The first argument with which this binary acts as the supervisor.
pub(super) const ARGUMENT: &str = "__supervisor";
/// The file in the run's directory to which the supervisor writes how the run ended.
pub(super) const ENDING: &str = "ending";
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
const STARTING_TIME_MAX: Duration = Duration::from_secs(20);
const KILLING_TIME_MAX: Duration = Duration::from_secs(30);

/// Carries out the plan in the directory `run`, and writes the [`ENDING`] file there.
pub(super) fn supervise(run: &Path) -> io::Result<()> {
    let plan = read_plan(run)?;
    set_child_subreaper(Some(getpid()))?;
    let mut watchdog = Watchdog::new(&plan);
    let (own_socket, init_socket) = UnixStream::pair()?;
    // The command is a temporary, so that this process's copy of `init_socket` is closed as soon as the child runs.
    let init_pid = Pid::from_child(
        &Command::new("/proc/self/exe")
            .arg(init::ARGUMENT)
            .arg(run)
            .stdin(OwnedFd::from(init_socket))
            .spawn()?,
    );
    if let Some(confinement) = plan.confinement.clone() {
        let user = plan.user;
        std::thread::spawn(move || calls::answer(&own_socket, &confinement, user));
    }
    let ending = watch(init_pid, &mut watchdog, &plan);
    kill_all()?;
    fs::write(run.join(ENDING), serde_json::to_vec(&ending?)?)
}

/// Waits until the run exits, passes a limit, or is stopped by the verifier.
fn watch(init_pid: Pid, watchdog: &mut Watchdog, plan: &Plan) -> io::Result<Ending> {
    let exit = pidfd_open(init_pid, PidfdFlags::empty())?;
    let stdin = io::stdin();
    let mut deadline = Instant::now() + STARTING_TIME_MAX;
    let mut has_started = false;
    let interval = Timespec::try_from(WATCH_INTERVAL).map_err(io::Error::other)?;
    loop {
        let mut events = [PollFd::new(&exit, PollFlags::IN), PollFd::new(&stdin, PollFlags::IN)];
        match poll(&mut events, Some(&interval)) {
            Err(Errno::INTR) => continue,
            ready => ready?,
        };
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == init_pid {
                let code = status
                    .exit_status()
                    .or(status.terminating_signal().map(|signal| 128 + signal))
                    .unwrap_or(1);
                if code == 0 {
                    return Ok(Ending::Exit(0));
                }
                // A script that hits a limit of the kernel fails before the watchdog's next check, so check once more.
                return Ok(watchdog.breach().unwrap_or(Ending::Exit(code)));
            }
        }
        if !has_started && plan.started.symlink_metadata().is_ok() {
            deadline = Instant::now() + plan.limits.time;
            has_started = true;
        }
        let is_stdin_closed = !events[1].revents().is_empty();
        if is_stdin_closed || Instant::now() >= deadline {
            return Ok(Ending::TimedOut);
        }
        if let Some(breach) = watchdog.breach() {
            return Ok(breach);
        }
    }
}

/// Kills and reaps all processes of the run. Each of them is a descendant of the supervisor, even if it has made its
/// own session, so none is left once the supervisor has no child.
fn kill_all() -> io::Result<()> {
    let started = Instant::now();
    while started.elapsed() < KILLING_TIME_MAX {
        match wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return Ok(()),
            Ok(Some(_)) => continue,
            _ => {}
        }
        for process in descendants() {
            // The sandbox init is in the supervisor's own group until it has made its session.
            if let Some(group) = Pid::from_raw(process.group)
                && group != getpid()
            {
                let _ = kill_process_group(group, Signal::KILL);
            }
            if let Some(id) = Pid::from_raw(process.id) {
                let _ = kill_process(id, Signal::KILL);
            }
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Err(io::Error::other("some of its processes could not be ended"))
}
