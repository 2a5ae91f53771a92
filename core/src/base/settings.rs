//! How a stream is buffered, and what its flush promises.

/// How many frames of credit alone may be posted at once. Further credit waits, and adds up.
pub(crate) const CREDIT_SENDS: u8 = 2;

/// The send-queue slots for frames without data. FIN and DONE have their own, so they never wait.
pub(crate) const CONTROL_SENDS: u32 = CREDIT_SENDS as u32 + 2;

/// What a flush promises. At both levels bytes arrive once and in order, or the stream breaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reliability {
    /// A flush is over when the bytes are on their way.
    #[default]
    Delivery = 2,
    /// A flush is over when the bytes are in the other end's memory.
    Reception = 4,
}

/// One end's buffers, for each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Settings {
    /// B: the bytes in a buffer, and so in the largest frame.
    pub buffer_size: u32,
    /// N: how many buffers, and so how many frames can be unread.
    pub window: u16,
    /// K: how many frames are read before their credit returns on a frame of its own.
    pub credit_batch: u16,
    /// S: one in this many sends asks for a completion. It is this end's own affair.
    pub signal_batch: u16,
}

/// Settings under which a stream could not make progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SettingsError {
    /// The buffer size is out of range.
    #[error("the buffer size must be from 1 to {} bytes", Settings::MAX_BUFFER_SIZE)]
    BufferSize,
    /// The window is out of range.
    #[error("the window must be from 1 to {} buffers", Settings::MAX_WINDOW)]
    Window,
    /// The credit batch is out of range.
    #[error("the credit batch must be from 1 to the window")]
    CreditBatch,
    /// The signal batch is out of range.
    #[error("the signal batch must be from 1 to the window")]
    SignalBatch,
}

impl Settings {
    /// The largest buffer.
    pub const MAX_BUFFER_SIZE: u32 = 1 << 24;
    /// The largest window.
    pub const MAX_WINDOW: u16 = 1 << 14;

    /// Settings that signal as often as credit returns.
    pub const fn new(buffer_size: u32, window: u16, credit_batch: u16) -> Self {
        Self { buffer_size, window, credit_batch, signal_batch: credit_batch }
    }

    /// Checks that a stream could make progress.
    pub const fn validate(&self) -> Result<(), SettingsError> {
        if self.buffer_size == 0 || self.buffer_size > Self::MAX_BUFFER_SIZE {
            Err(SettingsError::BufferSize)
        } else if self.window == 0 || self.window > Self::MAX_WINDOW {
            Err(SettingsError::Window)
        } else if self.credit_batch == 0 || self.credit_batch > self.window {
            Err(SettingsError::CreditBatch)
        } else if self.signal_batch == 0 || self.signal_batch > self.window {
            Err(SettingsError::SignalBatch)
        } else {
            Ok(())
        }
    }

    /// What two valid ends run with. It needs no more of either's queues than its own settings.
    pub fn agree(&self, remote: &Self) -> Self {
        let window = self.window.min(remote.window);
        Self {
            buffer_size: self.buffer_size.min(remote.buffer_size),
            window,
            credit_batch: self.credit_batch.max(remote.credit_batch).min(window),
            signal_batch: self.signal_batch.min(window),
        }
    }

    /// The most sends that are ever posted and not completed.
    pub const fn send_depth(&self) -> u32 {
        self.window as u32 + CONTROL_SENDS
    }

    /// The receives to post: a window of data, the credit for a window, FIN and DONE.
    pub const fn receive_depth(&self) -> u32 {
        let credit_frames = match self.window.checked_div(self.credit_batch) {
            Some(frames) => frames,
            None => 0,
        };
        self.window as u32 + credit_frames as u32 + 2
    }
}
