//! The bulk data that waits for each peer: a lane of frames for each stream, served in turn.

use crate::base::config::Config;
use crate::base::index::{FrameIndex, PeerIndex, StreamIndex};
use crate::storage::arena::Arena;
use crate::storage::chains::Chains;
use crate::storage::frame::FrameList;
use crate::storage::pool::Pool;
use crate::storage::table::Table;

#[derive(Hash)]
pub(super) struct Lanes<'a> {
    frames: Table<'a, StreamIndex, FrameList>,
    /// Each peer's lanes that have frames, with the one whose turn it is in front.
    by_peer: Chains<'a, PeerIndex, StreamIndex>,
}

impl<'a> Lanes<'a> {
    pub(super) const fn size(config: &Config) -> u64 {
        let lanes = config.stream_slots();
        Arena::size::<FrameList>(lanes)
            + Chains::<PeerIndex, StreamIndex>::size(config.peers as u64, lanes)
    }

    // Inlined, its parts would each take room on the stack while the endpoint is made.
    #[inline(never)]
    pub(super) fn new(config: &Config, arena: &mut Arena<'a>) -> Self {
        let lanes = config.stream_slots() as u32;
        Self {
            frames: arena.filled(lanes, FrameList::EMPTY),
            by_peer: Chains::new(arena, config.peers, lanes),
        }
    }

    #[inline]
    pub(super) fn is_empty(&self, lane: StreamIndex) -> bool {
        self.frames[lane].is_empty()
    }

    #[inline]
    pub(super) fn push<M>(
        &mut self,
        pool: &mut Pool<'_, M>,
        peer: PeerIndex,
        lane: StreamIndex,
        id: FrameIndex,
    ) {
        if self.is_empty(lane) {
            self.by_peer.push_back(peer, lane);
        }
        pool.push_back(&mut self.frames[lane], id);
    }

    /// Moves up to `most` frames, and at least one, from the lane whose turn it is to the back of
    /// `queue`. It says how many, and whether the lane has any left.
    pub(super) fn take<M>(
        &mut self,
        pool: &mut Pool<'_, M>,
        peer: PeerIndex,
        most: u32,
        queue: &mut FrameList,
    ) -> Option<(u32, bool)> {
        let lane = self.by_peer.first(peer)?;
        let frames = &mut self.frames[lane];
        let (mut last, mut count) = (frames.first()?, 1);
        while count < most
            && let Some(next) = pool[last].next.get()
        {
            (last, count) = (next, count + 1);
        }
        let taken = pool.split_after(frames, last);
        pool.concatenate(queue, taken);
        let has_more = !frames.is_empty();
        if !has_more {
            self.by_peer.remove(peer, lane);
        }
        Some((count, has_more))
    }

    /// Whether the peer has one lane, with fewer than `count` frames.
    pub(super) fn has_fewer<M>(&self, pool: &Pool<'_, M>, peer: PeerIndex, count: usize) -> bool {
        let mut lanes = self.by_peer.iter(peer);
        let (Some(lane), None) = (lanes.next(), lanes.next()) else { return false };
        pool.iter(&self.frames[lane]).take(count).count() < count
    }

    /// Gives the turn to the peer's next lane.
    pub(super) fn rotate(&mut self, peer: PeerIndex) {
        self.by_peer.rotate(peer);
    }

    #[inline]
    pub(super) fn has_any(&self, peer: PeerIndex) -> bool {
        self.by_peer.first(peer).is_some()
    }
}
