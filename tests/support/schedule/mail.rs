//! The messages of a schedule. Each has its number for a tag.

use sheetbend_core::{
    Envelope, Error, Failure, Filter, PeerId, Received, Sent, Ticket, TransferId,
};

use super::World;
use crate::{Choices, pattern};

#[derive(Debug, Default)]
struct Letter {
    /// The sending side, how often it had restarted, and its handle for the other.
    session: Option<(usize, u32, PeerId)>,
    length: usize,
    is_large: bool,
    /// The sender is waiting on this.
    ticket: Option<Ticket>,
    is_confirmed: bool,
    is_matched: bool,
    is_received: bool,
    is_cancelled: bool,
    /// The receiver has restarted since.
    is_forgotten: bool,
}

#[derive(Debug)]
struct Transfer {
    side: usize,
    id: TransferId,
    letter: usize,
    bytes: Vec<u8>,
}

#[derive(Debug, Default)]
pub(super) struct Mail {
    letters: Vec<Letter>,
    transfers: Vec<Transfer>,
    restarts: [u32; 2],
}

impl Letter {
    fn is_from(&self, side: usize) -> bool {
        self.session.is_some_and(|(sender, ..)| sender == side)
    }
}

impl Mail {
    pub(super) fn act(&mut self, world: &mut World, side: usize, choices: &mut Choices<'_>) {
        match choices.below(16) {
            0..4 => self.send(world, side, choices.below(256)),
            4 | 5 => self.send(world, side, choices.below(6000)),
            6..9 => drop(self.receive(world, side, None)),
            9 => {
                let recent = self.letters.len().saturating_sub(choices.below(8));
                self.receive(world, side, Some(recent as u64));
            }
            10 | 11 => self.poll_tickets(world, side),
            12 if !self.transfers.is_empty() && choices.one_in(4) => {
                let transfer = self.transfers.remove(choices.below(self.transfers.len()));
                self.letters[transfer.letter].is_cancelled = true;
                world.sim[world.nodes[transfer.side]].cancel(transfer.id);
            }
            _ => {
                if let Some(transfer) = self.transfers.get(choices.below(self.transfers.len())) {
                    self.advance(world, transfer.side, transfer.id);
                }
            }
        }
    }

