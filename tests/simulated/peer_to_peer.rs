//! Connections that both ends ask for.

use sheetbend_core::{Departure, Duration, Failure, Refusal, Status};
use sheetbend_sim::{Link, NodeId};
use sheetbend_tests::{End, Scene, fault_each, name, scene, seconds, small};

fn start(s: &mut Scene<'_, '_>, (from, own): (NodeId, &str), (to, other): (NodeId, &str)) -> End {
    s.attempt(from, to, other, |it| (it.is_peer_to_peer, it.own_name) = (true, name(own)))
}

/// Checks that the two make one connection, which outlives both deadlines.
fn assert_paired(s: &mut Scene<'_, '_>, ends: [End; 2]) {
    assert_eq!(ends.map(|end| s.settled(end)), [Status::Connected; 2]);
    s.pass(seconds(12));
    s.exchange(ends.into(), (3000, 2000));
}

#[test]
fn either_order_and_any_gap_give_exactly_one_connection() {
    for seed in 0..300 {
        scene(seed, |s| {
            let (a, b) = s.pair(&small(), [Link::DATACENTRE, Link::HOSTILE][seed as usize % 2]);
            let first = start(s, (a, "a"), (b, "b"));
            let gap = s.random(0..[1, 200, 200, 5000, 3_000_000][seed as usize % 5]);
            s.pass(Duration::from_micros(gap));
            let second = start(s, (b, "b"), (a, "a"));
            assert_paired(s, [first, second]);
            s.assert_idle(&[a, b]);
        });
    }
}

#[test]
fn a_simultaneous_start_survives_any_one_mishap() {
    fault_each(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let ends = [start(s, (a, "x"), (b, "x")), start(s, (b, "x"), (a, "x"))];
        assert_paired(s, ends);
        s.assert_idle(&[a, b]);
    });
}

#[test]
fn the_other_end_may_start_or_restart_later() {
    for (seed, was_running) in (0..8).map(|seed| (seed, seed % 2 == 0)) {
        scene(seed, |s| {
            let (a, b) = s.pair(&small(), Link::DATACENTRE);
            if !was_running {
                s.crash(b);
            }
            let first = s.attempt(a, b, "", |it| {
                (it.is_peer_to_peer, it.timeout) = (true, Some(seconds(60)));
            });
            s.pass(seconds(25));
            s.restart(b);
            let (begun, second) = (s.now(), start(s, (b, ""), (a, "")));
            assert_eq!(s.settled(second), Status::Connected);
            assert!(s.now() - begun < Duration::from_millis(100));
            assert_paired(s, [first, second]);
        });
    }
}

#[test]
fn attempts_that_share_a_name_pair_off_consistently() {
    for seed in 0..100 {
        scene(seed, |s| {
            let (a, b) = s.pair(&small(), Link::HOSTILE);
            let mut order = [(a, b), (a, b), (a, b), (b, a), (b, a), (b, a)];
            fastrand::Rng::with_seed(seed).shuffle(&mut order);
            let ends = order.map(|(from, to)| {
                let gap = s.random(0..300);
                s.pass(Duration::from_micros(gap));
                start(s, (from, "x"), (to, "x"))
            });
            for (number, (node, id)) in (0..).zip(ends) {
                assert_eq!(s.settled((node, id)), Status::Connected);
                s[node].write(id, &[number]).and_then(|_| s[node].flush(id)).unwrap();
            }
            let partners = ends.map(|(node, id)| s.wait(|s| Ok(s[node].fill_buf(id)?[0])).unwrap());
            assert_eq!(partners.map(|it| partners[usize::from(it)]), [0, 1, 2, 3, 4, 5]);
        });
    }
}

#[test]
fn only_mirrored_names_from_the_named_endpoint_match() {
    scene(1, |s| {
        let [a, b, c] = [(); 3].map(|()| s.add(&small(), Link::DATACENTRE));
        let waiting = start(s, (a, "a"), (b, "b"));
        let strays = [
            start(s, (b, "other"), (a, "a")),
            start(s, (b, "a"), (a, "b")),
            start(s, (c, "b"), (a, "a")),
        ];
        for end in strays.into_iter().chain([waiting]) {
            assert_eq!(s.settled(end), Status::Failed(Failure::TimedOut));
        }
    });
}

#[test]
fn the_two_modes_never_match_each_other() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        s[b].listen(&name(""), 1).unwrap();
        let (peer, client) = (start(s, (a, ""), (b, "")), s.attempt(b, a, "", |_| {}));
        assert_eq!(s.settled(client), Status::Failed(Failure::Refused(Refusal::NoMatch)));
        assert_eq!(s.settled(peer), Status::Failed(Failure::TimedOut));
        assert_eq!(s[b].usage().connections, 1);
    });
}

#[test]
fn an_attempt_never_matches_itself_but_two_on_one_endpoint_do() {
    for gap in [0, 60, 5000] {
        scene(1, |s| {
            let a = s.add(&small(), Link::DATACENTRE);
            let alone = start(s, (a, "x"), (a, "x"));
            assert_eq!(s.settled(alone), Status::Failed(Failure::TimedOut));
            let first = start(s, (a, "x"), (a, "x"));
            // The second attempt then has the lower slot, or the higher.
            if gap == 60 {
                s[a].close(alone.1);
            }
            s.pass(Duration::from_micros(gap));
            let second = start(s, (a, "x"), (a, "x"));
            assert_paired(s, [first, second]);
        });
    }
}

#[test]
fn an_attempt_with_the_wrong_key_fails_at_once() {
    let mut keyed = small();
    keyed.key = sheetbend_core::Key::new(b"key");
    scene(1, |s| {
        let (a, b) = (s.add(&small(), Link::DATACENTRE), s.add(&keyed, Link::DATACENTRE));
        let end = start(s, (a, ""), (b, ""));
        assert!(matches!(s.settled(end), Status::Failed(Failure::Peer(Departure::Denied(_)))));
        assert!(s.now().as_nanos() < 1_000_000);
    });
}
