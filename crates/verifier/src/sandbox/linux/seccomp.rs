//! Builds the seccomp filters. They deny the system calls that no test needs and that could get around a sandbox or its
//! watchdog.

use std::collections::BTreeMap;
use std::io;

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    apply_filter,
};

/// A system call, with the conditions under which it is denied. A condition is the index of an argument, an operator
/// and a value. The call is denied if all conditions hold, and so always if there are none.
type Denial = (c_long, Vec<(u8, SeccompCmpOp, c_int)>);

/// The largest segment of System V shared memory. PostgreSQL needs small segments. A large one could outlive the run,
/// and would count towards no process's memory.
const SHARED_MEMORY_BYTES_MAX: c_int = 256 * 1024;

/// The numbers are fchmodat2, setxattrat, removexattrat and file_setattr, which are the same on every architecture.
#[cfg(target_arch = "x86_64")]
const OTHER_METADATA_CALLS: &[c_long] = &[452, 463, 466, 469, SYS_utime, SYS_utimes, SYS_futimesat];
#[cfg(not(target_arch = "x86_64"))]
const OTHER_METADATA_CALLS: &[c_long] = &[452, 463, 466, 469];
#[cfg(target_arch = "x86_64")]
const OWNER_CALLS: &[c_long] = &[SYS_fchown, SYS_fchownat, SYS_chown, SYS_lchown];
#[cfg(not(target_arch = "x86_64"))]
const OWNER_CALLS: &[c_long] = &[SYS_fchown, SYS_fchownat];

fn always(calls: &[c_long]) -> impl Iterator<Item = Denial> {
    calls.iter().map(|&call| (call, Vec::new()))
}

/// The calls that both backends deny. They fail as "not implemented", because libraries know how to fall back from
/// that.
fn common_denials() -> Vec<Denial> {
    let tracing = [
        SYS_ptrace,
        SYS_process_vm_readv,
        SYS_process_vm_writev,
        SYS_pidfd_getfd,
        SYS_perf_event_open,
        SYS_bpf,
    ];
    let keys = [SYS_keyctl, SYS_add_key, SYS_request_key];
    // The flags of clone3 and the requests of io_uring lie in memory, where a filter cannot see them.
    let uncheckable = [
        SYS_clone3,
        SYS_io_uring_setup,
        SYS_userfaultfd,
        SYS_open_by_handle_at,
        SYS_unshare,
        SYS_setns,
    ];
    let mut denials: Vec<_> = always(&tracing)
        .chain(always(&keys))
        .chain(always(&uncheckable))
        .chain(always(&[SYS_msgget]))
        .collect();
    denials.push((
        SYS_clone,
        vec![(0, SeccompCmpOp::MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER)],
    ));
    denials.push((SYS_shmget, vec![(1, SeccompCmpOp::Gt, SHARED_MEMORY_BYTES_MAX)]));
    denials
}

/// Compiles a filter that makes the denied calls fail with `errno`, and allows all others.
fn compile(denials: Vec<Denial>, errno: c_int) -> io::Result<BpfProgram> {
    let mut rules = BTreeMap::<i64, Vec<SeccompRule>>::new();
    for (call, conditions) in denials {
        let condition = |(index, operator, value): (u8, SeccompCmpOp, c_int)| {
            // Only a size is compared with `Gt`, and it is 64 bits wide. The other arguments are ints, whose upper half
            // the kernel ignores, so the filter must ignore it too.
            let width = if operator == SeccompCmpOp::Gt {
                SeccompCmpArgLen::Qword
            } else {
                SeccompCmpArgLen::Dword
            };
            SeccompCondition::new(index, width, operator, value as u64)
        };
        let conditions = conditions
            .into_iter()
            .map(condition)
            .collect::<Result<Vec<_>, _>>()
            .map_err(io::Error::other)?;
        // A call with an empty list of rules is always denied.
        let rules_of_call = rules.entry(call).or_default();
        if !conditions.is_empty() {
            rules_of_call.push(SeccompRule::new(conditions).map_err(io::Error::other)?);
        }
    }
    let architecture = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        architecture,
    );
    let program = filter.and_then(BpfProgram::try_from).map_err(io::Error::other)?;
    Ok(refuse_x32().into_iter().chain(program).collect())
}

