//! Takes, finds and frees the slots of connections.

use super::listener::Listener;
use super::{ConnectionId, ListenerId, Name, Side, State};
use crate::socket::{Settings, Socket};
use crate::storage::pool::List;
use crate::storage::queue::Queue;
use crate::storage::timers::Timers;
use crate::storage::{Carver, NONE};
use crate::{Address, Config, Error, Instant};

/// What a slot is used for. Each use has its own share of the table, so that large messages in one
/// direction cannot take the slots that the other direction needs to make progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    Stream,
    Sending,
    Receiving,
}

/// Room for one connection or one large message.
#[derive(Clone, Hash)]
// The fields in use most come first, where Thumb code reaches them with short instructions.
#[repr(C)]
pub struct ConnectionSlot {
    pub(crate) state: State,
    /// `None` while the slot is free.
    pub(crate) purpose: Option<Purpose>,
    pub(super) generation: u32,
    /// The application has a handle, or is about to be given one.
    pub(super) is_held: bool,
    pub(super) is_peer_to_peer: bool,
    /// [`NONE`] once the peer is gone.
    pub(crate) peer: u32,
    /// Its neighbours among that peer's connections. `next` also links the free slots.
    pub(super) previous: u32,
    pub(super) next: u32,
    /// Frames queued and not acknowledged. Their buffers are this slot's share of the pool, so it
    /// is not free until there are none.
    pub(super) unacknowledged: u32,
    pub(crate) remote_reference: u32,
    pub(super) deadline: Instant,
    /// Whose backlog an offer is in.
    pub(super) listener: Option<ListenerId>,
    /// The application has not been told of this offer.
    pub(super) is_new: bool,

    pub(super) socket: Socket,
    /// Zero unless the stream has been connected and runs in frames.
    pub(super) frame_size: u16,
    pub(super) read_offset: u16,
    /// The buffer being written, or [`NONE`].
    pub(super) open: u32,
    pub(super) unread: List,
    /// A large message's length, and how much of it has been moved.
    pub(crate) size: u64,
    pub(crate) moved: u64,

    pub(super) address: Address,
    pub(super) magic: u32,
    pub(super) name: Name,
    pub(super) remote_name: Name,
    pub(crate) local: Side,
    pub(crate) remote: Side,
}

const UNSET: Settings = Settings::new(1, 1, 1);

impl ConnectionSlot {
    /// A slot to fill storage with.
    pub const EMPTY: Self = Self::empty();

    /// As a function it takes less flash than a copy of the constant.
    const fn empty() -> Self {
        Self {
            state: State::Unlinked,
            purpose: None,
            generation: 0,
            is_held: false,
            is_peer_to_peer: false,
            peer: NONE,
            previous: NONE,
            next: NONE,
            unacknowledged: 0,
            remote_reference: 0,
            deadline: Instant::NEVER,
            listener: None,
            is_new: false,
            address: Address { host: [0; 16], port: 0, link: 0, via: 0 },
            magic: 0,
            name: Name::EMPTY,
            remote_name: Name::EMPTY,
            local: Side::framed(UNSET),
            remote: Side::framed(UNSET),
            socket: Socket::new(&UNSET),
            frame_size: 0,
            read_offset: 0,
            open: NONE,
            unread: List::EMPTY,
            size: 0,
            moved: 0,
        }
    }
}

impl Default for ConnectionSlot {
    fn default() -> Self {
        Self::EMPTY
    }
}

#[derive(Hash)]
pub(crate) struct Connections<'a> {
    slots: &'a mut [ConnectionSlot],
    /// For each peer, its first connection.
    by_peer: &'a mut [u32],
    pub(super) listeners: &'a mut [Listener],
    pub(super) timers: Timers<'a>,
    pub(super) changed: Queue<'a>,
    free: u32,
    /// The slots left for each purpose.
    shares: [u32; 3],
    /// The slots that the application holds, for each purpose. The rest free themselves.
    pub(super) held: [u32; 3],
    /// A reference is the slot's index in this many bits, under the generation.
    index_bits: u32,
    index_mask: u32,
}

impl<'a> Connections<'a> {
    pub(crate) const fn table_size(connections: u64, peers: u64, listeners: u64) -> u64 {
        Carver::size::<u32>(peers)
            + Carver::size::<Listener>(listeners)
            + Timers::size(connections)
            + Queue::size(connections)
    }

    pub(crate) fn new(
        config: &Config,
        slots: &'a mut [ConnectionSlot],
        carver: &mut Carver<'a>,
    ) -> Self {
        let count = config.connections() as u32;
        for (slot, next) in slots.iter_mut().zip(1..) {
            slot.clear();
            slot.next = next;
        }
        let index_bits = u32::BITS - count.saturating_sub(1).leading_zeros();
        Self {
            slots,
            by_peer: carver.fill(config.peers, NONE),
            listeners: carver.fill(config.listeners, Listener::VACANT),
            timers: Timers::new(carver, count),
            changed: Queue::new(carver, count),
            free: 0,
            shares: [config.streams, config.transfers, config.transfers],
            held: [0; 3],
            index_bits,
            index_mask: !u32::MAX.wrapping_shl(index_bits),
        }
    }

