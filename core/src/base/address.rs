//! Where a datagram comes from or goes to.

use core::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A carrier's address for an endpoint. The core only compares and hashes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Address {
    /// An IPv6 or IPv4-mapped address, or a GID.
    pub host: [u8; 16],
    /// A queue-pair number, or else a UDP port under the upper half of an IPv6 scope.
    pub port: u32,
    /// The lower half of an IPv6 scope, or a LID.
    pub link: u16,
    /// The adapter's number for the local address in use, so that replies leave from the address
    /// that was dialled. Zero matches any.
    pub via: u16,
}

impl Address {
    /// Whether datagrams from `other` come from this endpoint, over the same path.
    #[inline]
    pub(crate) fn matches(&self, other: &Self) -> bool {
        let is_any_via = || self.via == 0 || other.via == 0;
        self.as_bytes() == other.as_bytes() || (is_any_via() && self.remote() == other.remote())
    }

    /// The address without its local side.
    pub(crate) fn remote(&self) -> Self {
        Self { via: 0, ..*self }
    }

    /// The address read as an IP address and port.
    pub fn to_socket_addr(&self) -> SocketAddr {
        let (host, port) = (Ipv6Addr::from(self.host), self.port as u16);
        match host.to_ipv4_mapped() {
            Some(host) => (host, port).into(),
            None => {
                SocketAddrV6::new(host, port, 0, self.port & !0xffff | u32::from(self.link)).into()
            }
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let host = match address.ip() {
            IpAddr::V4(host) => host.to_ipv6_mapped(),
            IpAddr::V6(host) => host,
        };
        let scope = match address {
            SocketAddr::V4(_) => 0,
            SocketAddr::V6(address) => address.scope_id(),
        };
        let port = scope & !0xffff | u32::from(address.port());
        Self { host: host.octets(), port, link: scope as u16, via: 0 }
    }
}