fn instruction(code: u32, skip_if_false: u8, k: u32) -> seccompiler::sock_filter {
    seccompiler::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k,
    }
}

/// Denies the x32 calls. On x86-64 every call has a second number with the x32 bit set, which the rules would not
/// match.
fn refuse_x32() -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    vec![
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JGE | BPF_K, 1, X32_BIT),
        instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | ENOSYS as u32),
    ]
}

/// A filter that suspends these calls until a listener answers them. It does not check the architecture, because the
/// filters that are installed with it do.
pub(super) fn notifying(calls: &[c_long]) -> BpfProgram {
    let stop = |&call| {
        [
            instruction(BPF_JMP | BPF_JEQ | BPF_K, 1, call as u32),
            instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_USER_NOTIF),
        ]
    };
    let load = instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0);
    let allow = instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW);
    [load]
        .into_iter()
        .chain(calls.iter().flat_map(stop))
        .chain([allow])
        .collect()
}

/// The filter in the binary form that bubblewrap's `--seccomp` reads.
pub(super) fn for_bubblewrap() -> io::Result<Vec<u8>> {
    let encode = |step: &seccompiler::sock_filter| {
        [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat()
    };
    Ok(compile(common_denials(), ENOSYS)?.iter().flat_map(encode).collect())
}

/// The families of sockets that a run under Landlock may open.
pub(super) struct AllowedSockets {
    pub(super) network: bool,
    pub(super) unix: bool,
}

/// Installs the filters of the Landlock backend. That backend has no namespaces, so the machine's network, processes
/// and semaphores are all in reach unless these filters deny them.
pub(super) fn enforce_beside_landlock(allowed: AllowedSockets) -> io::Result<()> {
    use SeccompCmpOp::{MaskedEq, Ne};
    let mut denials = common_denials();
    denials.extend(always(&[
        SYS_semget,
        SYS_semctl,
        SYS_semop,
        SYS_semtimedop,
        SYS_msgctl,
        SYS_msgsnd,
        SYS_msgrcv,
        SYS_ioprio_set,
    ]));
    let on_other_processes = [
        SYS_prlimit64,
        SYS_sched_setaffinity,
        SYS_sched_setscheduler,
        SYS_sched_setparam,
        SYS_sched_setattr,
    ];
    denials.extend(on_other_processes.map(|call| (call, vec![(0, Ne, 0)])));
    denials.extend([0, 1].map(|argument| (SYS_setpriority, vec![(argument, Ne, 0)])));
    let families = [
        (allowed.unix, AF_UNIX),
        (allowed.network, AF_INET),
        (allowed.network, AF_INET6),
        (allowed.network, AF_NETLINK),
    ];
    let other_family = families
        .into_iter()
        .filter(|(is_allowed, _)| *is_allowed)
        .map(|(_, family)| (0, Ne, family));
    let mut sockets = vec![(SYS_socket, other_family.collect())];
    if !allowed.unix {
        // One end of a pair of datagram sockets can still send to any path.
        sockets.extend([SOCK_DGRAM, SOCK_RAW].map(|kind| (SYS_socketpair, vec![(1, MaskedEq(0xf), kind)])));
    }
    // Landlock does not guard modes and times. The only calls left for setting them are those that the supervisor
    // answers.
    denials.extend(always(OTHER_METADATA_CALLS));
    let attributes = always(&[
        SYS_setxattr,
        SYS_lsetxattr,
        SYS_fsetxattr,
        SYS_removexattr,
        SYS_lremovexattr,
        SYS_fremovexattr,
    ]);
    // A run has only one user and one group, so a call that changes a file's owner does nothing and reports success.
    let filters = [
        (denials, ENOSYS),
        (sockets, EAFNOSUPPORT),
        (attributes.collect(), EOPNOTSUPP),
        (always(OWNER_CALLS).collect(), 0),
    ];
    for (denials, errno) in filters {
        apply_filter(&compile(denials, errno)?).map_err(io::Error::other)?;
    }
    Ok(())
}
