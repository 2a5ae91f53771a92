//! A host's list of endpoints, for clients that know a name and no port.
//!
//! The directory knows ports and magics, and no names. A client asks each listed port in turn,
//! quoting its magic, until one has the name. Endpoints repeat their registration, so entries of
//! dead ones expire and a restarted directory refills.

use zerocopy::{FromZeros, IntoBytes};

use super::retry::{Retry, RetryTimer};
use crate::base::bytes::copy;
use crate::base::cause::{Denial, Departure, Failure, Refusal};
use crate::base::counters::Discard;
use crate::base::time::{Duration, Instant};
use crate::wire::{Entry, Kind, Listing, Packet, Preamble, VERSION};

/// The UDP port where a directory is, unless it has been given another.
pub const PORT: u16 = 18_517;

/// How often an endpoint repeats its [`registration`].
pub const HEARTBEAT: Duration = Duration::from_millis(500);

/// How long an entry outlives its last registration.
pub const LIFETIME: Duration = Duration::from_secs(3);

/// The entries in one answer: as many as fit in the smallest datagram.
const PAGE: usize = 40;

/// A packet with room for a page of entries.
type Page = [u8; size_of::<Listing>() + PAGE * size_of::<Entry>()];

fn listing(kind: Kind, nonce: u64, after: u16) -> Listing {
    Listing { preamble: Preamble::new(kind), nonce: nonce.into(), after: after.into() }
}

/// The datagram that lists an endpoint with [this magic](crate::Endpoint::magic) at `port`. A
/// magic of zero removes the entry.
pub fn registration(port: u16, magic: u32) -> [u8; size_of::<Listing>() + size_of::<Entry>()] {
    let mut packet = [0; _];
    let (head, tail) = packet.split_at_mut_checked(size_of::<Listing>()).unwrap_or_default();
    copy(head, listing(Kind::REGISTER, 0, 0).as_bytes());
    copy(tail, Entry { port: port.into(), magic: magic.into() }.as_bytes());
    packet
}

/// Room for one endpoint in a [`Directory`].
#[derive(Clone, Copy, Debug, Default)]
pub struct DirectorySlot {
    port: u16,
    magic: u32,
    expires_at: Instant,
}

/// The directory's side. It has no timer: expired entries are skipped, and reused.
pub struct Directory<'a> {
    /// The first `len` are in use, by rising port.
    slots: &'a mut [DirectorySlot],
    len: usize,
    reply: Page,
}

impl<'a> Directory<'a> {
    /// An empty directory with room for as many endpoints as there are slots.
    pub fn new(slots: &'a mut [DirectorySlot]) -> Self {
        Self { slots, len: 0, reply: [0; _] }
    }

    /// Takes any datagram, and returns the reply, which is never longer. Only a sender that
    /// `is_local` to this host may register.
    pub fn handle_datagram(
        &mut self,
        now: Instant,
        is_local: bool,
        datagram: &[u8],
    ) -> Result<Option<&[u8]>, Discard> {
        let Packet::Listing(head, entries) = Packet::parse(datagram)? else {
            return Err(Discard::UnknownKind);
        };
        match (head.preamble.kind, entries) {
            _ if head.preamble.version != VERSION => Err(Discard::Version),
            (Kind::REGISTER, _) if !is_local => Err(Discard::Stranger),
            (Kind::REGISTER, [entry, ..]) => self.register(now, entry).map(|()| None),
            (Kind::LIST, [_, ..]) => Ok(self.list(now, head, entries.len())),
            _ => Err(Discard::Malformed),
        }
    }

    fn register(&mut self, now: Instant, entry: &Entry) -> Result<(), Discard> {
        let (port, magic) = (entry.port.get(), entry.magic.get());
        let expires_at = if magic == 0 { now } else { now + LIFETIME };
        let mut carried = DirectorySlot { port, magic, expires_at };
        let used = self.slots.get_mut(..self.len).unwrap_or_default();
        if let Ok(position) = used.binary_search_by_key(&port, |slot| slot.port)
            && let Some(slot) = used.get_mut(position)
        {
            *slot = carried;
            return Ok(());
        }
        if self.len == self.slots.len() {
            self.remove_expired(now);
        }
        let grown = self.slots.get_mut(..self.len + 1).and_then(<[_]>::split_last_mut);
        let (last, used) = grown.ok_or(Discard::TableFull)?;
        // Each entry above the new one moves up a place.
        for slot in used.iter_mut().filter(|slot| slot.port > port) {
            core::mem::swap(slot, &mut carried);
        }
        *last = carried;
        self.len += 1;
        Ok(())
    }

