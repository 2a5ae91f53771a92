//! Credits, send-queue slots and closing, as pure functions.
//!
//! Every frame has a control word: returned credit, and two flags. FIN says that its sender will
//! write no more. DONE says that it will read no more, and returns all the credit that it owes, so
//! the writer knows that everything was read if and only if its whole window is back.

use super::Settings;
use crate::Error;

const CREDIT: u32 = 0x00ff_ffff;
const FIN: u32 = 1 << 24;
const DONE: u32 = 1 << 25;

/// Frames of credit alone that may be posted at once. Further credit waits, and adds up.
const CREDIT_SENDS: u8 = 2;

/// The send-queue slots for frames without data. FIN and DONE have their own, so never wait.
pub(crate) const CONTROL_SENDS: u32 = CREDIT_SENDS as u32 + 2;

/// One end of a stream. It holds counts and no bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Socket {
    window: u16,
    credit_batch: u16,
    signal_batch: u16,
    /// Frames that the other end has room for.
    credits: u16,
    /// Sends of data that hold a slot and a buffer. A credit can return before its completion.
    posted_data: u16,
    /// Those of them that no posted send will report yet.
    unsignalled: u16,
    posted_controls: u8,
    unread: u16,
    /// Frames that were read, and whose credit has not been returned.
    owed: u16,
    fin: Flag,
    done: Flag,
    remote_fin: bool,
    remote_done: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
enum Flag {
    Clear,
    Due,
    Posted,
}

impl Flag {
    fn raise(self) -> Self {
        if self == Self::Clear { Self::Due } else { self }
    }

    fn post(&mut self, bit: u32) -> u32 {
        if *self != Self::Due {
            return 0;
        }
        *self = Self::Posted;
        bit
    }
}

/// A send for the carrier to post.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Post {
    /// The frame's control word.
    pub control: u32,
    /// If there is one, the send is signalled, and its completion hands this back.
    pub receipt: Option<Receipt>,
}

/// The slots that one completion frees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Receipt {
    pub(crate) data: u16,
    pub(crate) control: bool,
}

/// What the other end, or the carrier, must never do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Violation {
    /// Data without credit.
    #[error("it sent more than its credit")]
    Overrun,
    /// More credit than frames were sent.
    #[error("it returned more credit than it was owed")]
    Credit,
    /// Data after FIN, credit after DONE, or either flag twice.
    #[error("it went on after the end of the stream")]
    AfterEnd,
    /// A frame with neither data nor a control word.
    #[error("it sent a frame with nothing in it")]
    Empty,
    /// More bytes than a buffer holds, or than a message was announced with, or fewer.
    #[error("it sent a length that was not agreed")]
    Length,
    /// A completion for work that was not posted.
    #[error("work completed that was never posted")]
    Completion,
    /// Terms that cannot make progress, or an answer ahead of its question.
    #[error("its handshake made no sense")]
    Handshake,
}

impl Socket {
    /// A socket with the settings that both ends [agreed](Settings::agree).
    pub const fn new(settings: &Settings) -> Self {
        Self {
            window: settings.window,
            credit_batch: settings.credit_batch,
            signal_batch: settings.signal_batch,
            credits: settings.window,
            posted_data: 0,
            unsignalled: 0,
            posted_controls: 0,
            unread: 0,
            owed: 0,
            fin: Flag::Clear,
            done: Flag::Clear,
            remote_fin: false,
            remote_done: false,
        }
    }

    /// How many frames of data may be posted now, or why none ever may.
    #[inline]
    pub fn writable(&self) -> Result<u16, Error> {
        if self.fin != Flag::Clear {
            Err(Error::Finished)
        } else if self.remote_done {
            Err(Error::Unread)
        } else {
            Ok(self.credits.min(self.window - self.posted_data))
        }
    }

    /// Spends a credit and a slot on a frame of data, if there are both.
    ///
    /// Any credit that is owed goes with it, so the buffers that earned it must be posted first.
    #[inline]
    pub fn post_data(mut self) -> Option<(Self, Post)> {
        if self.credits == 0 || self.posted_data == self.window || self.fin == Flag::Posted {
            return None;
        }
        self.credits -= 1;
        self.posted_data += 1;
        self.unsignalled += 1;
        let receipt = (self.unsignalled >= self.signal_batch).then(|| self.signal(false));
        let control = core::mem::take(&mut self.owed).into();
        Some((self, Post { control, receipt }))
    }

