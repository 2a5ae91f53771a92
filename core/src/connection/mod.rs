//! Who talks to whom: names, attributes, deadlines and stale handles, over the peer layer's frames.

mod api;
#[cfg(feature = "express")]
mod express;
mod frames;
mod lifecycle;
mod listener;
mod name;
mod stream;
mod table;
mod terms;
mod transition;

pub use api::{Attempt, ConnectionId, ConnectionInfo, Status};
pub use lifecycle::{Failure, Refusal};
pub(crate) use lifecycle::{Input, State};
pub use listener::ListenerId;
pub use name::Name;
pub use table::ConnectionSlot;
pub(crate) use table::{Connections, Purpose};
pub(crate) use terms::Side;
pub use terms::{Attributes, Proposal, Reliability};

/// The frames without a body that one connection can have queued: the socket's, the last step of
/// the handshake, and the one that ends it.
pub(crate) const BARE_FRAMES: u64 = crate::socket::CONTROL_SENDS as u64 + 2;