    fn remove_expired(&mut self, now: Instant) {
        for position in 0..core::mem::take(&mut self.len) {
            if let Some(&live) = self.slots.get(position).filter(|slot| slot.expires_at > now)
                && let Some(place) = self.slots.get_mut(self.len)
            {
                *place = live;
                self.len += 1;
            }
        }
    }

    fn list(&mut self, now: Instant, question: &Listing, room: usize) -> Option<&[u8]> {
        let after = question.after.get();
        let mut length =
            copy(&mut self.reply, listing(Kind::LISTING, question.nonce.get(), after).as_bytes());
        let listed =
            self.slots.get(..self.len)?.iter().filter(|it| it.port > after && it.expires_at > now);
        for slot in listed.take(room.min(PAGE)) {
            let entry = Entry { port: slot.port.into(), magic: slot.magic.into() };
            length += copy(self.reply.get_mut(length..)?, entry.as_bytes());
        }
        self.reply.get(..length)
    }
}

/// What a [`Walk`] needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Step<'w> {
    /// Send this to the directory.
    Send(&'w [u8]),
    /// Wait for a datagram from it, until this instant.
    Wait(Instant),
    /// Attempt a connection there. If it fails and the walk [goes on](Walk::goes_on_after), poll
    /// again.
    Try {
        /// The endpoint's port.
        port: u16,
        /// The magic to quote.
        magic: u32,
    },
    /// No listed endpoint has the name.
    Exhausted,
    /// The directory did not answer in time.
    Unanswered,
}

/// The client's side: fetches the list a page at a time, and gives the ports in rising order.
#[derive(Clone, Debug)]
#[doc(alias = "lookup")]
pub struct Walk {
    retry: RetryTimer,
    nonce: u64,
    /// The last port given.
    after: u16,
    /// The rest of the page, highest port first.
    entries: heapless::Vec<Entry, PAGE>,
    is_last_page: bool,
    question: Page,
}

impl Walk {
    /// Starts a walk. The `nonce` must be random.
    pub fn new(now: Instant, timeout: Duration, nonce: u64) -> Self {
        let (retry, entries) = (RetryTimer::new(now, timeout), heapless::Vec::new());
        Self { retry, nonce, after: 0, entries, is_last_page: false, question: Page::new_zeroed() }
    }

    /// What to do now.
    pub fn poll(&mut self, now: Instant) -> Step<'_> {
        while let Some(entry) = self.entries.pop() {
            // A page that is out of order must not turn the walk back.
            if entry.port.get() > self.after {
                self.after = entry.port.get();
                return Step::Try { port: self.after, magic: entry.magic.get() };
            }
        }
        if self.is_last_page {
            return Step::Exhausted;
        }
        match self.retry.poll(now) {
            Retry::GiveUp => Step::Unanswered,
            Retry::Wait => Step::Wait(self.retry.next_deadline()),
            Retry::Ask => {
                copy(&mut self.question, listing(Kind::LIST, self.nonce, self.after).as_bytes());
                Step::Send(&self.question)
            }
        }
    }

    /// Takes a datagram from the directory. A copy of an earlier page is ignored.
    pub fn handle_datagram(&mut self, datagram: &[u8]) {
        if let Ok(Packet::Listing(head, entries)) = Packet::parse(datagram)
            && *head == listing(Kind::LISTING, self.nonce, self.after)
            && self.entries.is_empty()
            && entries.len() <= PAGE
        {
            for entry in entries.iter().rev().filter(|entry| entry.port.get() > self.after) {
                let _always_fits = self.entries.push(*entry);
            }
            self.is_last_page = self.entries.len() < PAGE;
            self.retry.restart();
        }
    }

    /// Whether an attempt's failure says only that the name is not at that port. An endpoint that
    /// would not admit this one, or does not answer, must not hide the others.
    pub fn goes_on_after(failure: Failure) -> bool {
        match failure {
            Failure::Peer(Departure::Denied(denial)) => denial != Denial::Other,
            Failure::Refused(reason) => reason == Refusal::NoMatch,
            Failure::Peer(_) => true,
            _ => false,
        }
    }
}
