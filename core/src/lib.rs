//! The protocols of Sheetbend, free of I/O, clocks and allocation.

#![no_std]
#![forbid(unsafe_code)]
// Firmware links against a panic handler that does not exist.
#![cfg_attr(
    not(test),
    deny(
        clippy::indexing_slicing,
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::unreachable
    )
)]

#[cfg(test)]
extern crate std;

/// Returns early if an express path applies. Such a path changes nothing unless it
/// does, and then leaves exactly the state that the general one would.
macro_rules! express {
    ($endpoint:ident, $done:pat = $attempt:expr => $outcome:expr) => {
        #[cfg(feature = "express")]
        if $endpoint.peers.config.express
            && let Some($done) = $attempt
        {
            return $outcome;
        }
    };
}

mod address;
mod bits;
mod blocking;
mod config;
mod connection;
mod counters;
pub mod directory;
mod endpoint;
mod error;
pub mod impi;
mod inquiry;
#[cfg(feature = "key")]
mod key;
pub mod locate;
mod message;
mod opaque;
mod peer;
mod roster;
#[cfg(feature = "spin")]
mod shared;
pub mod socket;
mod storage;
mod time;
pub mod wire;

pub use address::Address;
pub use blocking::{Blocking, Turn};
pub use config::{Config, ConfigError};
pub use connection::{
    Attempt, Attributes, ConnectionId, ConnectionInfo, ConnectionSlot, Failure, ListenerId, Name,
    Proposal, Refusal, Reliability, Status,
};
pub use counters::{Counters, Discard};
pub use endpoint::{Endpoint, Event, Usage};
pub use error::Error;
#[cfg(feature = "key")]
pub use key::Key;
pub use message::{Envelope, Filter, Received, Sent, Ticket, TransferId};
pub use peer::{Denial, Departure, PeerId, PeerInfo, PeerSlot, Transmit};
#[cfg(feature = "spin")]
pub use shared::Shared;
pub use storage::{Memory, Storage};
pub use time::{Duration, Instant};

/// Makes property tests repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
