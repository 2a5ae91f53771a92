//! Reliable streams and tagged messages over RDMA queue pairs or UDP.

pub mod impi;
