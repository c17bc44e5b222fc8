//! Measures a run's use of memory, processes and disk. Cgroups could enforce these limits, but the verifier is seldom
//! allowed to create one.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use prosecute_protocol::finding::Ending;
use rustix::fs::{statfs, statvfs};

use super::Plan;

pub(super) const PROCESSES_MAX: u64 = 512;
pub(super) const THREADS_MAX: u64 = 4096;
/// Every file counts as at least this size, so that a flood of empty files reaches the disk limit too.
const ENTRY_BYTES_MIN: u64 = 4096;
/// The time between two walks of the writable directories, since a walk is slow. A walk is made sooner if the disk's
/// free space has dropped by more than the run's disk limit.
const WALK_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Process {
    pub(super) id: i32,
    pub(super) parent: i32,
    pub(super) group: i32,
    pub(super) session: i32,
    threads: u64,
}

impl Process {
    /// Returns None if no process or thread has this id.
    pub(super) fn read(id: i32) -> Option<Self> {
        // A process chooses its own name, which may hold any byte, so the fields are counted from the end of the name.
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<_> = after_name.split_whitespace().collect();
        Some(Self {
            id,
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            threads: fields.get(17)?.parse().ok()?,
        })
    }
}

/// Lists all descendants of this process, parents before their children.
pub(super) fn descendants() -> Vec<Process> {
    let read = |entry: fs::DirEntry| Process::read(entry.file_name().to_str()?.parse().ok()?);
    let mut children = HashMap::<_, Vec<_>>::new();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&(std::process::id() as i32)).unwrap_or_default();
    let mut next = 0;
    while let Some(id) = found.get(next).map(|process| process.id) {
        found.extend(children.remove(&id).unwrap_or_default());
        next += 1;
    }
    found
}

pub(super) struct Watchdog<'a> {
    plan: &'a Plan,
    started: SystemTime,
    free_at_start: u64,
    last_walk: Instant,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        Self {
            plan,
            started: SystemTime::now(),
            free_at_start: free_bytes(plan),
            last_walk: Instant::now(),
        }
    }

    /// Measures the run, and returns the ending for the first limit that it has passed.
    pub(super) fn breach(&mut self) -> Option<Ending> {
        let processes = descendants();
        let limits = self.plan.limits;
        let threads: u64 = processes.iter().map(|process| process.threads).sum();
        if processes.len() as u64 > PROCESSES_MAX || threads > THREADS_MAX {
            return Some(Ending::TooManyProcesses);
        }
        let proc_paths: Vec<_> = processes
            .iter()
            .map(|process| PathBuf::from(format!("/proc/{}", process.id)))
            .collect();
        if proc_paths.iter().filter_map(|path| resident_bytes(path)).sum::<u64>() > limits.memory_bytes {
            return Some(Ending::TooMuchMemory);
        }
        let is_bubblewrap = self.plan.confinement.is_none();
        let mut written = match proc_paths.last() {
            Some(innermost) if is_bubblewrap => bytes_in_memory(innermost),
            _ => 0,
        };
        let has_filled = self.free_at_start.saturating_sub(free_bytes(self.plan)) + written > limits.disk_bytes;
        if has_filled || self.last_walk.elapsed() > WALK_INTERVAL {
            written += proc_paths.iter().map(|path| unlinked_bytes(path)).sum::<u64>();
            for directory in &self.plan.written {
                written = written.saturating_add(self.new_bytes(directory, has_filled));
            }
            self.last_walk = Instant::now();
        }
        (written > limits.disk_bytes).then_some(Ending::TooMuchDisk)
    }

    /// The size of the files under `directory` that have changed since the run began. An unreadable directory counts as
    /// over the limit, but only if the disk has filled by that much.
    fn new_bytes(&self, directory: &Path, has_filled: bool) -> u64 {
        let since = self
            .started
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_nanos() as i128;
        let mut bytes = 0_u64;
        let mut pending = vec![directory.to_owned()];
        while bytes <= self.plan.limits.disk_bytes
            && let Some(directory) = pending.pop()
        {
            let entries = match fs::read_dir(directory) {
                Err(error) if has_filled && error.kind() != std::io::ErrorKind::NotFound => return u64::MAX,
                entries => entries.into_iter().flatten().flatten(),
            };
            for entry in entries {
                let Ok(metadata) = entry.metadata() else { continue };
                if i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec()) >= since {
                    bytes += (metadata.blocks() * 512).max(ENTRY_BYTES_MIN) / metadata.nlink().max(1);
                }
                if metadata.is_dir() {
                    pending.push(entry.path());
                }
            }
        }
        bytes
    }
}

/// The free space on the disk that the run writes to.
fn free_bytes(plan: &Plan) -> u64 {
    plan.written
        .first()
        .and_then(|place| statvfs(place).ok())
        .map_or(0, |disk| disk.f_bfree * disk.f_frsize)
}

/// The memory of the process that no file backs, including what has been swapped out.
fn resident_bytes(process: &Path) -> Option<u64> {
    let status = String::from_utf8_lossy(&fs::read(process.join("status")).ok()?).into_owned();
    let lines = status.lines().filter(|line| {
        ["RssAnon:", "RssShmem:", "VmSwap:"]
            .iter()
            .any(|name| line.starts_with(name))
    });
    Some(
        lines
            .filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok())
            .sum::<u64>()
            * 1024,
    )
}

/// The space used in bubblewrap's root and /dev, which are file systems in memory. Writes to an overlay go to that
/// root.
fn bytes_in_memory(process: &Path) -> u64 {
    let device = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.dev());
    let used = |name: &&str| {
        let in_sandbox = process.join("root").join(name);
        let on_host = Path::new("/").join(name);
        let disk = statfs(&in_sandbox).ok()?;
        if disk.f_type != libc::TMPFS_MAGIC || device(&in_sandbox) == device(&on_host) {
            return None;
        }
        Some((disk.f_blocks - disk.f_bfree) * disk.f_bsize as u64 + (disk.f_files - disk.f_ffree) * 1024)
    };
    ["", "dev"].iter().filter_map(used).sum()
}

/// The size of the deleted files that the process still has open. A walk of the directories would miss them.
fn unlinked_bytes(process: &Path) -> u64 {
    let open = fs::read_dir(process.join("fd"))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| fs::metadata(entry.path()).ok());
    open.filter(|file| file.nlink() == 0)
        .map(|file| file.blocks() * 512)
        .sum()
}
