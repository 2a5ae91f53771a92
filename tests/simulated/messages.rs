//! Tagged messages.

use sheetbend_core::{Config, Departure, Duration, Error, Failure, Filter, Received, Sent};
use sheetbend_sim::Link;
use sheetbend_tests::{all_of, fault_each, pattern, scene, seconds, small};

/// The longest small message: a datagram of 1024 bytes, less the header and the record.
const LONGEST_SMALL: usize = 980;

fn tagged(tag: u64) -> Filter {
    Filter::new(None, Some(tag))
}

#[test]
fn every_length_around_the_limits_arrives_on_a_hostile_network() {
    for seed in 0..20 {
        scene(seed, |s| {
            let (a, b) = s.pair(&small(), Link::HOSTILE);
            let (peer, _) = s.join(a, b);
            for length in [0, 1, 979, 980, 981, 991, 992, 993, 15_872, 15_873, 200_000] {
                s.convey((a, peer), b, &pattern(seed, length));
            }
            s.assert_idle(&[a, b]);
        });
    }
}

#[test]
fn a_gibibyte_arrives_whole() {
    let mut config = small();
    config.mtu = Config::MAX_MTU;
    // Sparse stamps leave most pages unmapped, and still put one in every frame.
    let mut message = vec![0; (1 << 30) + 1];
    for offset in (0..1 << 30).step_by(60_000) {
        message[offset..][..8].copy_from_slice(&(offset as u64 + 1).to_le_bytes());
    }
    scene(1, |s| {
        let (a, b) = s.pair(&config, Link::DATACENTRE.with_loss(0.001));
        let (peer, _) = s.join(a, b);
        s.convey((a, peer), b, &message);
    });
}

#[test]
fn a_loss_resends_only_what_was_lost() {
    let mut config = small();
    config.reorder_buffers = 256;
    scene(1, |s| {
        let a = s.add(&config, Link::DATACENTRE);
        let b = s.add(&config, Link::DATACENTRE.with_loss(0.05));
        let (peer, _) = s.join(a, b);
        s.convey((a, peer), b, &pattern(0, 10_000_000));
        let counters = s[a].counters();
        let resent = counters.frames_resent as f64 / counters.frames_sent as f64;
        assert!((0.04..0.06).contains(&resent), "{resent}");
    });
}

#[test]
fn a_large_message_survives_any_one_mishap() {
    fault_each(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (peer, _) = s.join(a, b);
        s.convey((a, peer), b, &pattern(0, 3000));
        s.assert_idle(&[a, b]);
        assert_eq!(s[b].receive(Filter::ANY, &mut []), Err(Error::WouldBlock));
    });
}

#[test]
fn receives_match_by_peer_and_by_tag_in_the_order_sent() {
    scene(1, |s| {
        let [a, b, hub] = [(); 3].map(|()| s.add(&small(), Link::HOSTILE));
        let [(to_hub_a, from_a), (to_hub_b, from_b)] = [a, b].map(|node| s.join(node, hub));
        for (tag, text) in [(1, b"a1"), (2, b"a2"), (1, b"a3"), (u64::MAX, b"a4")] {
            s[a].send(to_hub_a, tag, text).unwrap();
        }
        s[a].flush_messages(to_hub_a);
        s.post(b, to_hub_b, 2, b"b1");
        s.post(b, to_hub_b, 3, b"b2");
        let expected = [
            (Some(from_b), Some(2), from_b, b"b1"),
            (None, Some(2), from_a, b"a2"),
            (None, Some(u64::MAX), from_a, b"a4"),
            (Some(from_a), None, from_a, b"a1"),
            (None, Some(1), from_a, b"a3"),
            (None, None, from_b, b"b2"),
        ];
        for (peer, tag, sender, text) in expected {
            let (envelope, bytes) = s.take(hub, Filter::new(peer, tag));
            assert_eq!((envelope.peer, &bytes[..]), (sender, &text[..]));
        }
        s.assert_idle(&[a, b, hub]);
    });
}

#[test]
fn receives_from_any_peer_take_turns() {
    scene(1, |s| {
        let [a, b, hub] = [(); 3].map(|()| s.add(&small(), Link::DATACENTRE));
        for node in [a, b] {
            let (peer, _) = s.join(node, hub);
            for _ in 0..3 {
                s.post(node, peer, node.index() as u64, b"");
            }
        }
        s.pass(seconds(1));
        assert_eq!([(); 6].map(|()| s.take(hub, Filter::ANY).0.tag), [0, 1, 0, 1, 0, 1]);
    });
}

