//! Blocking streams.

use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::thread::sleep;
use std::time::Duration;

use sheetbend::{Attributes, Error, Failure, Options, Reliability, Settings, Stream};
use sheetbend_tests::conformance::{self, SCENARIOS, Sizes};
use sheetbend_tests::pattern;

use super::RIG;
use crate::rig::{both, connect, eventually};

struct End(Stream);

impl Read for End {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for End {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl conformance::Stream for End {
    fn split(&mut self, writer: &(dyn Fn(&mut dyn Write) + Sync), reader: &dyn Fn(&mut dyn Read)) {
        both(|| writer(&mut &self.0), || reader(&mut &self.0));
    }

    fn finish(&mut self) -> io::Result<()> {
        Ok(self.0.shutdown(Shutdown::Write)?)
    }

    fn drained(&mut self) -> io::Result<()> {
        Ok(self.0.wait_until_read()?)
    }
}

fn conform(options: &Options, settings: Settings) {
    let options = options.clone().stream_settings(settings);
    let (client, listener) = (RIG.bind(1, &options), RIG.listen(&options));
    let buffer = settings.buffer_size as usize;
    let sizes = Sizes { buffer, window: buffer * usize::from(settings.window) };
    for (scenario, seed) in SCENARIOS.iter().zip(0..) {
        println!("{}", scenario.name);
        let (client, server) = connect(&client, &listener);
        assert_eq!(client.info().settings.window, settings.window);
        both(
            || (scenario.client)(&mut End(client), sizes, seed),
            || (scenario.server)(&mut End(server), sizes, seed),
        );
    }
}

/// A window that fills at once.
fn small() -> Options {
    RIG.options().stream_settings(Settings::new(512, 8, 2))
}

fn read_all(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn the_scenarios_pass_with_ten_buffers_of_16_bytes_and_a_batch_of_four() {
    conform(&RIG.options(), Settings::new(16, 10, 4));
}

#[test]
fn the_scenarios_pass_with_the_smallest_windows() {
    for (window, batch) in [(1, 1), (2, 1), (2, 2), (3, 2)] {
        conform(&RIG.options(), Settings::new(16, window, batch));
    }
}

#[test]
fn the_scenarios_pass_while_busy_polling() {
    conform(&RIG.options().busy_poll(true), Settings::new(900, 4, 2));
}

#[test]
fn bulk_crosses_both_ways_at_once_from_four_threads() {
    let (client, server) = RIG.pair(&RIG.options());
    let bytes = [0, 7].map(|offset| pattern(offset, RIG.scaled(24 << 20)));
    let run = |stream: Stream, out: &[u8], expected: &[u8]| {
        let (reader, mut writer) = stream.into_split();
        let send = move || writer.write_all(out).and_then(|()| Ok(writer.close()?)).unwrap();
        assert!(both(send, || read_all(reader)).1 == expected);
    };
    both(|| run(client, &bytes[0], &bytes[1]), || run(server, &bytes[1], &bytes[0]));
}

#[test]
fn the_transports_own_buffers_and_vectored_writes_carry_the_same_bytes() {
    let (mut client, mut server) = RIG.pair(&small());
    let bytes = pattern(0, 30_000);
    let send = || {
        let (mut rest, tail) = bytes.split_at(20_000);
        while !rest.is_empty() {
            let length = (&mut rest).take(300).read(client.reserve().unwrap()).unwrap();
            client.commit(length).unwrap();
        }
        let room = client.reserve().unwrap().len();
        assert!(client.commit(room + 1).is_err());
        let mut pieces = &mut [&tail[..1], &[], &tail[1..700], &tail[700..]].map(IoSlice::new)[..];
        while !pieces.is_empty() {
            let length = client.write_vectored(pieces).unwrap();
            IoSlice::advance_slices(&mut pieces, length);
        }
        assert_eq!(client.info().bytes_written, 30_000);
        drop(client);
    };
    let receive = || {
        let mut received = Vec::<u8>::new();
        while let piece @ [_, ..] = server.fill_buf().unwrap() {
            let length = piece.len().min(211);
            received.extend(&piece[..length]);
            server.consume(length);
        }
        received
    };
    assert!(both(send, receive).1 == bytes);
    assert_eq!(server.info().bytes_read, 30_000);
}

#[test]
fn a_batch_in_place_ends_at_the_first_buffer_that_is_not_used_up() {
    let (client, server) = RIG.pair(&small());
    let (bytes, mut rooms) = (pattern(0, 2 * 512 + 100), Vec::new());
    let mut rest = &bytes[..];
    let written = client.write_with(|room| {
        rooms.push(room.len());
        rest.read(room).unwrap()
    });
    assert_eq!((written.unwrap(), &rooms[..]), (bytes.len(), &[512; 3][..]));
    assert_eq!(client.write_with(|_| 0).unwrap(), 0);
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.write_with(|_| unreachable!()).unwrap_err().kind(), ErrorKind::BrokenPipe);

    assert_eq!(server.read_with(|_| 0).unwrap(), 0);
    let (mut received, mut pieces) = (Vec::<u8>::new(), Vec::new());
    loop {
        let (before, mut has_left_some) = (received.len(), false);
        let taken = server.read_with(|piece| {
            assert!(!has_left_some, "it was called again");
            let length = pieces.push_mut(piece.len()).to_owned().min(300);
            received.extend(&piece[..length]);
            has_left_some = length < piece.len();
            length
        });
        assert_eq!(taken.unwrap(), received.len() - before);
        if received.len() == before {
            break;
        }
    }
    assert!(received == bytes);
    assert_eq!(pieces, [512, 212, 512, 212, 100]);
    assert_eq!(server.read_with(|_| unreachable!()).unwrap(), 0);
    assert_eq!([client.info().bytes_written, server.info().bytes_read], [bytes.len() as u64; 2]);
}

#[test]
fn a_batch_in_place_counts_no_more_than_it_was_given_and_waits_only_for_its_first_buffer() {
    let (client, server) = RIG.pair(&small());
    let bytes = pattern(0, 100 * 512);
    let mut rest = &bytes[..];
    let mut write =
        || client.write_with(|room| rest.read_exact(room).map_or(0, |()| usize::MAX)).unwrap();
    let mut written = write();
    assert_eq!(written, 8 * 512);
    let send = || {
        while written < bytes.len() {
            written += write();
        }
        client.shutdown(Shutdown::Write).unwrap();
    };
    let receive = || {
        let (mut received, mut total) = (Vec::<u8>::new(), 0);
        let mut take = |piece: &[u8]| {
            received.extend(piece);
            piece.len() + 1
        };
        while let length @ 1.. = server.read_with(&mut take).unwrap() {
            total += length;
        }
        (total, received)
    };
    let (total, received) = both(send, receive).1;
    assert!(received == bytes);
    assert_eq!([written, total], [bytes.len(); 2]);
}

#[test]
fn the_embedded_traits_report_readiness() {
    use embedded_io::{ReadReady, WriteReady};
    let (mut client, mut server) = RIG.pair(&small());
    assert!(!server.read_ready().unwrap());
    let mut written = 0;
    while client.write_ready().unwrap() {
        written += embedded_io::Write::write(&mut client, &[7; 512]).unwrap();
    }
    assert_eq!(written, 8 * 512);
    eventually(|| server.read_ready().unwrap());
    embedded_io::Read::read_exact(&mut server, &mut [0; 8 * 512]).unwrap();
    eventually(|| client.write_ready().unwrap());
}

#[test]
fn a_timeout_loses_nothing_and_the_wait_is_counted() {
    let (mut client, mut server) = RIG.pair(&small());
    let moment = Duration::from_millis(30);
    server.set_read_timeout(Some(moment));
    client.set_write_timeout(Some(moment));
    assert_eq!(server.read(&mut [0]).unwrap_err().kind(), ErrorKind::TimedOut);
    let (bytes, mut written) = (pattern(0, 9000), 0);
    let error = loop {
        match client.write(&bytes[written..]) {
            Ok(length) => written += length,
            Err(error) => break error,
        }
    };
    assert_eq!((error.kind(), written), (ErrorKind::TimedOut, 8 * 512));
    assert!(client.info().stalled >= moment);

    client.set_write_timeout(None);
    server.set_read_timeout(None);
    let rest = &bytes[written..];
    assert!(both(move || client.write_all(rest).unwrap(), || read_all(server)).1 == bytes);
}

#[test]
fn a_stalled_reader_holds_up_neither_another_stream_nor_messages() {
    let (client, listener) = (RIG.bind(1, &small()), RIG.listen(&small()));
    let (mut stalled, _unread) = connect(&client, &listener);
    stalled.write_all(&[0; 8 * 512]).unwrap();
    let (mut writer, reader) = connect(&client, &listener);
    let bytes = pattern(0, 50_000);
    let send = || writer.write_all(&bytes).and_then(|()| Ok(writer.close()?)).unwrap();
    assert!(both(send, || read_all(reader)).1 == bytes);
    stalled.peer().unwrap().send(1, b"still here").unwrap();
    assert_eq!(listener.endpoint().recv(1, &mut [0; 16]).unwrap().len, 10);
}

#[test]
fn ends_that_make_no_call_for_three_timeouts_stay_connected_even_without_credit() {
    let (mut client, server) = RIG.pair(&small().timeout(RIG.short()));
    let bytes = pattern(0, 40_000);
    client.write_all(&bytes[..8 * 512]).unwrap();
    sleep(3 * RIG.short());
    let rest = &bytes[8 * 512..];
    assert!(both(move || client.write_all(rest).unwrap(), || read_all(server)).1 == bytes);
}

#[test]
fn an_end_that_stops_polling_sends_what_it_held_and_stays_connected() {
    let (mut client, mut server) = RIG.pair(&RIG.options().busy_poll(true).timeout(RIG.short()));
    let (bytes, mut received) = (pattern(0, 300), [0; 300]);
    client.set_read_timeout(Some(Duration::from_millis(50)));
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::TimedOut);
    bytes.chunks(3).for_each(|piece| client.write_all(piece).unwrap());
    server.read_exact(&mut received).unwrap();
    assert!(received[..] == bytes);
    sleep(2 * RIG.short());
    drop(client);
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_burst_of_small_writes_leaves_without_a_flush() {
    let (mut client, mut server) = RIG.pair(&RIG.options());
    let (bytes, mut received) = (pattern(0, 1001), [0; 1001]);
    bytes.chunks(3).for_each(|piece| client.write_all(piece).unwrap());
    server.read_exact(&mut received).unwrap();
    assert!(received[..] == bytes);
}

#[test]
fn small_writes_far_outnumber_the_buffers_of_a_reader_that_is_behind() {
    for flushes in [false, true] {
        let (mut client, mut server) = RIG.pair(&small().coalesce(false));
        let (bytes, mut received) = (pattern(0, 1001), [0; 1001]);
        for piece in bytes.chunks(3) {
            client.write_all(piece).unwrap();
            if flushes {
                client.flush().unwrap();
            }
        }
        server.read_exact(&mut received).unwrap();
        assert!(received[..] == bytes);
    }
}

#[test]
fn no_write_is_held_back_for_credit_that_is_not_due() {
    for (window, batch) in [(1, 1), (4, 3), (4, 4), (8, 7), (8, 8)] {
        let options = RIG.options().stream_settings(Settings::new(16, window, batch));
        let (mut client, mut server) = RIG.pair(&options);
        for number in 0..20 {
            let mut received = [0];
            client.write_all(&[number]).unwrap();
            server.read_exact(&mut received).unwrap();
            assert_eq!(received, [number]);
        }
    }
}

#[test]
fn room_that_is_never_committed_holds_back_no_earlier_bytes() {
    let (mut client, mut server) = RIG.pair(&small());
    let (bytes, mut received) = (pattern(0, 300), [0; 300]);
    bytes.chunks(3).for_each(|piece| client.write_all(piece).unwrap());
    let room = client.reserve().unwrap();
    server.read_exact(&mut received).unwrap();
    assert!(received[..] == bytes);
    room[0] = 7;
    client.commit(1).unwrap();
    server.read_exact(&mut received[..1]).unwrap();
    assert_eq!(received[0], 7);
}

#[test]
fn an_abort_or_a_panic_never_looks_like_an_end() {
    let endings: [fn(Stream); 2] = [
        |stream| stream.abort(),
        |stream| assert!(std::thread::spawn(move || panic!("{stream:?}")).join().is_err()),
    ];
    for end in endings {
        let (mut client, mut server) = RIG.pair(&RIG.options());
        client.write_all(b"half").unwrap();
        server.read_exact(&mut [0; 4]).unwrap();
        end(client);
        assert_eq!(server.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert!(matches!(server.error(), Some(Error::Connection(Failure::Disconnected))));
    }
}

#[test]
fn shutting_down_frees_the_threads_that_are_blocked() {
    let (client, _server) = RIG.pair(&small());
    let blocked = || {
        both(
            || (&client).read(&mut [0]).unwrap(),
            || (&client).write_all(&[0; 9000]).unwrap_err().kind(),
        )
    };
    let shut = || {
        eventually(|| client.info().bytes_written == 8 * 512);
        client.shutdown(Shutdown::Both).unwrap();
    };
    assert_eq!(both(blocked, shut).0, (0, ErrorKind::BrokenPipe));
}

#[test]
fn with_reliable_reception_a_flush_means_that_the_bytes_are_there() {
    let mut attributes = Attributes::DEFAULT;
    (attributes.reliability, attributes.max_transfer, attributes.qos) =
        (Reliability::Reception, 100, 0x28);
    let (mut client, mut server) = RIG.pair(&RIG.options().attributes(attributes));
    client.write_all(&[1; 250]).and_then(|()| client.flush()).unwrap();
    client.abort();
    let mut lengths = Vec::new();
    while let Ok(piece) = server.fill_buf() {
        let length = *lengths.push_mut(piece.len());
        server.consume(length);
    }
    assert_eq!(lengths, [100, 100, 50]);
}

#[test]
fn every_round_trip_wakes_its_reader() {
    // A timeout this long puts every keepalive that could hide a lost wake-up beyond the test.
    let (mut client, mut server) = RIG.pair(&RIG.options().timeout(Duration::from_secs(86_400)));
    let rounds = RIG.scaled(20_000) as u32;
    let ask = move || {
        for round in 0..rounds {
            let mut answer = [0; 4];
            client
                .write_all(&round.to_be_bytes())
                .and_then(|()| client.read_exact(&mut answer))
                .unwrap();
            assert_eq!(u32::from_be_bytes(answer), round);
        }
    };
    let echo = || io::copy(&mut &server, &mut &server).unwrap();
    assert_eq!(both(ask, echo).1, 4 * u64::from(rounds));
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
}

#[test]
fn starting_processes_during_a_transfer_harms_neither() {
    use std::os::unix::process::CommandExt;
    let (mut client, server) = RIG.pair(&RIG.options());
    let bytes = pattern(0, RIG.scaled(8 << 20));
    let send = || {
        for piece in bytes.chunks(bytes.len() / 4) {
            client.write_all(piece).unwrap();
            let mut child = std::process::Command::new("true");
            // SAFETY: The closure does nothing. Having one makes the start a real fork.
            assert!(unsafe { child.pre_exec(|| Ok(())) }.status().unwrap().success());
        }
        client.close().unwrap();
    };
    assert!(both(send, || read_all(server)).1 == bytes);
}
