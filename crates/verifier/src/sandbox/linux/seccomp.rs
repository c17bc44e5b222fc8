//! Builds the seccomp filters. They deny the system calls that no test needs and that could get around a sandbox or its
//! watchdog.

use std::collections::BTreeMap;
use std::io;

use libc::*;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    apply_filter,
};

use super::landlock::Abi;

/// A system call, with the conditions under which a filter acts on it. A condition is the index of an argument, an
/// operator and a value. The filter acts if all conditions hold, and so always if there are none.
pub(super) type Pattern = (c_long, Vec<(u8, SeccompCmpOp, c_int)>);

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
const ATTRIBUTE_CALLS: [c_long; 6] = [
    SYS_setxattr,
    SYS_lsetxattr,
    SYS_fsetxattr,
    SYS_removexattr,
    SYS_lremovexattr,
    SYS_fremovexattr,
];
/// The calls that open a file, each with the index of its flags.
const OPEN_CALLS: &[(c_long, u8)] = &[
    (SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 1),
];
/// F_SETOWN_EX, which has a file send signals to a process that is named in memory.
const SET_OWNER_COMMAND: c_int = 15;
/// FIOSETOWN and SIOCSPGRP, which do the same for a socket.
const SET_OWNER_REQUESTS: [c_int; 2] = [0x8901, 0x8902];

pub(super) fn always(calls: &[c_long]) -> impl Iterator<Item = Pattern> {
    calls.iter().map(|&call| (call, Vec::new()))
}

/// The calls that both backends deny. They fail as "not implemented", because libraries know how to fall back from
/// that.
fn common_denials() -> Vec<Pattern> {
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
    denials.push((SYS_clone, vec![has_flag(0, CLONE_NEWUSER)]));
    denials.push((SYS_shmget, vec![(1, SeccompCmpOp::Gt, SHARED_MEMORY_BYTES_MAX)]));
    denials
}

/// Compiles a filter that takes `action` on the calls that match a pattern, and allows all others.
fn compile(patterns: Vec<Pattern>, action: SeccompAction) -> io::Result<BpfProgram> {
    let mut rules = BTreeMap::<i64, Vec<SeccompRule>>::new();
    for (call, conditions) in patterns {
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
        // A call with an empty list of rules always matches.
        let rules_of_call = rules.entry(call).or_default();
        if !conditions.is_empty() {
            rules_of_call.push(SeccompRule::new(conditions).map_err(io::Error::other)?);
        }
    }
    let architecture = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, architecture);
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

/// A filter that makes the matching calls fail with `errno`.
fn denying(patterns: Vec<Pattern>, errno: c_int) -> io::Result<BpfProgram> {
    compile(patterns, SeccompAction::Errno(errno as u32))
}

/// A filter that suspends the matching calls until a listener answers them.
pub(super) fn notifying(patterns: Vec<Pattern>) -> io::Result<BpfProgram> {
    // The `seccompiler` crate has no action for user notification. So the filter is compiled with `Trace`, which is
    // then replaced.
    let mut program = compile(patterns, SeccompAction::Trace(0))?;
    for step in &mut program {
        if *step == instruction(BPF_RET | BPF_K, 0, SECCOMP_RET_TRACE) {
            step.k = SECCOMP_RET_USER_NOTIF;
        }
    }
    Ok(program)
}

