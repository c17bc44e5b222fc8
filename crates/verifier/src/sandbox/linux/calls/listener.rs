//! The kernel's interface for suspending system calls and answering them: seccomp's user notification.

#![allow(unsafe_code, reason = "no crate wraps these requests without a C library")]

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use libc::c_long;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use seccompiler::BpfProgram;

use crate::sandbox::linux::landlock::Abi;

/// The descriptor through which suspended calls are received and answered.
pub(super) struct Listener(OwnedFd);

/// A suspended system call.
pub(super) struct Call<'a> {
    listener: &'a Listener,
    id: u64,
    /// The id of the calling thread.
    pub(super) thread: i32,
    pub(super) number: c_long,
    pub(super) arguments: [u64; 6],
}

impl Call<'_> {
    /// Whether the thread still waits in this call. If so, its id has not passed to another process.
    pub(super) fn is_suspended(&self) -> bool {
        let mut id = self.id;
        // SAFETY: the request reads one `u64`.
        unsafe { self.listener.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.is_ok()
    }

    pub(super) fn repeats(&self, earlier: &Call) -> bool {
        (self.thread, self.number, self.arguments) == (earlier.thread, earlier.number, earlier.arguments)
    }
}

impl Listener {
    /// Installs `filter` on this process and all its future children.
    pub(super) fn install(filter: &BpfProgram, abi: Abi) -> io::Result<Self> {
        let program = libc::sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_ptr().cast_mut().cast(),
        };
        let mut flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        if abi.can_defer_signals() {
            flags |= libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        }
        // SAFETY: `program` points at `filter`, which outlives the call and has the kernel's layout.
        let install = |flags: libc::c_ulong| unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        };
        let mut descriptor = install(flags);
        if descriptor < 0 {
            // A distribution may have put a newer Landlock into a kernel whose seccomp is older.
            descriptor = install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
        }
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }))
    }

    /// Passes the listener to the process at the other end of a Unix socket.
    pub(super) fn send(self, socket: impl AsFd) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let descriptors = [self.0.as_fd()];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(socket, &[IoSlice::new(b"!")], &mut attached, SendFlags::empty())?;
        Ok(())
    }

    /// Returns None if the other process has ended without sending a listener.
    pub(super) fn receive(socket: impl AsFd) -> io::Result<Option<Self>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut [0])],
            &mut attached,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = attached.drain().next() else {
            return Ok(None);
        };
        Ok(descriptors.next().map(Self))
    }

    /// Waits for a call. Returns None if the time passes or the caller is interrupted, and fails once no process is
    /// left.
    pub(super) fn next_call(&self, timeout: Option<Duration>) -> io::Result<Option<Call<'_>>> {
        let timeout = timeout.map(Timespec::try_from).transpose().map_err(io::Error::other)?;
        let mut events = [PollFd::new(&self.0, PollFlags::IN)];
        match poll(&mut events, timeout.as_ref()) {
            Ok(0) | Err(Errno::INTR) => return Ok(None),
            ready => ready?,
        };
        if events[0].revents().contains(PollFlags::HUP) {
            return Err(Errno::SRCH.into());
        }
        if !events[0].revents().contains(PollFlags::IN) {
            return Ok(None);
        }
        // SAFETY: `seccomp_notif` holds only integers, and the kernel requires it to be zeroed.
        let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`.
        let received = unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) };
        Ok(received.ok().map(|()| Call {
            listener: self,
            id: notice.id,
            thread: notice.pid as i32,
            number: notice.data.nr.into(),
            arguments: notice.data.args,
        }))
    }

    /// Makes the call return 0. Returns false if the caller no longer waits.
    pub(super) fn succeed(&self, call: &Call) -> bool {
        self.respond(call, 0, 0)
    }

    pub(super) fn fail(&self, call: &Call, error: &io::Error) {
        self.respond(call, -error.raw_os_error().unwrap_or(libc::EPERM), 0);
    }

    pub(super) fn let_continue(&self, call: &Call) {
        self.respond(call, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    /// Copies `file` into the calling process, and makes the call return the copy's number.
    pub(super) fn give(&self, call: &Call, file: &OwnedFd, closes_on_exec: bool) {
        let mut addition = libc::seccomp_notif_addfd {
            id: call.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads one `seccomp_notif_addfd`.
        if let Err(error) = unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition) } {
            self.fail(call, &error);
        }
    }

    fn respond(&self, call: &Call, error: i32, flags: u32) -> bool {
        let mut response = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error,
            flags,
        };
        // SAFETY: the request reads one `seccomp_notif_resp`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }.is_ok()
    }

    /// # Safety
    ///
    /// `T` must be the type that the kernel reads or writes for `request`.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
        // SAFETY: the caller vouches for the type, and the reference is valid for the length of the call.
        if unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(())
    }
}
