//! Gives a run its own TCP ports on the machine's loopback interface.
//!
//! Each port that the run names stands for a real port that the kernel has picked, so runs collide neither with each
//! other nor with the machine's servers. The supervisor reserves the real port with a socket of its own. No other
//! process can then take the port over, even after the run's server has ended, so a connection to it never leaves the
//! run.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::sockopt::{ipv6_v6only, set_ipv6_v6only, set_socket_reuseaddr, socket_domain, socket_reuseport};
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, getsockname, listen, socket_with};

const IPV4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const IPV6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);
/// The most times that the kernel is asked for a free port. It is asked again if the run already uses the picked number
/// as the name of another port.
const PICKS_MAX: usize = 16;

/// A real port that is kept for the run.
struct Reservation {
    /// A socket that is bound to the port, and never listens.
    holder: OwnedFd,
    real: SocketAddr,
    /// Whether the last server on this port asked for both IPv4 and IPv6.
    is_dual_stack: bool,
}

impl Reservation {
    fn new(ip: IpAddr) -> io::Result<Self> {
        let holder = tcp_socket(ip)?;
        bind(&holder, &SocketAddr::new(ip, 0))?;
        Ok(Self {
            real: getsockname(&holder)?.try_into()?,
            holder,
            is_dual_stack: false,
        })
    }

    /// Lets `socket` share the port while `action` runs. The kernel still refuses a port on which a socket listens.
    fn share(&self, socket: &OwnedFd, action: impl FnOnce(SocketAddr) -> Result<(), Errno>) -> io::Result<()> {
        let address = adapt(socket, self.real)?;
        set_socket_reuseaddr(socket, true)?;
        set_socket_reuseaddr(&self.holder, true)?;
        let outcome = action(address);
        set_socket_reuseaddr(&self.holder, false)?;
        Ok(outcome?)
    }

    fn has_listener(&self) -> bool {
        let try_port = |probe: OwnedFd| self.share(&probe, |address| bind(&probe, &address));
        tcp_socket(self.real.ip()).and_then(try_port).is_err()
    }
}

/// The ports of one run. A key is 127.0.0.1 or ::1, with the port that the run has named.
#[derive(Default)]
pub(super) struct Ports(HashMap<SocketAddr, Reservation>);

impl Ports {
    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// Reserves a port for a socket that the run binds, and returns its number. The socket is really bound only once it
    /// listens, because the supervisor does not learn when the run closes it.
    pub(super) fn reserve(&mut self, socket: &OwnedFd, asked: SocketAddr) -> io::Result<u16> {
        let mut key = server_key(socket, asked)?;
        let is_dual_stack = is_dual_stack(socket, asked);
        if asked.port() != 0 && !socket_reuseport(socket)? {
            let other_family = SocketAddr::new(IPV6, key.port());
            if self.listener_at(key).is_some() || (is_dual_stack && self.listener_at(other_family).is_some()) {
                return Err(Errno::ADDRINUSE.into());
            }
        }
        if self.0.contains_key(&key) {
            return Ok(key.port());
        }
        for _ in 0..PICKS_MAX {
            let reservation = match Reservation::new(key.ip()) {
                // A server can bind the IPv6 wildcard even in a container that has no ::1.
                Err(_) if asked.ip().is_unspecified() => Reservation::new(IPV4)?,
                reservation => reservation?,
            };
            if asked.port() == 0 {
                key.set_port(reservation.real.port());
            }
            if let Entry::Vacant(entry) = self.0.entry(key) {
                entry.insert(reservation);
                return Ok(key.port());
            }
        }
        Err(Errno::ADDRINUSE.into())
    }

    /// Has a socket listen on the port that was reserved for its address.
    pub(super) fn listen(&mut self, socket: &OwnedFd, local: SocketAddr, backlog: i32) -> io::Result<()> {
        let is_dual_stack = is_dual_stack(socket, local);
        let key = server_key(socket, local)?;
        let reservation = self.0.get_mut(&key).ok_or(Errno::ADDRINUSE)?;
        reservation.share(socket, |address| {
            bind(socket, &address)?;
            listen(socket, backlog)
        })?;
        reservation.is_dual_stack = is_dual_stack;
        Ok(())
    }

    /// Returns the real address to which `socket` must connect in order to reach the run's server at `asked`.
    pub(super) fn route(&self, socket: &OwnedFd, asked: SocketAddr) -> io::Result<SocketAddr> {
        let key = key(asked).ok_or(Errno::NETUNREACH)?;
        adapt(socket, self.listener_at(key).ok_or(Errno::CONNREFUSED)?.real)
    }

    /// Gives up each port that has no listener, unless its number is among `in_use`.
    pub(super) fn release_unused(&mut self, in_use: &HashSet<u16>) {
        self.0
            .retain(|key, reservation| in_use.contains(&key.port()) || reservation.has_listener());
    }

