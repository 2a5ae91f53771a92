//! What firmware uses of an endpoint: the `embedded-io` traits, handles as integers, and the lock.

use std::cell::{Cell, RefCell};
use std::net::{Ipv4Addr, SocketAddr};

use embedded_io::{BufRead, Read, ReadReady, Write, WriteReady};
use sheetbend_core::{
    Address, Attempt, Config, ConnectionId, ConnectionSlot, Duration, Endpoint, Error, Event,
    Failure, Instant, ListenerId, Name, PeerId, PeerSlot, Proposal, Reliability, Status, Storage,
    Turn,
};

fn endpoint(seed: u8) -> Endpoint<'static> {
    let config = Config::EMBEDDED;
    let storage = Storage {
        peers: vec![PeerSlot::EMPTY; config.peers as usize].leak(),
        connections: vec![ConnectionSlot::EMPTY; config.connection_slots()].leak(),
        tables: vec![0; config.table_bytes()].leak(),
        buffers: vec![0; config.buffer_bytes()].leak(),
    };
    Endpoint::new(&config, [seed; 16], storage).unwrap()
}

fn address(port: u16) -> Address {
    SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()
}

/// The other end of one stream, and the wire to it.
struct Far {
    endpoint: RefCell<Endpoint<'static>>,
    connection: Cell<Option<ConnectionId>>,
    proposal: Proposal,
    now: Cell<Instant>,
    is_cut_off: Cell<bool>,
    echoes: Cell<bool>,
}

impl Far {
    fn connect(reliability: Reliability) -> (Endpoint<'static>, ConnectionId, Self) {
        let (mut near, mut far) = (endpoint(1), endpoint(2));
        let mut attempt = Attempt::new(address(2), Name::EMPTY);
        attempt.proposal.attributes.reliability = reliability;
        far.listen(&attempt.name, 1).unwrap();
        let connection = near.connect(Instant::ZERO, &attempt).unwrap();
        let far = Self {
            endpoint: far.into(),
            connection: None.into(),
            proposal: attempt.proposal,
            now: Instant::ZERO.into(),
            is_cut_off: false.into(),
            echoes: false.into(),
        };
        while near.status(connection) != Ok(Status::Connected) {
            far.turn(&mut near, Turn::Wait);
        }
        (near, connection, far)
    }

    /// Time passes only in a turn that may sleep.
    fn turn(&self, near: &mut Endpoint<'_>, turn: Turn) {
        let far = &mut *self.endpoint.borrow_mut();
        if turn == Turn::Wait {
            self.now.set(self.now.get() + Duration::from_millis(1));
        }
        assert!(self.now.get() - Instant::ZERO < Duration::from_secs(60), "waited for ever");
        self.carry(near, 1, far, 2);
        while let Some(event) = far.poll_event() {
            if let Event::Offer { connection, .. } = event {
                far.accept(self.now.get(), connection, &self.proposal).unwrap();
                self.connection.set(Some(connection));
            }
        }
        if let Some(connection) = self.connection.get().filter(|_| self.echoes.get()) {
            let bytes = far.fill_buf(connection).unwrap_or_default().to_vec();
            let length = far.write(connection, &bytes).unwrap_or(0);
            far.consume(connection, length);
            far.flush(connection).unwrap();
        }
        self.carry(far, 2, near, 1);
    }

    fn carry(&self, from: &mut Endpoint<'_>, from_port: u16, to: &mut Endpoint<'_>, to_port: u16) {
        let now = self.now.get();
        from.handle_timeout(now);
        while let Some(datagram) = from.poll_transmit(now, 1).and_then(|mut it| it.next()) {
            let mut next = Some(datagram.to_vec()).filter(|_| !self.is_cut_off.get());
            while let Some(datagram) = next {
                let reply = to.handle_datagram(now, &address(from_port), &datagram);
                let again = reply.and_then(|it| from.handle_datagram(now, &address(to_port), it));
                next = again.map(<[u8]>::to_vec);
            }
        }
    }
}

