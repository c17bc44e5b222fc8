//! Reads the arguments of a suspended call from the calling process, and finds the files that they name.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::listener::Call;

/// The thread that made a suspended call.
pub(super) struct Caller {
    /// The thread's directory in /proc.
    directory: PathBuf,
    memory: File,
}

impl Caller {
    pub(super) fn of(call: &Call) -> io::Result<Self> {
        let directory = PathBuf::from(format!("/proc/{}", call.thread));
        let memory = File::options().read(true).write(true).open(directory.join("mem"))?;
        if !call.is_suspended() {
            return Err(Errno::SRCH.into());
        }
        Ok(Self { directory, memory })
    }

    pub(super) fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        Ok(self.memory.read_exact_at(bytes, address).map_err(|_| Errno::FAULT)?)
    }

    pub(super) fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        Ok(self.memory.write_all_at(bytes, address).map_err(|_| Errno::FAULT)?)
    }

    pub(super) fn umask(&self) -> io::Result<u32> {
        let status = fs::read(self.directory.join("status"))?;
        let status = String::from_utf8_lossy(&status);
        let digits = status.lines().find_map(|line| line.strip_prefix("Umask:"));
        let mask = digits.and_then(|digits| u32::from_str_radix(digits.trim(), 8).ok());
        Ok(mask.ok_or(Errno::SRCH)?)
    }

    /// The path under which the supervisor finds a descriptor of the caller, or its working directory for `AT_FDCWD`.
    pub(super) fn descriptor(&self, descriptor: i32) -> PathBuf {
        if descriptor == libc::AT_FDCWD {
            self.directory.join("cwd")
        } else {
            self.directory.join(format!("fd/{descriptor}"))
        }
    }

    /// Reads the path at `address`, and [translates](Self::translate) it.
    pub(super) fn path(&self, start: i32, address: u64) -> io::Result<PathBuf> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let length = self.memory.read_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
        match bytes[..length].iter().position(|&byte| byte == 0) {
            None => Err(Errno::NAMETOOLONG.into()),
            Some(0) => Err(Errno::NOENT.into()),
            Some(end) => Ok(self.translate(start, &bytes[..end])),
        }
    }

    /// Rewrites a path so that it names the same file for the supervisor. A relative path begins at the descriptor
    /// `start`.
    pub(super) fn translate(&self, start: i32, path: &[u8]) -> PathBuf {
        let (prefix, rest) = if let Some(rest) = path.strip_prefix(b"/proc/self/") {
            (self.directory.clone(), rest)
        } else if path.starts_with(b"/") {
            (self.directory.join("root"), path)
        } else {
            (self.descriptor(start), path)
        };
        let mut translated = prefix.into_os_string();
        translated.push("/");
        translated.push(OsStr::from_bytes(rest));
        translated.into()
    }
}

/// A file that is held open, so that the file that is checked is also the file that is used.
pub(super) struct HeldFile(pub(super) File);

impl HeldFile {
    /// Holds the file at `path`. If that is a symbolic link and `follows` is false, the link itself is held.
    pub(super) fn open(path: &Path, follows: bool) -> io::Result<Self> {
        let mut flags = OFlags::PATH | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, !follows);
        Ok(Self(rustix::fs::open(path, flags, Mode::empty())?.into()))
    }

    /// Holds the directory that contains `path`, and returns the last name of `path` with any slashes after it.
    pub(super) fn open_parent(path: &Path) -> io::Result<(Self, OsString)> {
        let bytes = path.as_os_str().as_bytes();
        let last_letter = bytes.iter().rposition(|&byte| byte != b'/').ok_or(Errno::BUSY)?;
        let slash = bytes[..last_letter].iter().rposition(|&byte| byte == b'/');
        let (parent, name) = bytes.split_at(slash.ok_or(Errno::NOENT)? + 1);
        let parent = Self::open(Path::new(OsStr::from_bytes(parent)), true)?;
        Ok((parent, OsStr::from_bytes(name).to_owned()))
    }

    /// A path that leads to this very file, whatever has been renamed since it was opened.
    pub(super) fn path(&self) -> PathBuf {
        format!("/proc/thread-self/fd/{}", self.0.as_raw_fd()).into()
    }
}

/// The directories that a run may write.
pub(super) struct Writable(Vec<PathBuf>);

impl Writable {
    pub(super) fn new(directories: &[PathBuf]) -> Self {
        let real_paths = directories.iter().filter_map(|directory| directory.canonicalize().ok());
        Self(real_paths.collect())
    }

    pub(super) fn contains(&self, file: &HeldFile) -> bool {
        fs::read_link(file.path()).is_ok_and(|real| self.0.iter().any(|directory| real.starts_with(directory)))
    }
}
