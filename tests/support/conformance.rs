//! What every carrier's streams must do, written against blocking `Read` and `Write`.
//!
//! A rig opens one connection for each of [`SCENARIOS`], and runs `client` on one end and `server`
//! on the other, at the same time. A scenario panics if the stream misbehaves.

use std::io::{self, ErrorKind, Read, Write};

use crate::pattern;

/// The bytes in one buffer, and in all of one direction's buffers. Lengths are drawn from these.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The largest frame.
    pub buffer: usize,
    /// What can be written while nothing is read.
    pub window: usize,
}

/// One end of a connected stream. Every call blocks.
pub trait Stream: Read + Write {
    /// Runs `writer` and `reader` at the same time, each on its own direction.
    fn split(&mut self, writer: &(dyn Fn(&mut dyn Write) + Sync), reader: &dyn Fn(&mut dyn Read));

    /// Flushes, and ends this direction.
    fn finish(&mut self) -> io::Result<()>;

    /// Waits until the other end has read everything, up to the end of the stream.
    fn drained(&mut self) -> io::Result<()>;
}

/// One end's part. When it returns, the rig closes that end without flushing it first.
pub type Role = fn(&mut dyn Stream, Sizes, u64);

/// Two parts that run against each other, with the same sizes and seed.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    /// For reports.
    pub name: &'static str,
    /// The connecting end's part.
    pub client: Role,
    /// The accepting end's part.
    pub server: Role,
}

/// Every scenario.
pub const SCENARIOS: [Scenario; 7] = [
    Scenario { name: "ping-pong", client: ping, server: pong },
    Scenario { name: "one-way", client: send_records, server: receive_records },
    Scenario { name: "two-way", client: both_ways, server: both_ways },
    Scenario { name: "flush", client: ask_by_bytes, server: answer_by_bytes },
    Scenario { name: "half-close", client: ask_then_finish, server: answer_after_the_end },
    Scenario { name: "close", client: write_and_leave, server: read_the_tail },
    Scenario { name: "close unread", client: write_until_refused, server: read_one_byte },
];

/// Ten records of up to two windows each.
fn records(sizes: Sizes, seed: u64) -> impl Iterator<Item = Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..10).map(move |_| pattern(rng.u32(..).into(), rng.usize(1..=2 * sizes.window)))
}

fn write_record(stream: &mut dyn Write, record: &[u8]) {
    stream.write_all(&(record.len() as u32).to_le_bytes()).unwrap();
    stream.write_all(record).unwrap();
    stream.flush().unwrap();
}

fn read_record(stream: &mut dyn Read) -> Vec<u8> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut record = vec![0; u32::from_le_bytes(length) as usize];
    stream.read_exact(&mut record).unwrap();
    record
}

fn read_all(stream: &mut dyn Stream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Ends both directions, and checks that the other end read everything.
fn part(stream: &mut dyn Stream) {
    stream.finish().unwrap();
    assert!(read_all(stream).is_empty(), "bytes came after the last record");
    stream.drained().unwrap();
}

fn ping(stream: &mut dyn Stream, sizes: Sizes, seed: u64) {
    for record in records(sizes, seed) {
        write_record(stream, &record);
        assert!(read_record(stream) == record, "the echo differs");
    }
    write_record(stream, &[]);
    part(stream);
}

fn pong(stream: &mut dyn Stream, _: Sizes, _: u64) {
    while let record @ [_, ..] = read_record(stream).as_slice() {
        write_record(stream, record);
    }
    part(stream);
}

fn write_records(stream: &mut dyn Write, sizes: Sizes, seed: u64) {
    records(sizes, seed).chain([Vec::new()]).for_each(|record| write_record(stream, &record));
}

fn check_records(stream: &mut dyn Read, sizes: Sizes, seed: u64) {
    for record in records(sizes, seed).chain([Vec::new()]) {
        assert!(read_record(stream) == record, "a record differs");
    }
}

fn send_records(stream: &mut dyn Stream, sizes: Sizes, seed: u64) {
    write_records(stream, sizes, seed);
    part(stream);
}

fn receive_records(stream: &mut dyn Stream, sizes: Sizes, seed: u64) {
    check_records(stream, sizes, seed);
    part(stream);
}

fn both_ways(stream: &mut dyn Stream, sizes: Sizes, seed: u64) {
    stream
        .split(&|half| write_records(half, sizes, seed), &|half| check_records(half, sizes, seed));
    part(stream);
}

/// Far more flushes than there are buffers, none of which fills one.
fn flushes(sizes: Sizes) -> usize {
    3 * (sizes.window / sizes.buffer).min(100)
}

fn ask_by_bytes(stream: &mut dyn Stream, sizes: Sizes, seed: u64) {
    for byte in pattern(seed, flushes(sizes)) {
        let mut answer = [0];
        stream.write_all(&[byte]).and_then(|()| stream.flush()).unwrap();
        stream.read_exact(&mut answer).unwrap();
        assert_eq!(answer, [!byte]);
    }
    part(stream);
}

fn answer_by_bytes(stream: &mut dyn Stream, sizes: Sizes, _: u64) {
    for _ in 0..flushes(sizes) {
        let mut question = [0];
        stream.read_exact(&mut question).unwrap();
        stream.write_all(&[!question[0]]).and_then(|()| stream.flush()).unwrap();
    }
    part(stream);
}

/// Several windows, ending in a partly filled buffer.
fn long(sizes: Sizes, seed: u64) -> Vec<u8> {
    pattern(seed, 10 * sizes.window + sizes.buffer / 2)
}

fn ask_then_finish(stream: &mut dyn Stream, sizes: Sizes, seed: u64) {
    stream.write_all(&long(sizes, seed)).unwrap();
    stream.finish().unwrap();
    assert_eq!(stream.write(&[0]).unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert!(read_all(stream) == long(sizes, seed + 1), "the answer differs");
    stream.drained().unwrap();
}

fn answer_after_the_end(stream: &mut dyn Stream, sizes: Sizes, seed: u64) {
    assert!(read_all(stream) == long(sizes, seed), "the question differs");
    stream.write_all(&long(sizes, seed + 1)).unwrap();
    part(stream);
}

fn write_and_leave(stream: &mut dyn Stream, sizes: Sizes, seed: u64) {
    stream.write_all(&long(sizes, seed)).unwrap();
}

fn read_the_tail(stream: &mut dyn Stream, sizes: Sizes, seed: u64) {
    assert!(read_all(stream) == long(sizes, seed), "the stream ended early, or differs");
}

fn write_until_refused(stream: &mut dyn Stream, sizes: Sizes, seed: u64) {
    let outcome = stream
        .write_all(&long(sizes, seed))
        .and_then(|()| stream.finish())
        .and_then(|()| stream.drained());
    let kind = outcome.expect_err("unread bytes were reported as read").kind();
    assert!(matches!(kind, ErrorKind::BrokenPipe | ErrorKind::ConnectionReset), "{kind:?}");
}

fn read_one_byte(stream: &mut dyn Stream, _: Sizes, seed: u64) {
    let mut byte = [0];
    stream.read_exact(&mut byte).unwrap();
    assert_eq!(byte[..], pattern(seed, 1));
}
