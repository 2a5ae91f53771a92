//! Holding messages, and matching them with receives.

use super::TransferId;
use crate::connection::Purpose;
use crate::peer::{Inbound, Notice, Phase};
use crate::socket::Settings;
use crate::storage::{Memory, NONE, copy};
use crate::wire::{Announcement, Record, split};
use crate::{Departure, Discard, Endpoint, Error, PeerId};

/// Overwrites a record's kind once it has been received. It is not valid on the wire.
const TAKEN: u8 = 0;

/// Which messages a receive matches. `None` matches any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Filter {
    /// The sender.
    pub peer: Option<PeerId>,
    /// The tag.
    pub tag: Option<u64>,
}

impl Filter {
    /// Matches every message.
    pub const ANY: Self = Self::new(None, None);

    /// Matches the messages from `peer` with `tag`.
    pub const fn new(peer: Option<PeerId>, tag: Option<u64>) -> Self {
        Self { peer, tag }
    }

    /// Whether a receive with this filter would take that message.
    #[inline]
    pub fn matches(&self, envelope: &Envelope) -> bool {
        self.peer.is_none_or(|peer| peer == envelope.peer)
            && self.tag.is_none_or(|tag| tag == envelope.tag)
    }
}

/// What a message is, apart from its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Envelope {
    /// The sender.
    pub peer: PeerId,
    /// The tag.
    pub tag: u64,
    /// The length in bytes.
    pub len: u64,
}

/// A message that matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Received {
    /// It is in the buffer.
    Whole(Envelope),
    /// It is large. Call [`Endpoint::pull`] with the same buffer until that ends.
    Started(Envelope, TransferId),
    /// It does not fit in the buffer, and is kept for another receive.
    TooLarge(Envelope),
}

/// Where a record is in a mailbox.
#[derive(Clone, Copy)]
struct Place {
    previous: u32,
    frame: u32,
    offset: usize,
    end: usize,
}

/// A record with its body, and the rest of the frame.
#[inline]
fn next_record(bytes: &[u8]) -> Option<(&Record, &[u8], &[u8])> {
    let (record, rest) = split::<Record>(bytes).ok()?;
    let (body, rest) = rest.split_at_checked(record.length.get().into())?;
    Some((record, body, rest))
}

#[inline]
fn announcement_in<'b>(record: &Record, body: &'b [u8]) -> Option<&'b Announcement> {
    split(body)
        .ok()
        .filter(|_| record.kind == Record::ANNOUNCED)
        .map(|(announcement, _)| announcement)
}

pub(super) fn settings_in(announcement: &Announcement) -> Settings {
    let Announcement { buffer_size, window, credit_batch, .. } = announcement;
    Settings::new(buffer_size.get(), window.get(), credit_batch.get())
}

/// How many records a frame has, if all are sound.
#[inline]
fn count_records(mut bytes: &[u8]) -> Option<u32> {
    let mut count = 0;
    while !bytes.is_empty() {
        let (record, body, rest) = next_record(bytes)?;
        if record.kind != Record::EAGER {
            let announcement = announcement_in(record, body).filter(|it| it.size.get() > 0)?;
            settings_in(announcement).validate().ok()?;
        }
        (bytes, count) = (rest, count + 1);
    }
    Some(count)
}

