//! What the routing table says about a destination.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use rustix::net::sockopt::{ip_mtu, ipv6_mtu};

const ETHERNET_MTU: u16 = 1500;

/// The largest UDP payload in an IP packet of `mtu` bytes.
fn payload(mtu: u16, is_ipv6: bool) -> u16 {
    mtu.saturating_sub(if is_ipv6 { 48 } else { 28 })
}

/// The datagram size that needs no jumbo frames.
pub(crate) fn default_mtu(local: &SocketAddr) -> u16 {
    payload(ETHERNET_MTU, local.is_ipv6())
}

pub(crate) struct Route {
    /// Connected to the destination, so that it hears ICMP errors.
    pub(crate) socket: UdpSocket,
    /// The address that packets would leave from, with port 0.
    pub(crate) local: SocketAddr,
}

impl Route {
    /// Looks the route up. Nothing is sent.
    pub(crate) fn to(remote: SocketAddr, from: Option<IpAddr>) -> io::Result<Self> {
        let any = if remote.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let explain = |what: String| {
            move |cause: io::Error| io::Error::new(cause.kind(), format!("{what}: {cause}"))
        };
        let from = from.unwrap_or(any);
        let socket =
            UdpSocket::bind((from, 0)).map_err(explain(format!("cannot send from {from}")))?;
        socket.connect(remote).map_err(explain(format!("no route to {remote}")))?;
        let mut local = socket.local_addr()?;
        local.set_port(0);
        Ok(Self { socket, local })
    }

    /// The default datagram size, or less if the route needs it.
    pub(crate) fn mtu(&self) -> u16 {
        default_mtu(&self.local).min(self.largest_datagram().unwrap_or(u16::MAX))
    }

    /// The largest datagram that needs no IP fragments, by the route and by what ICMP has said.
    pub(crate) fn largest_datagram(&self) -> Option<u16> {
        let is_ipv6 = self.local.is_ipv6();
        let mtu = if is_ipv6 { ipv6_mtu(&self.socket) } else { ip_mtu(&self.socket) }.ok()?;
        Some(payload(mtu.clamp(576, u16::MAX.into()) as u16, is_ipv6))
    }
}
