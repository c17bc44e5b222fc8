//! Measures a run's memory, processes and disk. Cgroups would do it, but are seldom ours to use.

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
/// An empty file costs this much, so that a flood of them meets the limit too.
const ENTRY_BYTES_MIN: u64 = 4096;
/// Walking the directories is slow, so it is done this seldom unless the disk has visibly filled.
const WALK_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Process {
    pub(super) id: i32,
    pub(super) group: i32,
    threads: u64,
}

pub(super) fn descendants() -> Vec<Process> {
    let read = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        // A process chooses its own name, which may hold any byte, so the fields are counted from its end.
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let fields: Vec<_> =
            str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace().collect();
        let parent: i32 = fields.get(1)?.parse().ok()?;
        Some((parent, Process { id, group: fields.get(2)?.parse().ok()?, threads: fields.get(17)?.parse().ok()? }))
    };
    let mut children = HashMap::<_, Vec<_>>::new();
    for (parent, process) in fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read) {
        children.entry(parent).or_default().push(process);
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
        Self { plan, started: SystemTime::now(), free_at_start: free_bytes(plan), last_walk: Instant::now() }
    }

    pub(super) fn breach(&mut self) -> Option<Ending> {
        let (processes, limits) = (descendants(), self.plan.limits);
        if processes.len() as u64 > PROCESSES_MAX || processes.iter().map(|it| it.threads).sum::<u64>() > THREADS_MAX {
            return Some(Ending::TooManyProcesses);
        }
        let places: Vec<_> = processes.iter().map(|process| PathBuf::from(format!("/proc/{}", process.id))).collect();
        if places.iter().filter_map(|place| resident_bytes(place)).sum::<u64>() > limits.memory_bytes {
            return Some(Ending::TooMuchMemory);
        }
        let mut written =
            if self.plan.confinement.is_none() { places.last().map_or(0, |it| bytes_in_memory(it)) } else { 0 };
        let has_filled = self.free_at_start.saturating_sub(free_bytes(self.plan)) + written > limits.disk_bytes;
        if has_filled || self.last_walk.elapsed() > WALK_INTERVAL {
            written += places.iter().map(|place| unlinked_bytes(place)).sum::<u64>();
            written =
                self.plan.written.iter().fold(written, |sum, it| sum.saturating_add(self.new_bytes(it, has_filled)));
            self.last_walk = Instant::now();
        }
        (written > limits.disk_bytes).then_some(Ending::TooMuchDisk)
    }

    /// In files that have changed since the run began. What cannot be read is blamed only if the disk has filled.
    fn new_bytes(&self, directory: &Path, has_filled: bool) -> u64 {
        let since = self.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as i128;
        let (mut bytes, mut pending) = (0_u64, vec![directory.to_owned()]);
        while let Some(directory) = pending.pop().filter(|_| bytes <= self.plan.limits.disk_bytes) {
            let entries = match fs::read_dir(directory) {
                Err(error) if has_filled && error.kind() != std::io::ErrorKind::NotFound => return u64::MAX,
                entries => entries.into_iter().flatten().flatten(),
            };
            for (entry, metadata) in entries.filter_map(|entry| entry.metadata().ok().map(|metadata| (entry, metadata)))
            {
                if i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec()) >= since {
                    bytes += (metadata.blocks() * 512).max(ENTRY_BYTES_MIN) / metadata.nlink().max(1);
                }
                pending.extend(metadata.is_dir().then(|| entry.path()));
            }
        }
        bytes
    }
}

fn free_bytes(plan: &Plan) -> u64 {
    plan.written.first().and_then(|place| statvfs(place).ok()).map_or(0, |disk| disk.f_bfree * disk.f_frsize)
}

/// What it holds that no file backs.
fn resident_bytes(process: &Path) -> Option<u64> {
    let status = String::from_utf8_lossy(&fs::read(process.join("status")).ok()?).into_owned();
    let lines =
        status.lines().filter(|line| ["RssAnon:", "RssShmem:", "VmSwap:"].iter().any(|name| line.starts_with(name)));
    Some(lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum::<u64>() * 1024)
}

/// Bubblewrap's root, which also takes the overlay's writes, and its /dev are file systems in memory.
fn bytes_in_memory(process: &Path) -> u64 {
    let device = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.dev());
    let used = |name: &&str| {
        let (theirs, ours) = (process.join("root").join(name), Path::new("/").join(name));
        let disk =
            statfs(&theirs).ok().filter(|disk| disk.f_type == libc::TMPFS_MAGIC && device(&theirs) != device(&ours))?;
        Some((disk.f_blocks - disk.f_bfree) * disk.f_bsize as u64 + (disk.f_files - disk.f_ffree) * 1024)
    };
    ["", "dev"].iter().filter_map(used).sum()
}

/// Files that are open and have no name.
fn unlinked_bytes(process: &Path) -> u64 {
    let open =
        fs::read_dir(process.join("fd")).into_iter().flatten().flatten().filter_map(|it| fs::metadata(it.path()).ok());
    open.filter(|file| file.nlink() == 0).map(|file| file.blocks() * 512).sum()
}
