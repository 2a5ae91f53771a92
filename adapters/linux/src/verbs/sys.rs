//! The two bindings under one set of names.

#[cfg(feature = "verbs-dlopen")]
pub(crate) use rdma_mummy_sys::{ibv_query_port as query_port, *};
#[cfg(not(feature = "verbs-dlopen"))]
pub(crate) use rdma_sys::{___ibv_query_port as query_port, *};

/// `IBV_LINK_LAYER_ETHERNET`, which the bindings leave out.
pub(crate) const LINK_LAYER_ETHERNET: u8 = 2;

/// What precedes the payload in a UD receive buffer.
pub(crate) const GRH_SIZE: usize = 40;

// A build with both features uses the other binding.
#[cfg(all(feature = "verbs", feature = "verbs-dlopen"))]
use rdma_sys as _;
