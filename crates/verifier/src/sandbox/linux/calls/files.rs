//! Changes files for a run, but only those that the run may write.
//!
//! No version of Landlock guards modes or times, and builds need to set both. Before version 3, Landlock does not guard
//! truncation. Version 1 forbids every move and link between two directories, which compilers and package managers
//! need.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use libc::{
    AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, SYS_fchmod, SYS_fchmodat, SYS_linkat, SYS_renameat2,
    SYS_truncate, SYS_utimensat, c_long,
};
use rustix::fs::{AtFlags, CWD, RenameFlags, Timespec, Timestamps};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Resource, getrlimit, set_dumpable_behavior};

use super::Reply;
use super::caller::{Caller, HeldFile, Writable};
use super::listener::Call;
use crate::sandbox::linux::landlock::Abi;
use crate::sandbox::linux::seccomp::{Pattern, always};

#[cfg(target_arch = "x86_64")]
const SYS_RENAMEAT: c_long = libc::SYS_renameat;
/// On 64-bit ARM, the `libc` crate does not name this call for every C library.
#[cfg(not(target_arch = "x86_64"))]
const SYS_RENAMEAT: c_long = 38;

const MODES_AND_TIMES: &[c_long] = &[
    SYS_fchmod,
    SYS_fchmodat,
    SYS_utimensat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
];
/// The calls that move or link a file.
pub(super) const MOVES: &[c_long] = &[
    SYS_RENAMEAT,
    SYS_renameat2,
    SYS_linkat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
];

/// The calls on files that the supervisor must answer under this version of Landlock.
pub(super) fn referred(abi: Abi) -> Vec<Pattern> {
    let mut referred: Vec<_> = always(MODES_AND_TIMES).collect();
    if !abi.guards_truncation() {
        referred.extend(always(&[SYS_truncate]));
    }
    if !abi.allows_moves() {
        referred.extend(always(MOVES));
    }
    referred
}

/// Runs in the sandbox init, and checks that the supervisor answers calls. The check sets a directory's mode to its
/// present value, which succeeds only through the supervisor.
pub(super) fn check_supervisor_answers(writable: &[PathBuf]) -> io::Result<()> {
    // The supervisor cannot read the memory of a process that has changed its user, until that process makes itself
    // dumpable or executes a program.
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    match writable.first() {
        Some(directory) => fs::set_permissions(directory, fs::metadata(directory)?.permissions()),
        None => Ok(()),
    }
}

pub(super) fn perform(call: &Call, writable: &Writable) -> io::Result<Reply> {
    let caller = Caller::of(call)?;
    let [first, second, third, fourth, fifth, _] = call.arguments;
    let path_at = |start: u64, address| caller.path(start as i32, address);
    let path = |address| caller.path(AT_FDCWD, address);
    let hold = |path: PathBuf, follows| {
        let file = HeldFile::open(&path, follows)?;
        if writable.contains(&file) {
            Ok(file)
        } else {
            Err(io::Error::from(Errno::PERM))
        }
    };
    #[allow(non_upper_case_globals, reason = "the names are the kernel's")]
    match call.number {
        SYS_fchmod => set_mode(&hold(caller.descriptor(first as i32), true)?, second),
        SYS_fchmodat => set_mode(&hold(path_at(first, second)?, true)?, third),
        SYS_utimensat if second == 0 => set_times(&hold(caller.descriptor(first as i32), true)?, &caller, third),
        SYS_utimensat => {
            let follows = fourth as i32 & AT_SYMLINK_NOFOLLOW == 0;
            set_times(&hold(path_at(first, second)?, follows)?, &caller, third)
        }
        SYS_truncate => truncate(&hold(path(first)?, true)?, second),
        SYS_RENAMEAT => rename(&path_at(first, second)?, &path_at(third, fourth)?, 0, writable),
        SYS_renameat2 => rename(&path_at(first, second)?, &path_at(third, fourth)?, fifth, writable),
        SYS_linkat => {
            let follows = fifth as i32 & AT_SYMLINK_FOLLOW != 0;
            link(&path_at(first, second)?, &path_at(third, fourth)?, follows, writable)
        }
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => set_mode(&hold(path(first)?, true)?, second),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => rename(&path(first)?, &path(second)?, 0, writable),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_link => link(&path(first)?, &path(second)?, false, writable),
        _ => Err(Errno::NOSYS.into()),
    }
}

fn set_mode(file: &HeldFile, mode: u64) -> io::Result<Reply> {
    fs::set_permissions(file.path(), fs::Permissions::from_mode(mode as u32 & 0o1777))?;
    Ok(Reply::Done)
}

/// Sets the times that lie at `address`, as two pairs of seconds and nanoseconds. A null pointer means that both are
/// now.
fn set_times(file: &HeldFile, caller: &Caller, address: u64) -> io::Result<Reply> {
    let mut words = [0, libc::UTIME_NOW, 0, libc::UTIME_NOW];
    if address != 0 {
        for (index, word) in words.iter_mut().enumerate() {
            let mut bytes = [0; 8];
            caller.read(address.wrapping_add(8 * index as u64), &mut bytes)?;
            *word = i64::from_ne_bytes(bytes);
        }
    }
    let [last_access, last_modification] = [0, 2].map(|at| Timespec {
        tv_sec: words[at],
        tv_nsec: words[at + 1],
    });
    let times = Timestamps {
        last_access,
        last_modification,
    };
    rustix::fs::utimensat(CWD, file.path(), &times, AtFlags::empty())?;
    Ok(Reply::Done)
}

fn truncate(file: &HeldFile, length: u64) -> io::Result<Reply> {
    let metadata = file.0.metadata()?;
    if metadata.is_dir() {
        return Err(Errno::ISDIR.into());
    }
    // Opening a named pipe would block the supervisor.
    if !metadata.is_file() || i64::try_from(length).is_err() {
        return Err(Errno::INVAL.into());
    }
    // The kernel would kill the supervisor for exceeding its own limit on a file's size.
    if getrlimit(Resource::Fsize).current.is_some_and(|most| length > most) {
        return Err(Errno::FBIG.into());
    }
    File::options().write(true).open(file.path())?.set_len(length)?;
    Ok(Reply::Done)
}

/// Moves a file between two writable directories. Any other move goes on to the kernel, where Landlock judges it
/// correctly.
fn rename(from: &Path, to: &Path, flags: u64, writable: &Writable) -> io::Result<Reply> {
    let (from_parent, from_name) = HeldFile::open_parent(from)?;
    let (to_parent, to_name) = HeldFile::open_parent(to)?;
    let is_within_directory = from_parent.0.metadata()?.ino() == to_parent.0.metadata()?.ino();
    if is_within_directory || !writable.contains(&from_parent) || !writable.contains(&to_parent) {
        return Ok(Reply::Continue);
    }
    let flags = RenameFlags::from_bits_retain(flags as u32);
    rustix::fs::renameat_with(&from_parent.0, from_name, &to_parent.0, to_name, flags)?;
    Ok(Reply::Done)
}

/// Links a writable file into a writable directory. Any other link goes on to the kernel, where Landlock judges it
/// correctly.
fn link(from: &Path, to: &Path, follows: bool, writable: &Writable) -> io::Result<Reply> {
    let file = HeldFile::open(from, follows)?;
    let (parent, name) = HeldFile::open_parent(to)?;
    if !writable.contains(&file) || !writable.contains(&parent) {
        return Ok(Reply::Continue);
    }
    rustix::fs::linkat(CWD, file.path(), &parent.0, name, AtFlags::SYMLINK_FOLLOW)?;
    Ok(Reply::Done)
}
