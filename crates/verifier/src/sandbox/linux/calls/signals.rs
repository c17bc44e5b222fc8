//! Keeps a run's signals inside the run, which Landlock does only from version 6.
//!
//! Each of these calls names its target by a number in a register. The caller cannot change that number while the call
//! is suspended, so the kernel can perform a call that has been judged.

use std::io;

use libc::{F_SETOWN, SYS_fcntl, SYS_kill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_tgkill, SYS_tkill, c_long};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process_group};
use seccompiler::SeccompCmpOp::{Eq, Ne};

use super::Reply;
use super::listener::Call;
use crate::sandbox::linux::seccomp::Pattern;
use crate::sandbox::linux::watchdog::{PROCESSES_MAX, Process, descendants};

/// The calls that send a signal, and `fcntl`, which can have a file send signals to a process.
pub(super) const CALLS: [c_long; 6] = [
    SYS_kill,
    SYS_tkill,
    SYS_tgkill,
    SYS_rt_sigqueueinfo,
    SYS_rt_tgsigqueueinfo,
    SYS_fcntl,
];

/// The calls that need judging. The target 0 needs none, since it means the caller's own group, or no process at all.
pub(super) fn referred() -> [Pattern; 6] {
    CALLS.map(|call| {
        if call == SYS_fcntl {
            (call, vec![(1, Eq, F_SETOWN), (2, Ne, 0)])
        } else {
            (call, vec![(0, Ne, 0)])
        }
    })
}

/// Lets the call continue if its target is in the run.
///
/// The sandbox init starts a new session, and a process can join no session but a new one. So a session, and each of
/// its groups, lies either wholly inside the run or wholly outside it.
pub(super) fn judge(call: &Call) -> io::Result<Reply> {
    let target = call.arguments[if call.number == SYS_fcntl { 2 } else { 0 }] as i32;
    let is_in_run = match target {
        // This target means every process of the user.
        -1 => false,
        ..0 => is_group_in_run(target.checked_neg().ok_or(Errno::SRCH)?)?,
        _ => target == call.thread || is_process_in_run(target, call)?,
    };
    if is_in_run {
        Ok(Reply::Continue)
    } else {
        Err(Errno::PERM.into())
    }
}

/// Whether a process of the run is in this process group. Fails if there is no such group.
fn is_group_in_run(group: i32) -> io::Result<bool> {
    if descendants().iter().any(|process| process.group == group) {
        return Ok(true);
    }
    test_kill_process_group(Pid::from_raw(group).ok_or(Errno::SRCH)?)?;
    Ok(false)
}

/// Whether the process belongs to the run. Fails if there is no such process.
fn is_process_in_run(id: i32, call: &Call) -> io::Result<bool> {
    let read = |id| Process::read(id).ok_or(Errno::SRCH);
    let session = read(call.thread)?.session;
    let supervisor = std::process::id() as i32;
    let mut ancestor = read(id)?;
    for _ in 0..PROCESSES_MAX {
        if ancestor.session == session || ancestor.parent == supervisor {
            return Ok(true);
        }
        if ancestor.parent == 0 {
            break;
        }
        // If the parent has just ended, its children have a new parent, so the search starts again.
        ancestor = read(ancestor.parent).or_else(|_| read(id))?;
    }
    Ok(false)
}
