//! One set of calls for streams in frames and streams on queue pairs.

use std::sync::Arc;
use std::time::Duration;

use sheetbend_core::{Attributes, ConnectionId, Error as CoreError, Failure, Instant};

use super::burst::Target;
use super::storage::Loan;
use super::{Attempted, Carrier, State, Topic};
use crate::os::poll;
use crate::remote::Batch;
use crate::verbs::Domain;
use crate::{DeviceInfo, StreamInfo};

/// The most that one call copies. More would keep the lock, and the wire idle, for too long.
const MOST_AT_ONCE: usize = 256 << 10;

/// Calls the method of this name on the queue pair's stream, or else on the core.
macro_rules! on_stream {
    ($state:ident, $id:ident, $access:ident, $method:ident($($argument:expr),*)) => {
        match $state.links[$id.index()].queue_pair.$access() {
            Some(queue_pair) => queue_pair.stream.$method($($argument),*),
            None => $state.core.$method($id $(, $argument)*),
        }
    };
}

/// What a stream has moved, and how long its writer has waited.
#[derive(Default)]
pub(super) struct Meter {
    written: u64,
    read: u64,
    stalled: Duration,
    stalled_since: Option<Instant>,
}

impl Meter {
    /// Notes how a request for room ended.
    #[inline]
    fn time<T>(&mut self, outcome: Attempted<T>) -> Attempted<T> {
        if matches!(outcome, Err(CoreError::WouldBlock)) {
            self.stalled_since.get_or_insert_with(poll::now);
        } else {
            self.end_stall();
        }
        outcome
    }

    #[inline]
    fn end_stall(&mut self) {
        if self.stalled_since.is_some() {
            (self.stalled, self.stalled_since) = (self.stalled(), None);
        }
    }

    fn stalled(&self) -> Duration {
        self.stalled
            + self.stalled_since.map_or(Duration::ZERO, |since| (poll::now() - since).into())
    }
}

impl State {
    #[inline]
    fn meter(&mut self, id: ConnectionId) -> &mut Meter {
        &mut self.links[id.index()].meter
    }

    pub(crate) fn info(&self, id: ConnectionId) -> Attempted<StreamInfo> {
        let meter = &self.links[id.index()].meter;
        Ok(StreamInfo {
            settings: self.core.connection_info(id)?.settings,
            bytes_written: meter.written,
            bytes_read: meter.read,
            stalled: meter.stalled(),
        })
    }

    #[inline]
    pub(crate) fn write(
        &mut self,
        id: ConnectionId,
        pieces: &[impl std::ops::Deref<Target = [u8]>],
    ) -> Attempted<usize> {
        let mut written = 0;
        for piece in pieces {
            let room = piece.len().min(MOST_AT_ONCE - written);
            let outcome = on_stream!(self, id, as_mut, write(&piece[..room]));
            match outcome {
                Err(_) if written == 0 => return self.meter(id).time(outcome),
                outcome => {
                    written += outcome.unwrap_or(0);
                    if outcome != Ok(piece.len()) {
                        break;
                    }
                }
            }
        }
        Ok(self.conclude_write(id, written))
    }

    #[inline]
    pub(crate) fn reserve(&mut self, id: ConnectionId) -> Attempted<Loan> {
        // Nothing may flush a buffer that is on loan, and the commit may never come.
        self.burst.forget(Target::Stream(id));
        self.flush(id)?;
        let loan = on_stream!(self, id, as_mut, reserve()).map(Loan::to_write);
        let loan = self.meter(id).time(loan)?;
        self.burst.keep_gathering();
        Ok(loan)
    }

    pub(crate) fn has_room(&mut self, id: ConnectionId) -> Attempted<()> {
        on_stream!(self, id, as_mut, reserve()).map(drop)
    }

    #[inline]
    pub(crate) fn commit(&mut self, id: ConnectionId, length: usize) -> Attempted<()> {
        on_stream!(self, id, as_mut, commit(length))?;
        self.conclude_write(id, length);
        Ok(())
    }

    /// Flushes now, or once a reader that is far behind has caught up. Otherwise a few small
    /// writes would use up the window.
    #[inline]
    pub(crate) fn flush_in_time(&mut self, id: ConnectionId) -> Attempted<()> {
        if on_stream!(self, id, as_ref, is_backlogged()) {
            self.links[id.index()].is_flush_due = true;
            return Ok(());
        }
        self.flush(id)
    }

    #[inline]
    pub(crate) fn flush(&mut self, id: ConnectionId) -> Attempted<()> {
        self.links[id.index()].is_flush_due = false;
        let Some(queue_pair) = &mut self.links[id.index()].queue_pair else {
            return self.core.flush(id);
        };
        queue_pair.stream.flush();
        self.post(id);
        Ok(())
    }

    #[inline]
    pub(crate) fn read(&mut self, id: ConnectionId, buffer: &mut [u8]) -> Attempted<usize> {
        let room = buffer.len().min(MOST_AT_ONCE);
        let length = on_stream!(self, id, as_mut, read(&mut buffer[..room]))?;
        self.meter(id).read += length as u64;
        self.post(id);
        Ok(length)
    }

