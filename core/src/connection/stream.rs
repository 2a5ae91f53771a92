//! Streams that run in the peer layer's frames. The peer layer stands in for the queue pair: an
//! acknowledgement is a send's completion, and the pool holds the posted receives.

use super::{ConnectionId, ConnectionSlot, Failure, Purpose, State};
use crate::peer::{Inbound, Label, Peers};
use crate::socket::{self, Post, Receipt, Socket, Violation};
use crate::storage::pool::Frame;
use crate::storage::{Memory, NONE, copy};
use crate::wire::{HEADER_SIZE, Kind};
use crate::{Discard, Endpoint, Error, Reliability};

/// Streams. Those on queue pairs have their own [`QueuePairStream`](socket::QueuePairStream).
impl<M: Memory> Endpoint<'_, M> {
    /// Room to write into, in the buffer that goes on the wire. It is never empty.
    /// [`Self::commit`] says how much was written.
    #[inline]
    pub fn reserve(&mut self, connection: ConnectionId) -> Result<&mut [u8], Error> {
        let slot = self.connections.resolve_mut(connection)?;
        slot.check_writable()?;
        slot.room(&mut self.peers).map(|(_, room)| room).ok_or(Error::WouldBlock)
    }

    /// Adds the first `length` reserved bytes to the stream. A buffer leaves when it is full.
    #[inline]
    pub fn commit(&mut self, connection: ConnectionId, length: usize) -> Result<(), Error> {
        let slot = self.connections.resolve_mut(connection)?;
        slot.check_writable()?;
        let room = self.peers.pool.room(slot.open, slot.frame_size);
        let (frame, _) = room.filter(|(_, room)| length <= room.len()).ok_or(Error::WrongState)?;
        frame.length += length as u16;
        if frame.length == slot.frame_size {
            slot.seal(&mut self.peers, connection.index);
        }
        Ok(())
    }

    /// Copies in as much of `bytes` as there is room for.
    #[inline]
    pub fn write(&mut self, connection: ConnectionId, bytes: &[u8]) -> Result<usize, Error> {
        express!(self, length = self.write_lone(connection, bytes) => Ok(length));
        self.write_any(connection, bytes)
    }

    #[cfg_attr(feature = "express", inline(never))]
    fn write_any(&mut self, connection: ConnectionId, bytes: &[u8]) -> Result<usize, Error> {
        let slot = self.connections.resolve_mut(connection)?;
        if bytes.is_empty() {
            return Ok(0);
        }
        slot.check_writable()?;
        match slot.write(&mut self.peers, connection.index, bytes) {
            0 => Err(Error::WouldBlock),
            length => Ok(length),
        }
    }

    /// Lets a partly filled buffer leave. Its credit is already in hand, so this never waits.
    #[inline]
    pub fn flush(&mut self, connection: ConnectionId) -> Result<(), Error> {
        express!(self, () = self.flush_lone(connection) => Ok(()));
        self.flush_any(connection)
    }

    #[cfg_attr(feature = "express", inline(never))]
    fn flush_any(&mut self, connection: ConnectionId) -> Result<(), Error> {
        let slot = self.connections.resolve_mut(connection)?;
        let has_bytes = self.peers.pool.length(slot.open) > 0;
        if !slot.is_running() {
            return slot.failure()?.filter(|_| has_bytes).map_or(Ok(()), |it| Err(it.into()));
        } else if has_bytes {
            slot.seal(&mut self.peers, connection.index);
        }
        Ok(())
    }

    /// Whether the reader is so far behind that a flush should wait. A flush spends a whole
    /// buffer's credit, however few its bytes. This ends by the time that the reader has caught up.
    #[inline]
    pub fn is_backlogged(&self, connection: ConnectionId) -> bool {
        let slot = self.connections.resolve(connection);
        slot.is_ok_and(|slot| slot.is_running() && slot.socket.is_backlogged())
    }

    /// The next unread bytes. Empty at the end of the stream.
    #[inline]
    pub fn fill_buf(&self, connection: ConnectionId) -> Result<&[u8], Error> {
        self.connections.resolve(connection)?.fill_buf(&self.peers)
    }

    /// Marks the first `length` bytes from [`Self::fill_buf`] as read.
    #[inline]
    pub fn consume(&mut self, connection: ConnectionId, length: usize) {
        if let Ok(slot) = self.connections.resolve_mut(connection) {
            slot.consume(&mut self.peers, length);
            slot.post_control(&mut self.peers, connection.index);
        }
    }

    /// Copies out as much as has arrived and fits. Zero is the end of the stream.
    #[inline]
    pub fn read(&mut self, connection: ConnectionId, buffer: &mut [u8]) -> Result<usize, Error> {
        express!(self, length = self.read_lone(connection, buffer) => Ok(length));
        self.read_any(connection, buffer)
    }

    #[cfg_attr(feature = "express", inline(never))]
    fn read_any(&mut self, connection: ConnectionId, buffer: &mut [u8]) -> Result<usize, Error> {
        let slot = self.connections.resolve_mut(connection)?;
        let length = slot.read(&mut self.peers, buffer);
        if length == 0 && !buffer.is_empty() {
            slot.check_ended()?;
        }
        slot.post_control(&mut self.peers, connection.index);
        Ok(length)
    }

    /// The same, but the bytes stay unread.
    pub fn peek(&self, connection: ConnectionId, buffer: &mut [u8]) -> Result<usize, Error> {
        let (slot, pool) = (self.connections.resolve(connection)?, &self.peers.pool);
        let (mut piece, mut id) = (slot.fill_buf(&self.peers)?, slot.unread.head);
        socket::read_in_pieces(buffer, |rest| {
            id = pool.frame(id).map_or(NONE, |frame| frame.next);
            Ok(copy(rest, core::mem::replace(&mut piece, pool.body(id).unwrap_or_default())))
        })
    }

    /// Flushes, and ends this direction. If the stream has broken, [`Self::poll_drained`] tells
    /// whether that mattered.
    pub fn finish(&mut self, connection: ConnectionId) -> Result<(), Error> {
        // Bytes that cannot leave are reported as undelivered.
        let _ = self.flush(connection);
        let slot = self.connections.resolve_mut(connection)?;
        slot.failure()?;
        slot.socket = slot.socket.finish();
        slot.post_control(&mut self.peers, connection.index);
        Ok(())
    }

    /// Gives up on the other direction, and tells the other end how much was read.
    pub fn stop_reading(&mut self, connection: ConnectionId) {
        if let Ok(slot) = self.connections.resolve_mut(connection) {
            slot.socket = slot.socket.stop_reading();
            slot.post_control(&mut self.peers, connection.index);
        }
    }

    /// Succeeds once all that was flushed is in the other end's buffers.
    pub fn poll_delivered(&self, connection: ConnectionId) -> Result<(), Error> {
        let slot = self.connections.resolve(connection)?;
        socket::delivery(&slot.socket, false, slot.failure()?)
    }

    /// Succeeds once the other end has read everything and will read no more.
    pub fn poll_drained(&self, connection: ConnectionId) -> Result<(), Error> {
        let slot = self.connections.resolve(connection)?;
        socket::drainage(&slot.socket, self.peers.pool.length(slot.open) > 0, slot.failure()?)
    }

    pub(super) fn open_stream(&mut self, index: u32) -> Option<()> {
        let slot = self.connections.slot_mut(index)?;
        if slot.local.queue_pair.is_none() {
            let settings = slot.local.agree(&slot.remote);
            let room = self.peers.slot(slot.peer)?.mtu.saturating_sub(HEADER_SIZE as u16);
            slot.frame_size = settings.buffer_size.min(room.into()) as u16;
            slot.socket = Socket::new(&settings);
            if slot.purpose == Some(Purpose::Sending) {
                // It has no share of the pool to receive into.
                slot.socket = slot.socket.stop_reading();
            }
        }
        Some(())
    }

    #[inline]
    pub(crate) fn handle_stream_frame(
        &mut self,
        peer: u32,
        frame: &mut Inbound<'_>,
    ) -> Result<(), Discard> {
        let index = self.connections.target(peer, frame.target).ok_or(Discard::StaleConnection)?;
        let slot = self.connections.slot_mut(index).filter(|slot| slot.is_running());
        let slot = slot.ok_or(Discard::StaleConnection)?;
        if let Err(violation) = slot.handle_frame(&mut self.peers, frame) {
            return Err(self.violate(index, violation));
        }
        slot.post_control(&mut self.peers, index);
        self.connections.changed.push(index);
        Ok(())
    }

    /// `frames` of a connection's frames of data have been acknowledged.
    #[inline]
    pub(crate) fn handle_data_sent(&mut self, index: u32, frames: u16) -> Option<()> {
        let slot = self.connections.slot_mut(index)?;
        slot.socket = slot.socket.handle_sent(Receipt { data: frames, control: false }).ok()?;
        self.count_sent(index, frames.into())
    }

    /// Any other of its frames has.
    pub(crate) fn handle_connection_sent(&mut self, index: u32, kind: Kind) -> Option<()> {
        let slot = self.connections.slot_mut(index)?;
        if kind == Kind::STREAM {
            slot.socket = slot.socket.handle_sent(Receipt { data: 0, control: true }).ok()?;
            slot.post_control(&mut self.peers, index);
        }
        self.count_sent(index, 1)
    }

    #[inline]
    fn count_sent(&mut self, index: u32, frames: u32) -> Option<()> {
        let slot = self.connections.slot_mut(index)?;
        slot.unacknowledged -= frames;
        if !slot.is_held {
            return self.reap(index);
        }
        self.connections.changed.push(index);
        Some(())
    }
}

