//! Job start-up by IMPI 0.0, compatible on the wire with LAM/MPI and Notre Dame's server.
//!
//! A job has one server and up to 32 clients. A client speaks for hosts, which own sockets, and
//! for the processes on them. It keeps one byte stream to the server:
//!
//! ```text
//! AUTH -> IMPI -> COLL (14 labels) -> DONE -> hosts link up, the job runs -> FINI
//! ```
//!
//! [`Server`] only joins the clients' bytes. Each [`Client`] checks them and reaches the same
//! [`JobTable`]; [`join`] drives one over a blocking pipe. [`Mesh`] then links the hosts.
//!
//! Input may be split anywhere. `poll_output` shows the unsent bytes and changes nothing;
//! `handle_written` says how many of them left. The protocol has no error message, so the answer
//! to any error is to close the connection.

mod address;
mod auth;
mod client;
mod contact;
mod frame;
mod label;
mod limits;
mod mesh;
mod ranks;
mod server;
mod stream;
mod wire;

pub use address::Address;
pub use auth::{Auth, BadKey, Key, Method};
pub use client::{
    Client, ClientConfig, ClientEntry, ClientError, Host, HostEntry, JobTable, Offer, Parameters,
    PipeError, Process, ProcessEntry, Stage, Thresholds, Version, finish, join,
};
pub use contact::Contact;
pub use frame::FrameError;
pub use label::Label;
pub use limits::{
    MAX_CLIENTS, MAX_HOSTS, MAX_PAYLOAD, MAX_PROCESSES, MAX_VERSIONS, Timeouts, storage_len,
};
pub use mesh::{Greeting, Mesh, MeshError};
pub use ranks::Ranks;
pub use server::{Admission, Handshake, Refusal, Server, ServerConfig, ServerError};
pub use wire::FINI;
