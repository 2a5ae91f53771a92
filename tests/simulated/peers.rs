//! The life of peers: names, orderly ends, losses, restarts and paths.

use sheetbend_core::wire::{Kind, Packet};
use sheetbend_core::{
    Config, Departure, Discard, Duration, Error, Event, Failure, Filter, Received, Sent, Status,
};
use sheetbend_sim::{Link, Verdict};
use sheetbend_tests::{Flow, fault_each, pattern, scene, seconds, small};
use zerocopy::IntoBytes;

#[test]
fn a_ping_never_blocks_and_measures_the_round_trip() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (peer, _) = s.join(a, b);
        let select =
            |it| if let Event::Pong { round_trip, .. } = it { Some(round_trip) } else { None };
        assert!((50_000..51_000).contains(&s.expect(a, select).as_nanos()));
        s.crash(b);
        let now = s.clock(a);
        assert_eq!(s[a].ping(now, peer), Ok(()));
        assert_eq!(s.departure(a), Departure::Silent);
        assert_eq!(s[a].ping(now, peer), Err(Error::StaleHandle));
    });
}

#[test]
fn names_are_added_looked_up_and_removed_within_their_limit() {
    let mut aliased = small();
    aliased.alias = 77;
    scene(1, |s| {
        let (a, b) = (s.add(&small(), Link::DATACENTRE), s.add(&aliased, Link::DATACENTRE));
        let address = s.address(b);
        assert_eq!(s[a].address_of(77), Err(Error::UnknownAlias));
        assert_eq!(s[a].add_alias(0, address), Err(Error::UnknownAlias));
        (74..=77).for_each(|alias| s[a].add_alias(alias, address).unwrap());
        assert_eq!(s[a].add_alias(78, address), Err(Error::TooManyAliases));
        assert_eq!(s[a].address_of(77), Ok(address));

        let (peer, _) = s.join(a, b);
        assert_eq!(s[a].peer_info(peer).unwrap().alias, 77);
        s[a].add_alias(77, address).unwrap();
        s.convey((a, peer), b, b"the same address changes nothing");
        s[a].remove_alias(77).unwrap();
        assert_eq!([s.departure(a), s.departure(b)], [Departure::Released, Departure::Ended]);
        assert_eq!(s[a].remove_alias(77), Err(Error::UnknownAlias));
    });
}

#[test]
fn a_name_that_moves_takes_no_old_frame_to_its_new_address() {
    scene(1, |s| {
        let [a, old, new] = [(); 3].map(|()| s.add(&small(), Link::DATACENTRE));
        let addresses = [old, new].map(|node| s.address(node));
        s[a].add_alias(1, addresses[0]).unwrap();
        let (peer, _) = s.join(a, old);
        s.crash(old);
        s.post(a, peer, 7, b"for the old one");
        s[a].add_alias(1, addresses[1]).unwrap();
        assert_eq!(s[a].send(peer, 7, b""), Err(Error::Peer(Departure::Released)));

        assert_eq!(s[a].address_of(1), Ok(addresses[1]));
        let moved = s.dial(a, new);
        s.convey((a, moved), new, b"for the new one");
        let select = |it| {
            if let Event::Departed { undelivered, .. } = it { Some(undelivered) } else { None }
        };
        assert_eq!(s.expect(a, select), 1);
        s.assert_idle(&[a, new]);
    });
}

#[test]
fn an_orderly_end_follows_the_data_and_is_told_from_a_loss() {
    fault_each(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (to_b, to_a) = s.join(a, b);
        s.post(a, to_b, 0, b"first");
        s[a].send(to_b, 0, b"unflushed").unwrap();
        s[a].release(to_b);
        assert_eq!([s.departure(a), s.departure(b)], [Departure::Released, Departure::Ended]);

        let from_a = Filter::new(Some(to_a), None);
        assert_eq!(s[b].peer_info(to_a).unwrap().departure, Some(Departure::Ended));
        assert_eq!(s[b].send(to_a, 0, b""), Err(Error::Peer(Departure::Ended)));
        let unsent = Filter::new(from_a.peer, Some(1));
        assert_eq!(s[b].receive(unsent, &mut []), Err(Error::Peer(Departure::Ended)));
        assert_eq!(s.take(b, from_a).1, b"first");
        assert_eq!(s.take(b, from_a).1, b"unflushed");
        assert_eq!(s[b].receive(from_a, &mut []), Err(Error::StaleHandle));
        s.assert_idle(&[a, b]);
        assert_eq!([s[a].peer_count(), s[b].peer_count()], [0, 0]);
    });
}

