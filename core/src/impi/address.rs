//! The 16-byte address of a host or a process.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// An address as it travels. It is never normalised, because a process's address is an identifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Address(pub [u8; 16]);

const _: () = assert!(size_of::<Address>() == 16);

impl Address {
    /// Reads `::a.b.c.d` and `::ffff:a.b.c.d` as IPv4, and the rest, `::` and `::1` too, as IPv6.
    pub fn ip(self) -> IpAddr {
        let ip = Ipv6Addr::from(self.0);
        match ip.to_ipv4() {
            Some(v4) if !ip.is_loopback() && !ip.is_unspecified() => v4.into(),
            _ => ip.into(),
        }
    }
}

/// IPv4 becomes `::a.b.c.d`, as in LAM. For the mapped form, convert an [`Ipv6Addr`].
impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(v4) => v4.into(),
            IpAddr::V6(v6) => v6.into(),
        }
    }
}

impl From<Ipv4Addr> for Address {
    fn from(ip: Ipv4Addr) -> Self {
        ip.to_ipv6_compatible().into()
    }
}

impl From<Ipv6Addr> for Address {
    fn from(ip: Ipv6Addr) -> Self {
        Self(ip.octets())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> IpAddr {
        Address::from(text.parse::<Ipv6Addr>().unwrap()).ip()
    }

    #[test]
    fn both_ipv4_forms_read_as_ipv4() {
        assert_eq!(read("::10.1.2.3"), Ipv4Addr::new(10, 1, 2, 3));
        assert_eq!(read("::ffff:10.1.2.3"), Ipv4Addr::new(10, 1, 2, 3));
    }

    #[test]
    fn ipv6_loopback_and_unspecified_stay_ipv6() {
        for text in ["::1", "::", "fd00::a01:203"] {
            assert_eq!(read(text), text.parse::<Ipv6Addr>().unwrap());
        }
    }
}
