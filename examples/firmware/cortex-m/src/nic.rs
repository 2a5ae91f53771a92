//! A model of a NIC with two connected RC queue pairs.
//!
//! It is strict: a ring that overflows, a send that finds no receive, or firmware that touches a
//! buffer which the device owns stops the run.

use core::cell::{RefCell, UnsafeCell};

use heapless::Deque;
use sheetbend_core::Memory;
use sheetbend_core::socket::{QueuePairStream, Settings};

/// Small buffers, so that frames span many and credit runs out.
pub const SETTINGS: Settings = Settings::new(16, 10, 4);

const SEND_DEPTH: usize = SETTINGS.send_depth() as usize;
const RECEIVE_DEPTH: usize = SETTINGS.receive_depth() as usize;
const REGION_SIZE: usize = <QueuePairStream>::bytes(&SETTINGS);

#[derive(Clone, Copy)]
pub struct SendDescriptor {
    pub id: u32,
    pub offset: usize,
    pub length: u32,
    /// Big-endian.
    pub immediate: u32,
    pub is_signalled: bool,
}

#[derive(Clone, Copy)]
pub struct ReceiveDescriptor {
    pub id: u32,
    pub offset: usize,
    pub length: u32,
}

#[derive(Clone, Copy)]
pub struct CompletionEntry {
    pub id: u32,
    pub length: u32,
    /// Big-endian.
    pub immediate: u32,
    pub is_error: bool,
}

/// What a completion gives back to the firmware once it is polled.
#[derive(Clone, Copy)]
enum Frees {
    /// The send slots up to the first signalled one.
    Sends,
    Receive,
}

#[derive(Default)]
struct Rings {
    sends: Deque<SendDescriptor, SEND_DEPTH>,
    receives: Deque<ReceiveDescriptor, RECEIVE_DEPTH>,
    completions: Deque<(CompletionEntry, Frees), { SEND_DEPTH + RECEIVE_DEPTH }>,
    /// How many of the oldest descriptors the device is done with. They keep their slots until
    /// their completions are polled.
    sent: usize,
    received: usize,
}

/// A queue pair and its registered memory, as the host hands them to the firmware.
pub struct QueuePair {
    rings: RefCell<Rings>,
    memory: UnsafeCell<[u8; REGION_SIZE]>,
    is_lent: core::cell::Cell<bool>,
}

impl QueuePair {
    /// The host's part.
    pub fn create() -> Self {
        Self { rings: RefCell::default(), memory: [0; _].into(), is_lent: false.into() }
    }

    /// The firmware's view of the memory. There is only one.
    pub fn region(&self) -> Region<'_> {
        defmt::assert!(!self.is_lent.replace(true));
        Region(self)
    }

    pub fn post_send(&self, descriptor: SendDescriptor) {
        defmt::assert!(self.rings.borrow_mut().sends.push_back(descriptor).is_ok());
    }

    pub fn post_receive(&self, descriptor: ReceiveDescriptor) {
        defmt::assert!(self.rings.borrow_mut().receives.push_back(descriptor).is_ok());
    }

    pub fn poll(&self) -> Option<CompletionEntry> {
        let rings = &mut *self.rings.borrow_mut();
        let (entry, frees) = rings.completions.pop_front()?;
        match frees {
            Frees::Sends => loop {
                rings.sent -= 1;
                if rings.sends.pop_front()?.is_signalled {
                    break;
                }
            },
            Frees::Receive => {
                rings.received -= 1;
                rings.receives.pop_front();
            }
        }
        Some(entry)
    }

    /// The device's part: carries the next send, if there is one, to the other queue pair.
    pub fn transmit(&self, to: &Self) -> Option<()> {
        let (ours, theirs) = (&mut *self.rings.borrow_mut(), &mut *to.rings.borrow_mut());
        let send = *ours.sends.iter().nth(ours.sent)?;
        let receive = theirs.receives.iter().nth(theirs.received).copied();
        let receive = defmt::expect!(receive, "a send found no receive");
        (ours.sent, theirs.received) = (ours.sent + 1, theirs.received + 1);

        let is_error = send.length > receive.length;
        if !is_error {
            let length = send.length as usize;
            let source = defmt::unwrap!(self.address(send.offset, length));
            let target = defmt::unwrap!(to.address(receive.offset, length));
            // SAFETY: both ranges are in bounds and posted, and `Region` lends no posted range.
            unsafe { target.copy_from_nonoverlapping(source, length) };
        }

        let SendDescriptor { id, length, immediate, .. } = send;
        let entry = CompletionEntry { id: receive.id, length, immediate, is_error };
        defmt::assert!(theirs.completions.push_back((entry, Frees::Receive)).is_ok());
        if send.is_signalled {
            let entry = CompletionEntry { id, length: 0, immediate: 0, is_error };
            defmt::assert!(ours.completions.push_back((entry, Frees::Sends)).is_ok());
        }
        Some(())
    }

    fn address(&self, offset: usize, length: usize) -> Option<*mut u8> {
        let is_inside = offset.checked_add(length)? <= REGION_SIZE;
        is_inside.then(|| self.memory.get().cast::<u8>().wrapping_add(offset))
    }

    /// The address of a range that the firmware owns.
    fn unposted(&self, offset: usize, length: usize) -> Option<*mut u8> {
        let rings = self.rings.borrow();
        let sends = rings.sends.iter().map(|it| (it.offset, it.length as usize));
        let receives = rings.receives.iter().map(|it| (it.offset, it.length as usize));
        let overlaps = |(start, size)| offset.max(start) < (offset + length).min(start + size);
        defmt::assert!(!sends.chain(receives).any(overlaps), "the device owns that buffer");
        self.address(offset, length)
    }
}

/// Memory that a device also uses, so that no reference may cover all of it.
pub struct Region<'q>(&'q QueuePair);

impl Memory for Region<'_> {
    fn size(&self) -> usize {
        REGION_SIZE
    }

    fn range(&self, offset: usize, length: usize) -> Option<&[u8]> {
        // SAFETY: the range is in bounds, and the device does not have it. Only the stream that
        // owns this region gives work to post, and it cannot while the range is borrowed.
        Some(unsafe { core::slice::from_raw_parts(self.0.unposted(offset, length)?, length) })
    }

    fn range_mut(&mut self, offset: usize, length: usize) -> Option<&mut [u8]> {
        // SAFETY: as above, and this is the only region, borrowed exclusively.
        Some(unsafe { core::slice::from_raw_parts_mut(self.0.unposted(offset, length)?, length) })
    }
}
