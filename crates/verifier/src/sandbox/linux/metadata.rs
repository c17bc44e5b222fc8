//! Sets the modes and times of files on behalf of a run under Landlock. Landlock does not guard either, and builds need
//! to set both. So seccomp suspends these system calls, and the supervisor performs them, but only on files that the
//! run may write.

#![allow(
    unsafe_code,
    reason = "no crate wraps the three calls of seccomp's user notification"
)]

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, SYS_fchmod, SYS_fchmodat, SYS_utimensat, c_long};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

use super::{init, seccomp};

#[cfg(target_arch = "x86_64")]
const CALLS: &[c_long] = &[SYS_fchmod, SYS_fchmodat, SYS_utimensat, libc::SYS_chmod];
#[cfg(not(target_arch = "x86_64"))]
const CALLS: &[c_long] = &[SYS_fchmod, SYS_fchmodat, SYS_utimensat];

/// Runs in the sandbox init. Installs the filter that suspends [`CALLS`], and sends the descriptor for answering them
/// to the supervisor, through the socket on stdin.
pub(super) fn refer_to_supervisor() -> io::Result<()> {
    let filter = seccomp::notifying(CALLS);
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    // SAFETY: `program` points at `filter`, which outlives the call and has the kernel's layout.
    let listener = unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
            &program,
        )
    };
    if listener < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    let listener = unsafe { OwnedFd::from_raw_fd(listener as i32) };
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let descriptors = [listener.as_fd()];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(io::stdin(), &[IoSlice::new(b"!")], &mut attached, SendFlags::empty())?;
    Ok(())
}

/// Answers the suspended calls. Runs in a thread of the supervisor until the supervisor exits. If this function returns
/// sooner, the run's calls fail.
pub(super) fn answer(init_socket: &UnixStream, writable: &[PathBuf], user: Option<u32>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    recvmsg(
        init_socket,
        &mut [IoSliceMut::new(&mut [0])],
        &mut attached,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = attached.drain().next() else {
        return Ok(());
    };
    let Some(listener) = descriptors.next() else {
        return Ok(());
    };
    // This thread acts for the run, so it must have no more rights than the run has.
    init::become_user(user)?;
    loop {
        // SAFETY: `seccomp_notif` holds only integers, and the kernel requires it to be zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`.
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } < 0 {
            // The calling process has died, and perhaps the whole run has.
            std::thread::sleep(std::time::Duration::from_millis(1));
            continue;
        }
        let error = match perform_call(&call, writable) {
            Ok(()) => 0,
            Err(error) => -error.raw_os_error().unwrap_or(libc::EPERM),
        };
        let mut response = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error,
            flags: 0,
        };
        // SAFETY: the request reads one `seccomp_notif_resp`. It fails only if the caller has died.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }
}

/// Performs one suspended call, if its file lies in one of the `writable` directories.
fn perform_call(call: &libc::seccomp_notif, writable: &[PathBuf]) -> io::Result<()> {
    let process = PathBuf::from(format!("/proc/{}", call.pid));
    let number = c_long::from(call.data.nr);
    let [first, second, third, fourth, ..] = call.data.args;
    // `path` is an address in the calling process, or 0. `value` is the mode, or the address of the times.
    let (directory, path, value) = match number {
        _ if number == SYS_fchmod => (first as i32, 0, second),
        _ if number == SYS_fchmodat || number == SYS_utimensat => (first as i32, second, third),
        _ => (AT_FDCWD, first, second),
    };
    let memory = File::open(process.join("mem"))?;
    let start = if directory == AT_FDCWD {
        process.join("cwd")
    } else {
        process.join(format!("fd/{directory}"))
    };
    let follows = number != SYS_utimensat || fourth as i32 & AT_SYMLINK_NOFOLLOW == 0;
    let flags = OFlags::PATH | OFlags::CLOEXEC | if follows { OFlags::empty() } else { OFlags::NOFOLLOW };
    let target = if path == 0 {
        start
    } else {
        read_path(&process, &start, &memory, path)?
    };
    // The file is held open, so that the file that is checked is the file that is changed.
    let file = File::from(rustix::fs::open(target, flags, Mode::empty())?);
    let held = PathBuf::from(format!("/proc/thread-self/fd/{}", file.as_raw_fd()));
    let real = fs::read_link(&held)?;
    if !writable.iter().any(|directory| real.starts_with(directory)) {
        return Err(io::Error::from_raw_os_error(libc::EPERM));
    }
    if number != SYS_utimensat {
        return fs::set_permissions(held, fs::Permissions::from_mode(value as u32 & 0o1777));
    }
    // The times are two pairs of seconds and nanoseconds. A null pointer means that both are now.
    let mut words = [0, libc::UTIME_NOW, 0, libc::UTIME_NOW];
    if value != 0 {
        for (index, word) in words.iter_mut().enumerate() {
            let mut bytes = [0; 8];
            memory.read_exact_at(&mut bytes, value.wrapping_add(8 * index as u64))?;
            *word = i64::from_ne_bytes(bytes);
        }
    }
    let [last_access, last_modification] = [0, 2].map(|at| Timespec {
        tv_sec: words[at],
        tv_nsec: words[at + 1],
    });
    Ok(rustix::fs::utimensat(
        CWD,
        held,
        &Timestamps {
            last_access,
            last_modification,
        },
        AtFlags::empty(),
    )?)
}

/// Reads the path at `address` in the calling process, and rewrites it so that it names the same file for the
/// supervisor.
fn read_path(process: &Path, start: &Path, memory: &File, address: u64) -> io::Result<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length = memory.read_at(&mut bytes, address)?;
    let path = Path::new(OsStr::from_bytes(
        bytes[..length].split(|&byte| byte == 0).next().unwrap_or_default(),
    ));
    Ok(path
        .strip_prefix("/proc/self")
        .map_or_else(|_| start.join(path), |own| process.join(own)))
}
