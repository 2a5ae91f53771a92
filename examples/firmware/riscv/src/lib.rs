//! What the two images for QEMU's RISC-V `virt` board share. Start reading at `bin/echo.rs`.

#![no_std]

pub mod board;
mod nic;
mod service;
mod storage;
mod udp;
mod virtio;

pub use service::Echo;
pub use storage::endpoint;
pub use udp::Udp;
pub use virtio::random_seed;

use defmt_semihosting as _;
