//! An endpoint's address, carried in the two standard labels that identify a process.
//!
//! `P_IPV6` holds the IP address or the GID. `P_PID` holds, from its high end, a marker byte, the
//! carrier, the LID in 16 bits and the port or queue-pair number in 32. That is unique for each
//! address, which is all that IMPI asks, and no real process identifier reaches the marker.

use super::Process;
use crate::base::address::Address;

const MARKER: u64 = b'S' as u64;

/// How a process of a job is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Contact {
    /// Ranks can talk only if this is equal. It is one of the constants here, or a later release's.
    pub carrier: u8,
    /// Its endpoint.
    pub address: Address,
}

impl Contact {
    /// The carrier for UDP.
    pub const UDP: u8 = 1;
    /// The carrier for a UD queue pair.
    pub const UD: u8 = 2;
    /// The carrier for RC queue pairs beside UDP.
    pub const RC: u8 = 3;

    /// The process to offer.
    pub fn to_process(self) -> Process {
        let Address { host, port, link, .. } = self.address;
        let pid =
            MARKER << 56 | u64::from(self.carrier) << 48 | u64::from(link) << 32 | u64::from(port);
        Process { address: super::Address(host), pid }
    }

    /// `None` for a process of another implementation.
    pub fn of_process(process: Process) -> Option<Self> {
        let Process { address: super::Address(host), pid } = process;
        let address = Address { host, port: pid as u32, link: (pid >> 32) as u16, via: 0 };
        (pid >> 56 == MARKER).then_some(Self { carrier: (pid >> 48) as u8, address })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_contact_fits_the_process_labels_and_a_real_pid_is_none() {
        let contact = Contact {
            carrier: 2,
            address: Address { host: [7; 16], port: 0xab_cdef, link: 0x1234, via: 0 },
        };
        let process = contact.to_process();
        assert_eq!((process.address.0, process.pid), ([7; 16], 0x5302_1234_00ab_cdef));
        assert_eq!(Contact::of_process(process), Some(contact));
        assert_eq!(Contact::of_process(Process { pid: 4_194_304, ..process }), None);
    }
}
