//! One set of calls for streams in frames and streams on queue pairs.

use sheetbend_core::{ConnectionId, Failure};

use super::burst::Target;
use super::storage::Loan;
use super::{Attempted, Carrier, State, Topic};
use crate::DeviceInfo;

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

impl State {
    #[inline]
    pub(crate) fn write(
        &mut self,
        id: ConnectionId,
        pieces: &[impl std::ops::Deref<Target = [u8]>],
    ) -> Attempted<usize> {
        let mut written = 0;
        for piece in pieces {
            let room = piece.len().min(MOST_AT_ONCE - written);
            match on_stream!(self, id, as_mut, write(&piece[..room])) {
                Err(error) if written == 0 => return Err(error),
                outcome => {
                    written += outcome.unwrap_or(0);
                    if outcome != Ok(piece.len()) {
                        break;
                    }
                }
            }
        }
        self.post(id);
        self.handle_written(Target::Stream(id), written);
        Ok(written)
    }

    #[inline]
    pub(crate) fn reserve(&mut self, id: ConnectionId) -> Attempted<Loan> {
        let loan = on_stream!(self, id, as_mut, reserve()).map(Loan::to_write)?;
        self.burst.forget(Target::Stream(id));
        self.burst.keep_gathering();
        Ok(loan)
    }

    pub(crate) fn has_room(&mut self, id: ConnectionId) -> Attempted<()> {
        on_stream!(self, id, as_mut, reserve()).map(drop)
    }

    #[inline]
    pub(crate) fn commit(&mut self, id: ConnectionId, length: usize) -> Attempted<()> {
        on_stream!(self, id, as_mut, commit(length))?;
        self.post(id);
        self.handle_written(Target::Stream(id), length);
        Ok(())
    }

    #[inline]
    pub(crate) fn flush(&mut self, id: ConnectionId) -> Attempted<()> {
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
        self.post(id);
        Ok(length)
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
            length -= piece;
        }
        self.post(id);
    }

    pub(crate) fn finish(&mut self, id: ConnectionId) -> Attempted<()> {
        self.sleepers.wake(Topic::Connection(id.index()));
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

    pub(crate) fn device(&self, id: Option<ConnectionId>) -> Option<DeviceInfo> {
        match &self.carrier {
            Carrier::Ud(ud, _) => Some(ud.info()),
            Carrier::Udp(..) => self.links[id?.index()].queue_pair.as_ref().map(|it| it.info()),
        }
    }
}