    /// Hands over up to `most` bytes, a buffer at a time, until `take` leaves some.
    #[inline]
    pub(crate) fn read_with(
        &mut self,
        id: ConnectionId,
        most: usize,
        mut take: impl FnMut(&[u8]) -> usize,
    ) -> Attempted<usize> {
        let (room, mut length, mut wants_more) = (most.min(MOST_AT_ONCE), 0, true);
        while length < room && wants_more {
            let piece = match self.unread(id) {
                Ok(bytes @ [_, ..]) => &bytes[..bytes.len().min(room - length)],
                Err(error) if length == 0 => return Err(error),
                _ => break,
            };
            let taken = take(piece).min(piece.len());
            wants_more = taken == piece.len();
            on_stream!(self, id, as_mut, consume(taken));
            length += taken;
        }
        self.meter(id).read += length as u64;
        self.post(id);
        Ok(length)
    }

    /// Hands over room, a buffer at a time, until `fill` leaves some.
    #[inline]
    pub(crate) fn write_with(
        &mut self,
        id: ConnectionId,
        mut fill: impl FnMut(&mut [u8]) -> usize,
    ) -> Attempted<usize> {
        let (mut length, mut buffers) = (0, 0);
        // A whole number of offloaded sends, since a short one costs nearly as much.
        let run = if self.fabric.is_some() { 1 } else { self.carrier.max_datagrams(&self.core) };
        while length < MOST_AT_ONCE / 2 || buffers % run != 0 {
            let room = match on_stream!(self, id, as_mut, reserve()) {
                Err(error) if length == 0 => return self.meter(id).time(Err(error)),
                Err(_) => break,
                Ok(room) => room,
            };
            let (size, filled) = (room.len(), fill(room));
            on_stream!(self, id, as_mut, commit(filled.min(size)))?;
            (length, buffers) = (length + filled.min(size), buffers + 1);
            if filled < size {
                break;
            }
        }
        Ok(self.conclude_write(id, length))
    }

    #[inline]
    fn conclude_write(&mut self, id: ConnectionId, length: usize) -> usize {
        self.post(id);
        self.handle_written(Target::Stream(id), length);
        self.meter(id).written += length as u64;
        self.meter(id).end_stall();
        length
    }

    pub(crate) fn peek(&self, id: ConnectionId, buffer: &mut [u8]) -> Attempted<usize> {
        let room = buffer.len().min(MOST_AT_ONCE);
        on_stream!(self, id, as_ref, peek(&mut buffer[..room]))
    }

    #[inline]
    pub(crate) fn unread(&self, id: ConnectionId) -> Attempted<&[u8]> {
        on_stream!(self, id, as_ref, fill_buf())
    }

    #[inline]
    pub(crate) fn lend_unread(&self, id: ConnectionId) -> Attempted<Loan> {
        self.unread(id).map(Loan::to_read)
    }

    /// Marks up to `length` bytes as read, across buffers.
    #[inline]
    pub(crate) fn consume(&mut self, id: ConnectionId, mut length: usize) {
        while length > 0
            && let Ok(piece @ 1..) = self.unread(id).map(|bytes| bytes.len().min(length))
        {
            on_stream!(self, id, as_mut, consume(piece));
            self.meter(id).read += piece as u64;
            length -= piece;
        }
        self.post(id);
    }

    pub(crate) fn finish(&mut self, id: ConnectionId) -> Attempted<()> {
        self.sleepers.wake(Topic::Writable(id.index()));
        let Some(queue_pair) = &mut self.links[id.index()].queue_pair else {
            return self.core.finish(id);
        };
        queue_pair.stream.finish();
        self.post(id);
        Ok(())
    }

    pub(crate) fn stop_reading(&mut self, id: ConnectionId) {
        self.sleepers.wake(Topic::Readable(id.index()));
        on_stream!(self, id, as_mut, stop_reading());
        self.post(id);
    }

    /// Breaks a stream, and keeps its buffers, which may be on loan.
    pub(crate) fn abort(&mut self, id: ConnectionId) {
        self.core.break_off(id, Failure::Aborted);
    }

    pub(crate) fn poll_delivered(&self, id: ConnectionId) -> Attempted<()> {
        on_stream!(self, id, as_ref, poll_delivered())
    }

    pub(crate) fn poll_drained(&self, id: ConnectionId) -> Attempted<()> {
        on_stream!(self, id, as_ref, poll_drained())
    }

    pub(crate) fn attributes(&self, id: ConnectionId) -> Attributes {
        self.links[id.index()].attributes
    }

    pub(crate) fn domain(&self, id: ConnectionId) -> Option<Arc<Domain>> {
        self.links[id.index()].queue_pair.as_ref().map(|it| it.domain())
    }

    pub(crate) fn submit(&mut self, id: ConnectionId, batch: Batch) -> Attempted<u64> {
        let queue_pair = self.links[id.index()].queue_pair.as_mut();
        let number = queue_pair.ok_or(CoreError::WrongState)?.submit(batch)?;
        self.post(id);
        Ok(number)
    }

    pub(crate) fn poll_batch(&self, id: ConnectionId, number: u64) -> Attempted<()> {
        self.links[id.index()].queue_pair.as_ref().ok_or(CoreError::WrongState)?.poll_batch(number)
    }

    pub(crate) fn device(&self, id: Option<ConnectionId>) -> Option<DeviceInfo> {
        match &self.carrier {
            Carrier::Ud(ud, _) => Some(ud.info()),
            Carrier::Udp(..) => self.links[id?.index()].queue_pair.as_ref().map(|it| it.info()),
        }
    }
}
