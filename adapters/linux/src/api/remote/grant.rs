//! Lending memory to a peer.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use sheetbend_core::wire::RemoteRange;

use super::buffer::Lease;
use super::{RemoteError, within};
use crate::Error;
use crate::base::device::Access;
use crate::verbs::{Domain, Registration};

/// Lets the other end read or write one range. Dropping it revokes it.
#[must_use = "dropping it revokes it"]
#[doc(alias = "memory window", alias = "rkey")]
pub struct Grant {
    /// `None` once revoked.
    held: Option<(Registration, Lease)>,
    descriptor: Descriptor,
}

/// Names granted memory. It means something only on the stream that it was granted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor(pub(super) RemoteRange);

impl Grant {
    pub(super) fn new(domain: &Arc<Domain>, lease: Lease) -> Result<Self, Error> {
        let memory = lease.memory();
        if memory.is_empty() {
            return Err(RemoteError::Range(0).into());
        }
        let (access, rights) = match lease.is_target {
            true => (Access::RemoteWrite, RemoteRange::WRITE),
            false => (Access::RemoteRead, RemoteRange::READ),
        };
        // SAFETY: The lease keeps the range mapped and unaliased, and outlives the registration.
        let registration = unsafe { Registration::new(domain, memory, access) }?;
        let descriptor = Descriptor(RemoteRange {
            address: (memory.expose_provenance() as u64).into(),
            length: (memory.len() as u64).into(),
            key: registration.keys().1.into(),
            rights,
            reserved: [0; 3],
        });
        Ok(Self { held: Some((registration, lease)), descriptor })
    }

    /// What the other end needs. Send it in the stream or in a message.
    pub fn descriptor(&self) -> Descriptor {
        self.descriptor
    }

    /// Takes the memory back at once. If the other end then uses the descriptor, the stream breaks.
    pub fn revoke(mut self) -> Result<(), Error> {
        self.end()
    }

    fn end(&mut self) -> Result<(), Error> {
        let Some((registration, lease)) = self.held.take() else { return Ok(()) };
        // Memory that the peer may still reach must stay busy for good.
        registration.end().inspect_err(|_| std::mem::forget(lease))
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let Err(error) = self.end() {
            tracing::error!(%error, "cannot revoke a grant");
        }
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Grant({} bytes)", self.descriptor.len())
    }
}

#[expect(clippy::len_without_is_empty, reason = "no grant is empty")]
impl Descriptor {
    /// The length of its encoding.
    pub const SIZE: usize = size_of::<RemoteRange>();

    /// Its encoding, which is the same on every machine.
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        zerocopy::transmute!(self.0)
    }

    /// Any bytes will do: it is the owner's device that checks them.
    pub fn from_bytes(bytes: [u8; Self::SIZE]) -> Self {
        Self(zerocopy::transmute!(bytes))
    }

    /// How many bytes it names.
    pub fn len(&self) -> u64 {
        self.0.length.get()
    }

    /// Names a part of the same memory.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self, Error> {
        let range = within(range, self.len())?;
        let address = self.0.address.get().wrapping_add(range.start as u64).into();
        Ok(Self(RemoteRange { address, length: (range.len() as u64).into(), ..self.0 }))
    }
}
