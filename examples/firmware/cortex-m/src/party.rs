//! An end of a scenario that never waits, by way of the readiness traits.

use embedded_io::{BufRead, ReadReady, Write, WriteReady};

use crate::frames::{self, Frame, Frames, PREFIX};

/// Writes one series of frames and checks another, both at once.
#[derive(Default)]
pub struct Party {
    to_write: Option<Frames>,
    to_read: Option<Frames>,
    /// Every frame read but the empty one is written back.
    echoes: bool,
    incoming: Frame,
    outgoing: Frame,
    written: usize,
    /// How many bytes have been read and found right.
    pub checked: usize,
}

impl Party {
    pub fn new(to_write: Option<Frames>, to_read: Frames) -> Self {
        Self { to_write, to_read: Some(to_read), ..Self::default() }
    }

    pub fn echoing(to_read: Frames) -> Self {
        Self { echoes: true, ..Self::new(None, to_read) }
    }

    pub fn is_done(&self) -> bool {
        self.to_write.is_none() && self.to_read.is_none() && self.outgoing.is_empty()
    }

    /// Does a little of each, if the stream is ready.
    pub fn step<S>(&mut self, stream: &mut S) -> Result<(), S::Error>
    where
        S: BufRead + ReadReady + Write + WriteReady,
    {
        if self.outgoing.is_empty() {
            match self.to_write.as_mut().and_then(Iterator::next) {
                Some(frame) => self.outgoing = frame,
                None => self.to_write = None,
            }
        }
        if !self.outgoing.is_empty() && stream.write_ready()? {
            self.write(stream)?;
        }
        let has_room = !self.echoes || self.outgoing.is_empty();
        if self.to_read.is_some() && has_room && stream.read_ready()? {
            self.read(stream)?;
        }
        Ok(())
    }

    fn write<S: Write>(&mut self, stream: &mut S) -> Result<(), S::Error> {
        self.written += stream.write(&self.outgoing[self.written..])?;
        if self.written == self.outgoing.len() {
            (self.outgoing, self.written) = (Frame::new(), 0);
            stream.flush()?;
        }
        Ok(())
    }

    fn read<S: BufRead>(&mut self, stream: &mut S) -> Result<(), S::Error> {
        let bytes = stream.fill_buf()?;
        defmt::assert!(!bytes.is_empty(), "the stream ended before its last frame");
        let length = bytes.len().min(frames::size(&self.incoming) - self.incoming.len());
        defmt::assert!(self.incoming.extend_from_slice(&bytes[..length]).is_ok());
        stream.consume(length);

        if self.incoming.len() == frames::size(&self.incoming) {
            let frame = core::mem::take(&mut self.incoming);
            defmt::assert!(self.to_read.as_mut().and_then(Iterator::next).as_ref() == Some(&frame));
            self.checked += frame.len();
            if frame.len() == PREFIX {
                self.to_read = None;
            } else if self.echoes {
                self.outgoing = frame;
            }
        }
        Ok(())
    }
}
