//! Errors from the host, and time in which this end did not run.

use sheetbend_core::{Departure, Duration, SendError};
use sheetbend_sim::{Link, NodeId};
use sheetbend_tests::{Scene, name, scene, seconds, small};

/// For `span`, has the host of `to` refuse each datagram from `from`, or until `to` is lost.
fn refuse(s: &mut Scene<'_, '_>, from: NodeId, to: NodeId, span: Duration) {
    let (end, address) = (s.now() + span, s.address(to));
    s.start_capture();
    s.set_cut(from, to, true);
    while s.now() < end && !s.has_departure() {
        let seen = s.captured().len();
        s.pass(Duration::from_millis(1));
        let sent = s.captured()[seen..].iter().filter(|it| it.to == address);
        for datagram in sent.cloned().collect::<Vec<_>>() {
            s[from].handle_unreachable(&address, &datagram.bytes);
        }
    }
    s.set_cut(from, to, false);
}

#[test]
fn a_stream_outlives_a_firewall_that_rejects_for_a_moment() {
    for millis in [1, 100, 600] {
        scene(1, |s| {
            let (a, b) = s.pair(&small(), Link::DATACENTRE);
            let (near, far) = s.connect(a, b);
            for _ in 0..3 {
                s[a].write(near.1, b"during").unwrap();
                s[a].flush(near.1).unwrap();
                refuse(s, a, b, Duration::from_millis(millis));
                assert_eq!(s.wait(|s| s[b].read(far.1, &mut [0; 9])), Ok(6));
                s.pass(Duration::from_millis(1));
            }
            assert!(!s.has_departure());
        });
    }
}

#[test]
fn a_killed_peer_is_noticed_within_a_second_of_the_next_send() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let ((_, id), _) = s.connect(a, b);
        s.pass(seconds(1));
        s.crash(b);
        s[a].write(id, b"anyone?").unwrap();
        s[a].flush(id).unwrap();
        refuse(s, a, b, seconds(1));
        assert!(s.has_departure());
        assert_eq!(s.departure(a), Departure::Vanished);
    });
}

#[test]
fn a_send_error_is_counted_and_is_named_if_the_peer_is_lost_for_it() {
    for &error in SendError::ALL {
        scene(1, |s| {
            let (a, b) = s.pair(&small(), Link::DATACENTRE);
            let (ends, to) = (s.connect(a, b), s.address(b));
            s[a].handle_send_error(&to, error, 2);
            s.exchange(ends, (5000, 5000));
            let ((_, id), _) = s.connect(a, b);
            s.pass(seconds(1));

            s.set_cut(a, b, true);
            s[a].write(id, b"lost").unwrap();
            s[a].flush(id).unwrap();
            s[a].handle_send_error(&to, error, 1);
            assert_eq!(s.departure(a), Departure::Unsent(error));
            assert_eq!(s[a].counters().unsent(error), 3);
        });
    }
}

#[test]
fn a_send_error_that_has_passed_is_not_blamed_for_a_later_silence() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (((_, id), _), to) = (s.connect(a, b), s.address(a));
        s.pass(seconds(1));
        s[b].handle_send_error(&to, SendError::NoBuffer, 1);
        for _ in 0..3 {
            s[a].write(id, b"?").unwrap();
            s[a].flush(id).unwrap();
            s.pass(seconds(2));
        }
        s.crash(a);
        assert_eq!(s.departure(b), Departure::Silent);
    });
}

#[test]
fn a_path_that_is_cut_one_way_is_not_blamed_on_the_mtu() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let ((_, id), _) = s.connect(a, b);
        s.pass(Duration::from_millis(10));
        s.set_cut(a, b, true);
        s[a].write(id, &[0; 900]).unwrap();
        s[a].flush(id).unwrap();
        assert_eq!((s.departure(a), s.departure(b)), (Departure::Unheard, Departure::Silent));
    });
}

#[test]
fn time_in_which_both_ends_were_stopped_is_nobodys_silence() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let ends = s.connect(a, b);
        s.pass(seconds(1));
        [a, b].into_iter().for_each(|node| s.crash(node));
        s.pass(seconds(3600));
        [a, b].into_iter().for_each(|node| s.resume(node));
        s.exchange(ends, (5000, 5000));
        assert!(!s.has_departure());

        s.crash(b);
        let start = s.now();
        assert_eq!(s.departure(a), Departure::Silent);
        assert!(s.now() - start <= small().timeout);
    });
}

#[test]
fn a_connect_that_joins_an_earlier_one_has_the_whole_timeout() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        s[b].listen(&name("late"), 2).unwrap();
        s.crash(b);
        s.attempt(a, b, "late", |_| {});
        s.pass(seconds(9));
        s.attempt(a, b, "late", |_| {});
        s.pass(seconds(9));
        s.resume(b);
        s.joined(a);
        assert!(!s.has_departure());
    });
}

#[test]
fn dialling_again_and_again_does_not_put_off_the_outcome() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        s.crash(b);
        for _ in 0..4 {
            s.dial(a, b);
            s.pass(seconds(3));
        }
        assert!(s.has_departure());
        assert_eq!(s.departure(a), Departure::Unanswered);
    });
}

#[test]
fn an_owner_that_serves_timers_only_once_a_second_still_loses_a_dead_peer_in_time() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        s.connect(a, b);
        s.crash(b);
        for _ in 0..11 {
            s.crash(a);
            s.pass(seconds(1));
            s.resume(a);
            s.pass(Duration::from_millis(1));
        }
        assert!(s.has_departure());
    });
}
