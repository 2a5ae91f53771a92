//! Job start-up by IMPI over TCP: how the processes of a job learn each other's addresses.
//!
//! ```
//! use std::net::Ipv4Addr;
//! use sheetbend::impi::{self, Auth, Client, ClientConfig, Host, Offer, Process, Server, ServerConfig};
//!
//! let server = Server::bind((Ipv4Addr::LOCALHOST, 0).into(), ServerConfig::new(1, Auth::None))?;
//! let address = server.local_addr();
//! let serving = std::thread::spawn(|| server.run(|_event| {}));
//!
//! let client = Client::connect(address, ClientConfig::new(0, Auth::None))?;
//! let listener = impi::Listener::bind((client.local_ip(), 0).into())?;
//! let hosts = [Host::new(client.local_ip().into(), listener.local_addr().port(), 1)];
//! let processes = [Process { address: hosts[0].address, pid: 42 }];
//! let mut member = client.join(Offer::new(&hosts, &processes))?;
//! member.link_hosts(&[listener])?;
//!
//! assert_eq!(member.table().process(0).unwrap().pid, 42);
//! member.finish()?;
//! serving.join().unwrap()?;
//! # Ok::<(), impi::Error>(())
//! ```

mod client;
mod environment;
mod error;
mod hosts;
mod listener;
mod server;
mod socket;

pub use client::{Client, Member};
pub use environment::Environment;
pub use error::Error;
pub use hosts::HostLink;
pub use listener::Listener;
pub use server::{Server, ServerEvent};
pub use sheetbend_core::Duration;
pub use sheetbend_core::impi::{
    Address, Admission, Auth, BadKey, ClientConfig, ClientEntry, ClientError, FrameError, Host,
    HostEntry, Key, Label, MAX_CLIENTS, MAX_HOSTS, MAX_PROCESSES, MeshError, Method, Offer,
    Parameters, Process, ProcessEntry, Ranks, Refusal, ServerConfig, ServerError, Stage,
    Thresholds, Timeouts, Version,
};

/// A job table that owns its bytes.
pub type JobTable = sheetbend_core::impi::JobTable<Vec<u8>>;

/// Storage for the largest job. The kernel backs only the pages that the real one touches.
fn job_storage() -> Vec<u8> {
    vec![0; sheetbend_core::impi::storage_len(MAX_CLIENTS, MAX_HOSTS, MAX_PROCESSES)]
}
