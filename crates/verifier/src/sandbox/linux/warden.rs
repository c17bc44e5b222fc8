//! Owns one run: adopts all that it starts, holds it to its limits, and leaves nothing alive.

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
use super::{Plan, cell, metadata, read_plan};

pub(super) const ARGUMENT: &str = "__warden";
/// The file, in the run's directory, that says how it ended.
pub(super) const ENDING: &str = "ending";
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
const STARTING_TIME_MAX: Duration = Duration::from_secs(20);
const KILLING_TIME_MAX: Duration = Duration::from_secs(30);

pub(super) fn keep(run: &Path) -> io::Result<()> {
    let plan = read_plan(run)?;
    set_child_subreaper(Some(getpid()))?;
    let mut watchdog = Watchdog::new(&plan);
    let (ours, theirs) = UnixStream::pair()?;
    let cell = Pid::from_child(
        &Command::new("/proc/self/exe").arg(cell::ARGUMENT).arg(run).stdin(OwnedFd::from(theirs)).spawn()?,
    );
    if plan.confinement.is_some() {
        let (writable, user) = (plan.written.clone(), plan.user);
        std::thread::spawn(move || metadata::answer(&ours, &writable, user));
    }
    let ending = watch(cell, &mut watchdog, &plan);
    kill_all()?;
    fs::write(run.join(ENDING), serde_json::to_vec(&ending?)?)
}

fn watch(cell: Pid, watchdog: &mut Watchdog, plan: &Plan) -> io::Result<Ending> {
    let (exit, stdin) = (pidfd_open(cell, PidfdFlags::empty())?, io::stdin());
    let (mut deadline, mut has_started) = (Instant::now() + STARTING_TIME_MAX, false);
    let interval = Timespec::try_from(WATCH_INTERVAL).map_err(io::Error::other)?;
    loop {
        let mut events = [PollFd::new(&exit, PollFlags::IN), PollFd::new(&stdin, PollFlags::IN)];
        match poll(&mut events, Some(&interval)) {
            Err(Errno::INTR) => continue,
            ready => ready?,
        };
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == cell {
                let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1);
                // A script that ran into a limit of the kernel's fails before the watchdog's next look.
                return Ok(if code == 0 { None } else { watchdog.breach() }.unwrap_or(Ending::Exit(code)));
            }
        }
        if !has_started && plan.started.symlink_metadata().is_ok() {
            (deadline, has_started) = (Instant::now() + plan.limits.time, true);
        }
        if !events[1].revents().is_empty() || Instant::now() >= deadline {
            return Ok(Ending::TimedOut);
        }
        if let Some(breach) = watchdog.breach() {
            return Ok(breach);
        }
    }
}

/// Every process of the run is our descendant, whatever session it has made, so we are done when we have no child.
fn kill_all() -> io::Result<()> {
    let started = Instant::now();
    while started.elapsed() < KILLING_TIME_MAX {
        match wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return Ok(()),
            Ok(Some(_)) => continue,
            _ => {}
        }
        // The cell's group is not ours, once it has made its session.
        for process in descendants() {
            let _ = Pid::from_raw(process.group)
                .filter(|group| *group != getpid())
                .map(|it| kill_process_group(it, Signal::KILL));
            let _ = Pid::from_raw(process.id).map(|id| kill_process(id, Signal::KILL));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Err(io::Error::other("some of its processes could not be ended"))
}
