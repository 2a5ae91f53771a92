//! Why the server turns a connection away, and why it gives up on a job.

use crate::impi::{FrameError, Label, MAX_CLIENTS, Ranks, Stage};

/// Why a connection was not admitted. It uses up no rank, and the job goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Refusal {
    /// The frame was not the AUTH or IMPI that was due. Its bytes are withheld: they may be a key.
    #[error("it does not follow the IMPI handshake")]
    UnexpectedFrame,
    /// AUTH or IMPI had this length.
    #[error("its handshake frame has length {0}, not 4")]
    BadLength(i32),
    /// The client offered none of the server's methods.
    #[error("no common authentication method; set IMPI_AUTH_KEY or IMPI_AUTH_NONE on both sides")]
    NoCommonMethod,
    /// The client's key is not the server's.
    #[error("wrong key; IMPI_AUTH_KEY must be the same on both sides")]
    WrongKey,
    /// The rank is negative, or not below the number of clients.
    #[error("rank {rank} is out of range for a job of {clients} clients")]
    RankOutOfRange {
        /// What the client asked for.
        rank: i32,
        /// The size of the job.
        clients: u32,
    },
    /// Another client has this rank.
    #[error("rank {0} is taken")]
    RankTaken(u32),
    /// The handshake was not finished in time.
    #[error("it timed out in the handshake")]
    TimedOut,
    /// The connection ended first.
    #[error("it closed during the handshake")]
    Closed,
}

/// Why a job failed. Close every connection, which is the only way to tell the clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ServerError {
    /// The server was asked to serve this many clients.
    #[error("a job has 1 to {MAX_CLIENTS} clients, not {0}")]
    ClientCount(u32),
    /// A client's stream cannot be read any further.
    #[error("client {rank}: {error}")]
    Frame {
        /// The client.
        rank: u32,
        /// What was wrong.
        error: FrameError,
    },
    /// A contribution does not fit in the storage, or makes the joined reply oversize.
    #[error("no room for the {len} bytes of {label} from client {rank}; the job is too large")]
    NoRoom {
        /// The client.
        rank: u32,
        /// What it sent.
        label: Label,
        /// The size of its data.
        len: u32,
    },
    /// These clients did not join in time.
    #[error("timed out waiting for these ranks to join: {0}")]
    Absent(Ranks),
    /// Clients did not send their next frame in time.
    #[error("timed out waiting for {stage} from these ranks: {ranks}")]
    Silent {
        /// The clients.
        ranks: Ranks,
        /// What they owe.
        stage: Stage,
    },
    /// These clients did not read their replies in time.
    #[error("timed out waiting for these ranks to read their replies: {0}")]
    NotReading(Ranks),
    /// This client's connection ended before its FINI.
    #[error("lost client {0} before it finished")]
    Lost(u32),
}
