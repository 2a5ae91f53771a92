//! RC queue pairs as carriers of streams, and of RDMA reads and writes.

mod fabric;
mod rdma;
mod stream;

pub(crate) use fabric::Fabric;
pub(crate) use stream::RcStream;