/// The filter in the binary form that bubblewrap's `--seccomp` reads.
pub(super) fn for_bubblewrap() -> io::Result<Vec<u8>> {
    let encode = |step: &seccompiler::sock_filter| {
        [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat()
    };
    Ok(denying(common_denials(), ENOSYS)?.iter().flat_map(encode).collect())
}

/// Installs the filters of the Landlock backend. That backend has no namespaces, so the machine's network, processes
/// and semaphores are all in reach unless these filters deny them.
pub(super) fn enforce_beside_landlock(abi: Abi, has_network: bool) -> io::Result<()> {
    // A run has only one user and one group, so a call that changes a file's owner does nothing and reports success. So
    // does the call by which a process would close its memory to the supervisor.
    let ignored = always(OWNER_CALLS).chain([(SYS_prctl, vec![(0, Eq, PR_SET_DUMPABLE)])]);
    let mut unsupported: Vec<_> = always(&ATTRIBUTE_CALLS).collect();
    if !has_network {
        unsupported.extend(ways_off_loopback());
    }
    let filters = [
        (missing_calls(abi), ENOSYS),
        (unguarded_requests(abi), EPERM),
        (unguarded_sockets(abi, has_network), EAFNOSUPPORT),
        (unsupported, EOPNOTSUPP),
        (ignored.collect(), 0),
    ];
    for (patterns, errno) in filters {
        apply_filter(&denying(patterns, errno)?).map_err(io::Error::other)?;
    }
    Ok(())
}

/// The calls that fail as "not implemented" in a run under Landlock.
fn missing_calls(abi: Abi) -> Vec<Pattern> {
    let mut patterns = common_denials();
    patterns.extend(always(&[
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
    patterns.extend(on_other_processes.map(|call| (call, vec![(0, Ne, 0)])));
    patterns.extend([0, 1].map(|argument| (SYS_setpriority, vec![(argument, Ne, 0)])));
    // Landlock does not guard modes and times. The only calls left for setting them are those that the supervisor
    // answers.
    patterns.extend(always(OTHER_METADATA_CALLS));
    // With a listener of its own, a run could answer its calls in place of the supervisor.
    patterns.push((
        SYS_seccomp,
        vec![has_flag(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int)],
    ));
    if !abi.guards_device_requests() {
        // The flags of this call lie in memory, so `unguarded_requests` cannot check them.
        patterns.extend(always(&[SYS_openat2]));
    }
    if !abi.scopes_signals() {
        // The target of this call is a descriptor, which the run could swap after the supervisor has checked it.
        patterns.extend(always(&[SYS_pidfd_send_signal]));
    }
    patterns
}

/// The requests that are denied because Landlock would let them through. Ordinary programs do not need them.
fn unguarded_requests(abi: Abi) -> Vec<Pattern> {
    let mut patterns = Vec::new();
    for &(call, flags) in OPEN_CALLS {
        // Landlock lets any file be opened for neither reading nor writing, which is enough to truncate it or to send
        // requests to a device.
        patterns.push((call, vec![has_flag(flags, O_WRONLY | O_RDWR)]));
        if !abi.guards_truncation() {
            let mask = O_WRONLY | O_RDWR | O_TRUNC;
            patterns.push((call, vec![(flags, MaskedEq(mask as u64), O_RDONLY | O_TRUNC)]));
        }
    }
    if !abi.scopes_signals() {
        patterns.push((SYS_fcntl, vec![(1, Eq, SET_OWNER_COMMAND)]));
        patterns.extend(SET_OWNER_REQUESTS.map(|request| (SYS_ioctl, vec![(1, Eq, request)])));
    }
    patterns
}

/// The sockets that are denied because neither Landlock nor the supervisor could limit where they send.
fn unguarded_sockets(abi: Abi, has_network: bool) -> Vec<Pattern> {
    let mut families = vec![AF_INET, AF_INET6];
    if has_network {
        families.push(AF_NETLINK);
    }
    // The supervisor guards Unix sockets too, but only in a run without a network.
    if abi.guards_unix_sockets() || !has_network {
        families.push(AF_UNIX);
    }
    let is_other_family = families.into_iter().map(|family| (0, Ne, family));
    let mut patterns = vec![(SYS_socket, is_other_family.collect())];
    patterns.push((SYS_socketpair, vec![(0, Ne, AF_UNIX)]));
    if !abi.guards_unix_sockets() {
        // One end of a pair of datagram sockets can still send to any path.
        patterns.extend([SOCK_DGRAM, SOCK_RAW].map(|kind| (SYS_socketpair, vec![(1, MaskedEq(0xf), kind)])));
    }
    patterns
}

/// The ways in which a TCP socket can send to somewhere other than where the supervisor has connected it.
fn ways_off_loopback() -> Vec<Pattern> {
    // TCP Fast Open connects without `connect`.
    let sends = [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)];
    let fast_opens = sends.map(|(call, flags)| (call, vec![has_flag(flags, MSG_FASTOPEN)]));
    // These options choose a route, an interface or another protocol, or put off the connection.
    let options = [
        (SOL_SOCKET, SO_BINDTODEVICE),
        (SOL_SOCKET, SO_BINDTOIFINDEX),
        (IPPROTO_IP, IP_OPTIONS),
        (IPPROTO_IP, IP_UNICAST_IF),
        (IPPROTO_IPV6, IPV6_RTHDR),
        (IPPROTO_IPV6, IPV6_2292PKTOPTIONS),
        (IPPROTO_IPV6, IPV6_PKTINFO),
        (IPPROTO_IPV6, IPV6_UNICAST_IF),
        (IPPROTO_TCP, TCP_ULP),
        (IPPROTO_TCP, TCP_FASTOPEN_CONNECT),
    ];
    let options = options.map(|(level, name)| (SYS_setsockopt, vec![(1, Eq, level), (2, Eq, name)]));
    fast_opens.into_iter().chain(options).collect()
}

/// The condition that an argument has all bits of `flag` set.
fn has_flag(argument: u8, flag: c_int) -> (u8, SeccompCmpOp, c_int) {
    (argument, MaskedEq(flag as u64), flag)
}