    /// The frame without data that is due, if any. All data must have been posted.
    #[inline]
    pub fn poll_control(mut self) -> Option<(Self, Post)> {
        let flags = self.fin.post(FIN) | self.done.post(DONE);
        let credit_is_due = self.owed >= self.credit_batch
            && self.posted_controls < CREDIT_SENDS
            && !self.remote_fin;
        if flags == 0 && !credit_is_due {
            return None;
        }
        self.posted_controls += 1;
        let control = flags | u32::from(core::mem::take(&mut self.owed));
        let receipt = Some(self.signal(true));
        Some((self, Post { control, receipt }))
    }

    #[inline]
    fn signal(&mut self, control: bool) -> Receipt {
        Receipt { data: core::mem::take(&mut self.unsignalled), control }
    }

    /// A signalled send has completed.
    #[inline]
    pub fn handle_sent(self, receipt: Receipt) -> Result<Self, Violation> {
        let data = self.posted_data.checked_sub(receipt.data);
        match (data, self.posted_controls.checked_sub(receipt.control.into())) {
            (Some(posted_data), Some(posted_controls)) => {
                Ok(Self { posted_data, posted_controls, ..self })
            }
            _ => Err(Violation::Completion),
        }
    }

    /// A frame has arrived. Its data is to be kept if the socket was [reading](Self::is_reading).
    #[inline]
    pub fn handle_frame(mut self, has_data: bool, control: u32) -> Result<Self, Violation> {
        if has_data {
            if self.remote_fin {
                return Err(Violation::AfterEnd);
            } else if self.unread + self.owed >= self.window {
                return Err(Violation::Overrun);
            }
            self.unread += 1;
        } else if control == 0 {
            return Err(Violation::Empty);
        }
        if control == 0 {
            return Ok(self);
        }
        let (credit, fin, done) = (control & CREDIT, control & FIN != 0, control & DONE != 0);
        if (fin && self.remote_fin) || (self.remote_done && (done || credit > 0)) {
            return Err(Violation::AfterEnd);
        } else if credit > u32::from(self.window - self.credits) {
            return Err(Violation::Credit);
        }
        self.credits += credit as u16;
        self.remote_fin |= fin;
        self.remote_done |= done;
        Ok(self.notice_end())
    }

    /// The application has read a whole frame, whose buffer is free again.
    #[inline]
    pub fn consume(mut self) -> Self {
        if self.is_reading() && self.unread > 0 {
            self.unread -= 1;
            self.owed += 1;
        }
        self.notice_end()
    }

    #[inline]
    fn notice_end(self) -> Self {
        if self.remote_fin && self.unread == 0 { self.stop_reading() } else { self }
    }

    /// Half-closes: FIN follows the data.
    pub fn finish(self) -> Self {
        Self { fin: self.fin.raise(), ..self }
    }

    /// Gives up on whatever is unread, and on whatever follows.
    #[inline]
    pub fn stop_reading(self) -> Self {
        Self { done: self.done.raise(), ..self }
    }

    /// Whether there may be more to read. If not, a read reports the end of the stream.
    #[inline]
    pub fn is_reading(&self) -> bool {
        self.done == Flag::Clear
    }

    /// Whether the other end has read everything, once it has said that it will read no more.
    pub fn was_read(&self) -> Option<bool> {
        self.remote_done.then_some(self.credits == self.window)
    }

    /// Whether everything posted, or due, has reached the other end's buffers. An unsignalled
    /// tail keeps this false until the next signalled send.
    pub fn is_delivered(&self) -> bool {
        (self.posted_data, self.posted_controls) == (0, 0)
            && self.fin != Flag::Due
            && self.done != Flag::Due
    }

    /// Whether the other end has all the data, and does not lack a FIN that it would wait for.
    pub(crate) fn has_lost_nothing(&self) -> bool {
        self.was_read() == Some(true) || (self.posted_data == 0 && self.fin == Flag::Clear)
    }
}

impl Post {
    /// Whether the frame closes a direction, so that someone is likely waiting on it.
    pub(crate) fn is_closing(&self) -> bool {
        self.control & (FIN | DONE) != 0
    }
}
