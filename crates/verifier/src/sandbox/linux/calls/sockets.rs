//! Makes, binds and connects the sockets of a run that has no network, so that the run reaches its own servers and no
//! others.
//!
//! Container runtimes do not let one process take a descriptor from another. So the supervisor makes each socket
//! itself, gives the run a copy, and keeps its own copy until the socket listens or is connected.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::{fs, io};

use libc::{AT_FDCWD, SYS_bind, SYS_connect, SYS_getpeername, SYS_getsockname, SYS_listen, SYS_socket, c_long};
use rustix::fs::{Mode, OFlags, fchmod, fcntl_getfl, fstat};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::net::addr::SocketAddrArg;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, bind, connect, listen, socket_with};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Reply;
use super::address::Address;
use super::caller::{Caller, HeldFile, Writable};
use super::listener::Call;
use super::ports::Ports;
use crate::sandbox::linux::landlock::Abi;
use crate::sandbox::linux::watchdog::descendants;

pub(super) const CALLS: [c_long; 6] = [
    SYS_socket,
    SYS_bind,
    SYS_listen,
    SYS_connect,
    SYS_getsockname,
    SYS_getpeername,
];

/// The most sockets and ports that a run may have at once.
const ENTRIES_MAX: u64 = 16_384;
/// The number of new sockets and ports after which the supervisor looks for those that the run has closed.
const SWEEP_INTERVAL: usize = 256;
/// The number of descriptors that are kept free of the run's sockets. The supervisor's watchdog needs some to read
/// /proc.
const DESCRIPTORS_SPARED: u64 = 64;

/// What the supervisor knows of one socket of the run.
struct Socket {
    family: AddressFamily,
    state: State,
    /// The addresses as the run has named them.
    local: Option<Address>,
    peer: Option<Address>,
}

enum State {
    /// The supervisor has a copy of the socket. While it does, the run cannot really close the socket.
    Held(OwnedFd),
    Listening,
    Connected,
}

/// The sockets of one run.
///
/// The kernel starts a call again if a signal has interrupted it, perhaps after the supervisor has performed it. So a
/// call that asks for what is already the case succeeds.
pub(super) struct Sockets<'a> {
    by_inode: HashMap<u64, Socket>,
    ports: Ports,
    writable: &'a Writable,
    abi: Abi,
    /// The secret from which the real names of the run's abstract sockets are derived.
    abstract_names: RandomState,
    capacity: usize,
    next_sweep: usize,
}

