//! The same work on smoltcp's TCP. That includes its IPv4 layer, with checksums off.

use std::collections::VecDeque;

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, ChecksumCapabilities, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{HardwareAddress, IpAddress, IpCidr};

use crate::{BURST, PACKET, SMALL, measured};

/// Packets that come back to their sender, in buffers that are used again.
#[derive(Default)]
struct Wire {
    queued: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
    current: Vec<u8>,
}

struct Arrival<'w>(&'w [u8]);
struct Room<'w>(&'w mut VecDeque<Vec<u8>>, &'w mut Vec<Vec<u8>>);

impl phy::Device for Wire {
    type RxToken<'w> = Arrival<'w>;
    type TxToken<'w> = Room<'w>;

    fn receive(&mut self, _: Instant) -> Option<(Arrival<'_>, Room<'_>)> {
        self.spare.push(std::mem::replace(&mut self.current, self.queued.pop_front()?));
        Some((Arrival(&self.current), Room(&mut self.queued, &mut self.spare)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Room<'_>> {
        Some(Room(&mut self.queued, &mut self.spare))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, PACKET + 40);
        capabilities.checksum = ChecksumCapabilities::ignored();
        capabilities
    }
}

impl phy::RxToken for Arrival<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(self.0)
    }
}

impl phy::TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let mut packet = self.1.pop().unwrap_or_default();
        packet.resize(length, 0);
        let outcome = fill(&mut packet);
        self.0.push_back(packet);
        outcome
    }
}

struct Pair {
    wire: Wire,
    interface: Interface,
    sockets: SocketSet<'static>,
    ends: [SocketHandle; 2],
    now: Instant,
}

impl Pair {
    fn new() -> Self {
        let (mut wire, now, ip) = (Wire::default(), Instant::ZERO, IpAddress::v4(127, 0, 0, 1));
        let mut interface = Interface::new(Config::new(HardwareAddress::Ip), &mut wire, now);
        interface.update_ip_addrs(|all| all.push(IpCidr::new(ip, 8)).expect("room"));
        let buffer = || SocketBuffer::new(vec![0; 512 * PACKET]);
        let [mut client, mut server] = [(); 2].map(|()| Socket::new(buffer(), buffer()));
        server.listen(1).expect("a port");
        client.connect(interface.context(), (ip, 1), 2).expect("a port");
        let mut sockets = SocketSet::new(Vec::new());
        let ends = [client, server].map(|mut socket| {
            socket.set_nagle_enabled(false);
            sockets.add(socket)
        });
        let mut this = Self { wire, interface, sockets, ends, now };
        while !this.end(1).may_send() {
            this.turn();
        }
        this
    }

    fn end(&mut self, index: usize) -> &mut Socket<'static> {
        self.sockets.get_mut(self.ends[index])
    }

    fn turn(&mut self) {
        self.now += Duration::from_micros(5);
        self.interface.poll(self.now, &mut self.wire, &mut self.sockets);
    }
}

pub(crate) fn bulk(packets: usize) {
    let (mut pair, bytes, mut buffer) =
        (Pair::new(), vec![7; BURST * PACKET], vec![0; BURST * PACKET]);
    measured(&mut || {
        let mut left = packets * PACKET;
        while left > 0 {
            pair.end(0).send_slice(&bytes).expect("a connection");
            pair.turn();
            left = left.saturating_sub(pair.end(1).recv_slice(&mut buffer).expect("a connection"));
        }
    });
    assert!(buffer == bytes);
}

pub(crate) fn round_trips(count: usize) {
    let (mut pair, mut buffer) = (Pair::new(), [7; SMALL]);
    measured(&mut || {
        for turn in 0..2 * count {
            assert_eq!(pair.end(turn % 2).send_slice(&buffer), Ok(SMALL));
            while !pair.end(1 - turn % 2).can_recv() {
                pair.turn();
            }
            assert_eq!(pair.end(1 - turn % 2).recv_slice(&mut buffer), Ok(SMALL));
        }
    });
}
