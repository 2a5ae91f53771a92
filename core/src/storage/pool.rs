//! The frames that an endpoint holds, and the buffers behind them.
//!
//! A buffer is one datagram: room for the header, then the body. Frames that are all header are
//! *bare* and have no buffer. Each user of the pool keeps within a share that
//! [`Config`](crate::Config) adds up, so none can starve another.

use core::hash::{Hash, Hasher};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::bitmap::Bitmap;
use super::{Carver, Memory, NONE, copy};
use crate::wire::{HEADER_SIZE, Header, Kind};

/// What is known about one frame, outgoing or held.
#[derive(Clone, Copy, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Frame {
    pub(crate) next: u32,
    pub(crate) sequence: u32,
    pub(crate) target: u32,
    pub(crate) word: u32,
    /// Means something only to the layer that holds or sent the frame.
    pub(crate) owner: u32,
    pub(crate) sent_at: u32,
    /// Of the body.
    pub(crate) length: u16,
    pub(crate) serial: u16,
    pub(crate) kind: Kind,
    pub(crate) flight: u8,
    pub(crate) traffic_class: u8,
    /// Not zero if someone is waiting for the acknowledgement.
    pub(crate) urgent: u8,
}

impl Frame {
    /// All zero, and in no list.
    pub(crate) const BLANK: Self = Self { next: NONE, ..zerocopy::transmute!([0u32; 8]) };
}

/// A singly linked list of frames.
#[derive(Clone, Copy, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct List {
    pub(crate) head: u32,
    pub(crate) tail: u32,
}

impl List {
    pub(crate) const EMPTY: Self = Self { head: NONE, tail: NONE };

    pub(crate) fn is_empty(&self) -> bool {
        self.head == NONE
    }
}

/// The body of an arriving frame.
#[derive(Clone, Copy)]
pub(crate) enum Body<'d> {
    /// Still in the caller's datagram.
    Lent(&'d [u8]),
    /// In the pool, because it came early.
    Held(u32),
}

pub(crate) struct Pool<'a, M> {
    /// Those with buffers, then the bare ones.
    frames: &'a mut [Frame],
    buffered: Bitmap<'a>,
    bare: Bitmap<'a>,
    first_bare: u32,
    memory: M,
    stride: u16,
}

pub(crate) const fn table_size(buffered: u64, bare: u64) -> u64 {
    Carver::size::<Frame>(buffered + bare) + Bitmap::size(buffered) + Bitmap::size(bare)
}

impl<'a, M: Memory> Pool<'a, M> {
    pub(crate) fn new(
        carver: &mut Carver<'a>,
        (buffered, bare): (u32, u32),
        memory: M,
        mtu: u16,
    ) -> Self {
        Self {
            frames: carver.take(buffered + bare),
            buffered: Bitmap::new(carver, buffered),
            bare: Bitmap::new(carver, bare),
            first_bare: buffered,
            memory,
            stride: mtu,
        }
    }

    /// A frame with a buffer and an empty body.
    #[inline]
    pub(crate) fn allocate(&mut self) -> Option<u32> {
        self.store(Frame::BLANK, &[])
    }

    /// A frame like `model`, with a copy of `body`, which fits a buffer.
    #[cfg_attr(feature = "express", inline(always))]
    pub(crate) fn store(&mut self, model: Frame, body: &[u8]) -> Option<u32> {
        let id = self.buffered.take();
        debug_assert!(id.is_some(), "a user of the pool went beyond its share");
        *self.frame_mut(id?)? = Frame { length: body.len() as u16, ..model };
        copy(self.memory.range_mut(self.offset(id?) + HEADER_SIZE, body.len())?, body);
        id
    }

    pub(crate) fn allocate_bare(&mut self) -> Option<u32> {
        let id = self.bare.take().map(|index| index + self.first_bare);
        debug_assert!(id.is_some(), "a user of the pool went beyond its share");
        *self.frame_mut(id?)? = Frame::BLANK;
        id
    }

    /// Does nothing for [`NONE`].
    #[inline]
    pub(crate) fn release(&mut self, id: u32) {
        if self.has_buffer(id) { self.release_buffered(id) } else { self.release_bare(id) }
    }

    #[inline]
    pub(crate) fn release_buffered(&mut self, id: u32) {
        self.buffered.give(id);
    }

    #[cold]
    fn release_bare(&mut self, id: u32) {
        if id != NONE {
            self.bare.give(id - self.first_bare);
        }
    }

    pub(crate) fn in_use(&self) -> u32 {
        self.buffered.in_use() + self.bare.in_use()
    }

    #[inline]
    pub(crate) fn frame(&self, id: u32) -> Option<&Frame> {
        self.frames.get(id as usize)
    }

    #[inline]
    pub(crate) fn frame_mut(&mut self, id: u32) -> Option<&mut Frame> {
        self.frames.get_mut(id as usize)
    }

    /// The length of a frame's body, which is zero for [`NONE`].
    #[inline]
    pub(crate) fn length(&self, id: u32) -> usize {
        self.frame(id).map_or(0, |frame| frame.length.into())
    }

