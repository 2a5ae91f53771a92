//! One endpoint for several cores that have no operating system.

use spin::mutex::TicketMutex;

use super::Endpoint;
use crate::storage::memory::Memory;

/// An endpoint behind a fair spin lock, to be kept in a `static`.
///
/// - The lock does not mask interrupts. A handler that interrupts the holder and calls
///   [`Self::with`] spins for ever, as does a call from inside another. Handlers must use
///   [`Self::try_with`], or be masked around every call.
/// - It needs compare-and-swap, on memory that the cores see coherently. Build without the `spin`
///   feature for `riscv32imc` or `thumbv6m`.
/// - It is no use under an operating system, which may put the holder to sleep.
pub struct Shared<'a, M = &'a mut [u8]>(TicketMutex<Option<Endpoint<'a, M>>>);

impl<'a, M: Memory> Shared<'a, M> {
    /// A handle that has no endpoint yet.
    pub const fn new() -> Self {
        Self(TicketMutex::new(None))
    }

    /// Puts an endpoint in or takes it out, and returns the one that was there.
    pub fn replace(&self, endpoint: Option<Endpoint<'a, M>>) -> Option<Endpoint<'a, M>> {
        core::mem::replace(&mut self.0.lock(), endpoint)
    }

    /// Runs `action` on the endpoint, once there is one and the cores that asked earlier are done.
    pub fn with<T>(&self, action: impl FnOnce(&mut Endpoint<'a, M>) -> T) -> T {
        loop {
            if let Some(endpoint) = &mut *self.0.lock() {
                return action(endpoint);
            }
            core::hint::spin_loop();
        }
    }

    /// Runs `action` only if there is an endpoint and nobody has it. This never waits.
    pub fn try_with<T>(&self, action: impl FnOnce(&mut Endpoint<'a, M>) -> T) -> Option<T> {
        self.0.try_lock()?.as_mut().map(action)
    }
}

impl<M: Memory> Default for Shared<'_, M> {
    fn default() -> Self {
        Self::new()
    }
}