    fn listener_at(&self, key: SocketAddr) -> Option<&Reservation> {
        let on_ipv4 = self.0.get(&SocketAddr::new(IPV4, key.port()));
        let dual_stack = on_ipv4.filter(|reservation| key.is_ipv6() && reservation.is_dual_stack);
        let mut candidates = self.0.get(&key).into_iter().chain(dual_stack);
        candidates.find(|reservation| reservation.has_listener())
    }
}

/// Returns the key of an address in [`Ports`], or None if the address is neither a loopback address nor a wildcard.
fn key(address: SocketAddr) -> Option<SocketAddr> {
    let ip = address.ip().to_canonical();
    let loopback = if ip.is_ipv4() { IPV4 } else { IPV6 };
    (ip.is_loopback() || ip.is_unspecified()).then_some(SocketAddr::new(loopback, address.port()))
}

/// Returns the key of a server's port. A server for both IPv4 and IPv6 really listens on 127.0.0.1, which clients of
/// both families can reach. Binding the real wildcard would open the server to the machine's network.
fn server_key(socket: &OwnedFd, address: SocketAddr) -> io::Result<SocketAddr> {
    if is_dual_stack(socket, address) {
        return Ok(SocketAddr::new(IPV4, address.port()));
    }
    Ok(key(address).ok_or(Errno::ADDRNOTAVAIL)?)
}

fn is_dual_stack(socket: &OwnedFd, address: SocketAddr) -> bool {
    address.ip() == Ipv6Addr::UNSPECIFIED && ipv6_v6only(socket) == Ok(false)
}

/// Returns the real address in the form that `socket` takes. For an IPv6 socket, an IPv4 address is mapped into IPv6,
/// and the socket is allowed to use mapped addresses.
fn adapt(socket: &OwnedFd, real: SocketAddr) -> io::Result<SocketAddr> {
    match real.ip() {
        IpAddr::V4(ip) if socket_domain(socket)? == AddressFamily::INET6 => {
            if ipv6_v6only(socket)? {
                set_ipv6_v6only(socket, false)?;
            }
            Ok(SocketAddr::new(ip.to_ipv6_mapped().into(), real.port()))
        }
        _ => Ok(real),
    }
}

fn tcp_socket(ip: IpAddr) -> io::Result<OwnedFd> {
    let family = if ip.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    };
    Ok(socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn serve(ports: &mut Ports, address: SocketAddr) -> io::Result<OwnedFd> {
        let socket = tcp_socket(address.ip())?;
        ports.reserve(&socket, address)?;
        ports.listen(&socket, address, 1)?;
        Ok(socket)
    }

    fn route(ports: &Ports, address: SocketAddr) -> Result<SocketAddr, io::ErrorKind> {
        let client = tcp_socket(address.ip()).unwrap();
        ports.route(&client, address).map_err(|error| error.kind())
    }

    #[test]
    fn runs_share_no_port_with_each_other_or_with_the_machine() {
        let machine = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = machine.local_addr().unwrap();
        let mut runs = [Ports::default(), Ports::default()];
        assert_eq!(route(&runs[0], address), Err(io::ErrorKind::ConnectionRefused));
        let _servers = runs.each_mut().map(|ports| serve(ports, address).unwrap());
        let real = runs.each_ref().map(|ports| route(ports, address).unwrap());
        assert_eq!(HashSet::from([address, real[0], real[1]]).len(), 3);
        assert_eq!(
            serve(&mut runs[0], address).unwrap_err().kind(),
            io::ErrorKind::AddrInUse
        );
    }

    #[test]
    fn a_wildcard_is_really_loopback_and_no_other_address_is_reachable() {
        let mut ports = Ports::default();
        let server = serve(&mut ports, "0.0.0.0:8000".parse().unwrap()).unwrap();
        assert_eq!(SocketAddr::try_from(getsockname(&server).unwrap()).unwrap().ip(), IPV4);
        let elsewhere = "192.0.2.1:8000".parse().unwrap();
        assert_eq!(route(&ports, elsewhere), Err(io::ErrorKind::NetworkUnreachable));
        assert_eq!(
            serve(&mut ports, elsewhere).unwrap_err().kind(),
            io::ErrorKind::AddrNotAvailable
        );
    }

    #[test]
    fn only_the_run_can_take_over_the_port_of_a_server_that_has_ended() {
        let mut ports = Ports::default();
        let address = "127.0.0.1:8000".parse().unwrap();
        let server = serve(&mut ports, address).unwrap();
        let real = route(&ports, address).unwrap();
        rustix::net::shutdown(&server, rustix::net::Shutdown::Both).unwrap();
        assert_eq!(route(&ports, address), Err(io::ErrorKind::ConnectionRefused));
        assert_eq!(TcpListener::bind(real).unwrap_err().kind(), io::ErrorKind::AddrInUse);
        let _server = serve(&mut ports, address).unwrap();
        ports.release_unused(&HashSet::new());
        assert_eq!(route(&ports, address), Ok(real));
    }
}
