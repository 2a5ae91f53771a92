//! A UDP socket as a carrier of datagrams.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};

use sheetbend_core::wire::QueuePairAddress;
use sheetbend_core::{Address, Instant};

use super::{Carrier, SEND_RETRY};
use crate::base::backing::Core;
use crate::base::capture::{Capture, Hop, Transport};
use crate::base::device::DeviceInfo;
use crate::base::error::Error;
use crate::os::clock;
use crate::os::poll::{PollSet, Sources};
use crate::os::udp::{Inbox, MAX_SEGMENTS, UdpInfo, UdpSocket};

/// How many batches are read before an ICMP error is believed.
const MAX_BATCHES: usize = 256;

pub(crate) struct Udp {
    socket: UdpSocket,
    inbox: Inbox,
    /// The core counts a datagram as sent, so one that the socket had no room for is kept here.
    unsent: Option<Unsent>,
    capture: Option<Capture>,
}

/// Copies of datagrams for one offloaded send.
struct Unsent {
    to: Address,
    traffic_class: u8,
    /// The size of each but the last.
    size: usize,
    bytes: Vec<u8>,
}

impl Udp {
    pub(crate) fn bind(
        address: SocketAddr,
        offload: bool,
        capture: Option<Capture>,
    ) -> Result<Self, Error> {
        let socket =
            UdpSocket::bind(address, offload).map_err(|cause| Error::Bind { address, cause })?;
        Ok(Self { socket, inbox: Inbox::new(), unsent: None, capture })
    }

    pub(crate) fn local_addr(&self) -> SocketAddr {
        self.socket.local_addr()
    }

    /// What the kernel granted.
    pub(crate) fn abilities(&self) -> Result<UdpInfo, Error> {
        Ok(self.socket.abilities()?)
    }

    /// Takes a batch of datagrams for a service that has no peers, and so no use for ICMP errors.
    /// `answer` gives the length of the reply that it has written, if there is one.
    pub(crate) fn serve(
        &mut self,
        mut answer: impl FnMut(&Address, &[u8], &mut [u8]) -> Option<usize>,
    ) {
        self.socket.take_icmp_errors(|_, _| {});
        self.socket.receive(&mut self.inbox);
        let mut reply = [0; 512];
        for (from, datagram) in self.inbox.datagrams() {
            record_arrival(&self.capture, &self.socket, from, datagram);
            if let Some(length) = answer(from, datagram, &mut reply) {
                send_reply(&self.capture, &mut self.socket, from, &reply[..length]);
            }
        }
    }

    /// Hands the core what the inbox holds.
    fn deliver(&mut self, core: &mut Core) {
        if self.inbox.is_empty() {
            return;
        }
        let now = clock::now();
        for (from, datagram) in self.inbox.datagrams() {
            record_arrival(&self.capture, &self.socket, from, datagram);
            if let Some(reply) = core.handle_datagram(now, from, datagram) {
                send_reply(&self.capture, &mut self.socket, from, reply);
            }
        }
    }

    #[cold]
    fn deliver_icmp_errors(&mut self, core: &mut Core) {
        let mut bounced = Vec::new();
        self.socket.take_icmp_errors(|to, datagram| bounced.push((*to, datagram.to_vec())));
        // A peer's last datagrams come before the news that its port has closed.
        for _ in 0..MAX_BATCHES {
            self.socket.receive(&mut self.inbox);
            if self.inbox.is_empty() {
                break;
            }
            self.deliver(core);
        }
        for (to, datagram) in &bounced {
            core.handle_unreachable(to, datagram);
        }
    }

    /// Sends datagrams, and keeps those that the socket has no room for.
    #[inline]
    fn send(&mut self, to: Address, traffic_class: u8, datagrams: &[&[u8]]) {
        let taken = self.socket.send(&to, traffic_class, datagrams);
        let (sent, unsent) = datagrams.split_at(taken);
        record_departures(&self.capture, &self.socket, &to, sent);
        if let [first, ..] = unsent {
            let (size, bytes) = (first.len(), unsent.concat());
            self.unsent = Some(Unsent { to, traffic_class, size, bytes });
        }
    }
}

