//! Stream windows that grow to the path, from a budget that an endpoint's streams share.

use sheetbend_core::socket::{Settings, Violation};
use sheetbend_core::wire::Kind;
use sheetbend_core::{Config, Duration, Error, Failure, Status};
use sheetbend_sim::Link;
use sheetbend_tests::intruder::Forger;
use sheetbend_tests::{End, Flow, Scene, scene, seconds, small};

const WINDOW: u32 = 16;
const SPARE: u32 = 200;

/// It holds about 900 datagrams.
const LONG: Link = Link::DATACENTRE.with_rate(400_000_000).with_delay(Duration::from_millis(10));

/// One peer may take `growth` buffers, which is half of the budget.
fn config(growth: u32) -> Config {
    let mut config = small();
    config.stream = Settings::new(Settings::MAX_BUFFER_SIZE, WINDOW as u16, 4);
    config.spare_buffers = 2 * growth;
    config
}

/// Writes and reads for a second, and gives the most frames that the writer's endpoint has held.
fn peak(s: &mut Scene<'_, '_>, (near, far): (End, End), flows: &mut (Flow, Flow)) -> u32 {
    let (limit, mut most) = (s.now() + seconds(1), 0);
    loop {
        assert_eq!(flows.0.write(&mut s[near.0], near.1), Err(Error::WouldBlock));
        assert_eq!(flows.1.read(&mut s[far.0], far.1), Err(Error::WouldBlock));
        most = most.max(s[near.0].usage().frames);
        if s.next_event(limit).is_none() {
            return most as u32;
        }
    }
}

fn endless() -> (Flow, Flow) {
    (Flow::new(u64::MAX), Flow::new(0))
}

#[test]
fn a_window_grows_as_far_as_the_smaller_of_the_two_budgets() {
    for (writer, reader) in [(SPARE, SPARE), (SPARE, 50), (50, SPARE), (SPARE, 0), (0, SPARE)] {
        scene(1, |s| {
            let (a, b) = (s.add(&config(writer), LONG), s.add(&config(reader), LONG));
            let (ends, mut flows) = (s.connect(a, b), endless());
            let (most, window) = (peak(s, ends, &mut flows), WINDOW + writer.min(reader));
            // A few frames without data come on top.
            assert!((window * 3 / 4..window + 4).contains(&most), "{most} of {window}");
        });
    }
}

#[test]
fn a_window_does_not_grow_for_a_slow_reader() {
    scene(1, |s| {
        let (a, b) = s.pair(&config(SPARE), LONG);
        let ((near, far), mut writer) = (s.connect(a, b), Flow::new(u64::MAX));
        let (mut read, mut buffer) = (0, [0; 992]);
        for _ in 0..200 {
            assert_eq!(writer.write(&mut s[a], near.1), Err(Error::WouldBlock));
            s.pass(Duration::from_millis(30));
            read += s[b].read(far.1, &mut buffer).unwrap() as u64;
            assert!(writer.written - read <= u64::from(WINDOW) * 992);
        }
    });
}

#[test]
fn an_idle_or_closed_stream_leaves_its_growth_to_the_next() {
    scene(1, |s| {
        let (a, b) = s.pair(&config(SPARE), LONG);
        let [first, second, third] = [(); 3].map(|()| s.connect(a, b));
        let mut flows = endless();
        assert!(peak(s, first, &mut flows) > SPARE * 3 / 4);
        s.pass(seconds(1));
        assert_eq!(flows.1.read(&mut s[b], first.1.1), Err(Error::WouldBlock));
        s.pass(seconds(3));

        assert!(peak(s, second, &mut endless()) > SPARE * 3 / 4);
        s[a].abort(second.0.1);
        s[b].abort(second.1.1);
        s.pass(seconds(1));
        assert!(peak(s, third, &mut endless()) > SPARE * 3 / 4);
        assert!(peak(s, first, &mut flows) <= SPARE + 2 * WINDOW + 4);
    });
}

#[test]
fn one_peers_streams_leave_growth_for_another_peer() {
    scene(1, |s| {
        let [reader, greedy, other] = [(); 3].map(|()| s.add(&config(SPARE), LONG));
        for ends in [(); 3].map(|()| s.connect(greedy, reader)) {
            // The stream is left with a backlog, so that it keeps what it has been granted.
            peak(s, ends, &mut endless());
        }
        let ends = s.connect(other, reader);
        assert!(peak(s, ends, &mut endless()) > SPARE / 2);
    });
}

#[test]
fn a_writer_that_gives_back_what_it_was_not_granted_breaks_its_stream() {
    scene(1, |s| {
        let (impostor, victim) = s.pair(&config(SPARE), Link::DATACENTRE);
        let mut forger = Forger::new(s, impostor, victim);
        let (_, (_, stream)) = s.connect(impostor, victim);
        forger.take_over(s);
        let mut header = forger.header(Kind::WINDOW);
        header.word = (3 << 16 | 1).into();
        forger.send(s, header, &[]);
        let broken = Status::Broken(Failure::Violation(Violation::Credit));
        assert_eq!(s[victim].status(stream), Ok(broken));
    });
}
