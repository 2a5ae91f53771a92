//! The express paths of streams: see `express!`.

use super::{ConnectionId, ConnectionSlot};
use crate::peer::Peers;
use crate::storage::pool::{Frame, List};
use crate::storage::{Memory, NONE, copy};
use crate::{Address, Endpoint};

impl ConnectionSlot {
    #[inline(always)]
    fn is_steady(&self) -> bool {
        self.is_running() && self.socket.is_open()
    }

    /// Sends as many whole frames as there are bytes and credit for, and gives the rest.
    #[inline]
    pub(super) fn write_whole_frames<'b, M: Memory>(
        &mut self,
        peers: &mut Peers<'_, M>,
        index: u32,
        bytes: &'b [u8],
    ) -> Option<&'b [u8]> {
        let size = usize::from(self.frame_size);
        let frames = bytes.len().checked_div(size)?.min(self.socket.writable().ok()?.into());
        if frames == 0 || self.open != NONE || !peers.config.express {
            return None;
        }
        let (whole, rest) = bytes.split_at_checked(frames * size)?;
        let credit = self.socket.post_signalled(frames as u16);
        self.unacknowledged += frames as u32;
        peers.send_run(self.peer, self.label(index, credit), whole.chunks_exact(size));
        Some(rest)
    }
}

impl<M: Memory> Endpoint<'_, M> {
    /// A write of less than a frame, with none open.
    #[inline(always)]
    pub(super) fn write_lone(&mut self, connection: ConnectionId, bytes: &[u8]) -> Option<usize> {
        let slot = self.connections.resolve_mut(connection).ok()?;
        let is_short = (1..slot.frame_size.into()).contains(&bytes.len());
        if !(is_short && slot.is_steady() && slot.open == NONE && slot.socket.has_room()) {
            return None;
        }
        slot.open = self.peers.pool.store(Frame::BLANK, bytes)?;
        Some(bytes.len())
    }

    /// A flush of bytes with nothing queued before them.
    #[inline(always)]
    pub(super) fn flush_lone(&mut self, connection: ConnectionId) -> Option<()> {
        let slot = self.connections.resolve_mut(connection).ok().filter(|it| it.is_steady())?;
        let label = slot.label(connection.index, slot.socket.owed().into());
        self.peers.send_lone(slot.peer, slot.open, label)?;
        slot.socket.post_signalled(1);
        (slot.open, slot.unacknowledged) = (NONE, slot.unacknowledged + 1);
        Some(())
    }

    /// A read that takes the only frame whole, and leaves no credit due.
    #[inline(always)]
    pub(super) fn read_lone(
        &mut self,
        connection: ConnectionId,
        buffer: &mut [u8],
    ) -> Option<usize> {
        let slot = self.connections.resolve_mut(connection).ok()?;
        let List { head, tail } = slot.unread;
        if head != tail || slot.read_offset != 0 {
            return None;
        }
        let bytes = self.peers.pool.body(head)?;
        let room = buffer.get_mut(..bytes.len())?;
        slot.socket.consume_quietly()?;
        slot.unread = List::EMPTY;
        let length = copy(room, bytes);
        self.peers.pool.release_buffered(head);
        Some(length)
    }

    /// Data that is next in order, and acknowledges nothing new or just its own stream's one frame.
    #[inline(always)]
    pub(crate) fn handle_expected(&mut self, from: &Address, datagram: &[u8]) -> Option<()> {
        let packet = self.peers.expect(from, datagram)?;
        let index = self.connections.target(packet.peer, packet.header.target.get())?;
        let slot = self.connections.slot_mut(index).filter(|slot| slot.is_running())?;
        let control = packet.header.word.get();
        let is_sound = (1..=slot.frame_size.into()).contains(&packet.body.len());
        if !is_sound || !slot.socket.takes_quietly(control) {
            return None;
        }
        if self.peers.take_expected(&packet, index)? {
            slot.socket.complete_one();
            slot.unacknowledged -= 1;
        }
        slot.socket.take_quietly(control);
        let pool = &mut self.peers.pool;
        // A running stream is held by its application, and its credit covers this buffer.
        if let Some(id) = pool.store(Frame::BLANK, packet.body) {
            pool.push(&mut slot.unread, id);
        }
        self.connections.changed.push(index);
        Some(())
    }
}
