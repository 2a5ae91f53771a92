//! The traits of `std::io` and `embedded-io`, for streams and their halves.

use std::io::{self, IoSlice};

use super::{ReadHalf, WriteHalf};
use crate::{Error, Stream};

/// Whatever gives access to a stream.
trait Handle {
    fn stream(&self) -> &Stream;
}

macro_rules! handles {
    ($($handle:ty: $this:ident => $stream:expr;)*) => {$(
        impl Handle for $handle {
            #[inline]
            fn stream(&$this) -> &Stream {
                $stream
            }
        }

        impl embedded_io::ErrorType for $handle {
            type Error = Error;
        }
    )*};
}

macro_rules! readers {
    ($($handle:ty),*) => {$(
        impl io::Read for $handle {
            #[inline]
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.stream().receive(buffer).map_err(|error| self.stream().io_error(error))
            }
        }

        impl embedded_io::Read for $handle {
            fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
                self.stream().receive(buffer)
            }
        }

        impl embedded_io::ReadReady for $handle {
            fn read_ready(&mut self) -> Result<bool, Error> {
                Ok(self.stream().with(|engine, id| engine.is_readable(id)))
            }
        }
    )*};
}

/// These lend out the buffer where the bytes arrived, so are only for a stream's sole reader.
macro_rules! buffered_readers {
    ($($handle:ty),*) => {$(
        impl io::BufRead for $handle {
            #[inline]
            fn fill_buf(&mut self) -> io::Result<&[u8]> {
                let stream = Handle::stream(self);
                // SAFETY: Only this handle reads, and the result borrows it exclusively.
                unsafe { stream.lend_unread() }.map_err(|error| stream.io_error(error))
            }

            #[inline]
            fn consume(&mut self, length: usize) {
                self.stream().discard(length);
            }
        }

        impl embedded_io::BufRead for $handle {
            #[inline]
            fn fill_buf(&mut self) -> Result<&[u8], Error> {
                // SAFETY: Only this handle reads, and the result borrows it exclusively.
                unsafe { Handle::stream(self).lend_unread() }
            }

            fn consume(&mut self, length: usize) {
                self.stream().discard(length);
            }
        }
    )*};
}

macro_rules! writers {
    ($($handle:ty),*) => {$(
        impl io::Write for $handle {
            #[inline]
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.write_vectored(&[IoSlice::new(bytes)])
            }

            #[inline]
            fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
                self.stream().send(pieces).map_err(|error| self.stream().io_error(error))
            }

            fn flush(&mut self) -> io::Result<()> {
                self.stream().send_buffered().map_err(|error| self.stream().io_error(error))
            }
        }

        impl embedded_io::Write for $handle {
            fn write(&mut self, bytes: &[u8]) -> Result<usize, Error> {
                self.stream().send(&[IoSlice::new(bytes)])
            }

            fn flush(&mut self) -> Result<(), Error> {
                self.stream().send_buffered()
            }
        }

        impl embedded_io::WriteReady for $handle {
            fn write_ready(&mut self) -> Result<bool, Error> {
                Ok(self.stream().with(|engine, id| engine.is_writable(id)))
            }
        }
    )*};
}

handles! {
    Stream: self => self;
    &Stream: self => self;
    ReadHalf: self => &self.0;
    WriteHalf: self => &self.0;
}
readers!(Stream, &Stream, ReadHalf);
buffered_readers!(Stream, ReadHalf);
writers!(Stream, &Stream, WriteHalf);
