//! Streams on queue pairs, and the handshake that brings those up.

use std::collections::VecDeque;

use super::*;

pub(super) fn terms(queue_pair: u32) -> sheetbend_terms {
    sheetbend_terms {
        flags: SHEETBEND_TERMS_QUEUE_PAIR,
        gid: [queue_pair as u8; 16],
        queue_pair,
        first_packet: 0x12_3456,
        lid: 0x0102,
        mtu: 4096,
        reads: 3,
        buffer_size: 16,
        window: 10,
        credit_batch: 4,
        signal_batch: 4,
        ..blank()
    }
}

/// A stream, and the start of its buffers.
pub(super) fn stream() -> (*mut sheetbend_rc, *mut u8) {
    let (terms, mut needs, mut it) = (terms(1), blank(), null_mut());
    check!(sheetbend_rc_size(&terms, &mut needs));
    let (size, length) = (needs.state_bytes as usize, needs.buffer_bytes as usize);
    let (state, buffers) = (memory(size), memory(length));
    check!(sheetbend_rc_init(&terms, state, size - 1, buffers, length, &mut it), SHEETBEND_SHORT);
    check!(sheetbend_rc_init(&terms, state, size, buffers, length - 1, &mut it), SHEETBEND_SHORT);
    check!(sheetbend_rc_init(&terms, state, size, buffers, length, &mut it));
    (it, buffers.cast())
}

/// A stream on a device that completes each send at once.
struct End {
    stream: *mut sheetbend_rc,
    buffers: *mut u8,
    receives: VecDeque<sheetbend_work>,
}

impl End {
    fn started() -> Self {
        let (stream, buffers) = stream();
        check!(sheetbend_rc_start(stream, &terms(2)));
        Self { stream, buffers, receives: VecDeque::new() }
    }

    fn post_receives(&mut self) {
        let mut work = blank();
        while unsafe { sheetbend_rc_poll_receive(self.stream, &mut work) } == SHEETBEND_OK {
            self.receives.push_back(work);
        }
    }

    fn send_to(&mut self, other: &mut Self) {
        self.post_receives();
        other.post_receives();
        let mut send = blank();
        while unsafe { sheetbend_rc_poll_send(self.stream, &mut send) } == SHEETBEND_OK {
            let receive = other.receives.pop_front().unwrap();
            assert!(send.length <= receive.length);
            unsafe {
                let source = self.buffers.add(send.offset as usize);
                other.buffers.add(receive.offset as usize).copy_from(source, send.length as usize);
            }
            let sheetbend_work { length, immediate, .. } = send;
            check!(sheetbend_rc_handle_completion(other.stream, receive.id, length, immediate));
            if send.flags & SHEETBEND_WORK_SIGNALLED != 0 {
                check!(sheetbend_rc_handle_completion(self.stream, send.id, 0, 0));
            }
        }
    }
}

#[test]
fn the_handshake_carries_each_queue_pair_to_the_other_end() {
    let mut pair = Pair::new();
    let ([client, server], [near, far], mut told) = (pair.ends, pair.offer(terms(1)), blank());
    check!(sheetbend_accept(server, pair.now, far, &terms(2)));
    pair.run();
    assert_eq!(info(client, near).state, SHEETBEND_STATE_AWAITING_QUEUE_PAIR);
    for (end, connection, mut expected) in [(client, near, terms(2)), (server, far, terms(1))] {
        check!(sheetbend_get_remote_terms(end, connection, &mut told));
        assert_eq!(told.as_mut_bytes(), expected.as_mut_bytes());
    }

    check!(sheetbend_confirm(client, near));
    pair.run();
    assert_eq!(info(server, far).state, SHEETBEND_STATE_CONNECTED);

    check!(sheetbend_break_off(client, near));
    pair.run();
    assert_eq!(info(client, near).failure, SHEETBEND_QUEUE_PAIR_FAILED);
    assert_eq!(info(server, far).state, SHEETBEND_STATE_BROKEN);
}

#[test]
fn many_windows_cross_by_posting_and_polling_alone() {
    let (mut near, mut far, sent) = (End::started(), End::started(), pattern(2000));
    let (mut rest, mut read) = (&sent[..], Vec::<u8>::new());
    for _ in 0..300 {
        let (mut buffer, mut length) = ([0u8; 11], 0);
        unsafe { sheetbend_rc_write(near.stream, rest.as_ptr().cast(), rest.len(), &mut length) };
        rest = &rest[std::mem::take(&mut length)..];
        if rest.is_empty() {
            check!(sheetbend_rc_finish(near.stream));
        }
        near.send_to(&mut far);
        check!(sheetbend_rc_read(far.stream, buffer.as_mut_ptr().cast(), 11, &mut length));
        read.extend(&buffer[..length]);
        far.send_to(&mut near);
    }

    assert_eq!(read, sent);
    check!(sheetbend_rc_poll_delivered(near.stream));
    check!(sheetbend_rc_poll_drained(near.stream));
}

#[test]
fn what_arrived_before_a_failure_can_still_be_read_in_place() {
    let (mut near, mut far) = (End::started(), End::started());
    let (mut room, mut data, mut length) = (null_mut(), null(), 0);
    check!(sheetbend_rc_reserve(near.stream, &mut room, &mut length));
    unsafe { room.write(42) };
    check!(sheetbend_rc_commit(near.stream, 1));
    check!(sheetbend_rc_flush(near.stream));
    near.send_to(&mut far);

    check!(sheetbend_rc_handle_failure(far.stream));

    check!(sheetbend_rc_fill_buf(far.stream, &mut data, &mut length));
    assert_eq!((unsafe { data.read() }, length), (42, 1));
    check!(sheetbend_rc_consume(far.stream, 1));
    check!(sheetbend_rc_fill_buf(far.stream, &mut data, &mut length), SHEETBEND_QUEUE_PAIR_FAILED);
}

#[test]
fn a_completion_for_work_that_was_never_posted_breaks_the_stream() {
    check!(sheetbend_rc_handle_completion(End::started().stream, 999, 1, 0), SHEETBEND_VIOLATION);
}
