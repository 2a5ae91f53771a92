//! What the two ends of a connection must agree on, and what each attribute does.

use sheetbend_core::socket::{Settings, SettingsError};
use sheetbend_core::wire::{HEADER_SIZE, Kind, QueuePairAddress};
use sheetbend_core::{
    Attributes, Duration, Error, Failure, Proposal, Refusal, Reliability, Status,
};
use sheetbend_sim::Link;
use sheetbend_tests::{End, Scene, name, scene, seconds, small};
use zerocopy::FromZeros;

fn proposal(adjust: impl FnOnce(&mut Attributes)) -> Proposal {
    let mut proposal = Proposal::default();
    adjust(&mut proposal.attributes);
    proposal
}

fn on_queue_pair(number: u32, settings: Settings) -> Proposal {
    let mut proposal = Proposal::default();
    let address = QueuePairAddress { number: number.into(), ..QueuePairAddress::new_zeroed() };
    proposal.queue_pair = Some((address, settings));
    proposal
}

/// Proposals that do not fit the default one.
fn mismatches() -> [(Proposal, Refusal); 5] {
    [
        (proposal(|it| it.reliability = Reliability::Reception), Refusal::Reliability),
        (proposal(|it| it.max_transfer = 100), Refusal::MaxTransfer),
        (proposal(|it| it.qos = 4), Refusal::Qos),
        (proposal(|it| it.needs_rdma_write = true), Refusal::RdmaWrite),
        (on_queue_pair(1, Settings::new(64, 4, 2)), Refusal::Carrier),
    ]
}

/// Two new nodes, with a request from one that the other has not answered.
fn offered(s: &mut Scene<'_, '_>, proposal: Proposal) -> (End, End) {
    let (a, b) = s.pair(&small(), Link::DATACENTRE);
    s[b].listen(&name("test"), 1).unwrap();
    (s.attempt(a, b, "test", |it| it.proposal = proposal), s.offer(b))
}

fn accept(s: &mut Scene<'_, '_>, (node, id): End, proposal: Proposal) -> Result<(), Error> {
    let now = s.clock(node);
    s[node].accept(now, id, &proposal)
}

fn connected(s: &mut Scene<'_, '_>, proposal: Proposal) -> (End, End) {
    let (near, far) = offered(s, proposal);
    accept(s, far, proposal).unwrap();
    assert_eq!([s.settled(near), s.settled(far)], [Status::Connected; 2]);
    (near, far)
}

#[test]
fn each_mismatch_has_its_own_error_and_leaves_the_offer_open() {
    for (odd, reason) in mismatches() {
        for (client, server) in [(odd, Proposal::default()), (Proposal::default(), odd)] {
            scene(1, |s| {
                let (near, far) = offered(s, client);
                assert_eq!(accept(s, far, server), Err(Error::Mismatch(reason)));
                assert_eq!(s[far.0].status(far.1), Ok(Status::Offered));
                s[far.0].reject(far.1, reason);
                assert_eq!(s.settled(near), Status::Failed(Failure::Refused(reason)));
            });
        }
    }
}

#[test]
fn a_peer_to_peer_mismatch_fails_both_ends_with_its_own_error() {
    for (seed, (odd, reason)) in (0..4).flat_map(|seed| mismatches().map(|it| (seed, it))) {
        scene(seed, |s| {
            let (a, b) = s.pair(&small(), Link::HOSTILE);
            let ends = [(a, b, odd), (b, a, Proposal::default())].map(|(from, to, proposal)| {
                s.attempt(from, to, "", |it| (it.is_peer_to_peer, it.proposal) = (true, proposal))
            });
            assert_eq!(
                ends.map(|end| s.settled(end)),
                [Status::Failed(Failure::Refused(reason)); 2]
            );
        });
    }
}

#[test]
fn permission_to_write_is_exchanged() {
    scene(1, |s| {
        let (near, far) = offered(s, proposal(|it| it.needs_rdma_write = true));
        accept(s, far, proposal(|it| it.allows_rdma_write = true)).unwrap();
        assert_eq!(s.settled(near), Status::Connected);
        let [server, client] =
            [near, far].map(|it| s[it.0].connection_info(it.1).unwrap().attributes);
        assert!(server.allows_rdma_write && !server.needs_rdma_write);
        assert!(client.needs_rdma_write && !client.allows_rdma_write);
    });
}

#[test]
fn qos_sets_the_traffic_class_and_the_transfer_size_bounds_frames() {
    scene(1, |s| {
        let ends = connected(s, proposal(|it| (it.qos, it.max_transfer) = (0xb8, 100)));
        s.start_capture();
        s.exchange(ends, (5000, 5000));
        let frames = || s.captured().iter().filter(|it| it.bytes[0] == Kind::STREAM.0);
        assert!(frames().all(|it| it.traffic_class == 0xb8));
        assert_eq!(frames().map(|it| it.bytes.len()).max(), Some(HEADER_SIZE + 100));
    });
}

