//! The core on a simulated network.

mod congestion;
mod streams;
mod sweeps;
