//! Reliable streams and tagged messages over RDMA queue pairs or UDP.
//!
//! [`Listener`] and [`Stream`] are used like their namesakes in `std::net`. The scheme of the
//! [`Address`] chooses the carrier; `ud://` and `rc://` need the `verbs-dlopen` or `verbs` feature.
//!
//! ```
//! use std::io::{Read, Write};
//!
//! use sheetbend::{Listener, Stream};
//!
//! let listener = Listener::bind("udp://127.0.0.1:0/greeting")?;
//! let mut client = Stream::connect(listener.local_addr())?;
//! client.write_all(b"hello")?;
//! drop(client);
//!
//! let mut text = String::new();
//! listener.accept()?.0.read_to_string(&mut text)?;
//! assert_eq!(text, "hello");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! An [`Endpoint`] shares one address among many streams, and adds messages and peer-to-peer
//! connections. [`Options`] makes any of the three with other than the defaults.
//! A [`Job`] is a set of processes that reach each other by rank, and [`remote`] reads and writes
//! another process's memory.
//!
//! # Features
//!
//! None is on by default. The minimum Rust version is 1.95.
//!
//! | Feature | What it adds |
//! |---|---|
//! | `tokio` | The `tokio` module. |
//! | `verbs-dlopen` | `ud://` and `rc://`. It loads libibverbs at run time, and starts without it. |
//! | `verbs` | The same, linked against libibverbs. It cannot be built with libclang 16 or later. |

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod address;
mod capture;
mod connect;
mod diagnosis;
mod directory;
mod discovery;
mod driver;
mod endpoint;
mod error;
pub mod impi;
mod job;
mod listener;
mod options;
mod os;
mod peer;
mod remedy;
pub mod remote;
mod stream;
mod timeout;
#[cfg(feature = "tokio")]
pub mod tokio;
#[cfg_attr(not(any(feature = "verbs", feature = "verbs-dlopen")), path = "verbs/absent.rs")]
mod verbs;

pub use address::{Address, AddressError, Scheme, ToAddress};
pub use capture::Capture;
pub use connect::Connecting;
pub use diagnosis::{Diagnosis, Link, PortInfo, UdpInfo};
pub use directory::Directory;
pub use endpoint::{DeviceInfo, Endpoint};
pub use error::Error;
pub use job::{Job, RankMessage};
pub use listener::{Listener, Offer, Screener};
pub use options::Options;
pub use peer::{Message, Peer, PeerInfo, Sending};
pub use sheetbend_core::locate::LocateError;
pub use sheetbend_core::socket::{Settings, SettingsError, Violation};
pub use sheetbend_core::{
    Attributes, ConfigError, Counters, Denial, Departure, Discard, Error as CoreError, Failure,
    Key, Refusal, Reliability, Usage,
};
pub use stream::{ReadHalf, Stream, StreamInfo, WriteHalf};