#[test]
fn reliable_reception_confirms_a_flush_in_one_round_trip() {
    for (reliability, is_prompt) in [(Reliability::Reception, true), (Reliability::Delivery, false)]
    {
        scene(1, |s| {
            let ((a, id), far) = connected(s, proposal(|it| it.reliability = reliability));
            s.pass(seconds(1));
            s[a].write(id, b"x").and_then(|_| s[a].flush(id)).unwrap();
            let start = s.now();
            s.wait(|s| s[a].poll_delivered(id)).unwrap();
            assert_eq!(s.now() - start < Duration::from_micros(55), is_prompt);
            assert_eq!(s[far.0].fill_buf(far.1), Ok(&b"x"[..]));
        });
    }
}

#[test]
fn neither_queue_pair_may_send_until_the_other_is_ready_to_receive() {
    scene(1, |s| {
        let (client, server) = (Settings::new(64, 8, 2), Settings::new(128, 4, 3));
        let (near, far) = offered(s, on_queue_pair(1, client));
        assert_eq!(s[near.0].confirm(near.1), Err(Error::WrongState));
        accept(s, far, on_queue_pair(2, server)).unwrap();
        assert_eq!(s.settled(near), Status::AwaitingQueuePair);
        s.pass(seconds(5));
        assert_eq!(s[far.0].status(far.1), Ok(Status::Connecting));
        s[near.0].confirm(near.1).unwrap();
        for ((node, id), remote) in [(near, 2), (far, 1)] {
            assert_eq!(s.settled((node, id)), Status::Connected);
            let info = s[node].connection_info(id).unwrap();
            let Settings { buffer_size, window, credit_batch, .. } = info.settings;
            assert_eq!((buffer_size, window, credit_batch), (64, 4, 3));
            assert_eq!(info.queue_pair.unwrap().number.get(), remote);
            assert_eq!(s[node].write(id, b"not in frames"), Err(Error::WrongState));
        }
        s[near.0].break_off(near.1, Failure::QueuePair);
        s.pass(seconds(1));
        assert_eq!(s[near.0].status(near.1), Ok(Status::Broken(Failure::QueuePair)));
        assert_eq!(s[far.0].status(far.1), Ok(Status::Broken(Failure::Disconnected)));
    });
}

#[test]
fn peer_to_peer_queue_pairs_are_confirmed_at_each_end_in_turn() {
    for seed in 0..8 {
        scene(seed, |s| {
            let (a, b) = s.pair(&small(), Link::HOSTILE);
            let proposal = on_queue_pair(1, Settings::new(64, 4, 2));
            let ends = [(a, b), (b, a)].map(|(from, to)| {
                s.attempt(from, to, "", |it| (it.is_peer_to_peer, it.proposal) = (true, proposal))
            });
            for _ in 0..2 {
                s.pass(seconds(4));
                let is_waiting =
                    |&&(node, id): &&End| s[node].status(id) == Ok(Status::AwaitingQueuePair);
                let [&(node, id)] = ends.iter().filter(is_waiting).collect::<Vec<_>>()[..] else {
                    panic!("exactly one end should wait for its queue pair")
                };
                s[node].confirm(id).unwrap();
            }
            assert_eq!(ends.map(|end| s.settled(end)), [Status::Connected; 2]);
        });
    }
}

#[test]
fn an_acceptor_does_not_wait_for_ever_on_a_live_client() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let proposal = on_queue_pair(1, Settings::new(64, 4, 2));
        s[b].listen(&name("test"), 1).unwrap();
        let near =
            s.attempt(a, b, "test", |it| (it.proposal, it.timeout) = (proposal, Some(seconds(99))));
        let (far, start) = (s.offer(b), s.now());
        accept(s, far, proposal).unwrap();
        assert_eq!(
            (s.settled(far), s.now() - start),
            (Status::Failed(Failure::TimedOut), seconds(10))
        );
        s.pass(seconds(1));
        assert_eq!(s[a].confirm(near.1), Err(Failure::Disconnected.into()));
    });
}

#[test]
fn settings_that_cannot_make_progress_are_refused() {
    let mut unsignalled = Settings::new(64, 4, 2);
    unsignalled.signal_batch = 5;
    let cases = [
        (Settings::new(0, 4, 2), SettingsError::BufferSize),
        (Settings::new(Settings::MAX_BUFFER_SIZE + 1, 4, 2), SettingsError::BufferSize),
        (Settings::new(64, 0, 1), SettingsError::Window),
        (Settings::new(64, 4, 0), SettingsError::CreditBatch),
        (Settings::new(64, 4, 5), SettingsError::CreditBatch),
        (unsignalled, SettingsError::SignalBatch),
    ];
    scene(1, |s| {
        let (_, far) = offered(s, on_queue_pair(1, Settings::new(64, 4, 2)));
        for (settings, error) in cases {
            assert_eq!(accept(s, far, on_queue_pair(2, settings)), Err(error.into()));
        }
    });
}