impl<'a> Sockets<'a> {
    pub(super) fn new(writable: &'a Writable, abi: Abi) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            by_inode: HashMap::new(),
            ports: Ports::default(),
            writable,
            abi,
            abstract_names: RandomState::new(),
            capacity: descriptors.saturating_sub(DESCRIPTORS_SPARED).min(ENTRIES_MAX) as usize,
            next_sweep: SWEEP_INTERVAL,
        }
    }

    #[allow(non_upper_case_globals, reason = "the names are the kernel's")]
    pub(super) fn perform(&mut self, call: &Call) -> io::Result<Reply> {
        let [first, second, third, ..] = call.arguments;
        if matches!(call.number, SYS_socket | SYS_bind | SYS_listen) {
            self.make_room()?;
        }
        if call.number == SYS_socket {
            return self.create(first as i32, second as i32, third as i32);
        }
        let file = fs::metadata(format!("/proc/{}/fd/{}", call.thread, first as i32)).map_err(|_| Errno::BADF)?;
        if !file.file_type().is_socket() {
            return Err(Errno::NOTSOCK.into());
        }
        // A socket that the supervisor did not make comes from `accept` or `socketpair`, and so is connected.
        let Some(mut socket) = self.by_inode.remove(&file.ino()) else {
            return match call.number {
                SYS_getsockname | SYS_getpeername => Ok(Reply::Continue),
                SYS_connect => Err(Errno::ISCONN.into()),
                _ => Err(Errno::INVAL.into()),
            };
        };
        let reply = Caller::of(call).and_then(|caller| {
            let family = socket.family;
            let given = || Address::read(&caller, second, third, family);
            let report = |address: &Option<Address>| match address {
                Some(address) => address.write(&caller, second, third).map(|()| Reply::Done),
                None => Ok(Reply::Continue),
            };
            match call.number {
                SYS_bind => self.bind(&mut socket, given()?, &caller),
                SYS_listen => self.listen(&mut socket, second as i32),
                SYS_connect => self.connect(&mut socket, given()?, &caller),
                SYS_getsockname => report(&socket.local),
                _ => report(&socket.peer),
            }
        });
        self.by_inode.insert(file.ino(), socket);
        reply
    }

    fn create(&mut self, family: i32, kind_and_flags: i32, protocol: i32) -> io::Result<Reply> {
        let kind = kind_and_flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
        // A datagram can carry its own destination, in memory that the supervisor cannot check safely.
        match (family, kind, protocol) {
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => {}
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, _) => return Err(Errno::PROTONOSUPPORT.into()),
            (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET, _) => {}
            (libc::AF_UNIX, libc::SOCK_DGRAM, _) if self.abi.guards_unix_sockets() => {}
            _ => return Err(Errno::AFNOSUPPORT.into()),
        }
        let family = AddressFamily::from_raw(family as u16);
        let mut flags = SocketFlags::CLOEXEC;
        flags.set(SocketFlags::NONBLOCK, kind_and_flags & libc::SOCK_NONBLOCK != 0);
        let file = socket_with(family, SocketType::from_raw(kind as u32), flags, None)?;
        let socket = Socket {
            family,
            state: State::Held(file.try_clone()?),
            local: None,
            peer: None,
        };
        self.by_inode.insert(fstat(&file)?.st_ino, socket);
        Ok(Reply::Descriptor {
            file,
            closes_on_exec: kind_and_flags & libc::SOCK_CLOEXEC != 0,
        })
    }

    fn bind(&mut self, socket: &mut Socket, mut address: Address, caller: &Caller) -> io::Result<Reply> {
        let State::Held(file) = &socket.state else {
            return Err(Errno::INVAL.into());
        };
        match (&socket.local, &address) {
            (None, _) => {}
            (Some(Address::Ip(_)), Address::Ip(asked)) if asked.port() == 0 => return Ok(Reply::Done),
            (Some(local), asked) if local == asked => return Ok(Reply::Done),
            _ => return Err(Errno::INVAL.into()),
        }
        match &mut address {
            Address::Ip(asked) => asked.set_port(self.ports.reserve(file, *asked)?),
            Address::Abstract(name) => {
                if name.is_empty() {
                    // The caller leaves the choice of a name to the kernel.
                    *name = format!("{:05x}", fstat(file)?.st_ino).into_bytes();
                }
                bind(file, &self.real_abstract_name(name)?)?;
            }
            Address::Path(path) => {
                let (parent, name) = HeldFile::open_parent(&caller.translate(AT_FDCWD, path))?;
                if !self.writable.contains(&parent) {
                    return Err(Errno::ACCESS.into());
                }
                // The new file takes its mode from the socket.
                fchmod(file, Mode::from_raw_mode(0o777 & !caller.umask()?))?;
                bind(file, &SocketAddrUnix::new(parent.path().join(name))?)?;
            }
        }
        socket.local = Some(address);
        Ok(Reply::Done)
    }

    fn listen(&mut self, socket: &mut Socket, backlog: i32) -> io::Result<Reply> {
        let file = match &socket.state {
            State::Held(file) => file,
            State::Listening => return Ok(Reply::Done),
            State::Connected => return Err(Errno::INVAL.into()),
        };
        if socket.local.is_none() && socket.family != AddressFamily::UNIX {
            let mut wildcard = if socket.family == AddressFamily::INET {
                SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0))
            } else {
                SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0))
            };
            wildcard.set_port(self.ports.reserve(file, wildcard)?);
            socket.local = Some(Address::Ip(wildcard));
        }
        match socket.local {
            Some(Address::Ip(local)) => self.ports.listen(file, local, backlog)?,
            _ => listen(file, backlog)?,
        }
        socket.state = State::Listening;
        Ok(Reply::Done)
    }

    fn connect(&mut self, socket: &mut Socket, address: Address, caller: &Caller) -> io::Result<Reply> {
        let file = match &socket.state {
            State::Held(file) => file,
            State::Connected if socket.peer == Some(address) => return Ok(Reply::Done),
            _ => return Err(Errno::ISCONN.into()),
        };
        let is_blocking = !fcntl_getfl(file)?.contains(OFlags::NONBLOCK);
        let outcome = match &address {
            Address::Ip(asked) => connect_at_once(file, &self.ports.route(file, *asked)?, is_blocking),
            Address::Abstract(name) => connect_at_once(file, &self.real_abstract_name(name)?, is_blocking),
            Address::Path(path) => {
                let server = HeldFile::open(&caller.translate(AT_FDCWD, path), true)?;
                if !self.writable.contains(&server) {
                    return Err(Errno::ACCESS.into());
                }
                connect_at_once(file, &SocketAddrUnix::new(server.path())?, is_blocking)
            }
        };
        let reply = match outcome {
            Err(Errno::INPROGRESS | Errno::ALREADY | Errno::AGAIN) if is_blocking => return Ok(Reply::Wait),
            Err(Errno::INPROGRESS) => Err(Errno::INPROGRESS.into()),
            Ok(()) | Err(Errno::ISCONN) => Ok(Reply::Done),
            Err(error) => return Err(error.into()),
        };
        if socket.family != AddressFamily::UNIX {
            // The kernel has picked the client's port, whichever port the run had bound.
            socket.local = None;
        }
        socket.state = State::Connected;
        socket.peer = Some(address);
        reply
    }

    /// Returns the real name of one of the run's abstract sockets. The whole machine shares these names, so the real
    /// name is derived from a secret that belongs to this run.
    fn real_abstract_name(&self, name: &[u8]) -> Result<SocketAddrUnix, Errno> {
        let real = format!("prosecute-{:016x}", self.abstract_names.hash_one(name));
        SocketAddrUnix::new_abstract_name(real.as_bytes())
    }

    fn count(&self) -> usize {
        self.by_inode.len() + self.ports.count()
    }

    /// Makes sure that one more socket or port can be kept, by forgetting those that the run has closed.
    fn make_room(&mut self) -> io::Result<()> {
        if self.count() < self.next_sweep.min(self.capacity) {
            return Ok(());
        }
        let open = open_inodes();
        self.by_inode.retain(|inode, _| open.contains(inode));
        // A port stays reserved for its clients too, since their connections may still be under way.
        let addresses = self.by_inode.values().flat_map(|socket| [&socket.local, &socket.peer]);
        let in_use = addresses.filter_map(|address| match address {
            Some(Address::Ip(address)) => Some(address.port()),
            _ => None,
        });
        self.ports.release_unused(&in_use.collect());
        self.next_sweep = self.count() + SWEEP_INTERVAL;
        if self.count() >= self.capacity {
            return Err(Errno::NFILE.into());
        }
        Ok(())
    }
}

/// Connects without waiting, since the server may need an answer from the supervisor before it can accept.
fn connect_at_once(file: &OwnedFd, address: &impl SocketAddrArg, is_blocking: bool) -> Result<(), Errno> {
    if !is_blocking {
        return connect(file, address);
    }
    ioctl_fionbio(file, true)?;
    let outcome = match connect(file, address) {
        // On loopback, the connection has usually been made by the time that the first attempt returns.
        Err(Errno::INPROGRESS) => connect(file, address),
        outcome => outcome,
    };
    ioctl_fionbio(file, false)?;
    outcome
}

/// The inodes of all sockets that the run's processes have open.
fn open_inodes() -> HashSet<u64> {
    let inode = |entry: fs::DirEntry| {
        let target = fs::read_link(entry.path()).ok()?;
        target
            .to_str()?
            .strip_prefix("socket:[")?
            .strip_suffix(']')?
            .parse()
            .ok()
    };
    let processes = descendants().into_iter();
    let tables = processes.filter_map(|process| fs::read_dir(format!("/proc/{}/fd", process.id)).ok());
    tables.flatten().flatten().filter_map(inode).collect()
}
