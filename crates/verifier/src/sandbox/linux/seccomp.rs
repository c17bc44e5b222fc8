//! The system calls that no test needs, and that would get around a sandbox or its watchdog.

use std::collections::BTreeMap;
use std::io;

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    apply_filter,
};

/// A call, denied where all the conditions on its arguments hold. With none, it is always denied.
type Denial = (c_long, Vec<(u8, SeccompCmpOp, c_int)>);

/// PostgreSQL needs small segments. A large one could outlive the run, and no process would be charged for it.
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

/// As "not implemented", from which libraries know how to fall back.
fn everywhere() -> Vec<Denial> {
    let tracing =
        [SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd, SYS_perf_event_open, SYS_bpf];
    let keys = [SYS_keyctl, SYS_add_key, SYS_request_key];
    // The flags of clone3 and the requests of io_uring lie in memory, where a filter cannot see them.
    let unseen = [SYS_clone3, SYS_io_uring_setup, SYS_userfaultfd, SYS_open_by_handle_at, SYS_unshare, SYS_setns];
    let mut denials: Vec<_> =
        always(&tracing).chain(always(&keys)).chain(always(&unseen)).chain(always(&[SYS_msgget])).collect();
    denials.push((SYS_clone, vec![(0, SeccompCmpOp::MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER)]));
    denials.push((SYS_shmget, vec![(1, SeccompCmpOp::Gt, SHARED_MEMORY_BYTES_MAX)]));
    denials
}

fn compile(denials: Vec<Denial>, errno: c_int) -> io::Result<BpfProgram> {
    let mut rules = BTreeMap::<i64, Vec<SeccompRule>>::new();
    for (call, conditions) in denials {
        let condition = |(index, operator, value): (u8, SeccompCmpOp, c_int)| {
            // A size is 64 bits wide. Of an int, the kernel ignores the upper half, and so must we.
            let width = if operator == SeccompCmpOp::Gt { SeccompCmpArgLen::Qword } else { SeccompCmpArgLen::Dword };
            SeccompCondition::new(index, width, operator, value as u64)
        };
        let conditions =
            conditions.into_iter().map(condition).collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
        let rule =
            (!conditions.is_empty()).then(|| SeccompRule::new(conditions)).transpose().map_err(io::Error::other)?;
        rules.entry(call).or_default().extend(rule);
    }
    let architecture = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), architecture);
    let program = filter.and_then(BpfProgram::try_from).map_err(io::Error::other)?;
    Ok(refuse_x32().into_iter().chain(program).collect())
}

fn instruction(code: u32, skip_if_false: u8, k: u32) -> seccompiler::sock_filter {
    seccompiler::sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k }
}

/// On x86-64 every call has a second number, with this bit set, which the rules would not know.
fn refuse_x32() -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    vec![
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JGE | BPF_K, 1, X32_BIT),
        instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | ENOSYS as u32),
    ]
}

/// Stops these calls for a listener to answer. The filters beside it deal with other architectures.
pub(super) fn notifying(calls: &[c_long]) -> BpfProgram {
    let stop = |&call| {
        [
            instruction(BPF_JMP | BPF_JEQ | BPF_K, 1, call as u32),
            instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_USER_NOTIF),
        ]
    };
    let (load, allow) =
        (instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0), instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW));
    [load].into_iter().chain(calls.iter().flat_map(stop)).chain([allow]).collect()
}

pub(super) fn for_bubblewrap() -> io::Result<Vec<u8>> {
    let encode =
        |it: &seccompiler::sock_filter| [&it.code.to_ne_bytes()[..], &[it.jt, it.jf], &it.k.to_ne_bytes()].concat();
    Ok(compile(everywhere(), ENOSYS)?.iter().flat_map(encode).collect())
}

/// Without namespaces, the machine's network, processes and semaphores are all in reach unless denied here.
pub(super) fn enforce_beside_landlock(network: bool, unix_sockets: bool) -> io::Result<()> {
    use SeccompCmpOp::{MaskedEq, Ne};
    let mut denials = everywhere();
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
    let on_others =
        [SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setscheduler, SYS_sched_setparam, SYS_sched_setattr];
    denials.extend(on_others.map(|call| (call, vec![(0, Ne, 0)])));
    denials.extend([0, 1].map(|argument| (SYS_setpriority, vec![(argument, Ne, 0)])));
    let families = [(unix_sockets, AF_UNIX), (network, AF_INET), (network, AF_INET6), (network, AF_NETLINK)];
    let other_family = families.into_iter().filter(|(is_allowed, _)| *is_allowed).map(|(_, family)| (0, Ne, family));
    let mut sockets = vec![(SYS_socket, other_family.collect())];
    if !unix_sockets {
        // One end of a pair of datagram sockets can still send to any path.
        sockets.extend([SOCK_DGRAM, SOCK_RAW].map(|kind| (SYS_socketpair, vec![(1, MaskedEq(0xf), kind)])));
    }
    // Landlock guards no metadata. Of the ways to set modes and times, only those that the warden answers are left.
    denials.extend(always(OTHER_METADATA_CALLS));
    let attributes =
        always(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr]);
    // A run has one owner and one group, so a change of either is said to succeed.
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
