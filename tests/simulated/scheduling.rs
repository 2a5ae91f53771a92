//! What goes first to a peer that has much to be sent.

use sheetbend_core::{Config, Duration, Error, Filter, Instant, Received, Sent, Status};
use sheetbend_sim::Link;
use sheetbend_tests::{End, Flow, Scene, name, pattern, scene, seconds};

/// Streams that never pause, all from one node to another.
struct Load {
    streams: Vec<(End, End, Flow, Flow)>,
}

impl Load {
    /// The link is slow, and the streams' buffers would keep it busy for 14 s.
    fn start(s: &mut Scene<'_, '_>, streams: u32) -> Self {
        let mut config = Config::HOST;
        (config.peers, config.streams, config.transfers) = (1, streams + 1, 1);
        let (a, b) = s.pair(&config, Link::DATACENTRE.with_rate(20_000_000).with_queue(35));
        let ends: Vec<_> = (0..streams).map(|_| s.connect(a, b)).collect();
        let streams = ends.into_iter().map(|(a, b)| (a, b, Flow::new(u64::MAX), Flow::new(0)));
        Self { streams: streams.collect() }
    }

    /// Serves the streams until `call` would not block, and says how long that took.
    fn during(
        &mut self,
        s: &mut Scene<'_, '_>,
        mut call: impl FnMut(&mut Scene<'_, '_>) -> Result<(), Error>,
    ) -> Duration {
        let start = s.now();
        s.wait(|s| {
            for (near, far, writer, reader) in &mut self.streams {
                assert_eq!(writer.write(&mut s[near.0], near.1), Err(Error::WouldBlock));
                assert_eq!(reader.read(&mut s[far.0], far.1), Err(Error::WouldBlock));
            }
            call(s)
        })
        .unwrap();
        s.now() - start
    }

    fn until(&mut self, s: &mut Scene<'_, '_>, end: Instant) {
        self.during(s, |s| if s.now() < end { Err(Error::WouldBlock) } else { Ok(()) });
    }
}

#[test]
fn a_connect_and_a_message_go_ahead_of_thirty_two_bulk_streams() {
    scene(1, |s| {
        let mut load = Load::start(s, 32);
        let ((a, id), (b, _), ..) = load.streams[0];
        load.until(s, s.now() + seconds(1));
        let peer = s[a].connection_info(id).unwrap().peer.unwrap();
        let limit = Duration::from_nanos(10 * s[a].peer_info(peer).unwrap().round_trip.as_nanos());

        s[b].listen(&name("late"), 1).unwrap();
        let (start, (_, near)) = (s.now(), s.attempt(a, b, "late", |_| {}));
        let far = s.offer(b);
        s.accept(far).unwrap();
        load.during(s, |s| match (s[a].status(near)?, s[b].status(far.1)?) {
            (Status::Connected, Status::Connected) => Ok(()),
            _ => Err(Error::WouldBlock),
        });
        assert!(s.now() - start < limit, "{:?} of {limit:?}", s.now() - start);

        let (message, mut buffer, mut incoming) = (pattern(0, 4096), [0; 4096], None);
        let Sent::Announced(outgoing) = s.post(a, peer, 1, &message) else { panic!() };
        let took = load.during(s, |s| {
            let _ = s[a].push(outgoing, &message);
            if incoming.is_none()
                && let Received::Started(_, id) = s[b].receive(Filter::default(), &mut buffer)?
            {
                incoming = Some(id);
            }
            s[b].pull(incoming.unwrap(), &mut buffer)
        });
        assert!(buffer[..] == message && took < limit, "{took:?} of {limit:?}");
    });
}

#[test]
fn a_message_goes_ahead_of_bulk_data_in_frames_of_mixed_sizes() {
    scene(1, |s| {
        let mut config = Config::HOST;
        (config.peers, config.streams) = (1, 8);
        let (a, b) = s.pair(&config, Link::DATACENTRE.with_rate(1_000_000_000).with_queue(200));
        s.set_batch(a, 44);
        let ends: Vec<_> = (0..8).map(|_| s.connect(a, b)).collect();
        let peer = s[a].connection_info(ends[0].0.1).unwrap().peer.unwrap();
        let mut lengths = [700, 900, 1100, 1300].into_iter().cycle();
        let mut serve = |s: &mut Scene<'_, '_>| {
            for (near, far) in &ends {
                while s[a].write(near.1, &[0; 1300][..lengths.next().unwrap()]).is_ok() {
                    s[a].flush(near.1).unwrap();
                }
                while s[b].read(far.1, &mut [0; 1300]).is_ok() {}
            }
            s.pass(Duration::from_micros(100));
        };
        (0..1000).for_each(|_| serve(s));
        s[a].send(peer, 0, b"urgent").unwrap();
        s[a].flush_messages(peer);
        // The streams' buffers hold 45 ms of data, and the queue 2 ms.
        (0..50).for_each(|_| serve(s));
        assert!(s[b].receive(Filter::default(), &mut [0; 6]).is_ok());
    });
}

#[test]
fn bulk_streams_share_a_peer_evenly() {
    scene(1, |s| {
        let mut load = Load::start(s, 8);
        load.until(s, s.now() + seconds(10));
        let shares: Vec<u64> = load.streams.iter().map(|it| it.3.read).collect();
        let (least, most) = (shares.iter().min().unwrap(), shares.iter().max().unwrap());
        assert!(*least > 2_000_000 && most - least < most / 10, "{shares:?}");
    });
}

#[test]
fn a_flood_of_small_messages_does_not_starve_a_stream() {
    scene(1, |s| {
        let mut load = Load::start(s, 1);
        let ((a, id), (b, _), ..) = load.streams[0];
        let (peer, end) = (s[a].connection_info(id).unwrap().peer.unwrap(), s.now() + seconds(5));
        let mut messages = 0;
        load.during(s, |s| {
            while s[a].send(peer, 0, &[0; 1400]).is_ok() {}
            while s[b].receive(Filter::default(), &mut [0; 1400]).is_ok() {
                messages += 1400;
            }
            if s.now() < end { Err(Error::WouldBlock) } else { Ok(()) }
        });
        let streamed = load.streams[0].3.read;
        assert!(streamed > messages / 4 && messages > streamed / 4, "{streamed}, {messages}");
    });
}
