//! Runs streams on RC queue pairs that someone else created, through the `embedded-io` traits.
//!
//! `driver.rs` is the part to port: it only posts descriptors and polls completions. The emulated
//! board has no RDMA device, so `nic.rs` stands in for the NIC and for the host that sets it up.

#![no_std]
#![no_main]

mod driver;
mod frames;
mod nic;
mod party;
mod scenario;

use cortex_m as _;
use defmt_semihosting as _;
use scenario::Scenario;

/// Each seed gives other frame lengths, and another pace to the NIC.
const SEEDS: u64 = 100;

#[cortex_m_rt::entry]
fn main() -> ! {
    for scenario in [Scenario::PingPong, Scenario::OneWay, Scenario::TwoWay] {
        let bytes: usize = (0..SEEDS).map(|seed| scenario.run(seed)).sum();
        defmt::info!("{} passed {} times, with {} bytes checked", scenario, SEEDS, bytes);
    }
    semihosting::process::exit(0)
}
