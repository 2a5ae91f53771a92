//! Keeps the clients' contributions, and joins them into replies.
//!
//! A step is a label or the final DONE. A client is past a step once it has sent that step or a
//! later one. A step is released, and its reply fixed, once every client is past it.

use zerocopy::network_endian::U32;

use crate::impi::stream::{Span, Window};
use crate::impi::wire::{self, CollReply, Header};
use crate::impi::{Label, MAX_CLIENTS, MAX_PAYLOAD, Ranks, Stage};

const STEPS: usize = Label::COUNT + 1;
const REPLY_FIELDS: u32 = size_of::<CollReply>() as u32;

/// One label's contributions.
#[derive(Clone, Copy, Default)]
struct Column {
    mask: Ranks,
    parts: [Span; MAX_CLIENTS as usize],
    /// Bytes in the finished contributions.
    len: u32,
    /// Bytes in all the contributions, those still arriving included.
    reserved: u32,
}

pub(super) struct Relay<'a> {
    storage: &'a mut [u8],
    last_reserved: Span,
    clients: Ranks,
    columns: [Column; Label::COUNT],
    /// For each step, the clients that are past it.
    past: [Ranks; STEPS],
    released: usize,
}

impl<'a> Relay<'a> {
    pub(super) fn new(clients: Ranks, storage: &'a mut [u8]) -> Self {
        Self {
            storage,
            last_reserved: Span::default(),
            clients,
            columns: Default::default(),
            past: Default::default(),
            released: 0,
        }
    }

    /// Whether a contribution would count: the first value stands, and a late one is dropped.
    pub(super) fn wants(&self, rank: u32, label: Label) -> bool {
        let has_value = |column: &Column| column.mask.contains(rank);
        label as usize >= self.released
            && !self.columns.get(label as usize).is_some_and(has_value)
            && !self.past.last().is_some_and(|done| done.contains(rank))
    }

    pub(super) fn reserve(&mut self, label: Label, len: u32) -> Option<Span> {
        let span = self.last_reserved.next(len, self.storage.len())?;
        let column = self.columns.get_mut(label as usize)?;
        let total = column.reserved.checked_add(len)?;
        if total > MAX_PAYLOAD - REPLY_FIELDS {
            return None;
        }
        column.reserved = total;
        self.last_reserved = span;
        Some(span)
    }

    pub(super) fn fill(&mut self, unwritten: &mut Span, data: &[u8]) {
        unwritten.fill(self.storage, data);
    }

    /// Adds a contribution whose last byte has arrived.
    pub(super) fn commit(&mut self, rank: u32, label: Label, span: Span) {
        // A label sent out of order may have been released while it arrived.
        if self.wants(rank, label)
            && let Some(column) = self.columns.get_mut(label as usize)
            && let Some(part) = column.parts.get_mut(rank as usize)
        {
            *part = span;
            column.mask.insert(rank);
            column.len += span.of(self.storage).len() as u32;
            self.pass(rank, label as usize + 1);
        }
    }

    pub(super) fn commit_done(&mut self, rank: u32) {
        self.pass(rank, STEPS);
    }

    fn pass(&mut self, rank: u32, steps: usize) {
        self.past.iter_mut().take(steps).for_each(|past| past.insert(rank));
        self.released = self.past.iter().take_while(|past| **past == self.clients).count();
    }

    /// The first unreleased step and the clients that hold it up. `None` once DONE is released.
    pub(super) fn awaited(&self) -> Option<(Stage, Ranks)> {
        let late = self.clients.without(*self.past.get(self.released)?);
        let stage = Label::ALL.get(self.released).map_or(Stage::Done, |label| Stage::Label(*label));
        Some((stage, late))
    }

    pub(super) fn released(&self) -> usize {
        self.released
    }

    /// Replays the released replies, which are the same for every client.
    pub(super) fn replay(&self, window: &mut Window<'_>) {
        for (label, column) in Label::ALL.iter().zip(&self.columns).take(self.released) {
            let (label, mask) = (U32::new(label.number()), U32::new(column.mask.0));
            window.put(&Header::new(wire::COLL, REPLY_FIELDS + column.len));
            window.put(&CollReply { label, mask });
            for part in &column.parts {
                window.put(part.of(self.storage));
            }
        }
        if self.released == STEPS {
            window.put(&Header::new(wire::DONE, 0));
        }
    }
}
