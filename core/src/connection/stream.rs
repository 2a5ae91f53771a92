//! Streams that run in the peer layer's frames. The peer layer stands in for the queue pair: an
//! acknowledgement is a send's completion, and the pool holds the posted receives.

use super::{ConnectionId, ConnectionSlot, Failure, Purpose, State};
use crate::peer::{Inbound, Label, Peers};
use crate::socket::{self, Post, Receipt, Socket, Violation};
use crate::storage::{Memory, NONE, copy};
use crate::wire::{HEADER_SIZE, Kind};
use crate::{Discard, Endpoint, Error, Reliability};

/// Streams. Those on queue pairs have their own [`QueuePairStream`](socket::QueuePairStream).
impl<M: Memory> Endpoint<'_, M> {
    /// Room to write into, in the buffer that goes on the wire. It is never empty.
    /// [`Self::commit`] says how much was written.
    #[inline]
    pub fn reserve(&mut self, connection: ConnectionId) -> Result<&mut [u8], Error> {
        self.connections.resolve_mut(connection)?.reserve(&mut self.peers)
    }

    /// Adds the first `length` reserved bytes to the stream. A buffer leaves when it is full.
    #[inline]
    pub fn commit(&mut self, connection: ConnectionId, length: usize) -> Result<(), Error> {
        let slot = self.connections.resolve_mut(connection)?;
        slot.check_writable()?;
        slot.commit(&mut self.peers, connection.index, length).ok_or(Error::WrongState)
    }

    /// Copies in as much of `bytes` as there is room for.
    #[inline]
    pub fn write(&mut self, connection: ConnectionId, bytes: &[u8]) -> Result<usize, Error> {
        let (slot, peers) = (self.connections.resolve_mut(connection)?, &mut self.peers);
        socket::write_in_pieces(bytes, |rest| {
            let length = copy(slot.reserve(peers)?, rest);
            slot.commit(peers, connection.index, length).map(|()| length).ok_or(Error::WrongState)
        })
    }

    /// Lets a partly filled buffer leave. Its credit is already in hand, so this never waits.
    #[inline]
    pub fn flush(&mut self, connection: ConnectionId) -> Result<(), Error> {
        let slot = self.connections.resolve_mut(connection)?;
        if let (Some(failure), 1..) = (slot.failure()?, self.peers.pool.length(slot.open)) {
            return Err(failure.into());
        }
        slot.seal(&mut self.peers, connection.index);
        Ok(())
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
        let (slot, peers) = (self.connections.resolve_mut(connection)?, &mut self.peers);
        let length = socket::read_in_pieces(buffer, |rest| {
            let length = copy(rest, slot.fill_buf(peers)?);
            slot.consume(peers, length);
            Ok(length)
        })?;
        slot.post_control(peers, connection.index);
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
        let slot = self.connections.resolve_mut(connection)?;
        slot.failure()?;
        slot.seal(&mut self.peers, connection.index);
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
        match slot.handle_frame(&mut self.peers, frame) {
            Ok(()) => slot.post_control(&mut self.peers, index),
            Err(violation) => return Err(self.violate(index, violation)),
        };
        self.connections.changed.push(index);
        Ok(())
    }

    /// One of a connection's frames has been acknowledged.
    #[inline]
    pub(crate) fn handle_connection_sent(
        &mut self,
        index: u32,
        kind: Kind,
        has_body: bool,
    ) -> Option<()> {
        let slot = self.connections.slot_mut(index)?;
        slot.unacknowledged -= 1;
        if kind == Kind::STREAM {
            let receipt = Receipt { data: has_body.into(), control: !has_body };
            slot.socket = slot.socket.handle_sent(receipt).ok()?;
            if !has_body {
                slot.post_control(&mut self.peers, index);
            }
        }
        if !slot.is_held {
            return self.reap(index);
        }
        self.connections.changed.push(index);
        Some(())
    }
}

impl ConnectionSlot {
    #[inline]
    fn is_running(&self) -> bool {
        self.state == State::Connected && self.frame_size != 0
    }

