//! One UDP port, on smoltcp's ARP and IPv4.

use core::net::{Ipv4Addr, SocketAddr};

use sheetbend_core::{Address, Duration, Instant};
use smoltcp::iface::{self, Interface, PollIngressSingleResult, SocketSet, SocketStorage};
use smoltcp::socket::udp::{PacketBuffer, PacketMetadata, Socket};
use smoltcp::wire::IpCidr;
use static_cell::ConstStaticCell;

use crate::board;
use crate::nic::Nic;
use crate::storage::CONFIG;

// What QEMU's user-mode network expects of a guest.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
const PREFIX_LENGTH: u8 = 24;
const PORT: u16 = 18_516;

const MTU: usize = CONFIG.mtu as usize;
/// The most frames taken in one turn, so that a flood cannot starve timers or the application.
const BURST: usize = 16;

/// Room for datagrams in one direction. Outgoing ones wait here only for ARP.
struct Queue([PacketMetadata; 4], [u8; 2 * MTU]);

impl Queue {
    const EMPTY: Self = Self([PacketMetadata::EMPTY; _], [0; _]);

    fn lend(&mut self) -> PacketBuffer<'_> {
        PacketBuffer::new(self.0.as_mut_slice(), self.1.as_mut_slice())
    }
}

/// The firmware's carrier for datagrams.
pub struct Udp {
    nic: Nic,
    interface: Interface,
    sockets: SocketSet<'static>,
    socket: iface::SocketHandle,
    now: smoltcp::time::Instant,
}

impl Udp {
    /// Brings up the NIC. It panics if called again.
    pub fn start() -> Self {
        static MEMORY: ConstStaticCell<([SocketStorage<'static>; 1], [Queue; 2])> =
            ConstStaticCell::new(([SocketStorage::EMPTY], [Queue::EMPTY; 2]));
        let (slots, [incoming, outgoing]) = MEMORY.take();
        let (mut nic, now) = (Nic::start(), smoltcp::time::Instant::ZERO);

        let mut interface = Interface::new(iface::Config::new(nic.address().into()), &mut nic, now);
        let cidr = IpCidr::new(ADDRESS.into(), PREFIX_LENGTH);
        interface.update_ip_addrs(|addresses| addresses.extend([cidr]));
        defmt::unwrap!(interface.routes_mut().add_default_ipv4_route(GATEWAY).ok());

        let mut socket = Socket::new(incoming.lend(), outgoing.lend());
        defmt::unwrap!(socket.bind(PORT).ok());
        let mut sockets = SocketSet::new(slots.as_mut_slice());
        let socket = sockets.add(socket);
        Self { nic, interface, sockets, socket, now }
    }

    /// Gives each waiting datagram to `handle`, which may send.
    pub fn receive(&mut self, now: Instant, mut handle: impl FnMut(&Address, &[u8], &mut Self)) {
        self.now = smoltcp::time::Instant::from_micros((now.as_nanos() / 1000) as i64);
        let mut buffer = [0; MTU];
        for _ in 0..BURST {
            let arrived =
                self.interface.poll_ingress_single(self.now, &mut self.nic, &mut self.sockets);
            if arrived == PollIngressSingleResult::None {
                break;
            }
            if let Ok((length, metadata)) = self.socket().recv_slice(&mut buffer) {
                let from = SocketAddr::new(metadata.endpoint.addr.into(), metadata.endpoint.port);
                handle(&from.into(), &buffer[..length], self);
            }
        }
        self.flush();
    }

    /// Sends a datagram, or drops it if there is no room: the endpoint takes that for loss.
    pub fn send(&mut self, to: &Address, datagram: &[u8]) {
        if let SocketAddr::V4(to) = to.to_socket_addr() {
            let _ = self.socket().send_slice(datagram, to);
            self.flush();
        }
    }

    /// Sleeps until a frame arrives, another hart calls, or the deadline comes.
    pub fn sleep_until(&mut self, deadline: Instant) {
        let own = self.interface.poll_at(self.now, &self.sockets).map_or(Instant::NEVER, |at| {
            Instant::ZERO + Duration::from_micros(at.total_micros() as u64)
        });
        if self.nic.is_idle() {
            board::sleep_until(deadline.min(own));
        }
    }

    fn flush(&mut self) {
        while self.interface.poll_egress(self.now, &mut self.nic, &mut self.sockets)
            != iface::PollResult::None
        {}
    }

    fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.socket)
    }
}
