//! The core on a simulated network.

mod admission;
mod attributes;
mod conformance;
mod congestion;
mod connections;
mod discovery;
mod driver;
mod forgery;
mod limits;
mod messages;
mod peer_to_peer;
mod peers;
mod queue_pairs;
mod round_trips;
mod streams;
mod sweeps;
mod vectors;
mod wire;
