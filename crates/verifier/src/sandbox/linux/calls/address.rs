//! Socket addresses in the kernel's binary form.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::io::Errno;
use rustix::net::AddressFamily;

use super::caller::Caller;

const ADDRESS_BYTES_MAX: usize = size_of::<libc::sockaddr_storage>();

/// An address as a run names it.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Address {
    Ip(SocketAddr),
    /// The path of a Unix socket.
    Path(Vec<u8>),
    /// The name of a Unix socket that has no file.
    Abstract(Vec<u8>),
}

impl Address {
    /// Reads the address that the caller has given for a socket of this family.
    pub(super) fn read(caller: &Caller, at: u64, length: u64, family: AddressFamily) -> io::Result<Self> {
        let mut buffer = [0; ADDRESS_BYTES_MAX];
        let bytes = buffer.get_mut(..length as u32 as usize).ok_or(Errno::INVAL)?;
        caller.read(at, bytes)?;
        Self::parse(bytes, family).ok_or(Errno::INVAL.into())
    }

    fn parse(bytes: &[u8], family: AddressFamily) -> Option<Self> {
        let rest = bytes.strip_prefix(&family.as_raw().to_ne_bytes())?;
        if family == AddressFamily::UNIX {
            return Some(match rest {
                [] => Self::Abstract(Vec::new()),
                [0, name @ ..] => Self::Abstract(name.to_vec()),
                path => Self::Path(path.split(|&byte| byte == 0).next()?.to_vec()),
            });
        }
        let (port, rest) = rest.split_first_chunk()?;
        let ip = if family == AddressFamily::INET {
            Ipv4Addr::from(*rest.first_chunk::<4>()?).into()
        } else {
            Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?).into()
        };
        Some(Self::Ip(SocketAddr::new(ip, u16::from_be_bytes(*port))))
    }

    /// Writes the address as `getsockname` does: as much of it as fits, and then its whole length.
    pub(super) fn write(&self, caller: &Caller, at: u64, length_at: u64) -> io::Result<()> {
        let mut room = [0; size_of::<libc::socklen_t>()];
        caller.read(length_at, &mut room)?;
        let bytes = self.to_bytes();
        let fitting = bytes.len().min(u32::from_ne_bytes(room) as usize);
        caller.write(at, &bytes[..fitting])?;
        caller.write(length_at, &(bytes.len() as u32).to_ne_bytes())
    }

    fn to_bytes(&self) -> Vec<u8> {
        let with_family =
            |family: AddressFamily, parts: &[&[u8]]| [&family.as_raw().to_ne_bytes()[..], &parts.concat()].concat();
        match self {
            Self::Ip(SocketAddr::V4(address)) => with_family(
                AddressFamily::INET,
                &[&address.port().to_be_bytes(), &address.ip().octets(), &[0; 8]],
            ),
            Self::Ip(SocketAddr::V6(address)) => with_family(
                AddressFamily::INET6,
                &[&address.port().to_be_bytes(), &[0; 4], &address.ip().octets(), &[0; 4]],
            ),
            Self::Path(path) => with_family(AddressFamily::UNIX, &[path, &[0]]),
            Self::Abstract(name) => with_family(AddressFamily::UNIX, &[&[0], name]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_the_kernels_length_and_is_read_back_only_for_its_own_family() {
        let ip = |text: &str| Address::Ip(text.parse().unwrap());
        for (address, family, length) in [
            (
                ip("127.0.0.1:5432"),
                AddressFamily::INET,
                size_of::<libc::sockaddr_in>(),
            ),
            (ip("[::1]:80"), AddressFamily::INET6, size_of::<libc::sockaddr_in6>()),
            (Address::Path(b"a/b".to_vec()), AddressFamily::UNIX, 6),
            (Address::Abstract(b"a\0b".to_vec()), AddressFamily::UNIX, 6),
        ] {
            let bytes = address.to_bytes();
            assert_eq!(bytes.len(), length);
            assert_eq!(Address::parse(&bytes, family), Some(address));
            assert_eq!(Address::parse(&bytes, AddressFamily::NETLINK), None);
            assert_eq!(Address::parse(&bytes[..1], family), None);
        }
    }
}
