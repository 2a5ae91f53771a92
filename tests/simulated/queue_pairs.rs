//! Streams on strict queue pairs, whose queues are exactly as deep as the settings ask.

use sheetbend_core::socket::{BufferSlot, Completion, QueuePairStream, Settings, Violation};
use sheetbend_core::{ConfigError, Departure, Error, Failure};
use sheetbend_sim::{Side, StreamPair, connect_streams};
use sheetbend_tests::pattern;

const BUFFER: usize = 8;

/// Every valid window, credit batch and signal batch, up to a window of 4.
fn small_settings() -> impl Iterator<Item = Settings> {
    (1..=4).flat_map(|window| {
        (0..window * window).map(move |batches| {
            let mut settings = Settings::new(BUFFER as u32, window, 1 + batches / window);
            settings.signal_batch = 1 + batches % window;
            settings
        })
    })
}

fn pairs() -> impl Iterator<Item = [Settings; 2]> {
    small_settings().flat_map(|ours| small_settings().map(move |theirs| [ours, theirs]))
}

/// Both ends write 100 windows and read a few bytes at a time. `step` moves the devices.
fn trade(pair: &mut StreamPair<'_>, mut step: impl FnMut(&mut StreamPair<'_>) -> bool) {
    let bytes = pattern(0, 400 * BUFFER);
    let (mut unwritten, mut unread) = ([&bytes[..]; 2], [&bytes[..]; 2]);
    while unread.iter().any(|rest| !rest.is_empty()) {
        let mut has_moved = false;
        for end in 0..2 {
            let mut piece = [0; 5];
            let written = pair[end].write(unwritten[end]).unwrap_or(0);
            let read = pair[end].read(&mut piece).unwrap_or(0);
            unwritten[end] = &unwritten[end][written..];
            unread[end] = unread[end].strip_prefix(&piece[..read]).expect("wrong bytes");
            has_moved |= written + read > 0;
        }
        assert!(step(pair) || has_moved, "the stream is stuck");
    }
}

#[test]
fn both_ends_finish_with_every_small_setting_and_then_trade_no_credit() {
    for (seed, settings) in (0..).zip(pairs()) {
        connect_streams(seed, settings, |pair| {
            trade(pair, |pair| pair.step());
            assert!((0..100).any(|_| !pair.step()), "an idle stream goes on sending");
            assert!(pair.sends() <= 2 * 2 * 400);
        });
    }
}

#[test]
fn credit_is_not_mistaken_for_room_in_the_send_queue() {
    for settings in small_settings() {
        connect_streams(0, [settings; 2], |pair| {
            // A send's completion is polled only when nothing else can happen.
            trade(pair, |pair| {
                (0..2).any(|end| pair.transmit(end) || pair.complete(end, Side::Receive))
                    || (0..2).all(|end| pair[end].fill_buf().is_err())
                        && (0..2).any(|end| pair.complete(end, Side::Send))
            });
        });
    }
}

#[test]
fn credit_alone_does_not_overflow_the_send_queue() {
    connect_streams(0, [Settings::new(BUFFER as u32, 4, 1); 2], |pair| {
        let mut read = 0;
        while read < 100 * BUFFER {
            let _full = pair[0].write(&[0; BUFFER]);
            read += pair[1].read(&mut [0; BUFFER]).unwrap_or(0);
            let has_moved =
                (0..2).any(|end| pair.transmit(end) || pair.complete(end, Side::Receive));
            assert!(has_moved || (0..2).any(|end| pair.complete(end, Side::Send)));
        }
    });
}

#[test]
fn a_writer_waits_for_a_paused_reader_and_never_finds_no_receive() {
    for (seed, settings) in (0..).zip(pairs()) {
        connect_streams(seed, settings, |pair| {
            // The very first call, before the other end has done anything but post receives.
            let written = pair[0].write(&[7; 100]).unwrap();
            assert_eq!(written, BUFFER * usize::from(settings[0].window.min(settings[1].window)));
            while pair.step() {}
            assert_eq!(pair[0].write(&[7]), Err(Error::WouldBlock));
            assert_eq!(pair[1].peek(&mut [0; 100]), Ok(written));
            assert_eq!(pair[1].read(&mut [0; 100]), Ok(written));
            while pair.step() {}
            assert_eq!(pair[0].write(&[7]), Ok(1));
        });
    }
}

