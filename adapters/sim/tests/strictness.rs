//! The queue pair fails a test for each mistake that it claims to catch.

use sheetbend_core::Memory;
use sheetbend_core::socket::{ReceiveWork, SendWork};
use sheetbend_sim::{Depths, GuardedMemory, QueuePair, Side};

struct End {
    device: QueuePair,
    memory: GuardedMemory,
}

impl End {
    fn new(completions: usize) -> Self {
        let device = QueuePair::new(Depths { sends: 2, receives: 3, completions });
        Self { device, memory: GuardedMemory::new(64) }
    }

    fn send(&mut self, offset: usize, length: u32, is_signalled: bool) {
        let work = SendWork::new(offset as u32, offset, length, 0, is_signalled);
        self.device.post_send(&mut self.memory, work);
    }

    fn receive(&mut self, offset: usize) {
        self.device.post_receive(&mut self.memory, ReceiveWork::new(0, offset, 8));
    }

    fn transmit(&mut self, to: &mut Self) {
        assert!(self.device.transmit(&mut self.memory, &mut to.device, &mut to.memory));
    }
}

/// A sender whose two sends have arrived, of which only the second is signalled.
fn after_two_sends(remote_completions: usize) -> End {
    let (mut a, mut b) = (End::new(5), End::new(remote_completions));
    for (offset, is_signalled) in [(0, false), (8, true)] {
        b.receive(offset);
        a.send(offset, 8, is_signalled);
        a.transmit(&mut b);
    }
    a
}

#[test]
fn polling_a_completion_frees_the_unsignalled_sends_before_it() {
    let mut a = after_two_sends(5);
    assert_eq!(a.device.poll(&mut a.memory, Side::Send).map(|it| it.id), Some(8));
    assert_eq!(a.device.poll(&mut a.memory, Side::Send), None);
    [0, 8].into_iter().for_each(|offset| a.send(offset, 8, true));
}

#[test]
#[should_panic = "the send queue overflows"]
fn a_send_holds_its_slot_until_a_completion_is_polled() {
    after_two_sends(5).send(16, 8, true);
}

#[test]
#[should_panic = "touched while the device owns it"]
fn a_send_holds_its_buffer_until_a_completion_is_polled() {
    after_two_sends(5).memory.range_mut(7, 1);
}

#[test]
#[should_panic = "the completion queue overflows"]
fn completions_need_room() {
    after_two_sends(1);
}

#[test]
#[should_panic = "the completion queue overflows"]
fn flushed_work_needs_room_even_if_unsignalled() {
    let mut a = End::new(1);
    a.send(0, 8, false);
    a.receive(8);
    a.device.fail();
}

#[test]
#[should_panic = "the receive queue overflows"]
fn receives_need_room() {
    let mut a = End::new(5);
    (0..4).for_each(|buffer| a.receive(8 * buffer));
}

#[test]
#[should_panic = "posted twice"]
fn posted_buffers_may_not_overlap() {
    let mut a = End::new(5);
    [0, 7].into_iter().for_each(|offset| a.receive(offset));
}

#[test]
#[should_panic = "finds no receive posted"]
fn even_an_empty_send_needs_a_receive() {
    let mut a = End::new(5);
    a.send(0, 0, true);
    a.transmit(&mut End::new(5));
}

#[test]
#[should_panic = "larger than its receive"]
fn a_send_must_fit_its_receive() {
    let (mut a, mut b) = (End::new(5), End::new(5));
    b.receive(0);
    a.send(0, 9, true);
    a.transmit(&mut b);
}
