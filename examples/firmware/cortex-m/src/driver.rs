//! Joins a stream to a queue pair's rings. This is all that the firmware does for the RC path.

use sheetbend_core::socket::{Completion, QueuePairStream};
use sheetbend_core::{Failure, Memory};

use crate::nic::{CompletionEntry, QueuePair, ReceiveDescriptor, SendDescriptor};

/// Takes the queue pair's completions, and posts the stream's work.
pub fn post_and_poll(stream: &mut QueuePairStream<'_, impl Memory>, queue_pair: &QueuePair) {
    while let Some(CompletionEntry { id, length, immediate, is_error }) = queue_pair.poll() {
        if is_error {
            stream.handle_failure(Failure::QueuePair);
        } else {
            stream.handle_completion(Completion::new(id, length, u32::from_be(immediate)));
        }
    }
    post_receives(stream, queue_pair);
    while let Some(work) = stream.poll_send() {
        queue_pair.post_send(SendDescriptor {
            id: work.id,
            offset: work.offset,
            length: work.length,
            immediate: work.immediate.to_be(),
            is_signalled: work.is_signalled,
        });
    }
}

/// Posts receives alone, as must be done before the other end can send.
pub fn post_receives(stream: &mut QueuePairStream<'_, impl Memory>, queue_pair: &QueuePair) {
    while let Some(work) = stream.poll_receive() {
        let (id, offset, length) = (work.id, work.offset, work.length);
        queue_pair.post_receive(ReceiveDescriptor { id, offset, length });
    }
}
