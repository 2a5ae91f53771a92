//! Takes, finds and frees the slots of peers.

use core::mem::discriminant;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::lifecycle::{Departure, Input, Phase};
use super::receiver::{Owed, Receiver};
use super::secret::Purpose;
use super::{Label, Notice, PeerId, PeerSlot, Peers};
use crate::storage::{Memory, NONE, bucket_of};
use crate::wire::Kind;
use crate::{Address, Error, Instant};

/// The live peers whose addresses hash alike.
#[derive(Clone, Copy, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Bucket {
    head: u32,
    /// Cookies cover this count, so each is good for one admission.
    pub(super) admissions: u32,
}

impl Bucket {
    pub(super) const EMPTY: Self = Self { head: NONE, admissions: 0 };
}

impl<M: Memory> Peers<'_, M> {
    fn bucket_index(&self, address: &Address) -> usize {
        let path = Address { via: 0, ..*address };
        bucket_of(self.secret.derive(Purpose::Bucket, &[path.as_bytes()]), self.buckets.len())
    }

    pub(super) fn bucket(&mut self, address: &Address) -> Option<&mut Bucket> {
        self.buckets.get_mut(self.bucket_index(address))
    }

    /// The live peer at `address`.
    pub(crate) fn find(&self, address: &Address) -> Option<u32> {
        let mut index = self.buckets.get(self.bucket_index(address))?.head;
        loop {
            let slot = self.slot(index)?;
            if slot.address.matches(address) {
                return Some(index);
            }
            index = slot.next;
        }
    }

    #[inline]
    pub(crate) fn id(&self, index: u32) -> Option<PeerId> {
        Some(PeerId { index, generation: self.slot(index)?.generation })
    }

    #[inline]
    pub(crate) fn resolve(&self, peer: PeerId) -> Result<&PeerSlot, Error> {
        self.slot(peer.index)
            .filter(|slot| slot.generation == peer.generation && !matches!(slot.phase, Phase::Free))
            .ok_or(Error::StaleHandle)
    }

    /// The peer at `address`, which is greeted if it is new.
    pub(crate) fn dial(&mut self, address: &Address) -> Result<u32, Error> {
        let index = self.find(address).or_else(|| self.occupy(address));
        let index = index.ok_or(Error::TooManyPeers)?;
        match self.apply(index, Input::Dial) {
            Some(Phase::Ending) => Err(Error::Peer(Departure::Released)),
            _ => Ok(index),
        }
    }

    /// Takes a slot for `address`. The caller must move it out of [`Phase::Free`].
    pub(super) fn occupy(&mut self, address: &Address) -> Option<u32> {
        if self.free.is_empty() {
            self.evict()?;
        }
        let index = self.free.head;
        let (generation, next_free) = self.slot(index).map(|it| (it.generation, it.next))?;
        self.free.head = next_free;
        let next = core::mem::replace(&mut self.bucket(address)?.head, index);
        let slot = self.slots.get_mut(index as usize)?.clear();
        (slot.generation, slot.next) = (generation, next);
        (slot.address, slot.heard_at) = (*address, self.now);
        self.counters.by_peer.get_mut(index as usize).into_iter().for_each(FromZeros::zero);
        self.live += 1;
        self.timers.arm(index, self.now + self.timing.keepalive());
        Some(index)
    }

    fn evict(&mut self) -> Option<()> {
        loop {
            let index = self.unconfirmed.pop()?;
            if matches!(self.slot(index)?.phase, Phase::Unconfirmed) {
                return self.apply(index, Input::Release).map(drop);
            }
        }
    }

    pub(crate) fn depart(&mut self, index: u32, cause: Departure) -> Option<()> {
        // Once all before its END is acknowledged, a released peer's fate no longer matters.
        let is_done = self.slot(index)?.sender.is_at_end(&self.pool);
        self.apply(index, Input::Depart(if is_done { Departure::Released } else { cause }));
        Some(())
    }

    pub(crate) fn release(&mut self, index: u32) {
        self.apply(index, Input::Release);
    }

    /// Steps a peer's lifecycle, and does what the new phase calls for.
    #[cold]
    pub(super) fn apply(&mut self, index: u32, input: Input) -> Option<Phase> {
        let slot = self.slots.get_mut(index as usize)?;
        let phase = slot.phase.step(input);
        if discriminant(&core::mem::replace(&mut slot.phase, phase)) == discriminant(&phase) {
            return Some(phase);
        }
        match phase {
            Phase::Dialing => {
                slot.sender.call_due = true;
                self.ready.push(index);
            }
            Phase::Unconfirmed => self.unconfirmed.push(index),
            Phase::Open => {
                (slot.sender.backoff, slot.resend_at) = (0, Instant::NEVER);
                slot.sender.call_due = slot.sender.pinging;
                self.ready.push(index);
                self.notify(index, Notice::Joined);
            }
            Phase::Ending => self.send_bare(index, Label::new(Kind::END, 0, 0))?,
            Phase::Gone(_) => {
                self.strip(index);
                self.fallen = index;
                self.notify(index, Notice::Departed);
            }
            Phase::Free => {
                self.strip(index);
                self.recycle(index);
            }
        }
        Some(phase)
    }

    /// Returns a peer's frames to the pool, and its address to whoever comes next.
    fn strip(&mut self, index: u32) -> Option<()> {
        let slot = self.slots.get_mut(index as usize)?;
        self.pool.release_all(&mut slot.sender.queue);
        self.pool.release_all(&mut slot.receiver.early);
        self.spare.free += u32::from(slot.receiver.early_count);
        self.spare.replies += u32::from(slot.receiver.replies);
        slot.receiver =
            Receiver { early_count: 0, owed: Owed::Nothing, replies: 0, ..slot.receiver };
        self.live -= 1;

        let (address, next) = (slot.address, slot.next);
        let bucket = self.bucket(&address)?;
        let mut before = bucket.head;
        if before == index {
            bucket.head = next;
            return Some(());
        }
        loop {
            let link = &mut self.slots.get_mut(before as usize)?.next;
            if *link == index {
                *link = next;
                return Some(());
            }
            before = *link;
        }
    }

    /// The peer that has gone since the last call, if any. No operation loses more than one.
    #[inline]
    pub(crate) fn take_fallen(&mut self) -> Option<(u32, Departure)> {
        let Phase::Gone(cause) = self.slot(self.fallen)?.phase else { return None };
        Some((core::mem::replace(&mut self.fallen, NONE), cause))
    }

    /// Frees the slot of a peer that is gone, if the application has had the notice.
    #[inline]
    pub(crate) fn forget(&mut self, index: u32) -> bool {
        self.slot(index).is_some_and(|it| matches!(it.phase, Phase::Gone(_)) && it.notices == 0)
            && self.recycle(index).is_some()
    }

    fn recycle(&mut self, index: u32) -> Option<()> {
        let slot = self.slots.get_mut(index as usize)?;
        (slot.phase, slot.next) = (Phase::Free, NONE);
        slot.generation = slot.generation.wrapping_add(1);
        if self.free.is_empty() {
            self.free.head = index;
        } else {
            self.slots.get_mut(self.free.tail as usize)?.next = index;
        }
        self.free.tail = index;
        Some(())
    }
}
