//! Reading and writing a byte stream that may be cut anywhere.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Copies as much as fits, and returns how much that was.
pub(super) fn copy(target: &mut [u8], source: &[u8]) -> usize {
    for (to, from) in target.iter_mut().zip(source) {
        *to = *from;
    }
    target.len().min(source.len())
}

/// Takes up to `most` bytes off the front of `input`.
pub(super) fn take<'a>(input: &mut &'a [u8], most: usize) -> &'a [u8] {
    let (front, rest) = input.split_at_checked(most).unwrap_or((input, &[]));
    *input = rest;
    front
}

/// A part of lent storage. Offsets outlive a borrow, and survive a copy of the storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) start: usize,
    pub(super) end: usize,
}

impl Span {
    /// The next `len` bytes after this span, if `capacity` holds them.
    pub(super) fn next(self, len: u32, capacity: usize) -> Option<Self> {
        let end = self.end.checked_add(usize::try_from(len).ok()?)?;
        (end <= capacity).then_some(Self { start: self.end, end })
    }

    pub(super) fn of(self, storage: &[u8]) -> &[u8] {
        storage.get(self.start..self.end).unwrap_or_default()
    }

    pub(super) fn of_mut(self, storage: &mut [u8]) -> &mut [u8] {
        storage.get_mut(self.start..self.end).unwrap_or_default()
    }

    /// Writes `data` at the start, and shrinks to the part still unwritten.
    pub(super) fn fill(&mut self, storage: &mut [u8], data: &[u8]) {
        self.start += copy(self.of_mut(storage), data);
    }
}

/// Collects a value of up to eight bytes. It may hold part of a key, so it has no `Debug`.
#[derive(Clone, Copy, Default)]
pub(super) struct Gather {
    bytes: [u8; 8],
    filled: usize,
}

impl Gather {
    pub(super) fn missing<T>(&self) -> usize {
        size_of::<T>().saturating_sub(self.filled)
    }

    /// The value once it is whole. Until then, `input` is used up and `T` must stay the same.
    pub(super) fn read<T: FromBytes>(&mut self, input: &mut &[u8]) -> Option<T> {
        const { assert!(size_of::<T>() <= 8) };
        let missing = self.bytes.get_mut(self.filled..size_of::<T>())?;
        let arrived = take(input, missing.len());
        self.filled += copy(missing, arrived);
        let value = T::read_from_bytes(self.bytes.get(..self.filled)?).ok()?;
        *self = Self::default();
        Some(value)
    }
}

/// Catches the unsent part of a stream while its owner replays the stream from the start.
///
/// That makes a count of bytes written the only output state, so nothing is ever queued.
pub(super) struct Window<'a> {
    buffer: &'a mut [u8],
    start: usize,
    /// Bytes replayed so far.
    pub(super) position: usize,
    /// Bytes caught in the buffer.
    pub(super) filled: usize,
}

impl<'a> Window<'a> {
    pub(super) fn new(buffer: &'a mut [u8], start: usize) -> Self {
        Self { buffer, start, position: 0, filled: 0 }
    }

    /// Bytes of what comes next that were sent already.
    fn behind(&self) -> usize {
        self.start.saturating_sub(self.position)
    }

    pub(super) fn put<T: IntoBytes + Immutable + ?Sized>(&mut self, value: &T) {
        let bytes = value.as_bytes();
        let unsent = bytes.get(self.behind()..).unwrap_or_default();
        self.filled += copy(self.buffer.get_mut(self.filled..).unwrap_or_default(), unsent);
        self.position = self.position.saturating_add(bytes.len());
    }

    /// Puts a list, encoding only the items that fall in the window.
    pub(super) fn put_each<I, T>(&mut self, items: &[I], encode: impl Fn(&I) -> T)
    where
        T: IntoBytes + Immutable,
    {
        let end = self.position.saturating_add(size_of::<T>().saturating_mul(items.len()));
        let sent = self.behind().checked_div(size_of::<T>()).unwrap_or(0);
        self.position += sent * size_of::<T>();
        for item in items.get(sent..).unwrap_or_default() {
            if self.filled == self.buffer.len() {
                break;
            }
            self.put(&encode(item));
        }
        self.position = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_shows_any_part_of_the_stream() {
        let stream = [9, 9, 9, 0, 1, 0, 2, 0, 3, 8];
        for start in 0..=stream.len() {
            for room in 0..=12 {
                let mut buffer = [0; 12];
                let mut window = Window::new(&mut buffer[..room], start);
                window.put(&[9_u8; 3]);
                window.put_each(&[1_u16, 2, 3], |item| item.to_be_bytes());
                window.put(&8_u8);
                let (position, filled) = (window.position, window.filled);

                assert_eq!(position, stream.len());
                assert_eq!(buffer[..filled], stream[start..stream.len().min(start + room)]);
            }
        }
    }

    #[test]
    fn a_value_is_gathered_across_inputs_and_no_further() {
        let mut gather = Gather::default();
        assert_eq!(gather.read::<[u8; 4]>(&mut &[1, 2, 3][..]), None);
        let mut input = &[4, 5][..];
        assert_eq!(gather.read(&mut input), Some([1_u8, 2, 3, 4]));
        assert_eq!(input, [5]);
    }
}
