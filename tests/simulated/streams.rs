//! Streams that run in frames.

use sheetbend_core::socket::Settings;
use sheetbend_core::wire::{HEADER_SIZE, Kind};
use sheetbend_core::{Config, Departure, Duration, Error, Failure, Status};
use sheetbend_sim::{Link, Verdict};
use sheetbend_tests::{Flow, all_of, fault_each, pattern, scene, seconds, small};

/// The bytes in one frame of [`small`], and in a window of them.
const FRAME: u64 = 992;
const WINDOW: u64 = 16 * FRAME;

fn with_window(window: u16, credit_batch: u16) -> Config {
    let mut config = small();
    config.stream = Settings::new(100, window, credit_batch);
    config
}

#[test]
fn everything_arrives_once_and_in_order_on_a_hostile_network() {
    for seed in 0..200 {
        scene(seed, |s| {
            let (a, b) = s.pair(&small(), Link::HOSTILE);
            let ends = s.connect(a, b);
            let lengths = (s.random(0..300_000), s.random(0..300_000));
            s.exchange(ends, lengths);
            s.assert_idle(&[a, b]);
        });
    }
}

/// Sequence numbers and serials start just below their wrap in every test.
#[test]
fn the_clock_and_the_serials_may_wrap_in_mid_stream() {
    // Cookies' epochs, round-trip stamps, and the sign of the clock itself.
    for wrap in [1 << 32, 1 << 38, i64::MAX] {
        scene(1, |s| {
            let (a, b) = s.pair(&with_window(64, 8), Link::HOSTILE);
            s.jump_clock(a, wrap - 5_000_000);
            s.jump_clock(b, wrap - 50_000);
            let ends = s.connect(a, b);
            s.exchange(ends, (7_000_000, 100_000));
            assert!(s[a].counters().frames_sent > 1 << 16 && !s.has_departure());
        });
    }
}

/// The serials wrap at the 32nd transmission, and the sequence numbers at the 64th frame.
#[test]
fn one_loss_costs_one_resend_on_either_side_of_a_wrap() {
    for lost in 0..80 {
        scene(1, |s| {
            let (a, b) = s.pair(&with_window(32, 8), Link::DATACENTRE);
            let (ends, mut frames) = (s.connect(a, b), 0);
            s.set_filter(move |datagram| {
                let is_data = datagram.bytes.len() == HEADER_SIZE + 100
                    && datagram.bytes[0] == Kind::STREAM.0;
                frames += u32::from(is_data);
                if is_data && frames == lost + 1 { Verdict::Drop } else { Verdict::Pass }
            });
            s.exchange(ends, (20_000, 0));
            assert_eq!(s[a].counters().frames_resent, 1, "frame {lost} was lost");
        });
    }
}

#[test]
fn a_sender_that_always_has_frames_in_flight_outlives_the_timeout() {
    scene(1, |s| {
        let (mut config, mut link) = (with_window(64, 1), Link::DATACENTRE);
        config.target_delay = seconds(1);
        (link.rate, link.delay) = (200_000, Duration::from_millis(10));
        let (a, b) = s.pair(&config, link);
        let ends = s.connect(a, b);
        s.exchange(ends, (400_000, 0));
        assert!(s.now().as_nanos() > seconds(30).as_nanos() && !s.has_departure());
    });
}

#[test]
fn both_ends_finish_with_every_small_window_and_then_fall_silent() {
    let all = || (1..=4).flat_map(|window| (1..=window).map(move |it| with_window(window, it)));
    for (ours, theirs) in all().flat_map(|ours| all().map(move |theirs| (ours, theirs))) {
        scene(1, |s| {
            let [a, b] = [ours, theirs].map(|config| s.add(&config, Link::DATACENTRE));
            let (near, far) = s.connect(a, b);
            let mut ends = [near, far].map(|end| (end, 0, 0));
            while ends.iter().any(|&(_, _, read)| read < 40_000) {
                assert!(s.now().as_nanos() < seconds(1).as_nanos(), "the stream is stuck");
                for ((node, id), written, read) in &mut ends {
                    let (bytes, mut slowly) =
                        (pattern(*written, 40_000 - *written as usize), [0; 70]);
                    *written += s[*node].write(*id, &bytes).unwrap_or(0) as u64;
                    let length = s[*node].read(*id, &mut slowly).unwrap_or(0);
                    assert_eq!(slowly[..length], pattern(*read, length));
                    *read += length as u64;
                }
                s.pass(Duration::from_micros(40));
            }
            s.pass(seconds(1));
            s.start_capture();
            s.pass(seconds(20));
            assert!(s.captured().iter().all(|it| !Kind(it.bytes[0]).is_frame()));
        });
    }
}

#[test]
fn a_slow_reader_slows_its_writer_and_nothing_else() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (peer, _) = s.join(a, b);
        let (near, far) = s.connect(a, b);
        let (mut writer, mut reader) = (Flow::new(10 * WINDOW), Flow::new(0));
        for _ in 0..60 {
            assert_eq!(writer.write(&mut s[a], near.1), Err(Error::WouldBlock));
            s.pass(seconds(1));
        }
        assert_eq!((writer.written, s[b].usage().frames, s[a].usage().frames), (WINDOW, 16, 0));
        assert_eq!(s[a].counters().frames_resent, 0);

        let other = s.connect(a, b);
        s.exchange(other, (100_000, 100_000));
        s.convey((a, peer), b, &pattern(0, 100_000));
        let start = s.now();
        s.wait(|s| all_of([writer.pump(&mut s[a], near.1), reader.pump(&mut s[b], far.1)]))
            .unwrap();
        assert!(reader.read == 10 * WINDOW && s.now() - start < Duration::from_millis(2));
    });
}

