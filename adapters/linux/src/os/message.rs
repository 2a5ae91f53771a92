//! The socket addresses and control messages of `sendmsg` and `recvmsg`.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::{mem, ptr};

use libc::c_int;
use sheetbend_core::Address;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `struct cmsghdr`, as the kernel has it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ControlHeader {
    length: usize,
    level: c_int,
    kind: c_int,
}

const HEADER: usize = size_of::<ControlHeader>();

/// Room for the control messages of one datagram.
#[derive(Clone, Copy)]
pub(super) struct Control {
    words: [usize; 256 / size_of::<usize>()],
    pub(super) length: usize,
}

impl Control {
    pub(super) const EMPTY: Self = Self { words: [0; _], length: 0 };

    pub(super) fn push(&mut self, level: c_int, kind: c_int, data: &[u8]) {
        let header = ControlHeader { length: HEADER + data.len(), level, kind };
        let room = &mut self.words.as_mut_bytes()[self.length..];
        room[..HEADER].copy_from_slice(header.as_bytes());
        room[HEADER..header.length].copy_from_slice(data);
        self.length += header.length.next_multiple_of(size_of::<usize>());
    }

    /// The data of the message with this level and kind.
    pub(super) fn find(&self, level: c_int, kind: c_int) -> Option<&[u8]> {
        let mut rest = self.words.as_bytes().get(..self.length)?;
        loop {
            let (header, _) = ControlHeader::read_from_prefix(rest).ok()?;
            let data = rest.get(HEADER..header.length)?;
            if (header.level, header.kind) == (level, kind) {
                return Some(data);
            }
            rest = rest.get(header.length.next_multiple_of(size_of::<usize>())..)?;
        }
    }

    /// The local address that a datagram was sent to.
    pub(super) fn destination(&self) -> Option<[u8; 16]> {
        if let Some(info) = self.find(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) {
            return info.first_chunk().copied();
        }
        let local: &[u8; 4] =
            self.find(libc::IPPROTO_IP, libc::IP_PKTINFO)?.get(4..)?.first_chunk()?;
        Some(Ipv4Addr::from(*local).to_ipv6_mapped().octets())
    }

    /// The traffic class that a datagram came with.
    pub(super) fn traffic_class(&self) -> u8 {
        if let Some(&[class, ..]) = self.find(libc::IPPROTO_IP, libc::IP_TOS) {
            return class;
        }
        let class = self.find(libc::IPPROTO_IPV6, libc::IPV6_TCLASS).and_then(<[u8]>::first_chunk);
        class.map_or(0, |&class| c_int::from_ne_bytes(class) as u8)
    }

    /// The `errno` of an entry of the error queue.
    pub(super) fn error(&self) -> Option<c_int> {
        /// The start of `struct sock_extended_err`: `errno`, the origin, and ICMP's type and code.
        type Start = [u8; 7];
        const ICMP_FILTERED: [[u8; 3]; 3] = [[2, 3, 9], [2, 3, 10], [2, 3, 13]];

        let error = self.find(libc::IPPROTO_IP, libc::IP_RECVERR);
        let error = error.or_else(|| self.find(libc::IPPROTO_IPV6, libc::IPV6_RECVERR))?;
        let &[a, b, c, d, ref icmp @ ..]: &Start = error.first_chunk()?;
        // IPv4 reports a firewall's refusal as an unreachable host.
        Some(if ICMP_FILTERED.contains(icmp) {
            libc::EACCES
        } else {
            c_int::from_ne_bytes([a, b, c, d])
        })
    }

    /// Makes a datagram leave from `local`.
    pub(super) fn push_source(&mut self, is_ipv6: bool, local: &[u8; 16]) {
        let mut info = [0; 20];
        if is_ipv6 {
            info[..16].copy_from_slice(local);
            self.push(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, &info);
        } else {
            info[4..8].copy_from_slice(&local[12..]);
            self.push(libc::IPPROTO_IP, libc::IP_PKTINFO, &info[..12]);
        }
    }
}

/// `struct sockaddr_in6`, whose start doubles as `struct sockaddr_in`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct SocketName {
    family: u16,
    port: [u8; 2],
    /// The flow label, for IPv6.
    ipv4: [u8; 4],
    ipv6: [u8; 16],
    scope: u32,
}

impl SocketName {
    pub(super) fn new(is_ipv6: bool, address: &Address) -> Self {
        let port = (address.port as u16).to_be_bytes();
        if is_ipv6 {
            let family = libc::AF_INET6 as u16;
            let scope = address.port & !0xffff | u32::from(address.link);
            Self { family, port, ipv4: [0; 4], ipv6: address.host, scope }
        } else {
            let [.., a, b, c, d] = address.host;
            Self { family: libc::AF_INET as u16, port, ipv4: [a, b, c, d], ..Self::default() }
        }
    }

    pub(super) fn address(&self) -> Address {
        let port = u16::from_be_bytes(self.port);
        Address::from(match c_int::from(self.family) {
            libc::AF_INET6 => SocketAddrV6::new(self.ipv6.into(), port, 0, self.scope).into(),
            _ => SocketAddr::from((self.ipv4, port)),
        })
    }
}

/// A header that points at its arguments. For a receive, all of `control` is offered.
pub(super) fn header(
    name: &mut SocketName,
    parts: &mut [libc::iovec],
    control: &mut Control,
    is_receive: bool,
) -> libc::msghdr {
    // SAFETY: All zeros is a valid `msghdr`. Some C libraries give it private padding.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    (header.msg_name, header.msg_namelen) =
        (ptr::from_mut(name).cast(), size_of::<SocketName>() as _);
    (header.msg_iov, header.msg_iovlen) = (parts.as_mut_ptr(), parts.len() as _);
    header.msg_controllen =
        if is_receive { size_of_val(&control.words) } else { control.length } as _;
    header.msg_control = control.words.as_mut_ptr().cast();
    header
}