impl ConnectionSlot {
    #[inline]
    pub(super) fn is_running(&self) -> bool {
        matches!(self.state, State::Connected) && self.frame_size != 0
    }

    /// Why the stream broke, if it has, or why there is no stream.
    #[cold]
    fn failure(&self) -> Result<Option<Failure>, Error> {
        match self.state {
            State::Connected | State::Broken(_) if self.frame_size == 0 => Err(Error::WrongState),
            State::Connected => Ok(None),
            State::Broken(failure) => Ok(Some(failure)),
            State::Failed(failure) => Err(failure.into()),
            _ => Err(Error::WouldBlock),
        }
    }

    /// Fails if the stream takes no more data, or none yet.
    #[inline]
    fn check_writable(&self) -> Result<(), Error> {
        let failure = if self.is_running() { None } else { self.failure()? };
        self.socket.writable()?;
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// The open buffer of a writable stream, if there is credit for it.
    #[inline]
    fn room<'p, M: Memory>(
        &mut self,
        peers: &'p mut Peers<'_, M>,
    ) -> Option<(&'p mut Frame, &'p mut [u8])> {
        if self.open == NONE && self.socket.has_room() {
            self.open = peers.pool.allocate()?;
        }
        peers.pool.room(self.open, self.frame_size)
    }

