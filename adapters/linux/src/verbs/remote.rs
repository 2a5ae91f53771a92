//! The RDMA reads and writes of one queue pair.

use std::collections::VecDeque;

use super::queue_pair::Sends;
use super::sys;
use crate::remote::Batch;

/// The send queue's slots for them, beside the stream's.
pub(super) const DEPTH: u32 = 64;

/// Marks their identifiers.
pub(super) const ID: u64 = 1 << 63;

/// One in this many asks for a completion, so that the queue is refilled before it runs dry.
const SIGNAL_BATCH: u64 = DEPTH as u64 / 4;

/// What one work request moves.
#[derive(Debug, PartialEq, Eq)]
struct Request {
    is_write: bool,
    address: u64,
    key: u32,
    pieces: usize,
    ends_batch: bool,
}

/// Requests are numbered from one, and complete in order.
#[derive(Default)]
pub(super) struct RemoteWork {
    waiting: VecDeque<Request>,
    /// Those of the waiting requests, in the same order.
    pieces: VecDeque<sys::ibv_sge>,
    /// Each with the number of its last request. Holding one keeps its buffers busy and mapped.
    batches: VecDeque<(u64, Batch)>,
    posted: u64,
    completed: u64,
}

impl RemoteWork {
    /// Splits a batch to the device's limits, and gives the number of the last request.
    pub(super) fn submit(&mut self, batch: Batch, most_pieces: usize, most_bytes: u32) -> u64 {
        for (is_write, remote, local) in batch.entries() {
            let pieces = local.map(|(addr, length, lkey)| (addr, length as u64, lkey));
            let remote = (remote.address.get(), remote.key.get());
            self.split(is_write, remote, pieces, (most_pieces, most_bytes.max(1)));
        }
        self.waiting.back_mut().into_iter().for_each(|last| last.ends_batch = true);
        let last = self.posted + self.waiting.len() as u64;
        if !self.is_done(last) {
            self.batches.push_back((last, batch));
        }
        last
    }

    fn split(
        &mut self,
        is_write: bool,
        (mut address, key): (u64, u32),
        pieces: impl Iterator<Item = (u64, u64, u32)>,
        (most_pieces, most_bytes): (usize, u32),
    ) {
        let mut room = 0;
        for (mut addr, mut left, lkey) in pieces {
            while left > 0 {
                match self.waiting.back_mut().filter(|it| room > 0 && it.pieces < most_pieces) {
                    Some(request) => request.pieces += 1,
                    None => {
                        let request =
                            Request { is_write, address, key, pieces: 1, ends_batch: false };
                        self.waiting.push_back(request);
                        room = u64::from(most_bytes);
                    }
                }
                let length = left.min(room);
                self.pieces.push_back(sys::ibv_sge { addr, length: length as u32, lkey });
                // The peer chose the address, and its device checks it.
                address = address.wrapping_add(length);
                (addr, left, room) = (addr + length, left - length, room - length);
            }
        }
    }

    /// Adds as many requests as the queue has room for.
    #[inline]
    pub(super) fn fill(&mut self, sends: &mut Sends) {
        while self.posted - self.completed < DEPTH.into()
            && let Some(request) = self.waiting.pop_front()
        {
            self.posted += 1;
            let is_signalled = request.ends_batch || self.posted.is_multiple_of(SIGNAL_BATCH);
            let pieces = &self.pieces.make_contiguous()[..request.pieces];
            let work = sends.push(ID | self.posted, pieces, is_signalled);
            work.wr.rdma = sys::rdma_t { remote_addr: request.address, rkey: request.key };
            work.opcode = match request.is_write {
                true => sys::ibv_wr_opcode::IBV_WR_RDMA_WRITE,
                false => sys::ibv_wr_opcode::IBV_WR_RDMA_READ,
            };
            self.pieces.drain(..request.pieces);
        }
    }

    pub(super) fn handle_completion(&mut self, number: u64) {
        self.completed = number;
        while self.batches.pop_front_if(|(last, _)| *last <= number).is_some() {}
    }

    pub(super) fn is_done(&self, number: u64) -> bool {
        number <= self.completed
    }

    pub(super) fn holds_buffers(&self) -> bool {
        !self.batches.is_empty()
    }

    /// Lets go of the buffers. The device must have let go first.
    pub(super) fn abandon(&mut self) {
        self.batches.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_keep_within_both_limits_and_cover_the_remote_range_in_order() {
        let mut work = RemoteWork::default();
        let pieces = [(100, 1, 7), (200, 0, 7), (300, 2, 7), (400, 3, 8), (500, 19, 9)];
        work.split(true, (1000, 5), pieces.into_iter(), (2, 10));
        work.split(false, (2000, 6), [(600, 4, 7)].into_iter(), (2, 10));

        let requests: Vec<_> =
            work.waiting.iter().map(|it| (it.address, it.key, it.pieces)).collect();
        assert_eq!(
            requests,
            [(1000, 5, 2), (1003, 5, 2), (1013, 5, 1), (1023, 5, 1), (2000, 6, 1)]
        );
        let pieces: Vec<_> = work.pieces.iter().map(|it| (it.addr, it.length)).collect();
        assert_eq!(pieces, [(100, 1), (300, 2), (400, 3), (500, 7), (507, 10), (517, 2), (600, 4)]);
    }
}
