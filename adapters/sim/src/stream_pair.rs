//! Two streams on strict queue pairs, whose devices move in a seeded order.

use std::ops::{Index, IndexMut};

use sheetbend_core::Failure;
use sheetbend_core::socket::{BufferSlot, QueuePairStream, Settings};

use crate::{Depths, GuardedMemory, QueuePair, Side};

type Stream<'a> = QueuePairStream<'a, GuardedMemory>;

/// Runs `scenario` on two started streams with these settings. If it panics, the seed is printed.
pub fn connect_streams<T>(
    seed: u64,
    settings: [Settings; 2],
    scenario: impl FnOnce(&mut StreamPair<'_>) -> T,
) -> T {
    let mut slots = settings.map(|it| vec![BufferSlot::EMPTY; Stream::buffers(&it)]);
    let [first, second] = &mut slots;
    let ends = [(first, settings[0]), (second, settings[1])].map(|(slots, settings)| {
        let memory = GuardedMemory::new(Stream::bytes(&settings));
        let stream = Stream::new(&settings, slots, memory).expect("the settings are invalid");
        (stream, QueuePair::new(Depths::of(&settings)))
    });
    let mut pair = StreamPair { seed, rng: fastrand::Rng::with_seed(seed), ends, sends: 0 };
    for end in 0..2 {
        pair.post(end);
        pair[end].start(&settings[1 - end]).expect("both settings are valid");
    }
    scenario(&mut pair)
}

/// Both ends of a stream, numbered 0 and 1. Index it by end to call that stream.
pub struct StreamPair<'a> {
    seed: u64,
    rng: fastrand::Rng,
    ends: [(Stream<'a>, QueuePair); 2],
    sends: u64,
}

impl StreamPair<'_> {
    /// Makes one move, chosen at random among those possible. Says whether there was any.
    pub fn step(&mut self) -> bool {
        let mut moves = [0, 1, 2, 3, 4, 5];
        self.rng.shuffle(&mut moves);
        moves.into_iter().any(|choice| match choice / 2 {
            0 => self.transmit(choice % 2),
            1 => self.complete(choice % 2, Side::Send),
            _ => self.complete(choice % 2, Side::Receive),
        })
    }

    /// Carries one send from `end`. Says whether there was one.
    pub fn transmit(&mut self, end: usize) -> bool {
        self.post(end);
        let [(stream, device), (remote_stream, remote)] =
            self.ends.get_disjoint_mut([end, 1 - end]).expect("the ends are 0 and 1");
        device.transmit(stream.memory_mut(), remote, remote_stream.memory_mut())
    }

    /// Hands one completion to the stream at `end`. Says whether there was one.
    pub fn complete(&mut self, end: usize, side: Side) -> bool {
        self.post(end);
        let (stream, device) = &mut self.ends[end];
        device.poll(stream.memory_mut(), side).map(|it| stream.handle_completion(it)).is_some()
    }

    /// Fails the queue pair at `end`, and tells its stream before any completion still queued.
    pub fn fail(&mut self, end: usize, failure: Failure) {
        self.post(end);
        self.ends[end].1.fail();
        self[end].handle_failure(failure);
    }

    /// How many sends both ends have posted.
    pub fn sends(&self) -> u64 {
        self.sends
    }

    fn post(&mut self, end: usize) {
        let (stream, device) = &mut self.ends[end];
        while let Some(work) = stream.poll_receive() {
            device.post_receive(stream.memory_mut(), work);
        }
        while let Some(work) = stream.poll_send() {
            device.post_send(stream.memory_mut(), work);
            self.sends += 1;
        }
    }
}

impl<'a> Index<usize> for StreamPair<'a> {
    type Output = Stream<'a>;

    fn index(&self, end: usize) -> &Stream<'a> {
        &self.ends[end].0
    }
}

impl<'a> IndexMut<usize> for StreamPair<'a> {
    fn index_mut(&mut self, end: usize) -> &mut Stream<'a> {
        &mut self.ends[end].0
    }
}

impl Drop for StreamPair<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the stream pair with seed {} failed", self.seed);
        }
    }
}

impl std::fmt::Debug for StreamPair<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("StreamPair").finish_non_exhaustive()
    }
}
