//! Answers the system calls that Landlock cannot judge. Seccomp suspends each such call, and a thread of the supervisor
//! either performs it for the run or refuses it.
//!
//! Invariant: a suspended call goes on to the kernel only if it is harmless whatever the run's memory and descriptors
//! hold. The run can change both after the supervisor has looked at them.

mod address;
mod caller;
mod files;
mod listener;
mod ports;
mod shell;
mod signals;
mod sockets;

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::Errno;

use self::caller::Writable;
use self::listener::{Call, Listener};
use self::sockets::Sockets;
use super::landlock::{Abi, Confinement};
use super::{init, seccomp};

/// How often a call that has to wait is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(5);
const WAITING_CALLS_MAX: usize = 1024;
const MISSED_REPLIES_MAX: usize = 64;

/// What becomes of a suspended call that does not fail.
enum Reply {
    /// The supervisor has performed the call, which returns 0.
    Done,
    /// The kernel performs the call.
    Continue,
    /// The call returns a copy of this descriptor.
    Descriptor { file: OwnedFd, closes_on_exec: bool },
    /// The call would block, so it stays suspended and is tried again.
    Wait,
}

/// Runs in the sandbox init. Has seccomp suspend the calls that the supervisor answers, and sends the descriptor for
/// answering them through the socket on stdin.
pub(super) fn refer_to_supervisor(confinement: &Confinement, abi: Abi) -> io::Result<()> {
    let mut referred = files::referred(abi);
    if !abi.scopes_signals() {
        referred.extend(signals::referred());
        referred.push(shell::referred());
    }
    if !confinement.network {
        referred.extend(seccomp::always(&sockets::CALLS));
    }
    let listener = Listener::install(&seccomp::notifying(referred)?, abi).map_err(|cause| {
        io::Error::other(format!(
            "it cannot keep a script from changing other files' modes or calling this machine's servers, \
             because seccomp's user notification is not available: {cause}"
        ))
    })?;
    listener.send(io::stdin())?;
    files::check_supervisor_answers(&confinement.writable).map_err(|cause| {
        io::Error::other(format!(
            "it cannot let a script set file modes or serve on loopback, because a process may not read its child's \
             memory here (kernel.yama.ptrace_scope must be 0 or 1): {cause}"
        ))
    })
}

/// Answers the suspended calls until the run has no process left. If this function returns sooner, the calls fail.
pub(super) fn answer(init_socket: &UnixStream, confinement: &Confinement, user: Option<u32>) -> io::Result<()> {
    let Some(listener) = Listener::receive(init_socket)? else {
        return Ok(());
    };
    let writable = Writable::new(&confinement.writable);
    let mut answerer = Answerer {
        listener: &listener,
        writable: &writable,
        sockets: Sockets::new(&writable, Abi::in_use()?),
        waiting: Vec::new(),
        missed: VecDeque::new(),
    };
    // This thread acts for the run, so it must have no more rights than the run has.
    init::become_user(user)?;
    loop {
        let timeout = (!answerer.waiting.is_empty()).then_some(RETRY_INTERVAL);
        let new_call = listener.next_call(timeout)?;
        for call in std::mem::take(&mut answerer.waiting) {
            if call.is_suspended() {
                answerer.answer(call);
            }
        }
        if let Some(call) = new_call {
            answerer.answer(call);
        }
    }
}

struct Answerer<'a> {
    listener: &'a Listener,
    writable: &'a Writable,
    sockets: Sockets<'a>,
    waiting: Vec<Call<'a>>,
    /// The moves and links that the supervisor performed, but whose reply was lost because a signal interrupted the
    /// caller. The kernel starts such a call again, and performing it a second time would fail.
    missed: VecDeque<Call<'a>>,
}

impl<'a> Answerer<'a> {
    fn answer(&mut self, call: Call<'a>) {
        let is_delivered = match self.perform(&call) {
            Ok(Reply::Wait) if self.waiting.len() < WAITING_CALLS_MAX => return self.waiting.push(call),
            Ok(Reply::Wait) => return self.listener.fail(&call, &Errno::AGAIN.into()),
            Ok(Reply::Continue) => return self.listener.let_continue(&call),
            Ok(Reply::Descriptor { file, closes_on_exec }) => return self.listener.give(&call, &file, closes_on_exec),
            Err(error) => return self.listener.fail(&call, &error),
            Ok(Reply::Done) => self.listener.succeed(&call),
        };
        if !is_delivered && files::MOVES.contains(&call.number) {
            self.missed.truncate(MISSED_REPLIES_MAX);
            self.missed.push_front(call);
        }
    }

    fn perform(&mut self, call: &Call) -> io::Result<Reply> {
        if let Some(index) = self.missed.iter().position(|missed| call.repeats(missed)) {
            self.missed.remove(index);
            return Ok(Reply::Done);
        }
        if sockets::CALLS.contains(&call.number) {
            self.sockets.perform(call)
        } else if signals::CALLS.contains(&call.number) {
            signals::judge(call)
        } else if call.number == shell::CALL {
            Ok(shell::amend(call))
        } else {
            files::perform(call, self.writable)
        }
    }
}
