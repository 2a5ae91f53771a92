//! The step after DONE, in which every pair of hosts gets one connection.
//!
//! A host connects to each lower-numbered host in turn, from the address that it advertised, and
//! sends its own number. The higher-numbered hosts connect to it in any order.

use zerocopy::network_endian::U32;

use super::stream::Gather;
use crate::base::time::{Duration, Instant};

/// Why a connection was turned away, or why the step failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum MeshError {
    /// The number is not in the job, or not above this host's.
    #[error("host {0} is not one that should connect here")]
    Unexpected(u32),
    /// The number belongs to a host that has connected before.
    #[error("host {0} is connected already")]
    Duplicate(u32),
    /// This host, the lowest of those missing, was not linked in time.
    #[error("timed out waiting for a connection with host {0}; check the advertised addresses")]
    TimedOut(u32),
}

/// The number that an accepted connection opens with, as far as it has arrived.
#[derive(Clone, Copy, Default)]
pub struct Greeting(Gather);

impl Greeting {
    /// Bytes still to come. Read no more than that: what follows is the job's own traffic.
    pub fn missing(&self) -> usize {
        self.0.missing::<U32>()
    }
}

/// One host's progress in linking to the others.
#[derive(Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Mesh<'a> {
    host: u32,
    linked: &'a mut [bool],
    /// The lowest host that is not linked.
    next: u32,
    timeout: Duration,
    deadline: Instant,
}

impl<'a> Mesh<'a> {
    /// Starts as the job-wide host `host`. `linked` has one element for each host of the job.
    ///
    /// # Errors
    /// If `host` is not in the job.
    pub fn new(
        host: u32,
        linked: &'a mut [bool],
        timeout: Duration,
        now: Instant,
    ) -> Result<Self, MeshError> {
        linked.fill(false);
        let mut mesh = Self { host, linked, next: 0, timeout, deadline: now };
        mesh.link(host, now)?;
        Ok(mesh)
    }

    /// The host to connect to next, and the bytes to send it.
    pub fn poll_connect(&self) -> Option<(u32, [u8; 4])> {
        (self.next < self.host).then_some((self.next, self.host.to_be_bytes()))
    }

    /// Records that the connection asked for by [`Self::poll_connect`] is made and greeted.
    pub fn handle_connected(&mut self, now: Instant) {
        if let Some((lower, _)) = self.poll_connect() {
            // `next` is in the job and unlinked, so this cannot be refused.
            let _ = self.link(lower, now);
        }
    }

    /// Reads from an accepted connection, and names its host once the number is whole.
    ///
    /// The number alone identifies the host, so hosts may share an address.
    ///
    /// # Errors
    /// Close that connection; the step goes on.
    pub fn handle_greeting(
        &mut self,
        greeting: &mut Greeting,
        mut bytes: &[u8],
        now: Instant,
    ) -> Result<Option<u32>, MeshError> {
        match greeting.0.read(&mut bytes).map(U32::get) {
            None => Ok(None),
            Some(peer) if peer <= self.host => Err(MeshError::Unexpected(peer)),
            Some(peer) => self.link(peer, now).map(|()| Some(peer)),
        }
    }

    /// Checks the deadline.
    ///
    /// # Errors
    /// If it has passed, which fails the step.
    pub fn handle_timeout(&self, now: Instant) -> Result<(), MeshError> {
        match self.next_deadline() {
            Some(deadline) if now >= deadline => Err(MeshError::TimedOut(self.next)),
            _ => Ok(()),
        }
    }

    /// When the next link is due, or `None` once every host is linked.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.linked.get(self.next as usize).map(|_| self.deadline)
    }

    fn link(&mut self, peer: u32, now: Instant) -> Result<(), MeshError> {
        let linked = self.linked.get_mut(peer as usize).ok_or(MeshError::Unexpected(peer))?;
        if core::mem::replace(linked, true) {
            return Err(MeshError::Duplicate(peer));
        }
        while self.linked.get(self.next as usize) == Some(&true) {
            self.next += 1;
        }
        self.deadline = now + self.timeout;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);
    const START: Instant = Instant::ZERO;

    fn greet(mesh: &mut Mesh<'_>, host: u32, now: Instant) -> Result<Option<u32>, MeshError> {
        mesh.handle_greeting(&mut Greeting::default(), &host.to_be_bytes(), now)
    }

    #[test]
    fn a_host_connects_downwards_in_order_and_accepts_in_any() {
        let mut linked = [true; 5];
        let mut mesh = Mesh::new(2, &mut linked, TIMEOUT, START).unwrap();
        assert_eq!(greet(&mut mesh, 4, START), Ok(Some(4)));
        for lower in 0..2 {
            assert_eq!(mesh.poll_connect(), Some((lower, [0, 0, 0, 2])));
            mesh.handle_connected(START);
        }
        assert_eq!(mesh.poll_connect(), None);

        let mut greeting = Greeting::default();
        assert_eq!(mesh.handle_greeting(&mut greeting, &[0, 0, 0], START), Ok(None));
        assert_eq!(greeting.missing(), 1);
        assert_eq!(mesh.handle_greeting(&mut greeting, &[3], START), Ok(Some(3)));
        assert_eq!(mesh.next_deadline(), None);
    }

    #[test]
    fn a_number_must_be_higher_in_range_and_new() {
        let mut linked = [false; 4];
        let mut mesh = Mesh::new(1, &mut linked, TIMEOUT, START).unwrap();
        for host in [0, 1, 4, u32::MAX] {
            assert_eq!(greet(&mut mesh, host, START), Err(MeshError::Unexpected(host)));
        }
        assert_eq!(greet(&mut mesh, 2, START), Ok(Some(2)));
        assert_eq!(greet(&mut mesh, 2, START), Err(MeshError::Duplicate(2)));
    }

    #[test]
    fn only_a_new_link_extends_the_wait() {
        let mut linked = [false; 3];
        let mut mesh = Mesh::new(0, &mut linked, TIMEOUT, START).unwrap();
        let later = START + Duration::from_secs(9);
        greet(&mut mesh, 1, later).unwrap();
        greet(&mut mesh, 1, later + Duration::from_secs(5)).unwrap_err();

        assert_eq!(mesh.handle_timeout(START + TIMEOUT), Ok(()));
        assert_eq!(mesh.handle_timeout(later + TIMEOUT), Err(MeshError::TimedOut(2)));
    }
}