    #[inline]
    pub(crate) fn slot(&self, index: u32) -> Option<&ConnectionSlot> {
        self.slots.get(index as usize)
    }

    #[inline]
    pub(crate) fn slot_mut(&mut self, index: u32) -> Option<&mut ConnectionSlot> {
        self.slots.get_mut(index as usize)
    }

    #[inline]
    pub(crate) fn id(&self, index: u32) -> Option<ConnectionId> {
        Some(ConnectionId { index, generation: self.slot(index)?.generation })
    }

    #[inline]
    pub(crate) fn resolve(&self, id: ConnectionId) -> Result<&ConnectionSlot, Error> {
        self.slot(id.index).filter(|slot| slot.is_named_by(id)).ok_or(Error::StaleHandle)
    }

    #[inline]
    pub(crate) fn resolve_mut(&mut self, id: ConnectionId) -> Result<&mut ConnectionSlot, Error> {
        self.slot_mut(id.index).filter(|slot| slot.is_named_by(id)).ok_or(Error::StaleHandle)
    }

    /// What the other end calls this connection.
    #[inline]
    pub(crate) fn reference(&self, index: u32) -> u32 {
        self.slot(index).map_or(0, |slot| slot.generation.wrapping_shl(self.index_bits) | index)
    }

    pub(super) fn index_in(&self, reference: u32) -> u32 {
        reference & self.index_mask
    }

    /// The connection that `peer` means by `reference`. No other peer can name it.
    #[cfg_attr(feature = "express", inline)]
    #[cfg_attr(not(feature = "express"), inline(never))]
    pub(super) fn target(&self, peer: u32, reference: u32) -> Option<u32> {
        let index = self.index_in(reference);
        (self.slot(index)?.peer == peer && self.reference(index) == reference).then_some(index)
    }

    /// The connections with `peer`, newest first.
    pub(super) fn of_peer(&self, peer: u32) -> impl Iterator<Item = (u32, &ConnectionSlot)> {
        let entry = |index: u32| Some((index, self.slot(index)?));
        let first = self.by_peer.get(peer as usize).and_then(|&index| entry(index));
        core::iter::successors(first, move |(_, slot)| entry(slot.next))
    }

    pub(crate) fn has_room(&self, purpose: Purpose) -> bool {
        self.shares.get(purpose as usize).is_some_and(|&share| share > 0)
    }

    pub(crate) fn held(&self, purpose: Purpose) -> u32 {
        self.held.get(purpose as usize).copied().unwrap_or(0)
    }

    /// The slots in use.
    pub(crate) fn count(&self) -> usize {
        self.slots.len() - self.shares.iter().sum::<u32>() as usize
    }

    pub(crate) fn occupy(&mut self, purpose: Purpose) -> Option<(u32, &mut ConnectionSlot)> {
        let share = self.shares.get_mut(purpose as usize).filter(|share| **share > 0)?;
        let index = self.free;
        let slot = self.slots.get_mut(index as usize)?;
        (*share, self.free) = (*share - 1, slot.next);
        *self.held.get_mut(purpose as usize)? += 1;
        let generation = slot.generation;
        slot.clear();
        (slot.generation, slot.purpose, slot.is_held) = (generation, Some(purpose), true);
        Some((index, slot))
    }

    /// Frees a slot if neither the application nor the peer layer still needs it.
    #[inline]
    pub(super) fn reap(&mut self, index: u32) -> Option<()> {
        let slot = self.slot_mut(index).filter(|it| !it.is_held && it.unacknowledged == 0)?;
        let purpose = slot.purpose.take()?;
        slot.generation = slot.generation.wrapping_add(1);
        self.detach(index);
        self.slot_mut(index)?.next = core::mem::replace(&mut self.free, index);
        *self.shares.get_mut(purpose as usize)? += 1;
        Some(())
    }

    pub(crate) fn attach(&mut self, index: u32, peer: u32) -> Option<()> {
        let next = core::mem::replace(self.by_peer.get_mut(peer as usize)?, index);
        let slot = self.slot_mut(index)?;
        (slot.peer, slot.previous, slot.next) = (peer, NONE, next);
        self.slot_mut(next)?.previous = index;
        Some(())
    }

    pub(super) fn detach(&mut self, index: u32) -> Option<()> {
        let slot = self.slot_mut(index).filter(|slot| slot.peer != NONE)?;
        let (peer, previous, next) = (slot.peer, slot.previous, slot.next);
        slot.peer = NONE;
        match self.slot_mut(previous) {
            Some(before) => before.next = next,
            None => *self.by_peer.get_mut(peer as usize)? = next,
        }
        self.slot_mut(next)?.previous = previous;
        Some(())
    }

    #[inline]
    pub(crate) fn next_deadline(&self) -> Instant {
        self.timers.earliest()
    }
}

impl ConnectionSlot {
    #[inline(never)]
    fn clear(&mut self) {
        *self = Self::empty();
    }

    #[inline]
    fn is_named_by(&self, id: ConnectionId) -> bool {
        self.is_held && self.generation == id.generation
    }
}
