//! An endpoint in memory, driven as an adapter would drive it.

use std::hint::black_box;

use sheetbend_core::{
    Address, Attempt, Config, ConnectionId, ConnectionSlot, Duration, Endpoint, Event, Instant,
    Name, PeerSlot, Proposal, Status, Storage,
};

use crate::BURST;

/// The time that a flight takes.
const STEP: Duration = Duration::from_micros(5);

pub(crate) struct Host<'a> {
    pub(crate) core: Endpoint<'a>,
    address: Address,
    now: Instant,
    /// The reply that the last datagram drew.
    reply: Vec<u8>,
    offer: Option<ConnectionId>,
}

impl Host<'static> {
    pub(crate) fn new(config: &Config, number: u32) -> Self {
        let storage = Storage {
            peers: vec![PeerSlot::EMPTY; config.peers as usize].leak(),
            connections: vec![ConnectionSlot::EMPTY; config.connection_slots()].leak(),
            tables: vec![0; config.table_bytes()].leak(),
            buffers: vec![0; config.buffer_bytes()].leak(),
        };
        Self::with_storage(config, number, storage)
    }
}

impl<'a> Host<'a> {
    fn with_storage(config: &Config, number: u32, storage: Storage<'a>) -> Self {
        let seed = u128::from(number).to_le_bytes();
        let mut core = Endpoint::new(config, seed, storage).expect("a valid configuration");
        core.listen(&Name::EMPTY, 1).expect("a listener");
        let address = Address { port: number, ..Address::default() };
        Self { core, address, now: Instant::ZERO, reply: Vec::new(), offer: None }
    }

    /// This end's handle and the server's.
    pub(crate) fn connect(&mut self, server: &mut Host<'_>) -> (ConnectionId, ConnectionId) {
        let attempt = Attempt::new(server.address, Name::EMPTY);
        let ours = self.core.connect(self.now, &attempt).expect("room for a stream");
        while server.offer.is_none() {
            converse(self, server);
        }
        let theirs = server.offer.take().expect("an offer");
        server.core.accept(server.now, theirs, &Proposal::default()).expect("equal terms");
        while server.core.status(theirs) != Ok(Status::Connected) {
            converse(self, server);
        }
        (ours, theirs)
    }

    /// Admits peers that then say nothing. They take turns in one small storage.
    pub(crate) fn gather_peers(&mut self, count: usize) {
        let config = Config::EMBEDDED;
        let mut peers = vec![PeerSlot::EMPTY; config.peers as usize];
        let mut connections = vec![ConnectionSlot::EMPTY; config.connection_slots()];
        let (mut tables, mut buffers) =
            (vec![0; config.table_bytes()], vec![0; config.buffer_bytes()]);
        for number in 0..count {
            let (peers, connections) = (&mut peers[..], &mut connections[..]);
            let storage =
                Storage { peers, connections, tables: &mut tables, buffers: &mut buffers[..] };
            let mut visitor = Host::with_storage(&config, 100 + number as u32, storage);
            visitor.core.dial(self.now, self.address).expect("room for a peer");
            (0..2).for_each(|_| converse(&mut visitor, self));
        }
        assert_eq!(self.core.peer_count(), count);
    }
}

/// A flight each way, with the replies that handshakes draw.
fn converse(a: &mut Host<'_>, b: &mut Host<'_>) {
    exchange(a, b);
    while !b.reply.is_empty() {
        let reply = std::mem::take(&mut b.reply);
        if let Some(answer) = a.core.handle_datagram(a.now, &b.address, &reply) {
            b.reply = b.core.handle_datagram(b.now, &a.address, answer).unwrap_or_default().into();
        }
    }
    exchange(b, a);
}

/// One turn of both loops: `from` serves its timers and sends, and `to` receives and polls.
pub(crate) fn exchange(from: &mut Host<'_>, to: &mut Host<'_>) {
    let now = from.now.max(to.now) + STEP;
    (from.now, to.now) = (now, now);
    if now >= from.core.next_deadline() {
        from.core.handle_timeout(now);
    }
    while let Some(transmit) = from.core.poll_transmit(now, BURST) {
        assert!(transmit.to.port == to.address.port);
        for datagram in transmit {
            if let Some(reply) = to.core.handle_datagram(now, &from.address, black_box(datagram)) {
                to.reply = reply.into();
            }
        }
    }
    while let Some(event) = to.core.poll_event() {
        if let Event::Offer { connection, .. } = black_box(event) {
            to.offer = Some(connection);
        }
    }
}