impl Carrier for Udp {
    fn socket_addr(&self) -> Option<SocketAddr> {
        Some(self.local_addr())
    }

    fn queue_pair(&self) -> Option<(QueuePairAddress, DeviceInfo)> {
        None
    }

    fn own_address(&self) -> Address {
        self.local_addr().into()
    }

    fn is_own(&self, address: &Address) -> bool {
        let socket = address.to_socket_addr();
        socket.port() == self.local_addr().port()
            && self.socket.local_ip_for(address).is_ok_and(|ip| ip == socket.ip())
    }

    fn can_reach(&self, socket: &SocketAddr) -> bool {
        self.socket.can_reach(socket)
    }

    fn local_ip_for(&self, remote: &Address) -> Result<IpAddr, Error> {
        Ok(self.socket.local_ip_for(remote)?)
    }

    fn route(&mut self, _gid: [u8; 16], _lid: u16, _number: u32) -> Result<Address, Error> {
        Err(Error::Unsuitable("only a ud:// endpoint can reach a queue pair"))
    }

    fn failure(&self) -> Option<Error> {
        None
    }

    fn add_sources(&self, set: &mut PollSet, sources: Sources) {
        if sources == Sources::Traffic {
            set.add(self);
        }
    }

    fn receive(&mut self, core: &mut Core, ready: &PollSet, spins: usize) -> bool {
        if ready.may_be_ready(self) {
            match spins {
                0 => self.socket.receive(&mut self.inbox),
                tries => self.socket.spin(&mut self.inbox, tries),
            }
            self.deliver(core);
        }
        if self.socket.has_errors() || ready.has_error(self) {
            self.deliver_icmp_errors(core);
        }
        self.inbox.is_full()
    }

    fn transmit(&mut self, core: &mut Core) -> Instant {
        if let Some(Unsent { to, traffic_class, size, bytes }) = self.unsent.take() {
            self.send(to, traffic_class, &bytes.chunks(size).collect::<Vec<_>>());
        }
        while self.unsent.is_none()
            && core.wants_to_transmit()
            && let Some(transmit) =
                core.poll_transmit(clock::now(), self.max_datagrams(core.config().mtu))
        {
            let (to, traffic_class) = (transmit.to, transmit.traffic_class);
            self.send(to, traffic_class, &transmit.collect::<heapless::Vec<_, MAX_SEGMENTS>>());
        }
        if self.unsent.is_some() { clock::now() + SEND_RETRY } else { Instant::NEVER }
    }

    fn max_datagrams(&self, mtu: u16) -> usize {
        UdpSocket::max_datagrams(mtu)
    }
}

impl AsRawFd for Udp {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

/// A reply that the socket has no room for is lost, and its question will be repeated.
fn send_reply(capture: &Option<Capture>, socket: &mut UdpSocket, to: &Address, reply: &[u8]) {
    let sent = socket.send(to, 0, &[reply]);
    record_departures(capture, socket, to, &[reply][..sent]);
}

#[inline]
fn record_arrival(capture: &Option<Capture>, socket: &UdpSocket, from: &Address, datagram: &[u8]) {
    if let Some(capture) = capture {
        capture.record(Transport::Udp, Hop { from: *from, to: socket.local_for(from) }, datagram);
    }
}

#[inline]
fn record_departures(capture: &Option<Capture>, socket: &UdpSocket, to: &Address, sent: &[&[u8]]) {
    if let Some(capture) = capture {
        let hop = Hop { from: socket.local_for(to), to: *to };
        sent.iter().for_each(|datagram| capture.record(Transport::Udp, hop, datagram));
    }
}