#[test]
fn an_end_fails_the_work_that_was_waiting_on_that_peer() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let ((peer, _), message) = (s.join(a, b), pattern(0, 5000));
        let transfer = s.announce(a, peer, 0, &message);
        s[b].release_all();
        let outcome = s.wait(|s| s[a].push(transfer, &message));
        assert_eq!(outcome, Err(Failure::Peer(Departure::Ended).into()));
        s.assert_idle(&[a, b]);
    });
}

#[test]
fn a_release_is_quick_when_only_its_acknowledgement_is_missing() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (peer, _) = s.join(a, b);
        s.convey((a, peer), b, b"measures the path");
        s.set_cut(b, a, true);
        s[a].release(peer);
        assert_eq!([s.departure(b), s.departure(a)], [Departure::Ended, Departure::Released]);
        assert!(s.now().as_nanos() < seconds(1).as_nanos());
    });
}

#[test]
fn a_peer_that_never_answered_is_reported_at_the_timeout() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        s.crash(b);
        let peer = s.dial(a, b);
        assert_eq!(s[a].send(peer, 0, b""), Err(Error::WouldBlock));
        assert_eq!(s.departure(a), Departure::Unanswered);
        assert_eq!(s.now().as_nanos(), small().timeout.as_nanos());
    });
}

#[test]
fn a_restarted_receiver_makes_delivery_unknown_and_works_at_once() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (old, _) = s.join(a, b);
        s.convey((a, old), b, b"before");
        s.restart(b);
        s.start_capture();
        s.post(a, old, 7, b"for the old incarnation");
        let departed = s.expect(a, |it| matches!(it, Event::Departed { .. }).then_some(it));
        assert_eq!(
            departed,
            Event::Departed { peer: old, cause: Departure::Restarted, undelivered: 1 }
        );
        // One frame and one reset: no storm of resends.
        assert_eq!(s.captured().len(), 2);

        let new = s.dial(a, b);
        s.convey((a, new), b, b"after");
        assert!(s.now().as_nanos() < 2_000_000);
        assert_eq!(s[b].receive(Filter::ANY, &mut [0; 99]), Err(Error::WouldBlock));
    });
}

#[test]
fn a_restarted_sender_is_not_taken_for_a_duplicate() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (peer, old) = s.join(a, b);
        s.start_capture();
        s.convey((a, peer), b, b"before");
        let (stale, message) = (s.captured().to_vec(), pattern(0, 5000));
        let transfer = s.announce(b, old, 0, &message);
        s.restart(a);
        let peer = s.dial(a, b);
        s.convey((a, peer), b, b"after");
        assert_eq!(s[b].push(transfer, &message), Err(Failure::Peer(Departure::Restarted).into()));

        stale.iter().for_each(|it| s.inject(it.from, it.to, &it.bytes));
        s.convey((a, peer), b, b"after the old packets");
        assert!(s.now().as_nanos() < 2_000_000);
        s.assert_idle(&[a, b]);
    });
}

/// Every session starts at the same sequence number, so only the token tells these apart.
#[test]
fn acknowledgements_from_an_earlier_session_confirm_nothing() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (peer, _) = s.join(a, b);
        s.start_capture();
        s.convey((a, peer), b, b"first");
        s.pass(Duration::from_millis(5));
        let to_a = s.address(a);
        let stale: Vec<_> = s.captured().iter().filter(|it| it.to == to_a).cloned().collect();
        s[a].release(peer);
        assert_eq!([s.departure(a), s.departure(b)], [Departure::Released, Departure::Ended]);

        let (peer, _) = s.join(a, b);
        s.set_cut(a, b, true);
        let Sent::Queued(ticket) = s.post(a, peer, 0, b"second") else { panic!() };
        let before = s.discarded(a, Discard::Stranger);
        stale.iter().for_each(|it| s.inject(it.from, it.to, &it.bytes));
        s.pass(Duration::from_millis(5));
        assert!(!stale.is_empty());
        assert_eq!(s.discarded(a, Discard::Stranger) - before, stale.len() as u64);
        assert_eq!(s[a].poll_ticket(ticket), Err(Error::WouldBlock));
        s.set_cut(a, b, false);
        assert_eq!(s.wait(|s| s[a].poll_ticket(ticket)), Ok(()));
    });
}

#[test]
fn a_ticket_reports_the_loss_of_its_peer() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (to_b, to_a) = s.join(a, b);
        // An unreceived message keeps the handle valid past the event.
        s.post(b, to_a, 0, b"kept");
        s.pass(seconds(1));
        s.crash(b);
        let Sent::Queued(ticket) = s.post(a, to_b, 0, b"lost") else { panic!() };
        assert_eq!(s.wait(|s| s[a].poll_ticket(ticket)), Err(Error::Peer(Departure::Silent)));
        let now = s.clock(a);
        assert_eq!(s[a].ping(now, to_b), Err(Error::Peer(Departure::Silent)));
    });
}

