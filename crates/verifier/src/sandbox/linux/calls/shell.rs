//! Keeps the shell's `kill` working where the supervisor judges signals.
//!
//! A signal interrupts a suspended call, and the call then fails unless the signal's handler was installed with
//! `SA_RESTART`. Dash does not set that flag. So in `kill $a $b`, the SIGCHLD from the first process would often make
//! the second `kill` call fail. This module adds the flag to the SIGCHLD handler of /bin/sh, as Bash does for itself.
//! Other programs are left alone, since they may rely on being interrupted.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use libc::{SA_RESTART, SIGCHLD, SYS_rt_sigaction, c_long};
use seccompiler::SeccompCmpOp::{Eq, Ne};

use super::Reply;
use super::caller::Caller;
use super::listener::Call;
use crate::sandbox::linux::seccomp::Pattern;

pub(super) const CALL: c_long = SYS_rt_sigaction;
/// In the kernel's `sigaction`, the flags follow the address of the handler.
const FLAGS_OFFSET: u64 = 8;

/// The call that sets a handler for SIGCHLD.
pub(super) fn referred() -> Pattern {
    (CALL, vec![(0, Eq, SIGCHLD), (1, Ne, 0)])
}

/// Lets the call continue, after adding the request for restarts if the caller is the shell.
pub(super) fn amend(call: &Call) -> Reply {
    let identity = |path: &str| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    if identity(&format!("/proc/{}/exe", call.thread)) == identity("/bin/sh") {
        // If the address is wrong, the kernel reports that.
        let _ = ask_for_restarts(call);
    }
    Reply::Continue
}

fn ask_for_restarts(call: &Call) -> io::Result<()> {
    let caller = Caller::of(call)?;
    let address = call.arguments[1].wrapping_add(FLAGS_OFFSET);
    let mut flags = [0; 8];
    caller.read(address, &mut flags)?;
    caller.write(address, &(u64::from_ne_bytes(flags) | SA_RESTART as u64).to_ne_bytes())
}