/// Receiving messages.
impl<M: Memory> Endpoint<'_, M> {
    /// Receives the first matching message. Those from one peer match in the order sent, and
    /// stay receivable after it has departed.
    #[inline]
    pub fn receive(&mut self, filter: Filter, buffer: &mut [u8]) -> Result<Received, Error> {
        if self.peers.config.message_frames == 0 {
            return Err(Error::MessagesOff);
        }
        if let Some(peer) = filter.peer {
            let phase = self.peers.resolve(peer)?.phase;
            let nothing =
                if let Phase::Gone(cause) = phase { Error::Peer(cause) } else { Error::WouldBlock };
            return self.receive_from(peer.index, filter.tag, buffer).unwrap_or(Err(nothing));
        }
        for _ in 0..self.mailboxes.occupied.len() {
            let Some(peer) = self.mailboxes.occupied.pop() else { break };
            let outcome = self.receive_from(peer, filter.tag, buffer);
            if self.mailboxes.holds_any(peer) {
                self.mailboxes.occupied.push(peer);
            }
            // A large message that waits for a slot must not hide other peers' small ones.
            if let Some(outcome) = outcome.filter(|it| *it != Err(Error::WouldBlock)) {
                return outcome;
            }
        }
        Err(Error::WouldBlock)
    }

    #[inline]
    fn receive_from(
        &mut self,
        peer: u32,
        tag: Option<u64>,
        buffer: &mut [u8],
    ) -> Option<Result<Received, Error>> {
        let place = self.search(peer, |record, _| tag.is_none_or(|tag| tag == record.tag.get()))?;
        let (record, body, _) =
            next_record(self.peers.pool.body(place.frame)?.get(place.offset..)?)?;
        let announcement = announcement_in(record, body).copied();
        let len = announcement.map_or(body.len() as u64, |it| it.size.get());
        let envelope = Envelope { peer: self.peers.id(peer)?, tag: record.tag.get(), len };
        if len > buffer.len() as u64 {
            return Some(Ok(Received::TooLarge(envelope)));
        }
        let received = match announcement {
            None => {
                copy(buffer, body);
                Received::Whole(envelope)
            }
            Some(announcement) => match self.accept_announcement(peer, &announcement) {
                Some(transfer) => Received::Started(envelope, transfer),
                None => return Some(Err(self.starve(peer, Purpose::Receiving))),
            },
        };
        self.take(peer, place);
        self.forget_if_done(peer);
        Some(Ok(received))
    }

    /// The first record from `peer` that is `wanted`.
    #[inline]
    fn search(&mut self, peer: u32, wanted: impl Fn(&Record, &[u8]) -> bool) -> Option<Place> {
        let (mut previous, mut id) = (NONE, self.mailboxes.of(peer)?.held.head);
        loop {
            let (frame, bytes) = (self.peers.pool.frame(id)?, self.peers.pool.body(id)?);
            let mut offset = frame.target as usize;
            while let Some((record, body, rest)) = bytes.get(offset..).and_then(next_record) {
                let end = bytes.len() - rest.len();
                if record.kind != TAKEN && wanted(record, body) {
                    return Some(Place { previous, frame: id, offset, end });
                }
                offset = end;
            }
            (previous, id) = (id, frame.next);
        }
    }

    #[inline]
    fn take(&mut self, peer: u32, place: Place) -> Option<()> {
        let pool = &mut self.peers.pool;
        *pool.body_mut(place.frame)?.get_mut(place.offset)? = TAKEN;
        let frame = pool.frame_mut(place.frame)?;
        frame.word -= 1;
        if frame.target as usize == place.offset {
            frame.target = place.end as u32;
        }
        if frame.word > 0 {
            return Some(());
        }
        let mailbox = self.mailboxes.of(peer)?;
        pool.remove(&mut mailbox.held, place.previous);
        pool.release(place.frame);
        mailbox.held_frames -= 1;
        mailbox.owed += 1;
        self.return_credit(peer)
    }

    /// Removes the announcement with `reference`, or all of them. `None` if there was none.
    pub(crate) fn withdraw_announcements(
        &mut self,
        peer: u32,
        reference: Option<u32>,
    ) -> Option<()> {
        let is_meant = |record: &Record, body: &[u8]| {
            announcement_in(record, body)
                .is_some_and(|it| reference.is_none_or(|meant| meant == it.reference.get()))
        };
        let mut outcome = None;
        while let Some(place) = self.search(peer, is_meant) {
            self.take(peer, place);
            outcome = Some(());
        }
        outcome
    }

    #[inline]
    pub(crate) fn handle_messages(
        &mut self,
        peer: u32,
        frame: &mut Inbound<'_>,
    ) -> Result<(), Discard> {
        if self.hold(peer, frame).is_none() {
            // Messages belong to the peer as a whole, and skipping some would lose them silently.
            self.peers.depart(peer, Departure::Violation);
            return Err(Discard::Violation);
        }
        self.return_credit(peer);
        self.peers.notify(peer, Notice::Mail);
        Ok(())
    }

    #[inline]
    fn hold(&mut self, peer: u32, frame: &mut Inbound<'_>) -> Option<()> {
        let capacity = self.peers.slot(peer)?.message_frames;
        let (mailbox, pool) = (self.mailboxes.of(peer)?, &mut self.peers.pool);
        let spent = mailbox.spent.checked_sub(frame.word.try_into().ok()?);
        mailbox.spent = spent.filter(|&spent| spent >= mailbox.unacknowledged)?;
        let records = count_records(pool.bytes(frame.body))?;
        if records == 0 {
            return Some(());
        } else if mailbox.held_frames + mailbox.owed >= capacity {
            return None;
        }
        let id = pool.keep(&mut frame.body)?;
        let held = pool.frame_mut(id)?;
        (held.word, held.target) = (records, 0);
        pool.push(&mut mailbox.held, id);
        mailbox.held_frames += 1;
        self.mailboxes.occupied.push(peer);
        Some(())
    }
}
