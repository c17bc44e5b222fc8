//! The sandbox init: a process that gives up every right that a run must not have, and then executes the run's command.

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
use super::{Plan, closed_ancestor, read_plan, seccomp};

/// The first argument with which this binary acts as the sandbox init.
pub(super) const ARGUMENT: &str = "__sandbox_init";
/// How far the kernel's limit on a file's size lies above the run's disk limit. The watchdog should end the run first,
/// because it can report which limit was passed. The kernel stops only what happens between two of its checks.
const FILE_BYTES_BEYOND_LIMIT: u64 = 1 << 30;

pub(super) fn can_mount() -> bool {
    rustix::process::geteuid().is_root()
        && capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

/// Confines this process as the plan in the directory `run` says, and executes the command. Returns only on an error.
pub(super) fn enter(run: &Path) -> io::Result<()> {
    let plan = read_plan(run)?;
    setsid()?;
    umask(Mode::from_raw_mode(0o022));
    // If memory runs out between two checks of the watchdog, the kernel kills the run before any other process.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    expose(&plan.exposed)?;
    become_user(plan.user)?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    set_kernel_limits(&plan)?;
    let [program, arguments @ ..] = &plan.command[..] else {
        return Err(io::Error::other("the plan has no command"));
    };
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(plan.environment)
        .current_dir(plan.directory);
    match plan.confinement {
        Some(confinement) => {
            set_no_new_privs(true)?;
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

/// Switches the calling thread, and no other, to this user and to the group of the same number.
pub(super) fn become_user(user: Option<u32>) -> io::Result<()> {
    if let Some(user) = user {
        set_thread_groups(&[])?;
        set_thread_res_gid(Gid::from_raw(user), Gid::from_raw(user), Gid::from_raw(user))?;
        set_thread_res_uid(Uid::from_raw(user), Uid::from_raw(user), Uid::from_raw(user))?;
    }
    Ok(())
}

fn set_kernel_limits(plan: &Plan) -> io::Result<()> {
    // The limit on processes counts all threads of the user, so it is raised by the number of threads on the machine.
    let load = fs::read_to_string("/proc/loadavg")?;
    let threads: u64 = load
        .split(['/', ' '])
        .nth(4)
        .and_then(|count| count.parse().ok())
        .unwrap_or(0);
    let limits = [
        (Resource::Core, 0),
        (
            Resource::Fsize,
            plan.limits.disk_bytes.saturating_add(FILE_BYTES_BEYOND_LIMIT),
        ),
        (Resource::Nproc, threads + THREADS_MAX + PROCESSES_MAX),
    ];
    for (resource, most) in limits {
        let most = Some(getrlimit(resource).maximum.map_or(most, |hard| hard.min(most)));
        setrlimit(
            resource,
            Rlimit {
                current: most,
                maximum: most,
            },
        )?;
    }
    // Lower the run's priority, so that a script that uses every core cannot starve the watchdog.
    let _ = rustix::process::nice(5);
    Ok(())
}

/// Makes `paths` reachable for the script's user. In a new mount namespace, each closed directory above them is covered
/// with an open, empty one, and only `paths` are mounted back into it.
fn expose(paths: &[PathBuf]) -> io::Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    // SAFETY: only unsharing the table of file descriptors is unsound, and this unshares the mounts.
    #[allow(unsafe_code)]
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;
    let opened: Vec<_> = paths
        .iter()
        .filter_map(|path| Some((path, File::open(path).ok()?)))
        .collect();
    for closed in paths
        .iter()
        .filter_map(|path| closed_ancestor(path))
        .collect::<BTreeSet<_>>()
    {
        mount(
            "tmpfs",
            closed,
            "tmpfs",
            MountFlags::NOSUID | MountFlags::NODEV,
            c"mode=755",
        )?;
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
