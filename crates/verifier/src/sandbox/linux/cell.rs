//! Gives up every right that a run must not have, and then becomes the run.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{Gid, Mode, Uid};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind_recursive, mount_change};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit, setsid, umask};
use rustix::thread::{
    CapabilitySet, UnshareFlags, capabilities, set_no_new_privs, set_thread_groups, set_thread_res_gid,
    set_thread_res_uid,
};

use super::watchdog::{PROCESSES_MAX, THREADS_MAX};
use super::{Plan, closed_above, metadata, read_plan, seccomp};

pub(super) const ARGUMENT: &str = "__cell";
/// The watchdog names the outcome. The kernel's limits lie beyond it, for what is quicker than its next look.
const FILE_BYTES_BEYOND_LIMIT: u64 = 1 << 30;

pub(super) fn can_mount() -> bool {
    rustix::process::geteuid().is_root()
        && capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::SYS_ADMIN))
}

pub(super) fn enter(run: &Path) -> io::Result<()> {
    let plan = read_plan(run)?;
    setsid()?;
    umask(Mode::from_raw_mode(0o022));
    // If memory runs out between two looks of the watchdog, the kernel takes the run first.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    expose(&plan.exposed)?;
    become_user(plan.user)?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    limit(&plan)?;
    let [program, arguments @ ..] = &plan.command[..] else { return Err(io::Error::other("the plan has no command")) };
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(plan.environment).current_dir(plan.directory);
    match plan.confinement {
        Some(confinement) => {
            set_no_new_privs(true)?;
            metadata::refer_to_warden()?;
            confinement.enforce()?;
            command.stdin(Stdio::null());
        }
        None => {
            let (reader, mut writer) = io::pipe()?;
            writer.write_all(&seccomp::for_bubblewrap()?)?;
            command.stdin(reader);
        }
    }
    Err(command.exec())
}

/// Of this thread alone.
pub(super) fn become_user(user: Option<u32>) -> io::Result<()> {
    if let Some(user) = user {
        set_thread_groups(&[])?;
        set_thread_res_gid(Gid::from_raw(user), Gid::from_raw(user), Gid::from_raw(user))?;
        set_thread_res_uid(Uid::from_raw(user), Uid::from_raw(user), Uid::from_raw(user))?;
    }
    Ok(())
}

fn limit(plan: &Plan) -> io::Result<()> {
    // The kernel counts all the user's threads, so room is made for those that there are.
    let load = fs::read_to_string("/proc/loadavg")?;
    let threads: u64 = load.split(['/', ' ']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(0);
    let limits = [
        (Resource::Core, 0),
        (Resource::Fsize, plan.limits.disk_bytes.saturating_add(FILE_BYTES_BEYOND_LIMIT)),
        (Resource::Nproc, threads + THREADS_MAX + PROCESSES_MAX),
    ];
    for (resource, most) in limits {
        let most = Some(getrlimit(resource).maximum.map_or(most, |hard| hard.min(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    // Or a script that takes every core would keep the watchdog from looking.
    let _ = rustix::process::nice(5);
    Ok(())
}

/// In a mount namespace of our own, covers each closed directory with an open, empty one, and puts back only `paths`.
fn expose(paths: &[PathBuf]) -> io::Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    // SAFETY: only unsharing the table of file descriptors is unsound, and this unshares the mounts.
    #[allow(unsafe_code)]
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;
    let opened: Vec<_> = paths.iter().filter_map(|path| Some((path, File::open(path).ok()?))).collect();
    for closed in paths.iter().filter_map(|path| closed_above(path)).collect::<BTreeSet<_>>() {
        mount("tmpfs", closed, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?;
    }
    for (path, source) in opened {
        if source.metadata()?.is_dir() {
            fs::create_dir_all(path)?;
        } else if !path.exists() {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            File::create(path)?;
        }
        mount_bind_recursive(format!("/proc/self/fd/{}", source.as_raw_fd()), path)?;
    }
    Ok(())
}
