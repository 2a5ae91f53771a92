//! Bounds on size and time.

use crate::base::time::Duration;

/// The most clients in a job: the protocol's masks have one bit for each.
pub const MAX_CLIENTS: u32 = 32;
/// The most hosts in a job.
pub const MAX_HOSTS: u32 = 1 << 16;
/// The most processes in a job.
pub const MAX_PROCESSES: u32 = 1 << 20;
/// The most versions that one client may list.
pub const MAX_VERSIONS: u32 = 16;
/// The longest frame payload: a label, a mask and the addresses of [`MAX_PROCESSES`].
pub const MAX_PAYLOAD: u32 = 8 + 16 * MAX_PROCESSES;

/// Bytes of storage that a client or a server needs for a job of this size, all clients together.
pub const fn storage_len(clients: u32, hosts: u32, processes: u32) -> usize {
    const PER_CLIENT: usize = 8 * MAX_VERSIONS as usize + 6 * 4;
    const PER_HOST: usize = 16 + 4 * 4;
    const PER_PROCESS: usize = 16 + 8;
    PER_CLIENT
        .saturating_mul(clients as usize)
        .saturating_add(PER_HOST.saturating_mul(hosts as usize))
        .saturating_add(PER_PROCESS.saturating_mul(processes as usize))
}

/// How long start-up waits. Only a finished step restarts a wait; a trickle of bytes does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Timeouts {
    /// For all the clients to join, since people or batch systems start them. 10 min by default.
    pub join: Duration,
    /// For any other step: a handshake, one label, DONE or a host link. 10 s by default.
    pub step: Duration,
}

impl Timeouts {
    /// These two, in place of the defaults.
    pub const fn new(join: Duration, step: Duration) -> Self {
        Self { join, step }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self::new(Duration::from_secs(600), Duration::from_secs(10))
    }
}
