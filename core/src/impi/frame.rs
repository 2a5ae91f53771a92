//! Cuts a byte stream into frames without buffering their payloads.

use zerocopy::network_endian::{I32, U32};

use super::label::Label;
use super::limits::MAX_PAYLOAD;
use super::ranks::Ranks;
use super::stream::{Gather, take};
use super::wire::{self, CollReply, Header};

/// A frame's length is impossible, so the rest of the stream cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum FrameError {
    /// The length is below zero.
    #[error("a frame has the negative length {0}")]
    Negative(i32),
    /// The length is above [`MAX_PAYLOAD`].
    #[error("a frame of {0} bytes is over the limit of {MAX_PAYLOAD}")]
    Oversize(u32),
    /// The payload cannot hold the fields that the frame's code calls for.
    #[error("a frame of {0} bytes is too short for its fields")]
    Short(u32),
}

pub(super) fn check_len(len: I32) -> Result<u32, FrameError> {
    match u32::try_from(len.get()) {
        Err(_) => Err(FrameError::Negative(len.get())),
        Ok(len) if len > MAX_PAYLOAD => Err(FrameError::Oversize(len)),
        Ok(len) => Ok(len),
    }
}

/// Who wrote the stream. A code has different fields in each direction.
#[derive(Clone, Copy)]
pub(super) enum Sender {
    Client,
    Server,
}

/// A frame's meaning and fixed fields.
#[derive(Clone, Copy, Default)]
pub(super) enum Frame {
    /// The server's IMPI.
    Size(i32),
    /// A client's COLL has no mask, and gets an empty one.
    Coll {
        label: Label,
        mask: Ranks,
        len: u32,
    },
    Done,
    Fini,
    /// Unknown codes and labels, which are skipped.
    #[default]
    Other,
}

/// Each frame is a `Begin`, any number of `Data` for what follows its fields, and an `End`.
pub(super) enum Piece<'a> {
    Begin(Frame),
    Data(&'a [u8]),
    End(Frame),
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Header,
    Fields {
        code: wire::Code,
        rest: u32,
    },
    Body {
        frame: Frame,
        rest: u32,
    },
}

#[derive(Clone, Copy, Default)]
pub(super) struct Deframer {
    gather: Gather,
    state: State,
}

impl Deframer {
    /// A deframer that treats its first `len` bytes as the body of an unknown frame.
    pub(super) fn skipping(len: u32) -> Self {
        Self { gather: Gather::default(), state: State::Body { frame: Frame::Other, rest: len } }
    }

    /// The next piece, or `None` once `input` is used up.
    pub(super) fn next<'a>(
        &mut self,
        sender: Sender,
        input: &mut &'a [u8],
    ) -> Result<Option<Piece<'a>>, FrameError> {
        if let State::Header = self.state {
            let Some(Header { code, len }) = self.gather.read(input) else { return Ok(None) };
            let len = check_len(len)?;
            let rest = len.checked_sub(fields_len(sender, code)).ok_or(FrameError::Short(len))?;
            self.state = State::Fields { code, rest };
        }
        Ok(match self.state {
            State::Fields { code, rest } => self.fields(sender, code, rest, input).map(|frame| {
                self.state = State::Body { frame, rest };
                Piece::Begin(frame)
            }),
            State::Body { frame, rest: 0 } => {
                self.state = State::Header;
                Some(Piece::End(frame))
            }
            State::Body { frame, rest } if !input.is_empty() => {
                let data = take(input, usize::try_from(rest).unwrap_or(usize::MAX));
                self.state = State::Body { frame, rest: rest - data.len() as u32 };
                Some(Piece::Data(data))
            }
            State::Header | State::Body { .. } => None,
        })
    }

    fn fields(
        &mut self,
        sender: Sender,
        code: wire::Code,
        len: u32,
        input: &mut &[u8],
    ) -> Option<Frame> {
        let coll = |number: U32, mask| match Label::from_number(number.get()) {
            Some(label) => Frame::Coll { label, mask: Ranks(mask), len },
            None => Frame::Other,
        };
        Some(match (sender, code) {
            (Sender::Server, wire::IMPI) => Frame::Size(self.gather.read::<I32>(input)?.get()),
            (Sender::Server, wire::COLL) => {
                let reply: CollReply = self.gather.read(input)?;
                coll(reply.label, reply.mask.get())
            }
            (Sender::Client, wire::COLL) => coll(self.gather.read(input)?, 0),
            (_, wire::DONE) => Frame::Done,
            (_, wire::FINI_CODE) => Frame::Fini,
            _ => Frame::Other,
        })
    }
}

fn fields_len(sender: Sender, code: wire::Code) -> u32 {
    match (sender, code) {
        (Sender::Server, wire::COLL) => 8,
        (Sender::Server, wire::IMPI) | (Sender::Client, wire::COLL) => 4,
        _ => 0,
    }
}
