//! A deterministic, faulty network for Sheetbend endpoints, in virtual time.
//!
//! A run depends on its seed alone. When one fails it prints the seed; set `SHEETBEND_PCAP` to a
//! path to have the traffic of the failing run written there.
//!
//! [`simulate`] runs endpoints on datagrams. [`connect_streams`] runs two streams on
//! [`QueuePair`]s, which panic at mistakes that hardware punishes and Soft-RoCE forgives.
//!
//! ```
//! use sheetbend_core::{Config, Duration, Event};
//! use sheetbend_sim::{Link, simulate};
//!
//! simulate(7, |sim| {
//!     let lossy = Link::DATACENTRE.with_loss(0.3);
//!     let (a, b) = (sim.add(&Config::EMBEDDED, lossy), sim.add(&Config::EMBEDDED, lossy));
//!     let (now, address) = (sim.clock(a), sim.address(b));
//!     let peer = sim[a].dial(now, address).unwrap();
//!     sim[a].ping(now, peer).unwrap();
//!
//!     let limit = sim.now() + Duration::from_secs(10);
//!     let mut events = std::iter::from_fn(|| sim.next_event(limit));
//!     assert!(events.any(|(_, event)| matches!(event, Event::Pong { .. })));
//! });
//! ```

#![forbid(unsafe_code)]
#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod guarded;
mod host;
mod link;
mod network;
mod node;
mod pcap;
mod queue_pair;
mod rival;
mod simulation;
mod stream_pair;

pub use guarded::GuardedMemory;
pub use host::Host;
pub use link::Link;
pub use network::{Datagram, Verdict};
pub use node::NodeId;
pub use queue_pair::{Depths, QueuePair, Side};
pub use simulation::{Simulation, simulate};
pub use stream_pair::{StreamPair, connect_streams};