    pub(super) fn forget(&mut self, side: usize) {
        self.restarts[side] += 1;
        self.transfers.retain(|transfer| transfer.side != side);
        for letter in &mut self.letters {
            if letter.is_from(side) {
                letter.ticket = None;
            } else {
                letter.is_forgotten = true;
            }
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.transfers.is_empty() && self.letters.iter().all(|letter| letter.ticket.is_none())
    }

    pub(super) fn serve(&mut self, world: &mut World, side: usize) {
        self.poll_tickets(world, side);
        while self.receive(world, side, None) {}
    }

    pub(super) fn move_all(&mut self, world: &mut World) {
        let transfers: Vec<_> = self.transfers.iter().map(|it| (it.side, it.id)).collect();
        transfers.into_iter().for_each(|(side, id)| self.resume(world, side, id));
    }

    /// Moves a large message, and if that ends it, receives what was waiting for its slot.
    pub(super) fn resume(&mut self, world: &mut World, side: usize, id: TransferId) {
        if self.advance(world, side, id) {
            self.serve(world, side);
        }
    }

    pub(super) fn audit(&self, world: &World) {
        for letter in &self.letters {
            let is_owed = letter.is_confirmed || !(world.is_disturbed || letter.is_cancelled);
            assert!(letter.is_received || letter.is_forgotten || !is_owed, "lost: {letter:?}");
        }
    }

    fn send(&mut self, world: &mut World, side: usize, length: usize) {
        let Some(peer) = world.peer(side) else { return };
        let (letter, session) = (self.letters.len(), Some((side, self.restarts[side], peer)));
        let bytes = pattern(letter as u64 * 31, length);
        let ticket = match world.sim[world.nodes[side]].send(peer, letter as u64, &bytes) {
            Ok(Sent::Queued(ticket)) => Some(ticket),
            Ok(Sent::Announced(id)) => {
                self.transfers.push(Transfer { side, id, letter, bytes });
                None
            }
            Err(Error::WouldBlock | Error::TooManyTransfers) => return,
            Err(error) => panic!("{error:?}"),
        };
        let is_large = ticket.is_none();
        self.letters.push(Letter { session, length, is_large, ticket, ..Letter::default() });
    }

    fn poll_tickets(&mut self, world: &mut World, side: usize) {
        for letter in self.letters.iter_mut().filter(|letter| letter.is_from(side)) {
            let Some(ticket) = letter.ticket else { continue };
            match world.sim[world.nodes[side]].poll_ticket(ticket) {
                Err(Error::WouldBlock) => continue,
                Err(error) => assert!(world.is_disturbed, "{error:?}"),
                Ok(()) => letter.is_confirmed = true,
            }
            letter.ticket = None;
        }
    }

    /// Says whether a message matched.
    fn receive(&mut self, world: &mut World, side: usize, tag: Option<u64>) -> bool {
        let mut bytes = vec![0; 6000];
        match world.sim[world.nodes[side]].receive(Filter::new(None, tag), &mut bytes) {
            Ok(Received::Whole(envelope)) => {
                let letter = self.matched(side, envelope, tag);
                self.arrived(letter, &bytes);
            }
            Ok(Received::Started(envelope, id)) => {
                let letter = self.matched(side, envelope, tag);
                self.transfers.push(Transfer { side, id, letter, bytes });
            }
            Err(Error::WouldBlock | Error::TooManyTransfers) => return false,
            outcome => panic!("{outcome:?}"),
        }
        true
    }

    fn matched(&mut self, side: usize, envelope: Envelope, tag: Option<u64>) -> usize {
        let number = envelope.tag as usize;
        let (earlier, [letter, ..]) = self.letters.split_at_mut(number) else {
            panic!("a message that nobody sent")
        };
        assert!(letter.is_from(1 - side) && letter.length as u64 == envelope.len);
        assert!(!std::mem::replace(&mut letter.is_matched, true), "received twice: {letter:?}");
        assert!(tag.is_none_or(|tag| tag == envelope.tag));
        for skipped in earlier.iter_mut().filter(|it| it.session == letter.session) {
            if tag.is_none() && !std::mem::replace(&mut skipped.is_matched, true) {
                // A large one can be withdrawn, and then must not turn up later.
                assert!(skipped.is_large, "{letter:?} overtook {skipped:?}");
            }
        }
        number
    }

    fn arrived(&mut self, number: usize, bytes: &[u8]) {
        let letter = &mut self.letters[number];
        assert!(bytes[..letter.length] == pattern(number as u64 * 31, letter.length));
        letter.is_received = true;
    }

    /// Says whether the transfer has ended.
    fn advance(&mut self, world: &mut World, side: usize, id: TransferId) -> bool {
        let position = self.transfers.iter().position(|it| (it.side, it.id) == (side, id));
        let Some(position) = position else { return false };
        let (transfer, endpoint) =
            (&mut self.transfers[position], &mut world.sim[world.nodes[side]]);
        let is_sender = self.letters[transfer.letter].is_from(side);
        let outcome = match is_sender {
            true => endpoint.push(id, &transfer.bytes),
            false => endpoint.pull(id, &mut transfer.bytes),
        };
        if outcome == Err(Error::WouldBlock) {
            return false;
        }
        let Transfer { letter, bytes, .. } = self.transfers.remove(position);
        match outcome {
            Ok(()) if is_sender => assert!(self.letters[letter].is_received, "confirmed early"),
            Ok(()) => self.arrived(letter, &bytes),
            Err(error @ Error::Connection(Failure::Violation(_))) => panic!("{error:?}"),
            Err(error) => {
                assert!(world.is_disturbed || self.letters[letter].is_cancelled, "{error:?}");
            }
        }
        true
    }
}
