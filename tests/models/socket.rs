//! Two [`Socket`]s on RC queue pairs, with streams of any length.
//!
//! A send reaches the other end's receive queue the moment that it is posted, which is the worst
//! case for finding a receive. Every delay shows as a completion that is polled late.

use sheetbend_core::socket::{Post, Receipt, Settings, Socket};
use stateright::{Model, Property};

use crate::{bound, explore};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scenario {
    /// End 0 sends records of up to two windows, and end 1 echoes each once it has all of it.
    PingPong,
    /// End 0 writes, and may leave a buffer unflushed. Either may close at any point.
    OneWay,
    /// Both write, and half-close at any point.
    TwoWay,
    /// The same, but each receive is polled at once, which makes larger windows tractable. Early
    /// credit and data only allow more, so this hides just the crossing of closes and a full
    /// receive queue. The other scenarios have both.
    PromptTwoWay,
    /// Both write, may leave a buffer unflushed, and may close without reading.
    Closing,
}

#[derive(Clone, Debug, Hash, PartialEq)]
struct End {
    socket: Socket,
    /// Sends that hold a slot: whether each has a buffer, and its receipt if it is signalled.
    sends: heapless::Vec<(bool, Option<Receipt>), 12, u8>,
    /// Receives that are complete and not polled: whether each has data, and its control word.
    arrivals: heapless::Vec<(bool, u32), 12, u8>,
    /// Receive buffers that wait for the application.
    unread: u8,
    /// A send buffer is partly filled.
    is_open: bool,
    is_finished: bool,
    has_given_up: bool,
    has_dropped_data: bool,
    has_met_violation: bool,
    /// In ping-pong, the frames to write and then to read.
    to_write: u8,
    to_read: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Move {
    PollSend,
    PollReceive,
    Read,
    Write,
    WritePart,
    Flush,
    Finish,
    StopReading,
    /// Starts a record of this many frames.
    Ask(u8),
}

struct Sockets {
    settings: Settings,
    scenario: Scenario,
}

impl End {
    fn can_write(&self) -> bool {
        self.socket.writable().is_ok_and(|frames| frames > 0)
    }

    fn is_quiet(&self) -> bool {
        self.arrivals.is_empty() && self.sends.iter().all(|(_, receipt)| receipt.is_none())
    }

    fn can_read(&self) -> bool {
        self.unread > 0 && self.socket.is_reading()
    }

    /// Whether all the data sent to it has been read.
    fn has_read_all(&self) -> bool {
        self.unread == 0 && !self.has_dropped_data && self.arrivals.iter().all(|it| !it.0)
    }

    fn post(&mut self, remote: &mut Self, has_data: bool, (socket, post): (Socket, Post)) {
        self.socket = socket;
        self.sends.push((has_data, post.receipt)).unwrap();
        remote.arrivals.push((has_data, post.control)).unwrap();
    }

    fn flush(&mut self, remote: &mut Self) {
        if std::mem::take(&mut self.is_open) {
            match self.socket.post_data() {
                Some(posted) => self.post(remote, true, posted),
                None => self.has_met_violation = true,
            }
        }
    }

    fn post_controls(&mut self, remote: &mut Self) {
        while let Some(posted) = self.socket.poll_control() {
            self.post(remote, false, posted);
        }
    }

    fn poll_receive(&mut self) {
        let (has_data, control) = self.arrivals.remove(0);
        self.unread += u8::from(has_data && self.socket.is_reading());
        self.has_dropped_data |= has_data && !self.socket.is_reading();
        self.adopt(self.socket.handle_frame(has_data, control));
    }