#[test]
fn a_small_message_does_not_overtake_a_large_one() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::HOSTILE);
        let (peer, _) = s.join(a, b);
        let (large, mut buffer) = (pattern(0, 50_000), vec![0; 50_000]);
        let first = s.post(a, peer, 1, &large);
        s.post(a, peer, 1, b"second");
        s.pass(seconds(1));
        s.land((a, first, &large), (b, tagged(1), &mut buffer));
        assert!(buffer == large);
        assert_eq!(s.take(b, tagged(1)).1, b"second");
    });
}

#[test]
fn a_buffer_too_small_names_the_size_and_keeps_the_message() {
    for length in [1, LONGEST_SMALL, LONGEST_SMALL + 1, 30_000] {
        scene(1, |s| {
            let (a, b) = s.pair(&small(), Link::DATACENTRE);
            let (peer, _) = s.join(a, b);
            let (message, mut buffer) = (pattern(0, length), vec![0; length]);
            let sent = s.post(a, peer, 9, &message);
            assert_eq!(matches!(sent, Sent::Queued(_)), length <= LONGEST_SMALL);
            let outcome = s.wait(|s| s[b].receive(Filter::ANY, &mut buffer[1..]));
            let Ok(Received::TooLarge(envelope)) = outcome else { panic!("{outcome:?}") };
            assert_eq!((envelope.tag, envelope.len), (9, length as u64));
            assert_eq!(s.land((a, sent, &message), (b, Filter::ANY, &mut buffer)), envelope);
            assert!(buffer == message);
        });
    }
}

#[test]
fn messages_that_nobody_receives_stall_no_stream_and_no_other_peer() {
    scene(1, |s| {
        let [a, other, b] = [(); 3].map(|()| s.add(&small(), Link::DATACENTRE));
        let [(peer, _), (from_other, _)] = [a, other].map(|node| s.join(node, b));
        let (to_other, large) = (s.join(a, other).0, pattern(0, 5000));
        for _ in 0..2 {
            s.announce(a, peer, 0, &large);
        }
        assert_eq!(s[a].send(peer, 0, &large), Err(Error::TooManyTransfers));
        while s[a].send(peer, 0, &[0; 100]).is_ok() {}
        s.pass(seconds(60));
        assert_eq!(s[a].send(peer, 0, &[0; 100]), Err(Error::WouldBlock));
        assert_eq!(s[b].usage().frames, usize::from(small().message_frames));

        let ends = s.connect(a, b);
        s.exchange(ends, (100_000, 100_000));
        s.convey((other, from_other), b, &large);
        s.convey((a, to_other), other, &large);
        assert!(!s.has_departure());
    });
}

#[test]
fn a_full_mailbox_opens_again_when_any_one_frame_is_emptied() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (peer, _) = s.join(a, b);
        for _ in 1..small().message_frames {
            s.post(a, peer, 0, b"nobody wants this");
        }
        for round in 0..20 {
            s.convey((a, peer), b, &[round]);
        }
    });
}

#[test]
fn large_messages_both_ways_need_only_one_slot_each() {
    let mut config = small();
    (config.transfers, config.message_frames) = (1, 1);
    scene(1, |s| {
        let (a, b) = s.pair(&config, Link::HOSTILE);
        let (peers, message) = (s.join(a, b), pattern(0, 100_000));
        let mut ends = [(a, peers.0), (b, peers.1)].map(|(node, peer)| {
            (node, s.announce(node, peer, 0, &message), vec![0; message.len()])
        });
        let incoming = ends.each_mut().map(|(node, _, buffer)| {
            let received = s.wait(|s| s[*node].receive(Filter::ANY, buffer));
            let Ok(Received::Started(_, transfer)) = received else { panic!("{received:?}") };
            transfer
        });
        let mut outcomes = [Err(Error::WouldBlock); 4];
        s.wait(|s| {
            for (side, (node, outgoing, buffer)) in ends.iter_mut().enumerate() {
                outcomes[side] = outcomes[side].or_else(|_| s[*node].push(*outgoing, &message));
                outcomes[2 + side] =
                    outcomes[2 + side].or_else(|_| s[*node].pull(incoming[side], buffer));
            }
            all_of(outcomes)
        })
        .unwrap();
        assert!(ends.iter().all(|(_, _, buffer)| *buffer == message));
    });
}