#[test]
fn a_silent_peer_is_lost_in_time_whether_idle_or_out_of_credit() {
    for length in [0, 2 * WINDOW] {
        scene(1, |s| {
            let (a, b) = s.pair(&small(), Link::DATACENTRE);
            let ((_, id), _) = s.connect(a, b);
            let mut flow = Flow::new(length);
            assert_eq!(flow.pump(&mut s[a], id), Err(Error::WouldBlock));
            s.pass(seconds(33));
            s.crash(b);
            let start = s.now();
            let outcome = s.wait(|s| flow.pump(&mut s[a], id));
            assert_eq!(outcome, Err(Failure::Peer(Departure::Silent).into()));
            assert!(s.now() - start <= small().timeout);
            s[a].close(id);
            s.assert_idle(&[a]);
            assert_eq!(s[a].peer_count(), 0);
        });
    }
}

#[test]
fn closing_and_leaving_loses_no_byte_whatever_befalls_any_packet() {
    fault_each(1, |s| {
        let (a, b) = s.pair(&with_window(2, 2), Link::DATACENTRE);
        let ((near, far), bytes) = (s.connect(a, b), pattern(0, 2050));
        let (mut rest, mut reader) = (&bytes[..], Flow::new(0));
        while !rest.is_empty() {
            assert!(s.now().as_nanos() < seconds(1).as_nanos(), "the stream is stuck");
            assert_eq!(reader.read(&mut s[b], far.1), Err(Error::WouldBlock));
            s.pass(Duration::from_micros(100));
            rest = &rest[s[a].write(near.1, rest).unwrap_or(0)..];
        }
        s[a].close(near.1);
        s[a].release_all();
        assert_eq!(s.departure(a), Departure::Released);
        s.crash(a);
        s.pass(seconds(30));
        assert_eq!((reader.read(&mut s[b], far.1), reader.read), (Ok(()), 2050));
    });
}

#[test]
fn both_ends_may_close_at_once() {
    fault_each(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let ends = s.connect(a, b);
        for (node, id) in [ends.0, ends.1] {
            s[node].write(id, b"unread").unwrap();
            s[node].close(id);
        }
        s.assert_idle(&[a, b]);
        assert!(!s.has_departure());
    });
}

#[test]
fn an_abort_gives_what_was_flushed_and_then_an_error() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::HOSTILE);
        let (near, far) = s.connect(a, b);
        s[a].write(near.1, &pattern(0, FRAME as usize + 1)).unwrap();
        s[b].write(far.1, b"unflushed").unwrap();
        s[a].abort(near.1);
        let (mut reader, broken) = (Flow::new(0), Err(Failure::Disconnected.into()));
        assert_eq!((s.wait(|s| reader.read(&mut s[b], far.1)), reader.read), (broken, FRAME));
        assert_eq!(s[b].status(far.1), Ok(Status::Broken(Failure::Disconnected)));
        assert_eq!(
            [s[b].flush(far.1), s[b].commit(far.1, 0), s[b].poll_drained(far.1)],
            [broken; 3]
        );
    });
}

#[test]
fn bytes_are_written_and_read_in_place_and_peeking_takes_none() {
    scene(1, |s| {
        let (a, b) = s.pair(&with_window(4, 1), Link::DATACENTRE);
        let (near, far) = s.connect(a, b);
        assert_eq!(s[b].peek(far.1, &mut [0]), Err(Error::WouldBlock));
        for piece in [&b"one, "[..], b"two, ", b"three"] {
            s[a].reserve(near.1).unwrap()[..5].copy_from_slice(piece);
            assert_eq!(s[a].commit(near.1, 101), Err(Error::WrongState));
            s[a].commit(near.1, 5).and_then(|()| s[a].flush(near.1)).unwrap();
        }
        s.wait(|s| s[a].poll_delivered(near.1)).unwrap();
        s[b].consume(far.1, 2);
        let mut bytes = [0; 20];
        assert_eq!(s[b].peek(far.1, &mut bytes), Ok(13));
        assert_eq!(&bytes[..13], b"e, two, three");
        assert_eq!(s[b].fill_buf(far.1), Ok(&b"e, "[..]));
    });
}

#[test]
fn a_resend_has_the_bytes_of_its_original_even_when_the_acknowledgement_overtakes_it() {
    scene(1, |s| {
        let late = Link::HOSTILE.with_reordering(0.3).with_jitter(Duration::from_millis(5));
        let (a, b) = s.pair(&small(), late);
        let ends = s.connect(a, b);
        s.start_capture();
        s.exchange(ends, (500_000, 0));
        let (from, mut bodies) = (s.address(a), std::collections::HashMap::new());
        for datagram in
            s.captured().iter().filter(|it| it.from == from && Kind(it.bytes[0]).is_frame())
        {
            let (sequence, body) = (&datagram.bytes[12..16], &datagram.bytes[HEADER_SIZE..]);
            assert!(*bodies.entry(sequence).or_insert(body) == body);
        }
        assert!(s[a].counters().frames_resent > 100);
        s.assert_idle(&[a, b]);
    });
}
