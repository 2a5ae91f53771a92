//! Runs blocking code on a simulated carrier.
//!
//! Each part has a thread, and asks this one to make its calls. Nothing is decided until every part
//! is waiting, so the seed alone fixes the order.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Sender, channel};
use std::thread;

use sheetbend_core::Error;
use sheetbend_tests::conformance::{Scenario, Sizes, Stream};

use super::carriers::{Call, Carrier};

/// An end, and whether this is the writer that it split off.
type Part = (usize, bool);

type Reply = Sender<Result<Vec<u8>, Error>>;

enum Note {
    Started,
    /// Without a call, it waits until its writer has left.
    Waiting(Part, Option<Call>, Reply),
    Left,
}

struct Remote {
    part: Part,
    notes: Sender<Note>,
}

pub(super) fn play(carrier: &mut impl Carrier, scenario: Scenario, sizes: Sizes, seed: u64) {
    thread::scope(|scope| {
        // These are dropped by a panic here, which ends the threads.
        let ((notes, inbox), mut waiting) = (channel(), BTreeMap::new());
        for (end, role) in [scenario.client, scenario.server].into_iter().enumerate() {
            let mut remote = Remote { part: (end, false), notes: notes.clone() };
            scope.spawn(move || {
                role(&mut remote, sizes, seed);
                remote.call(Some(Call::Close)).unwrap();
            });
        }
        let (mut running, mut rng) = (2, fastrand::Rng::with_seed(seed));
        loop {
            while running > 0 {
                match inbox.recv().unwrap() {
                    Note::Started => running += 2,
                    Note::Waiting(part, call, reply) => drop(waiting.insert(part, (call, reply))),
                    Note::Left => {}
                }
                running -= 1;
            }
            let mut parts: Vec<Part> = waiting.keys().copied().collect();
            if parts.is_empty() {
                return;
            }
            rng.shuffle(&mut parts);
            let served = parts.into_iter().find_map(|part| {
                let outcome = match &waiting[&part].0 {
                    Some(call) => carrier.call(part.0, call),
                    None if waiting.contains_key(&(part.0, true)) => Err(Error::WouldBlock),
                    None => Ok(Vec::new()),
                };
                (outcome != Err(Error::WouldBlock)).then_some((part, outcome))
            });
            if let Some((part, outcome)) = served {
                waiting.remove(&part).unwrap().1.send(outcome).unwrap();
                running = 1;
            } else {
                assert!(carrier.step(), "{} is stuck", scenario.name);
            }
        }
    });
}

impl Remote {
    fn call(&self, call: Option<Call>) -> io::Result<Vec<u8>> {
        let (reply, answer) = channel();
        self.notes.send(Note::Waiting(self.part, call, reply)).unwrap();
        answer.recv().unwrap().map_err(|error| match error {
            Error::Finished | Error::Unread => ErrorKind::BrokenPipe.into(),
            Error::Connection(_) => ErrorKind::ConnectionReset.into(),
            _ => io::Error::other(error),
        })
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let _over_already = self.notes.send(Note::Left);
    }
}

impl Read for Remote {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.call(Some(Call::Read(buffer.len())))?.as_slice().read(buffer)
    }
}

impl Write for Remote {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.call(Some(Call::Write(bytes.to_vec()))).map(|written| written.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.call(Some(Call::Flush)).map(drop)
    }
}

impl Stream for Remote {
    fn split(&mut self, writer: &(dyn Fn(&mut dyn Write) + Sync), reader: &dyn Fn(&mut dyn Read)) {
        self.notes.send(Note::Started).unwrap();
        let mut half = Self { part: (self.part.0, true), notes: self.notes.clone() };
        thread::scope(|scope| {
            scope.spawn(move || writer(&mut half));
            // A failed reader must still wait its turn, or the writer would never get one.
            let outcome = catch_unwind(AssertUnwindSafe(|| reader(self)));
            self.call(None).unwrap();
            outcome.unwrap_or_else(|panic| resume_unwind(panic));
        });
    }

    fn finish(&mut self) -> io::Result<()> {
        self.call(Some(Call::Finish)).map(drop)
    }

    fn drained(&mut self) -> io::Result<()> {
        self.call(Some(Call::Drained)).map(drop)
    }
}