#[test]
fn a_busy_peer_outlives_any_number_of_unrelated_outages() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (peer, _) = s.join(a, b);
        for round in 0..30 {
            s.set_cut(a, b, true);
            s.post(a, peer, round, b"");
            s.pass(seconds(6));
            s.set_cut(a, b, false);
            assert_eq!(s.take(b, Filter::ANY).0.tag, round);
            s.pass(Duration::from_micros(500));
        }
        assert!(!s.has_departure());
    });
}

#[test]
fn repeated_acknowledgements_do_not_postpone_a_resend() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (peer, _) = s.join(a, b);
        s.start_capture();
        s.convey((a, peer), b, b"acknowledged");
        let ack = s.captured().iter().rfind(|it| it.bytes[0] == Kind::ACK.0).unwrap().clone();
        s.set_cut(a, b, true);
        s.post(a, peer, 0, b"lost once");
        s.pass(Duration::from_micros(10));
        s.set_cut(a, b, false);
        for _ in 0..20 {
            s.inject(ack.from, ack.to, &ack.bytes);
            s.pass(Duration::from_micros(50));
        }
        assert!(s[b].receive(Filter::ANY, &mut [0; 9]).is_ok());
    });
}

#[test]
fn datagrams_fit_the_smaller_end_and_carry_no_padding() {
    let (mut large, mut tiny) = (small(), small());
    (large.mtu, tiny.mtu) = (4096, Config::MIN_MTU);
    for configs in [[large, tiny], [tiny, large]] {
        scene(1, |s| {
            let [a, b] = configs.map(|config| s.add(&config, Link::DATACENTRE));
            s.start_capture();
            let (peer, _) = s.join(a, b);
            assert_eq!(s[a].peer_info(peer).unwrap().mtu, 256);
            let ends = s.connect(a, b);
            s.exchange(ends, (20_000, 20_000));
            [212, 213, 1000].into_iter().for_each(|it| s.convey((a, peer), b, &pattern(0, it)));
            assert_eq!(s.captured().iter().map(|it| it.bytes.len()).max(), Some(256));

            s.convey((a, peer), b, b"short");
            let last = s.captured().iter().rfind(|it| it.bytes.ends_with(b"short")).unwrap();
            assert_eq!(last.bytes.len(), 32 + 12 + 5);
        });
    }
}

#[test]
fn a_path_that_drops_large_datagrams_is_named_within_the_timeout() {
    // The stamp of the last progress wraps at 2^52 ns.
    for clock in [0, (1 << 52) - (1 << 32)] {
        scene(1, |s| {
            let (a, b) = s.pair(&small(), Link::DATACENTRE.with_mtu(600));
            s.jump_clock(a, clock);
            let (near, far) = s.connect(a, b);
            let (start, mut flow) = (s.now(), Flow::new(100_000));
            let error = s.wait(|s| flow.pump(&mut s[a], near.1)).unwrap_err();
            assert_eq!(error, Failure::Peer(Departure::Stalled).into());
            assert!(error.to_string().contains("lower the MTU"));
            assert!((seconds(10)..=Duration::from_millis(10_001)).contains(&(s.now() - start)));
            assert!(s.wait(|s| s[b].read(far.1, &mut [0])).is_err());
        });
    }
}

#[test]
fn an_unreachable_port_is_believed_only_with_a_packet_that_was_sent_there() {
    scene(1, |s| {
        let [a, b, absent] = [(); 3].map(|()| s.add(&small(), Link::DATACENTRE));
        s.crash(absent);
        s.start_capture();
        let (near, _) = s.connect(a, b);
        s.dial(a, absent);
        s.pass(Duration::from_micros(500));
        for (node, cause) in [(absent, Departure::Absent), (b, Departure::Vanished)] {
            let (to, elsewhere) = (s.address(node), s.address(a));
            let sent = s.captured().iter().rfind(|it| it.to == to).unwrap().bytes.clone();
            let mut forged = sent.clone();
            forged[if node == b { 8 } else { 28 }] ^= 1;
            s[a].handle_unreachable(&to, &forged);
            s[a].handle_unreachable(&to, &sent[..4]);
            s[a].handle_unreachable(&elsewhere, &sent);
            s.pass(Duration::from_micros(1));
            assert!(!s.has_departure());
            if node == b {
                // An established peer is lost only if such news lasts.
                s.crash(b);
                s[a].handle_unreachable(&to, &sent);
                s.pass(seconds(1));
                s[a].handle_unreachable(&to, &forged);
                s.pass(Duration::from_micros(1));
                assert!(!s.has_departure());
            }
            s[a].handle_unreachable(&to, &sent);
            assert_eq!(s.departure(a), cause);
        }
        assert_eq!(s[a].status(near.1), Ok(Status::Broken(Failure::Peer(Departure::Vanished))));
    });
}

