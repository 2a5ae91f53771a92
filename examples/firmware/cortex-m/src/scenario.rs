//! The three scenarios of 3FS's socket model.
//!
//! The near end is written as an application would be, with calls that wait. There is only one
//! core, so each turn of its loop also runs the NIC and a step of the far end.

use embedded_io::{Read, ReadExactError, Write};
use fastrand::Rng;
use sheetbend_core::socket::{BufferSlot, QueuePairStream};
use sheetbend_core::{Error, Turn};

use crate::driver::{post_and_poll, post_receives};
use crate::frames::{Frames, PREFIX};
use crate::nic::{QueuePair, Region, SETTINGS};
use crate::party::Party;

/// Far more than any run needs. More means that the streams are stuck.
const MAX_TURNS: u32 = 100_000;

type Stream<'a> = QueuePairStream<'a, Region<'a>>;
type Slots = [BufferSlot; <QueuePairStream>::buffers(&SETTINGS)];

#[derive(Clone, Copy, defmt::Format)]
pub enum Scenario {
    /// Each frame comes back before the next leaves.
    PingPong,
    /// One end only writes, and the other only reads.
    OneWay,
    /// Both write and read at once.
    TwoWay,
}

impl Scenario {
    /// Runs to the end of both directions, and returns how many bytes were checked.
    pub fn run(self, seed: u64) -> usize {
        let (outward, inward) = (|| Frames::new(seed), || Frames::new(!seed));
        let queue_pairs = [QueuePair::create(), QueuePair::create()];
        let [near_slots, far_slots]: &mut [Slots; 2] = &mut [[BufferSlot::EMPTY; _]; 2];
        let mut near = open(&queue_pairs[0], near_slots);
        let mut world = World {
            queue_pairs: &queue_pairs,
            far: open(&queue_pairs[1], far_slots),
            party: match self {
                Self::PingPong => Party::echoing(outward()),
                Self::OneWay => Party::new(None, outward()),
                Self::TwoWay => Party::new(Some(inward()), outward()),
            },
            pace: Rng::with_seed(seed),
            turns: 0,
        };

        let stream = &mut near.blocking(|near, _: Turn| world.turn(near));
        let outcome = match self {
            Self::PingPong => ping_pong(stream, outward()),
            Self::OneWay => one_way(stream, outward()).map(|()| 0).map_err(Into::into),
            Self::TwoWay => {
                let mut party = Party::new(Some(outward()), inward());
                while !party.is_done() {
                    defmt::unwrap!(party.step(stream), "seed {}", seed);
                }
                Ok(party.checked)
            }
        };
        let checked = defmt::unwrap!(outcome, "seed {}", seed);

        near.finish();
        defmt::assert_eq!(near.blocking(|near, _| world.turn(near)).read(&mut [0]), Ok(0));
        while [&near, &world.far].iter().any(|end| end.poll_drained() == Err(Error::WouldBlock)) {
            world.turn(&mut near);
        }
        defmt::assert_eq!([near.poll_drained(), world.far.poll_drained()], [Ok(()); 2]);
        checked + world.party.checked
    }
}

fn ping_pong<S: Read + Write>(
    stream: &mut S,
    frames: Frames,
) -> Result<usize, ReadExactError<S::Error>> {
    let mut checked = 0;
    for frame in frames {
        stream.write_all(&frame)?;
        stream.flush()?;
        if frame.len() > PREFIX {
            let mut echo = frame.clone();
            echo.fill(0);
            stream.read_exact(&mut echo)?;
            defmt::assert!(echo == frame);
            checked += echo.len();
        }
    }
    Ok(checked)
}

fn one_way<S: Write>(stream: &mut S, mut frames: Frames) -> Result<(), S::Error> {
    frames.try_for_each(|frame| stream.write_all(&frame))?;
    stream.flush()
}

fn open<'a>(queue_pair: &'a QueuePair, slots: &'a mut Slots) -> Stream<'a> {
    let mut stream = defmt::unwrap!(Stream::new(&SETTINGS, slots, queue_pair.region()));
    post_receives(&mut stream, queue_pair);
    defmt::unwrap!(stream.start(&SETTINGS));
    stream
}

/// Everything but the near end's stream.
struct World<'a> {
    queue_pairs: &'a [QueuePair; 2],
    far: Stream<'a>,
    party: Party,
    pace: Rng,
    turns: u32,
}

impl World<'_> {
    fn turn(&mut self, near: &mut Stream<'_>) {
        self.turns += 1;
        defmt::assert!(self.turns < MAX_TURNS, "the streams are stuck");
        let [ours, theirs] = self.queue_pairs;
        post_and_poll(near, ours);
        for (from, to) in [(ours, theirs), (theirs, ours)] {
            (0..self.pace.u8(..=3)).try_for_each(|_| from.transmit(to));
        }
        post_and_poll(&mut self.far, theirs);
        let mut far = self.far.blocking(|far, _| post_and_poll(far, theirs));
        defmt::unwrap!(self.party.step(&mut far));
        if self.party.is_done() {
            self.far.finish();
        }
    }
}