    /// Why the stream broke, if it has, or why there is no stream.
    #[inline]
    fn failure(&self) -> Result<Option<Failure>, Error> {
        match self.state {
            State::Connected | State::Broken(_) if self.frame_size == 0 => Err(Error::WrongState),
            State::Connected => Ok(None),
            State::Broken(failure) => Ok(Some(failure)),
            State::Failed(failure) => Err(failure.into()),
            _ => Err(Error::WouldBlock),
        }
    }

    /// How many frames may be posted.
    #[inline]
    fn check_writable(&self) -> Result<u16, Error> {
        let (failure, frames) = (self.failure()?, self.socket.writable()?);
        failure.map_or(Ok(frames), |failure| Err(failure.into()))
    }

    #[inline]
    fn reserve<'p, M: Memory>(
        &mut self,
        peers: &'p mut Peers<'_, M>,
    ) -> Result<&'p mut [u8], Error> {
        if self.check_writable()? == 0 {
            return Err(Error::WouldBlock);
        }
        if self.open == NONE {
            self.open = peers.pool.allocate().ok_or(Error::WouldBlock)?;
        }
        peers.pool.room(self.open, self.frame_size.into()).ok_or(Error::WrongState)
    }

    #[inline]
    fn commit<M: Memory>(
        &mut self,
        peers: &mut Peers<'_, M>,
        index: u32,
        length: usize,
    ) -> Option<()> {
        let frame = peers.pool.frame_mut(self.open)?;
        let total = u16::try_from(length).ok()?.checked_add(frame.length)?;
        frame.length = Some(total).filter(|&total| total <= self.frame_size)?;
        if total == self.frame_size {
            self.seal(peers, index);
        }
        Some(())
    }

    #[inline]
    fn seal<M: Memory>(&mut self, peers: &mut Peers<'_, M>, index: u32) -> Option<()> {
        if self.state != State::Connected || peers.pool.length(self.open) == 0 {
            return None;
        }
        let post;
        (self.socket, post) = self.socket.post_data()?;
        let id = core::mem::replace(&mut self.open, NONE);
        self.post(peers, index, id, post)
    }

    #[inline]
    fn post_control<M: Memory>(&mut self, peers: &mut Peers<'_, M>, index: u32) -> Option<()> {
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
        let attributes = &self.local.attributes;
        let label = Label {
            owner: index,
            traffic_class: attributes.qos,
            urgent: post.is_closing() || attributes.reliability == Reliability::Reception,
            ..Label::new(Kind::STREAM, self.remote_reference, post.control)
        };
        self.unacknowledged += 1;
        peers.send(self.peer, id, label)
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
        let socket = self.socket.handle_frame(length > 0, frame.word)?;
        if length > 0 && self.socket.is_reading() {
            let id = peers.pool.keep(&mut frame.body).ok_or(Violation::Overrun)?;
            peers.pool.push(&mut self.unread, id);
        }
        self.socket = socket;
        Ok(())
    }

    #[inline]
    fn fill_buf<'p, M: Memory>(&self, peers: &'p Peers<'_, M>) -> Result<&'p [u8], Error> {
        let failure = self.failure()?;
        if !self.socket.is_reading() {
            return Ok(&[]);
        }
        let bytes =
            peers.pool.body(self.unread.head).and_then(|it| it.get(self.read_offset.into()..));
        bytes.ok_or(failure.map_or(Error::WouldBlock, Error::from))
    }

    #[inline]
    fn consume<M: Memory>(&mut self, peers: &mut Peers<'_, M>, length: usize) -> Option<()> {
        let left = peers.pool.frame(self.unread.head)?.length - self.read_offset;
        if length < left.into() {
            self.read_offset += length as u16;
            return Some(());
        }
        let id = peers.pool.pop(&mut self.unread)?;
        peers.pool.release(id);
        (self.read_offset, self.socket) = (0, self.socket.consume());
        Some(())
    }
}