#[test]
fn a_ticket_is_confirmed_only_once_the_peer_has_the_message() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (peer, _) = s.join(a, b);
        s.set_cut(a, b, true);
        let Ok(Sent::Queued(ticket)) = s[a].send(peer, 0, b"unflushed") else { panic!() };
        for _ in 0..3 {
            assert_eq!(s[a].poll_ticket(ticket), Err(Error::WouldBlock));
            s.pass(seconds(1));
        }
        s.set_cut(a, b, false);
        s.wait(|s| s[a].poll_ticket(ticket)).unwrap();
        assert!(matches!(s[b].receive(Filter::ANY, &mut [0; 9]), Ok(Received::Whole(_))));
    });
}

#[test]
fn an_endpoint_sends_to_itself() {
    scene(1, |s| {
        let a = s.add(&small(), Link::HOSTILE);
        let peer = s.dial(a, a);
        for length in [0, 100, 100_000, 100, 100, 100, 100, 100] {
            s.convey((a, peer), a, &pattern(0, length));
        }
        assert!(s[a].peer_info(peer).unwrap().is_self);
        s[a].release(peer);
        assert!(s.departure(a).is_orderly());
        s.assert_idle(&[a]);
    });
}

#[test]
fn a_large_message_fails_when_the_other_end_dies_at_any_point() {
    let message = pattern(0, 1_000_000);
    for (micros, sender_dies) in (0..400).step_by(20).flat_map(|it| [(it, false), (it, true)]) {
        scene(1, |s| {
            let (a, b) = s.pair(&small(), Link::DATACENTRE);
            let ((peer, _), mut buffer) = (s.join(a, b), vec![0; message.len()]);
            let outgoing = s.announce(a, peer, 0, &message);
            let received = s.wait(|s| s[b].receive(Filter::ANY, &mut buffer));
            let Ok(Received::Started(_, incoming)) = received else { panic!("{received:?}") };
            for _ in 0..micros {
                let outcomes = [s[a].push(outgoing, &message), s[b].pull(incoming, &mut buffer)];
                assert_eq!(outcomes, [Err(Error::WouldBlock); 2]);
                s.pass(Duration::from_micros(1));
            }
            let (dead, survivor) = if sender_dies { (a, b) } else { (b, a) };
            s.crash(dead);
            let start = s.now();
            let outcome = s.wait(|s| match sender_dies {
                true => s[b].pull(incoming, &mut buffer),
                false => s[a].push(outgoing, &message),
            });
            let Err(Error::Connection(failure)) = outcome else { panic!("{outcome:?}") };
            assert!(matches!(failure, Failure::Peer(Departure::Silent) | Failure::TimedOut));
            assert!(s.now() - start <= Duration::from_millis(10_001));
            s.assert_idle(&[survivor]);
        });
    }
}

#[test]
fn a_cancelled_message_is_never_seen_and_its_handle_reaches_no_successor() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (peer, _) = s.join(a, b);
        let (message, mut buffer) = (pattern(0, 5000), [0; 5000]);
        let cancelled = s.announce(a, peer, 1, &message);
        s[a].cancel(cancelled);
        s.pass(seconds(1));
        assert_eq!(s[b].receive(Filter::ANY, &mut buffer), Err(Error::WouldBlock));

        let next = s.announce(a, peer, 2, &message);
        assert_eq!(next.index(), cancelled.index());
        assert_eq!(s[a].push(cancelled, &message), Err(Error::StaleHandle));
        s[a].cancel(cancelled);
        assert_eq!(
            s.land((a, Sent::Announced(next), &message), (b, Filter::ANY, &mut buffer)).tag,
            2
        );
    });
}

#[test]
fn a_transfer_given_the_wrong_bytes_or_direction_fails() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let ((peer, _), mut message) = (s.join(a, b), pattern(0, 5000));
        let transfer = s.announce(a, peer, 0, &message);
        assert_eq!(s[a].push(transfer, &message[1..]), Err(Error::WrongState));
        let transfer = s.announce(a, peer, 0, &message);
        assert_eq!(s[a].pull(transfer, &mut message), Err(Error::WrongState));
        s.assert_idle(&[a, b]);
    });
}

#[test]
fn both_ends_say_so_when_one_takes_no_messages() {
    let mut off = small();
    off.message_frames = 0;
    scene(1, |s| {
        let (a, b) = (s.add(&small(), Link::DATACENTRE), s.add(&off, Link::DATACENTRE));
        let peers = s.join(a, b);
        assert_eq!(s[a].send(peers.0, 0, b""), Err(Error::MessagesOff));
        assert_eq!(s[b].send(peers.1, 0, b""), Err(Error::MessagesOff));
        assert_eq!(s[b].receive(Filter::ANY, &mut []), Err(Error::MessagesOff));
    });
}