#[test]
fn a_backlog_begins_in_the_last_quarter_and_ends_once_the_reader_has_caught_up() {
    for (window, batch, frames) in [(1, 1, 1), (4, 4, 4), (8, 2, 6), (8, 7, 7), (32, 8, 24)] {
        connect_streams(0, [Settings::new(BUFFER as u32, window, batch); 2], |pair| {
            for _ in 0..frames {
                assert!(!pair[0].is_backlogged());
                assert_eq!(pair[0].write(&[7]), Ok(1));
                pair[0].flush();
                while pair.step() {}
            }
            assert!(pair[0].is_backlogged());
            assert_eq!(pair[1].read(&mut [0; 100]), Ok(frames));
            while pair.step() {}
            assert!(!pair[0].is_backlogged());
        });
    }
}

#[test]
fn failing_full_queues_overruns_nothing_and_reports_the_first_cause() {
    let first = Failure::Peer(Departure::Silent);
    for (settings, steps) in small_settings().flat_map(|it| (0..12).map(move |steps| (it, steps))) {
        connect_streams(steps, [settings; 2], |pair| {
            for end in 0..2 {
                pair[end].write(&[7; 100]).unwrap();
            }
            for _ in 0..steps {
                pair.step();
            }
            for end in 0..2 {
                pair.fail(end, first);
                pair[end].handle_failure(Failure::QueuePair);
            }
            while pair.step() {}
            for end in 0..2 {
                while pair[end].read(&mut [0]) == Ok(1) {}
                let outcomes = [
                    pair[end].read(&mut [0]).err(),
                    pair[end].write(&[0]).err(),
                    pair[end].poll_drained().err(),
                ];
                assert_eq!((outcomes, pair[end].failure()), ([Some(first.into()); 3], Some(first)));
            }
        });
    }
}

#[test]
fn a_completion_that_breaks_the_rules_ends_the_stream_and_is_never_read() {
    let settings = Settings::new(BUFFER as u32, 2, 1);
    // The first receive is in the buffer after the two for sending.
    let cases = [
        (Completion::new(2, BUFFER as u32 + 1, 0), Violation::Length),
        (Completion::new(2, u32::MAX, 0), Violation::Length),
        (Completion::new(2, 0, 0), Violation::Empty),
        (Completion::new(2, 1, 1), Violation::Credit),
        (Completion::new(0, 1, 0), Violation::Completion),
        (Completion::new(1 << 31 | 1, 0, 0), Violation::Completion),
    ];
    for (completion, violation) in cases {
        connect_streams(0, [settings; 2], |pair| {
            pair[0].handle_completion(completion);
            pair[0].handle_completion(Completion::new(3, 1, 0));
            assert_eq!(pair[0].read(&mut [0]), Err(Failure::Violation(violation).into()));
        });
    }
}

#[test]
fn a_stream_checks_its_storage_and_starts_once() {
    let settings = Settings::new(BUFFER as u32, 2, 1);
    let (mut slots, mut memory) = ([BufferSlot::EMPTY; 8], [0; 8 * BUFFER]);
    for (fewer_slots, fewer_bytes) in [(1, 0), (0, 1)] {
        let stream =
            QueuePairStream::new(&settings, &mut slots[fewer_slots..], &mut memory[fewer_bytes..]);
        assert_eq!(stream.err(), Some(ConfigError::Storage));
    }
    let mut stream = QueuePairStream::new(&settings, &mut slots, &mut memory[..]).unwrap();
    assert_eq!(stream.write(b"early"), Err(Error::WouldBlock));
    assert!(stream.start(&Settings::new(1, 1, 0)).is_err());
    assert_eq!([(); 2].map(|()| stream.start(&settings)), [Ok(()), Err(Error::WrongState)]);
    assert_eq!(stream.commit(BUFFER + 1), Err(Error::WrongState));
}