#[test]
fn a_reset_counts_only_with_the_route_and_the_address() {
    scene(1, |s| {
        let [a, b, other] = [(); 3].map(|()| s.add(&small(), Link::DATACENTRE));
        s.start_capture();
        let ends = s.connect(a, b);
        let (to, from, elsewhere) = (s.address(a), s.address(b), s.address(other));
        let sent = s.captured().iter().rfind(|it| it.from == to).unwrap();
        let Ok(Packet::Routed(&(mut reset), _)) = Packet::parse(&sent.bytes) else { panic!() };
        reset.kind = Kind::RESET;
        s.inject(elsewhere, to, reset.as_bytes());
        reset.route.token += 1;
        s.inject(from, to, reset.as_bytes());
        s.exchange(ends, (1000, 1000));
        assert_eq!(s.discarded(a, Discard::Stranger), 2);
    });
}

#[test]
fn a_clock_that_jumps_back_or_pauses_loses_no_peer() {
    for jump in [-3_000_000_000, 3_000_000_000] {
        scene(1, |s| {
            let (a, b) = s.pair(&small(), Link::HOSTILE);
            s.pass(seconds(5));
            let ends = s.connect(a, b);
            s.jump_clock(a, jump);
            s.crash(b);
            s.pass(seconds(2));
            s.resume(b);
            s.exchange(ends, (50_000, 50_000));
            assert!(!s.has_departure());
        });
    }
}

#[test]
fn ten_thousand_peers_talk_to_one_endpoint() {
    const PEERS: usize = 10_000;
    let (mut hub, mut leaf) = (small(), small());
    (hub.peers, hub.message_frames) = (PEERS as u32, 1);
    (leaf.peers, leaf.streams, leaf.transfers, leaf.reorder_buffers) = (1, 0, 0, 0);
    scene(1, |s| {
        let link = Link::DATACENTRE.with_loss(0.01);
        let hub = s.add(&hub, link);
        for _ in 0..PEERS {
            let node = s.add(&leaf, link);
            s.dial(node, hub);
        }
        // Long enough for keepalives to matter.
        let (limit, mut answered) = (s.now() + seconds(12), 0);
        while let Some((node, event)) = s.next_event(limit) {
            let (endpoint, number) = (&mut s[node], node.index() as u64);
            match event {
                Event::Joined(peer) if node != hub => {
                    endpoint.send(peer, number, b"question").unwrap();
                    endpoint.flush_messages(peer);
                }
                Event::Joined(_) => {}
                Event::Mail(peer) => {
                    let filter = Filter::new(Some(peer), None);
                    let Ok(Received::Whole(mail)) = endpoint.receive(filter, &mut [0; 8]) else {
                        continue;
                    };
                    if node == hub {
                        endpoint.send(peer, mail.tag, b"answer").unwrap();
                        endpoint.flush_messages(peer);
                    } else {
                        assert_eq!((mail.tag, mail.len), (number, 6));
                        answered += 1;
                    }
                }
                _ => panic!("{event:?} at {node:?}"),
            }
        }
        assert_eq!((answered, s[hub].peer_count(), s[hub].usage().frames), (PEERS, PEERS, 0));
    });
}

#[test]
fn a_stray_copy_of_end_is_acknowledged_again() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (peer, _) = s.join(a, b);
        s.pass(seconds(1));
        let (from, mut is_first) = (s.address(b), true);
        s.set_filter(move |it| match it.from == from && std::mem::take(&mut is_first) {
            true => Verdict::Drop,
            false => Verdict::Pass,
        });
        s.start_capture();
        s[a].release(peer);
        assert_eq!(s.departure(a), Departure::Released);
        let kinds: Vec<_> = s.captured().iter().map(|it| Kind(it.bytes[0])).collect();
        assert_eq!(kinds, [Kind::END, Kind::ACK, Kind::END, Kind::ACK]);
    });
}

/// Many addresses share a bucket, so peers leave from the middle and the end of its chain too.
#[test]
fn peers_that_leave_in_any_order_leave_the_others_to_be_found() {
    scene(1, |s| {
        let mut config = small();
        config.peers = 200;
        let node = s.add(&config, Link::DATACENTRE);
        let (now, base) = (s.clock(node), s.address(node));
        let mut dial = |number| {
            let mut address = base;
            address.port += number;
            (address, s[node].dial(now, address).unwrap())
        };
        let mut peers: Vec<_> = (1..=200).map(&mut dial).collect();
        while !peers.is_empty() {
            let (_, leaver) = peers.swap_remove(s.random(0..peers.len() as u64) as usize);
            s[node].release(leaver);
            assert_eq!(s[node].peer_count(), peers.len());
            for &(address, peer) in &peers {
                assert_eq!(s[node].dial(now, address), Ok(peer));
            }
        }
    });
}
