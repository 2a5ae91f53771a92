//! The 14 labels, and what the protocol says about each.

use core::fmt;

use super::limits::{MAX_HOSTS, MAX_PROCESSES};

/// One item that the clients exchange. They are exchanged in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Label {
    /// `C_VERSION`: the protocol versions that a client speaks.
    Versions,
    /// `C_NHOSTS`: a client's number of hosts.
    HostCount,
    /// `C_NPROCS`: a client's number of processes.
    ProcessCount,
    /// `C_DATALEN`: the most user bytes in a packet.
    DataLen,
    /// `C_TAGUB`: the largest tag.
    MaxTag,
    /// `C_COLL_XSIZE`: the size from which collectives treat a message as long.
    CollXsize,
    /// `C_COLL_MAXLINEAR`: the number of hosts from which collectives use trees.
    CollMaxLinear,
    /// `H_IPV6`: each host's address.
    HostAddress,
    /// `H_PORT`: each host's listening TCP port.
    HostPort,
    /// `H_NPROCS`: each host's number of processes.
    HostProcessCount,
    /// `H_ACKMARK`: packets for each acknowledgement.
    AckMark,
    /// `H_HIWATER`: unacknowledged packets at which a sender pauses.
    HighWater,
    /// `P_IPV6`: each process's address.
    ProcessAddress,
    /// `P_PID`: each process's identifier.
    ProcessId,
}

/// What a label has one element for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Per {
    Version,
    Client,
    Host,
    Process,
}

impl Label {
    pub(super) const COUNT: usize = 14;
    pub(super) const ALL: [Self; Self::COUNT] = [
        Self::Versions,
        Self::HostCount,
        Self::ProcessCount,
        Self::DataLen,
        Self::MaxTag,
        Self::CollXsize,
        Self::CollMaxLinear,
        Self::HostAddress,
        Self::HostPort,
        Self::HostProcessCount,
        Self::AckMark,
        Self::HighWater,
        Self::ProcessAddress,
        Self::ProcessId,
    ];

    /// The number on the wire, the name, the scope and the bytes in an element.
    const fn facts(self) -> (u32, &'static str, Per, u32) {
        match self {
            Self::Versions => (0x1000, "C_VERSION", Per::Version, 8),
            Self::HostCount => (0x1100, "C_NHOSTS", Per::Client, 4),
            Self::ProcessCount => (0x1200, "C_NPROCS", Per::Client, 4),
            Self::DataLen => (0x1300, "C_DATALEN", Per::Client, 4),
            Self::MaxTag => (0x1400, "C_TAGUB", Per::Client, 4),
            Self::CollXsize => (0x1500, "C_COLL_XSIZE", Per::Client, 4),
            Self::CollMaxLinear => (0x1600, "C_COLL_MAXLINEAR", Per::Client, 4),
            Self::HostAddress => (0x2000, "H_IPV6", Per::Host, 16),
            Self::HostPort => (0x2100, "H_PORT", Per::Host, 4),
            Self::HostProcessCount => (0x2200, "H_NPROCS", Per::Host, 4),
            Self::AckMark => (0x2300, "H_ACKMARK", Per::Host, 4),
            Self::HighWater => (0x2400, "H_HIWATER", Per::Host, 4),
            Self::ProcessAddress => (0x3000, "P_IPV6", Per::Process, 16),
            // The draft says 32 bits, but the implementations send 64.
            Self::ProcessId => (0x3100, "P_PID", Per::Process, 8),
        }
    }

    pub(super) const fn number(self) -> u32 {
        self.facts().0
    }

    pub(super) const fn per(self) -> Per {
        self.facts().2
    }

    pub(super) const fn element_len(self) -> u32 {
        self.facts().3
    }

    pub(super) fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|label| label.number() == number)
    }

    pub(super) fn next(self) -> Option<Self> {
        Self::ALL.get(self as usize + 1).copied()
    }

    /// Whether a table can be built without some client's value. MetaMPICH omits several.
    pub(super) const fn is_optional(self) -> bool {
        matches!(
            self,
            Self::Versions
                | Self::DataLen
                | Self::MaxTag
                | Self::CollXsize
                | Self::CollMaxLinear
                | Self::AckMark
                | Self::HighWater
        )
    }

    /// The least and greatest value, for labels whose elements are 32-bit numbers.
    pub(super) const fn range(self) -> Option<(i64, i64)> {
        Some(match self {
            Self::HostCount => (1, MAX_HOSTS as i64),
            Self::ProcessCount => (1, MAX_PROCESSES as i64),
            Self::HostProcessCount => (0, MAX_PROCESSES as i64),
            Self::DataLen | Self::AckMark | Self::HighWater => (1, u32::MAX as i64),
            Self::MaxTag => (32_767, i32::MAX as i64),
            Self::CollXsize | Self::CollMaxLinear => (-1, i32::MAX as i64),
            Self::HostPort => (1, u16::MAX as i64),
            Self::Versions | Self::HostAddress | Self::ProcessAddress | Self::ProcessId => {
                return None;
            }
        })
    }

    /// Reads a 32-bit element, as signed unless the label's range needs the top bit.
    pub(super) const fn value(self, word: u32) -> i64 {
        match self.range() {
            Some((_, most)) if most > i32::MAX as i64 => word as i64,
            _ => word.cast_signed() as i64,
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.facts().1)
    }
}