    #[inline]
    fn write<M: Memory>(&mut self, peers: &mut Peers<'_, M>, index: u32, bytes: &[u8]) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() {
            #[cfg(feature = "express")]
            if let Some(after) = self.write_whole_frames(peers, index, rest) {
                rest = after;
                continue;
            }
            let Some((frame, room)) = self.room(peers) else { break };
            let length = copy(room, rest);
            frame.length += length as u16;
            rest = rest.get(length..).unwrap_or_default();
            if frame.length == self.frame_size {
                self.seal(peers, index);
            }
        }
        bytes.len() - rest.len()
    }

    #[inline]
    fn read<M: Memory>(&mut self, peers: &mut Peers<'_, M>, buffer: &mut [u8]) -> usize {
        let (capacity, mut rest) = (buffer.len(), buffer);
        while let Some(bytes) = self.unread(peers) {
            if bytes.len() > rest.len() {
                self.read_offset += copy(rest, bytes) as u16;
                return capacity;
            }
            let (room, after) = rest.split_at_mut_checked(bytes.len()).unwrap_or_default();
            copy(room, bytes);
            self.consume_frame(peers);
            rest = after;
        }
        capacity - rest.len()
    }

    /// Sends the open buffer of a running stream.
    #[inline]
    fn seal<M: Memory>(&mut self, peers: &mut Peers<'_, M>, index: u32) -> Option<()> {
        let post;
        (self.socket, post) = self.socket.post_data()?;
        let id = core::mem::replace(&mut self.open, NONE);
        self.post(peers, index, id, post)
    }

    #[inline]
    fn post_control<M: Memory>(&mut self, peers: &mut Peers<'_, M>, index: u32) {
        if self.socket.has_control() {
            self.send_control(peers, index);
        }
    }

    #[cold]
    fn send_control<M: Memory>(&mut self, peers: &mut Peers<'_, M>, index: u32) -> Option<()> {
        let post;
        (self.socket, post) = self.socket.poll_control().filter(|_| self.is_running())?;
        let id = peers.pool.allocate_bare()?;
        self.post(peers, index, id, post)
    }

    #[inline]
    fn post<M: Memory>(
        &mut self,
        peers: &mut Peers<'_, M>,
        index: u32,
        id: u32,
        post: Post,
    ) -> Option<()> {
        let label = self.label(index, post.control);
        self.unacknowledged += 1;
        peers.send(self.peer, id, Label { urgent: label.urgent || post.is_closing(), ..label })
    }

    #[inline]
    pub(super) fn label(&self, index: u32, control: u32) -> Label {
        Label {
            owner: index,
            traffic_class: self.local.attributes.qos,
            urgent: self.local.attributes.reliability == Reliability::Reception,
            ..Label::new(Kind::STREAM, self.remote_reference, control)
        }
    }

    #[inline]
    fn handle_frame<M: Memory>(
        &mut self,
        peers: &mut Peers<'_, M>,
        frame: &mut Inbound<'_>,
    ) -> Result<(), Violation> {
        let length = peers.pool.bytes(frame.body).len();
        if length > self.frame_size.into() {
            return Err(Violation::Length);
        }
        let is_kept = length > 0 && self.socket.is_reading();
        self.socket = self.socket.handle_frame(length > 0, frame.word)?;
        if is_kept {
            let id = peers.pool.keep(&mut frame.body).ok_or(Violation::Overrun)?;
            peers.pool.push(&mut self.unread, id);
        }
        Ok(())
    }

    /// The next unread bytes, if there are any.
    #[inline]
    fn unread<'p, M: Memory>(&self, peers: &'p Peers<'_, M>) -> Option<&'p [u8]> {
        let body = peers.pool.body(self.unread.head).filter(|_| self.socket.is_reading())?;
        body.get(self.read_offset.into()..)
    }

    /// Succeeds if there is nothing to read because the stream has ended.
    fn check_ended(&self) -> Result<(), Error> {
        let failure = if self.is_running() { None } else { self.failure()? };
        if self.socket.is_reading() { Err(socket::pending(failure)) } else { Ok(()) }
    }

    #[inline]
    fn fill_buf<'p, M: Memory>(&self, peers: &'p Peers<'_, M>) -> Result<&'p [u8], Error> {
        self.unread(peers).map_or_else(|| self.check_ended().map(|()| &[][..]), Ok)
    }

    #[inline]
    fn consume<M: Memory>(&mut self, peers: &mut Peers<'_, M>, length: usize) -> Option<()> {
        let left = peers.pool.frame(self.unread.head)?.length - self.read_offset;
        if length < left.into() {
            self.read_offset += length as u16;
            return Some(());
        }
        self.consume_frame(peers)
    }

    #[inline]
    fn consume_frame<M: Memory>(&mut self, peers: &mut Peers<'_, M>) -> Option<()> {
        let id = peers.pool.pop(&mut self.unread)?;
        peers.pool.release(id);
        (self.read_offset, self.socket) = (0, self.socket.consume());
        Some(())
    }
}
