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

mod time;

pub use time::{Duration, Instant};
