//! The budget for answers that belong to no connection: refusals, and disconnections of strays.

use super::Connections;
use crate::base::config::Config;
use crate::base::counters::Discard;
use crate::base::index::PeerIndex;
use crate::peer::{Intake, Outbound, PeerMut};
use crate::storage::arena::Arena;
use crate::storage::memory::Memory;
use crate::storage::table::Table;

#[derive(Hash)]
pub(super) struct Replies<'a> {
    /// For each peer, how many are queued and not acknowledged.
    queued: Table<'a, PeerIndex, u16>,
    /// How many more can be queued, for all peers together.
    free: u32,
    /// The most for one peer.
    share: u16,
}

impl<'a> Replies<'a> {
    /// How many can be queued in all.
    ///
    /// An end that has no room to refuse a `REQUEST` leaves it unacknowledged. If both ends did, each
    /// one's refusals would be stuck behind its own requests, and neither would get room back. So
    /// there is room for more refusals than a peer of the same size can have requests.
    pub(super) const fn capacity(config: &Config) -> u32 {
        config.streams.saturating_mul(4).saturating_add(config.reorder_buffers).saturating_add(8)
    }

    pub(super) const fn size(config: &Config) -> u64 {
        Arena::size::<u16>(config.peers as u64)
    }

    pub(super) fn new(config: &Config, arena: &mut Arena<'a>) -> Self {
        let free = Self::capacity(config);
        let share = u16::try_from(free / 2).unwrap_or(u16::MAX);
        Self { queued: arena.filled(config.peers, 0), free, share }
    }

    /// Queues a reply. If other peers have drawn all that there is room for, this one goes without,
    /// and so meets its own deadline instead.
    pub(super) fn send<M: Memory>(
        &mut self,
        peer: &mut PeerMut<'_, '_, M>,
        reply: Outbound,
    ) -> Result<(), Discard> {
        let queued = &mut self.queued[peer.index()];
        if self.free == 0 || *queued >= self.share {
            return Err(Discard::NoBuffer);
        }
        *queued += 1;
        self.free -= 1;
        peer.send_bare(reply);
        Ok(())
    }
}

impl Connections<'_> {
    /// A `REQUEST` is taken only while there is room to refuse it. Until then its sender repeats it.
    pub(crate) fn request_intake(&self, peer: PeerIndex) -> Intake {
        if self.replies.queued[peer] < self.replies.share {
            Intake::OnlyNow
        } else {
            Intake::Refused
        }
    }

    /// Takes the acknowledgement of one reply.
    pub(crate) fn handle_reply_acked(&mut self, peer: PeerIndex) {
        self.replies.queued[peer] -= 1;
        self.replies.free += 1;
    }

    /// Takes back the room of the replies to a peer that has gone.
    pub(crate) fn handle_peer_closed(&mut self, peer: PeerIndex) {
        self.replies.free += u32::from(core::mem::take(&mut self.replies.queued[peer]));
    }
}
