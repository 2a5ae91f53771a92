//! What a client says about itself.

use zerocopy::network_endian::{U32, U64};

use super::ClientError;
use super::rules::{check_high_water, check_range, check_versions};
use crate::impi::label::Per;
use crate::impi::stream::Window;
use crate::impi::wire::{self, Header, VersionPair};
use crate::impi::{Address, Label};

/// A version of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Version {
    /// The number before the dot.
    pub major: u32,
    /// The number after it.
    pub minor: u32,
}

impl Version {
    /// 0.0, which every client speaks.
    pub const BASE: Self = Self { major: 0, minor: 0 };
}

/// A host that a client advertises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Host {
    /// Where the other hosts reach it.
    pub address: Address,
    /// A TCP port that is listening already.
    pub port: u16,
    /// How many of the client's processes are on it. Hosts take the processes in order.
    pub processes: u32,
    /// Packets for each acknowledgement: from 1 to `high_water`.
    pub ack_mark: u32,
    /// Unacknowledged packets at which a sender pauses.
    pub high_water: u32,
}

impl Host {
    /// A host with LAM's flow-control marks, 10 and 20.
    pub const fn new(address: Address, port: u16, processes: u32) -> Self {
        Self { address, port, processes, ack_mark: 10, high_water: 20 }
    }
}

/// A process that a client advertises. Both fields reach the others unchanged and unchecked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Process {
    /// An identifier, which need not be reachable.
    pub address: Address,
    /// Tells apart the processes with that address.
    pub pid: u64,
}

/// The collective thresholds, on which all clients must agree. `None` asks for the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Thresholds {
    /// The bytes from which a message counts as long: below 2^31, and 1024 by default.
    pub xsize: Option<u32>,
    /// The hosts from which trees are used: below 2^31, and 4 by default.
    pub max_linear: Option<u32>,
}

/// A client's values for all the labels.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Offer<'a> {
    /// At least one host.
    pub hosts: &'a [Host],
    /// At least one process, ordered by host.
    pub processes: &'a [Process],
    /// Rising, from [`Version::BASE`].
    pub versions: &'a [Version],
    /// The most user bytes in a packet: at least 1.
    pub data_len: u32,
    /// The largest tag: from 32,767 to 2^31 - 1.
    pub max_tag: u32,
    /// The collective thresholds.
    pub thresholds: Thresholds,
}

impl<'a> Offer<'a> {
    /// An offer with LAM's values for the rest: version 0.0, 64 KiB packets and every tag.
    pub fn new(hosts: &'a [Host], processes: &'a [Process]) -> Self {
        Self {
            hosts,
            processes,
            versions: &[Version::BASE],
            data_len: 65_536,
            max_tag: i32::MAX.cast_unsigned(),
            thresholds: Thresholds::default(),
        }
    }

    /// Applies the rules that the others will, so that a bad offer fails without harming the job.
    pub(super) fn check(&self, rank: u32) -> Result<(), ClientError> {
        check_versions(self.versions.iter().copied(), 1)?;
        for label in Label::ALL {
            match label.per() {
                Per::Client => check_range(label, rank, self.value(label))?,
                Per::Host => {
                    for host in self.hosts {
                        check_range(label, rank, host_value(host, label).into())?;
                    }
                }
                Per::Version | Per::Process => {}
            }
        }
        for host in self.hosts {
            check_high_water(rank, host.ack_mark, host.high_water)?;
        }
        let hosted: u64 = self.hosts.iter().map(|host| u64::from(host.processes)).sum();
        if hosted != self.processes.len() as u64 {
            return Err(ClientError::ProcessCounts(rank));
        }
        Ok(())
    }

    /// The value of a label that has one for each client.
    pub(super) fn value(&self, label: Label) -> i64 {
        match label {
            Label::HostCount => self.hosts.len() as i64,
            Label::ProcessCount => self.processes.len() as i64,
            Label::DataLen => self.data_len.into(),
            Label::MaxTag => self.max_tag.into(),
            Label::CollXsize => self.thresholds.xsize.map_or(-1, i64::from),
            _ => self.thresholds.max_linear.map_or(-1, i64::from),
        }
    }

    /// Replays the COLL frame for `label`. The offer has been checked, so every number fits.
    pub(super) fn replay(&self, label: Label, window: &mut Window<'_>) {
        let elements = match label.per() {
            Per::Version => self.versions.len(),
            Per::Client => 1,
            Per::Host => self.hosts.len(),
            Per::Process => self.processes.len(),
        };
        window.put(&Header::new(wire::COLL, 4 + elements as u32 * label.element_len()));
        window.put(&U32::new(label.number()));
        match (label, label.per()) {
            (Label::HostAddress, _) => window.put_each(self.hosts, |host| host.address),
            (Label::ProcessAddress, _) => window.put_each(self.processes, |each| each.address),
            (_, Per::Process) => window.put_each(self.processes, |each| U64::new(each.pid)),
            (_, Per::Host) => window.put_each(self.hosts, |host| U32::new(host_value(host, label))),
            (_, Per::Client) => window.put(&U32::new(self.value(label) as u32)),
            (_, Per::Version) => window.put_each(self.versions, |version| VersionPair {
                major: U32::new(version.major),
                minor: U32::new(version.minor),
            }),
        }
    }
}

/// The value of a numeric label that has one for each host.
fn host_value(host: &Host, label: Label) -> u32 {
    match label {
        Label::HostPort => host.port.into(),
        Label::HostProcessCount => host.processes,
        Label::AckMark => host.ack_mark,
        _ => host.high_water,
    }
}