    fn adopt<E>(&mut self, outcome: Result<Socket, E>) {
        self.has_met_violation |= outcome.is_err();
        self.socket = outcome.unwrap_or(self.socket);
    }
}

impl Sockets {
    fn allows(&self, side: usize, end: &End, step: Move) -> bool {
        use Scenario::*;
        let is_between_records = end.to_write == 0 && end.to_read == 0 && !end.is_finished;
        let is_writer = self.scenario != OneWay || side == 0;
        let may_close = matches!(self.scenario, OneWay | Closing);
        match (step, self.scenario) {
            (Move::PollSend, _) => end.sends.iter().any(|(_, receipt)| receipt.is_some()),
            (Move::PollReceive, _) => !end.arrivals.is_empty(),
            (Move::Read, PingPong) => end.can_read() && (side == 1 || end.to_write == 0),
            (Move::Read, _) => end.can_read(),
            (Move::Write, PingPong) => {
                end.can_write() && end.to_write > 0 && (side == 0 || end.to_read == 0)
            }
            (Move::Write, _) => is_writer && end.can_write() && !end.is_open,
            (Move::WritePart, _) => may_close && is_writer && end.can_write() && !end.is_open,
            (Move::Flush, _) => end.is_open,
            (Move::Finish, PingPong) => {
                is_between_records && (side == 0 || !end.socket.is_reading())
            }
            (Move::Finish, _) => !end.is_finished,
            (Move::StopReading, _) => may_close && end.socket.is_reading(),
            (Move::Ask(_), _) => self.scenario == PingPong && side == 0 && is_between_records,
        }
    }

    /// Whether, with the devices and the readers done, nobody waits in vain.
    fn is_live(&self, ends: &[End; 2]) -> bool {
        let is_moving =
            |side: usize| !ends[side].is_quiet() || self.allows(side, &ends[side], Move::Read);
        (0..2).any(is_moving)
            || [(&ends[0], &ends[1]), (&ends[1], &ends[0])].into_iter().all(|(writer, reader)| {
                match (writer.is_finished, reader.has_given_up) {
                    (false, false) => writer.can_write(),
                    (false, true) => writer.socket.writable().is_err(),
                    (true, _) => {
                        !reader.socket.is_reading()
                            && writer.socket.is_delivered()
                            && writer.socket.was_read() == Some(reader.has_read_all())
                    }
                }
            })
    }
}

fn both_ways(ends: &[End; 2], holds: fn(&End, &End) -> bool) -> bool {
    holds(&ends[0], &ends[1]) && holds(&ends[1], &ends[0])
}

impl Model for Sockets {
    type State = [End; 2];
    type Action = (usize, Move);

    fn init_states(&self) -> Vec<[End; 2]> {
        let end = End {
            socket: Socket::new(&self.settings),
            sends: Default::default(),
            arrivals: Default::default(),
            unread: 0,
            is_open: false,
            is_finished: false,
            has_given_up: false,
            has_dropped_data: false,
            has_met_violation: false,
            to_write: 0,
            to_read: 0,
        };
        vec![[end.clone(), end]]
    }

    fn actions(&self, ends: &[End; 2], actions: &mut Vec<(usize, Move)>) {
        use Move::*;
        for (side, end) in ends.iter().enumerate() {
            let moves = [PollSend, PollReceive, Read, Write, WritePart, Flush, Finish, StopReading];
            let moves = moves.into_iter().chain((1..=2 * self.settings.window as u8).map(Ask));
            actions.extend(moves.filter(|&it| self.allows(side, end, it)).map(|it| (side, it)));
        }
    }