    #[inline]
    fn has_buffer(&self, id: u32) -> bool {
        id < self.first_bare
    }

    #[inline]
    fn offset(&self, id: u32) -> usize {
        id as usize * usize::from(self.stride)
    }

    /// Header and body, as they go on the wire.
    #[inline]
    pub(crate) fn datagram(&self, id: u32) -> Option<&[u8]> {
        self.memory.range(self.offset(id), HEADER_SIZE + usize::from(self.frame(id)?.length))
    }

    #[inline]
    pub(crate) fn header_mut(&mut self, id: u32) -> Option<(&mut Frame, &mut Header)> {
        let room = self.memory.range_mut(self.offset(id), HEADER_SIZE)?;
        Some((
            self.frames.get_mut(id as usize)?,
            zerocopy::transmute_mut!(room.first_chunk_mut::<HEADER_SIZE>()?),
        ))
    }

    #[inline]
    pub(crate) fn body(&self, id: u32) -> Option<&[u8]> {
        self.memory.range(self.offset(id) + HEADER_SIZE, self.frame(id)?.length.into())
    }

    pub(crate) fn body_mut(&mut self, id: u32) -> Option<&mut [u8]> {
        self.memory.range_mut(self.offset(id) + HEADER_SIZE, self.frame(id)?.length.into())
    }

    /// A frame, and the room after its body, for a body of at most `capacity` bytes.
    #[inline]
    pub(crate) fn room(&mut self, id: u32, capacity: u16) -> Option<(&mut Frame, &mut [u8])> {
        let start = self.offset(id) + HEADER_SIZE;
        let frame = self.frames.get_mut(id as usize)?;
        let (used, left) = (usize::from(frame.length), capacity.checked_sub(frame.length)?);
        Some((frame, self.memory.range_mut(start + used, left.into())?))
    }

    /// Adds all of `bytes` to the body, or nothing if they do not fit.
    #[inline]
    pub(crate) fn append(&mut self, id: u32, bytes: &[u8]) -> Option<()> {
        let (frame, room) = self.room(id, self.stride - HEADER_SIZE as u16)?;
        let room = room.get_mut(..bytes.len())?;
        frame.length += bytes.len() as u16;
        copy(room, bytes);
        Some(())
    }

    #[inline]
    pub(crate) fn bytes<'s>(&'s self, body: Body<'s>) -> &'s [u8] {
        match body {
            Body::Lent(bytes) => bytes,
            Body::Held(id) => self.body(id).unwrap_or_default(),
        }
    }

    /// Takes `body`, which fits a buffer, over as a frame that is in no list, and leaves it empty.
    #[inline]
    pub(crate) fn keep(&mut self, body: &mut Body<'_>) -> Option<u32> {
        match core::mem::replace(body, Body::Lent(&[])) {
            Body::Held(id) => {
                self.frame_mut(id)?.next = NONE;
                Some(id)
            }
            Body::Lent(bytes) => self.store(Frame::BLANK, bytes),
        }
    }

    /// Adds a frame that is in no list.
    #[inline]
    pub(crate) fn push(&mut self, list: &mut List, id: u32) {
        *self.link(list, list.tail) = id;
        list.tail = id;
    }

    /// Links `id` in behind `previous`, or at the head if that is [`NONE`].
    #[inline]
    pub(crate) fn insert(&mut self, list: &mut List, previous: u32, id: u32) {
        let next = core::mem::replace(self.link(list, previous), id);
        if let Some(frame) = self.frame_mut(id) {
            frame.next = next;
        }
        if next == NONE {
            list.tail = id;
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self, list: &mut List) -> Option<u32> {
        let id = list.head;
        list.head = self.frame(id)?.next;
        if list.is_empty() {
            list.tail = NONE;
        }
        Some(id)
    }

    /// Unlinks the frame behind `previous`, or the head if that is [`NONE`].
    #[inline]
    pub(crate) fn remove(&mut self, list: &mut List, previous: u32) -> Option<u32> {
        let id = *self.link(list, previous);
        let next = self.frame(id)?.next;
        *self.link(list, previous) = next;
        if next == NONE {
            list.tail = previous;
        }
        Some(id)
    }

    pub(crate) fn release_all(&mut self, list: &mut List) {
        while let Some(id) = self.pop(list) {
            self.release(id);
        }
    }

    #[inline]
    fn link<'s>(&'s mut self, list: &'s mut List, previous: u32) -> &'s mut u32 {
        self.frame_mut(previous).map_or(&mut list.head, |frame| &mut frame.next)
    }
}

/// Only what is in use counts: the rest is junk that nothing reads.
impl<M: Memory> Hash for Pool<'_, M> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for (frame, id) in self.frames.iter().zip(0u32..) {
            match id.checked_sub(self.first_bare) {
                None if !self.buffered.is_free(id) => (id, frame, self.body(id)).hash(state),
                Some(index) if !self.bare.is_free(index) => (id, frame).hash(state),
                _ => {}
            }
        }
    }
}
