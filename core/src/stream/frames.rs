//! `STREAM` frames: how they leave, arrive and are acknowledged. See "Streams" in docs/wire.md.

use super::slot::ConnectionSlot;
use super::table::Streams;
use crate::base::broken_invariant;
use crate::base::cause::Violation;
use crate::base::index::{FrameIndex, Link, StreamIndex, TableIndex};
use crate::base::settings::Reliability;
use crate::peer::{AckedFrames, Inbound, Outbound, PeerMut};
use crate::socket::{Post, Receipt};
use crate::storage::frame::{Owner, Urgency};
use crate::storage::memory::Memory;
use crate::wire::Kind;

/// Why a `STREAM` frame was not taken.
pub(crate) enum Rejected {
    /// It names no running stream.
    Stale,
    /// It breaks the rules of this stream, whose owner must end it.
    Violation(StreamIndex, Violation),
}

/// What a stream attaches to each frame that it sends, its signals included.
#[inline]
pub(super) fn owner(index: StreamIndex) -> Owner {
    Owner(index.get())
}

impl Streams<'_> {
    #[inline]
    pub(crate) fn handle_frame<M: Memory>(
        &mut self,
        peer: &mut PeerMut<'_, '_, M>,
        frame: &mut Inbound<'_>,
    ) -> Result<(), Rejected> {
        let index = self.target(peer.index(), frame.target).ok_or(Rejected::Stale)?;
        let slot = &mut self.slots[index];
        if !slot.is_running() {
            return Err(Rejected::Stale);
        }
        slot.take_frame(peer, frame).map_err(|violation| Rejected::Violation(index, violation))?;
        if slot.is_flush_deferred && !slot.socket.is_backlogged() {
            slot.flush_deferred(peer, index);
        }
        if slot.socket.has_control() {
            slot.send_control(peer, index);
        }
        self.changed.push(index);
        Ok(())
    }

    /// Takes the acknowledgement of a stream's frames, or of its signals.
    #[inline]
    pub(crate) fn handle_acked<M: Memory>(
        &mut self,
        peer: &mut PeerMut<'_, '_, M>,
        frames: AckedFrames,
    ) {
        let index = StreamIndex::new(frames.owner.0);
        let slot = &mut self.slots[index];
        if frames.kind == Kind::STREAM {
            let data = if frames.has_body { frames.count as u16 } else { 0 };
            match slot.socket.handle_sent(Receipt { data, control: !frames.has_body }) {
                Ok(socket) => slot.socket = socket,
                Err(_) => broken_invariant("a frame that was never posted is acknowledged"),
            }
            // Credit may have been waiting for the place of the frame that returned the last.
            if !frames.has_body && slot.socket.has_control() {
                slot.send_control(peer, index);
            }
        }
        slot.unacked -= frames.count;
        if slot.is_held {
            self.changed.push(index);
        } else {
            self.free_if_done(index);
        }
    }
}

impl ConnectionSlot {
    /// Sends a frame of data, whose credit is in hand.
    #[cfg_attr(feature = "express", inline(always))]
    pub(super) fn send_data<M: Memory>(
        &mut self,
        peer: &mut PeerMut<'_, '_, M>,
        index: StreamIndex,
        id: FrameIndex,
    ) {
        let Some((socket, post)) = self.socket.post_data() else {
            return broken_invariant("a frame was written without credit");
        };
        self.socket = socket;
        self.unacked += 1;
        peer.send(id, self.outbound(index, post));
    }

    /// Sends the credit, FIN or DONE that is due, if the stream is running.
    #[cold]
    pub(super) fn send_control<M: Memory>(
        &mut self,
        peer: &mut PeerMut<'_, '_, M>,
        index: StreamIndex,
    ) {
        if self.is_running()
            && let Some((socket, post)) = self.socket.poll_control()
        {
            self.socket = socket;
            self.unacked += 1;
            peer.send_bare(self.outbound(index, post));
        }
    }

    #[cold]
    fn flush_deferred<M: Memory>(&mut self, peer: &mut PeerMut<'_, '_, M>, index: StreamIndex) {
        self.is_flush_deferred = false;
        if let Some(id) = self.unflushed(&peer.context.pool) {
            self.filling = Link::none();
            self.send_data(peer, index, id);
        }
    }

    #[inline]
    fn outbound(&self, index: StreamIndex, post: Post) -> Outbound {
        let is_awaited = self.reliability == Reliability::Reception || post.is_closing();
        Outbound {
            kind: Kind::STREAM,
            target: self.remote_reference,
            word: post.control,
            owner: owner(index),
            traffic_class: self.traffic_class,
            urgency: if is_awaited { Urgency::ACK_NOW } else { Urgency::RELAXED },
        }
    }

    #[inline]
    fn take_frame<M: Memory>(
        &mut self,
        peer: &mut PeerMut<'_, '_, M>,
        frame: &mut Inbound<'_>,
    ) -> Result<(), Violation> {
        let pool = &mut peer.context.pool;
        let length = pool.bytes(frame.body).len();
        if length > self.frame_size.into() {
            return Err(Violation::Length);
        }
        let is_wanted = length > 0 && self.socket.is_reading();
        self.socket = self.socket.handle_frame(length > 0, frame.word)?;
        if is_wanted {
            let id = pool.keep(&mut frame.body).ok_or(Violation::Overrun)?;
            pool.push_back(&mut self.unread, id);
        }
        Ok(())
    }
}