    fn next_state(&self, ends: &[End; 2], (side, step): (usize, Move)) -> Option<[End; 2]> {
        let mut ends = ends.clone();
        let [end, remote] = ends.get_disjoint_mut([side, 1 - side]).unwrap();
        match step {
            Move::PollSend => {
                let receipt = std::iter::repeat_with(|| end.sends.remove(0)).find_map(|it| it.1)?;
                end.adopt(end.socket.handle_sent(receipt));
            }
            Move::PollReceive => end.poll_receive(),
            Move::Read => {
                (end.socket, end.unread) = (end.socket.consume(), end.unread - 1);
                end.to_read = end.to_read.saturating_sub(1);
            }
            Move::Write => {
                (end.is_open, end.to_write) = (true, end.to_write.saturating_sub(1));
                end.flush(remote);
            }
            Move::WritePart => end.is_open = true,
            Move::Flush => end.flush(remote),
            Move::Finish => {
                end.flush(remote);
                (end.socket, end.is_finished) = (end.socket.finish(), true);
            }
            Move::StopReading => (end.socket, end.has_given_up) = (end.socket.stop_reading(), true),
            Move::Ask(frames) => {
                (end.to_write, end.to_read) = (frames, frames);
                (remote.to_write, remote.to_read) = (frames, frames);
            }
        }
        end.post_controls(remote);
        let (mut sender, mut receiver) = (end, remote);
        while self.scenario == Scenario::PromptTwoWay && !receiver.arrivals.is_empty() {
            while !receiver.arrivals.is_empty() {
                receiver.poll_receive();
            }
            receiver.post_controls(sender);
            (sender, receiver) = (receiver, sender);
        }
        // Where the ends have the same role, a state and its mirror image are one.
        if !matches!(self.scenario, Scenario::PingPong | Scenario::OneWay) {
            ends.sort_by_key(|end| {
                (end.unread, end.sends.len(), end.arrivals.len(), end.is_finished)
            });
        }
        Some(ends)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always(
                "queues never overfill, and each send finds a receive",
                |model, ends| {
                    ends.iter().all(|end| {
                        end.sends.len() as u32 <= model.settings.send_depth()
                            && end.arrivals.len() as u32 + u32::from(end.unread)
                                <= model.settings.receive_depth()
                    })
                },
            ),
            // Send buffers are used in a ring, so the next one is free unless all are taken.
            Property::<Self>::always("no buffer is posted twice", |model, ends| {
                ends.iter().all(|end| {
                    let taken =
                        end.sends.iter().filter(|it| it.0).count() + usize::from(end.is_open);
                    taken <= model.settings.window.into()
                })
            }),
            Property::<Self>::always("no frame or completion breaks the rules", |_, ends| {
                ends.iter().all(|end| !end.has_met_violation)
            }),
            Property::<Self>::always("a stream ends only after its last byte", |_, ends| {
                both_ways(ends, |writer, reader| {
                    reader.socket.is_reading()
                        || reader.has_given_up
                        || writer.is_finished && reader.has_read_all()
                })
            }),
            Property::<Self>::always("only what was read is reported as read", |_, ends| {
                both_ways(ends, |writer, reader| {
                    writer.socket.was_read() != Some(true) || reader.has_read_all()
                })
            }),
            Property::<Self>::always("all that is written can be read", Self::is_live),
            Property::<Self>::sometimes("the window fills", |model, ends| {
                u16::from(ends[1].unread) == model.settings.window
            }),
            Property::<Self>::sometimes("both ends drain", |_, ends| {
                ends.iter().all(|end| end.socket.was_read() == Some(true))
            }),
        ]
    }
}

/// Checks every valid credit batch and signal batch, for each window up to `largest`.
fn check(scenario: Scenario, largest: u16) {
    for window in 1..=largest {
        let batches =
            (1..=window).flat_map(|credit| (1..=window).map(move |signal| (credit, signal)));
        let states = batches.map(|(credit_batch, signal_batch)| {
            let mut settings = Settings::new(1, window, credit_batch);
            settings.signal_batch = signal_batch;
            explore(Sockets { settings, scenario })
        });
        println!("socket, {scenario:?}, N = {window}: {} states", states.sum::<usize>());
    }
}

#[test]
fn ping_pong() {
    check(Scenario::PingPong, bound([3, 3, 4]));
}

#[test]
fn one_way() {
    check(Scenario::OneWay, bound([2, 3, 4]));
}

#[test]
fn two_way() {
    check(Scenario::TwoWay, bound([1, 2, 2]));
    check(Scenario::PromptTwoWay, bound([2, 3, 4]));
}

#[test]
fn closing() {
    check(Scenario::Closing, 1);
}