#[test]
fn blocking_calls_turn_the_loop_until_they_can_go_on() {
    let (mut near, connection, far) = Far::connect(Reliability::Delivery);
    far.echoes.set(true);
    let mut stream = near.blocking(connection, |near, turn| far.turn(near, turn));
    // More than a window, so the write must wait, but no more than the echo can hold unread.
    let sent: Vec<u8> = (0..4000u32).map(|it| (it % 251) as u8).collect();
    let mut echoed = vec![0; sent.len()];

    stream.write_all(&sent).unwrap();
    stream.flush().unwrap();
    echoed[0] = stream.fill_buf().unwrap()[0];
    stream.consume(1);
    stream.read_exact(&mut echoed[1..]).unwrap();

    assert_eq!(echoed, sent);
}

#[test]
fn readiness_is_told_without_sleeping() {
    let (mut near, connection, far) = Far::connect(Reliability::Delivery);
    let before = far.now.get();
    let mut stream = near.blocking(connection, |near, turn| far.turn(near, turn));

    assert_eq!(stream.read_ready(), Ok(false));
    while stream.write_ready().unwrap() {
        stream.write(&[7; 100]).unwrap();
    }
    far.echoes.set(true);
    assert_eq!(stream.read_ready(), Ok(true));
    assert_eq!(far.now.get(), before);
}

#[test]
fn a_flush_waits_for_the_other_end_only_at_reception() {
    for (reliability, is_told) in [(Reliability::Delivery, false), (Reliability::Reception, true)] {
        let (mut near, connection, far) = Far::connect(reliability);
        far.is_cut_off.set(true);
        let mut stream = near.blocking(connection, |near, turn| far.turn(near, turn));

        stream.write_all(b"lost").unwrap();

        assert_eq!(stream.flush().is_err(), is_told);
    }
}

#[test]
fn a_read_from_a_dead_peer_ends_in_an_error() {
    let (mut near, connection, far) = Far::connect(Reliability::Delivery);
    far.is_cut_off.set(true);
    let mut stream = near.blocking(connection, |near, turn| far.turn(near, turn));

    assert!(matches!(stream.read(&mut [0]), Err(Error::Connection(Failure::Peer(_)))));
    assert_eq!(stream.read_ready(), Ok(true));
}

#[test]
fn a_handle_survives_as_an_integer_and_zero_names_nothing() {
    let (near, connection, _far) = Far::connect(Reliability::Delivery);

    assert_eq!(ConnectionId::from(u64::from(connection)), connection);
    assert_eq!(near.status(ConnectionId::from(0)), Err(Error::StaleHandle));
    assert_eq!(near.peer_info(PeerId::from(0)), Err(Error::StaleHandle));
}

#[test]
fn a_made_up_handle_cannot_start_a_listener() {
    let mut endpoint = endpoint(1);

    endpoint.unlisten(ListenerId::from(1));

    assert!(endpoint.listen(&Name::EMPTY, 1).is_ok());
}

#[cfg(feature = "spin")]
mod shared {
    use sheetbend_core::Shared;

    use super::endpoint;

    #[test]
    fn a_core_that_comes_early_waits_for_the_endpoint() {
        static SHARED: Shared<'static> = Shared::new();
        let (endpoint, early) = (endpoint(1), std::thread::spawn(|| SHARED.with(|it| it.magic())));
        let magic = endpoint.magic();

        assert!(SHARED.replace(Some(endpoint)).is_none());

        assert_eq!(early.join().unwrap(), magic);
    }

    #[test]
    fn an_interrupt_handler_is_turned_away_while_the_endpoint_is_in_use() {
        let shared = Shared::new();
        assert_eq!(shared.try_with(|_| ()), None);
        shared.replace(Some(endpoint(1)));

        assert_eq!(shared.with(|_| shared.try_with(|_| ())), None);
        assert_eq!(shared.try_with(|_| ()), Some(()));
    }
}
