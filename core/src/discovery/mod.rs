//! Finding an endpoint before becoming its peer: its port by name, and its queue pair by port.

pub mod directory;
pub mod locate;
mod retry;
