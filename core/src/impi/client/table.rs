//! What the clients agreed on, read in place from the server's replies.

use core::fmt;
use core::ops::Range;

use zerocopy::FromBytes;
use zerocopy::network_endian::{U32, U64};

use super::Version;
use crate::impi::stream::Span;
use crate::impi::wire::VersionPair;
use crate::impi::{Address, Label, Ranks};

/// The values that hold for the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Parameters {
    /// The most user bytes in a packet: the least offered.
    pub data_len: u32,
    /// The largest tag: the least offered.
    pub max_tag: u32,
    /// The bytes from which collectives treat a message as long.
    pub coll_xsize: u32,
    /// The hosts from which collectives use trees.
    pub coll_max_linear: u32,
    /// Packets for each acknowledgement: the least offered.
    pub ack_mark: u32,
    /// Unacknowledged packets at which a sender pauses: the least offered.
    pub high_water: u32,
}

/// A client of the job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct ClientEntry {
    /// The job-wide numbers of its hosts.
    pub hosts: Range<u32>,
    /// The job-wide numbers of its processes.
    pub processes: Range<u32>,
}

/// A host of the job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct HostEntry {
    /// Its client's rank.
    pub client: u32,
    /// Where it listens.
    pub address: Address,
    /// Its TCP port.
    pub port: u16,
    /// The job-wide numbers of its processes.
    pub processes: Range<u32>,
}

/// A process of the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct ProcessEntry {
    /// Its host's job-wide number.
    pub host: u32,
    /// The address that it advertised.
    pub address: Address,
    /// The identifier that it advertised.
    pub pid: u64,
}

/// Where one label's reply is kept.
#[derive(Clone, Copy, Default)]
pub(super) struct Column {
    pub(super) mask: Ranks,
    pub(super) span: Span,
}

/// The clients, hosts and processes of a job, kept in the bytes `S`.
///
/// Hosts and processes are numbered across the job: by client, then in that client's order. A
/// process's number is its rank in `MPI_COMM_WORLD`.
#[derive(Clone)]
pub struct JobTable<S> {
    /// The three labels that count are kept as running totals, so look-ups can bisect them.
    pub(super) storage: S,
    pub(super) columns: [Column; Label::COUNT],
    pub(super) rank: u32,
    pub(super) clients: u32,
    pub(super) parameters: Parameters,
}

impl<S: AsRef<[u8]>> JobTable<S> {
    /// The rank of the client that built this table.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The values that hold for the whole job.
    pub fn parameters(&self) -> Parameters {
        self.parameters
    }

    /// The number of clients.
    pub fn client_count(&self) -> u32 {
        self.clients
    }

    /// The number of hosts.
    pub fn host_count(&self) -> u32 {
        self.total(Label::HostCount)
    }

    /// The number of processes.
    pub fn process_count(&self) -> u32 {
        self.total(Label::ProcessCount)
    }

    /// The client with this rank.
    pub fn client(&self, rank: u32) -> Option<ClientEntry> {
        Some(ClientEntry {
            hosts: self.share(Label::HostCount, rank)?,
            processes: self.share(Label::ProcessCount, rank)?,
        })
    }

    /// The host with this number.
    pub fn host(&self, number: u32) -> Option<HostEntry> {
        Some(HostEntry {
            client: self.owner(Label::HostCount, number),
            address: self.element(Label::HostAddress, number)?,
            port: self.word(Label::HostPort, number)?.try_into().ok()?,
            processes: self.share(Label::HostProcessCount, number)?,
        })
    }

    /// The process with this number.
    pub fn process(&self, number: u32) -> Option<ProcessEntry> {
        Some(ProcessEntry {
            host: self.owner(Label::HostProcessCount, number),
            address: self.element(Label::ProcessAddress, number)?,
            pid: self.element::<U64>(Label::ProcessId, number)?.get(),
        })
    }

    /// Every client, by rank.
    pub fn clients(&self) -> impl Iterator<Item = ClientEntry> {
        (0..self.clients).map_while(|rank| self.client(rank))
    }

    /// Every host, by number.
    pub fn hosts(&self) -> impl Iterator<Item = HostEntry> {
        (0..self.host_count()).map_while(|number| self.host(number))
    }

    /// Every process, by number.
    pub fn processes(&self) -> impl Iterator<Item = ProcessEntry> {
        (0..self.process_count()).map_while(|number| self.process(number))
    }

    /// The versions that a client speaks, rising. One that listed none speaks 0.0.
    pub fn versions(&self, rank: u32) -> impl Iterator<Item = Version> {
        let mask = self.column(Label::Versions).mask;
        let list = mask.iter().position(|client| client == rank).map(|index| index + 1);
        let mut opened = 0;
        let later = self.joined_versions().filter(move |version| {
            opened += usize::from(*version == Version::BASE);
            Some(opened) == list && *version != Version::BASE
        });
        (rank < self.clients).then_some(Version::BASE).into_iter().chain(later)
    }

    /// The version to use with a client: the highest that it and this one share.
    pub fn version_with(&self, rank: u32) -> Option<Version> {
        self.versions(rank)
            .filter(|theirs| self.versions(self.rank).any(|ours| ours == *theirs))
            .last()
    }

    /// Copies the table into other storage, as in `table.copy_with(<[u8]>::to_vec)`.
    pub fn copy_with<T>(&self, copy: impl FnOnce(&[u8]) -> T) -> JobTable<T> {
        let used = Span { start: 0, end: self.column(Label::ProcessId).span.end };
        self.with_storage(copy(used.of(self.storage.as_ref())))
    }

    pub(super) fn with_storage<T>(&self, storage: T) -> JobTable<T> {
        let Self { columns, rank, clients, parameters, .. } = *self;
        JobTable { storage, columns, rank, clients, parameters }
    }

    pub(super) fn column(&self, label: Label) -> Column {
        self.columns.get(label as usize).copied().unwrap_or_default()
    }

    pub(super) fn joined_versions(&self) -> impl Iterator<Item = Version> {
        (0..u32::MAX)
            .map_while(|index| self.element::<VersionPair>(Label::Versions, index))
            .map(|pair| Version { major: pair.major.get(), minor: pair.minor.get() })
    }

    fn bytes(&self, label: Label) -> &[u8] {
        self.column(label).span.of(self.storage.as_ref())
    }

    fn element<T: FromBytes>(&self, label: Label, index: u32) -> Option<T> {
        let start = usize::try_from(index).ok()?.checked_mul(size_of::<T>())?;
        T::read_from_bytes(self.bytes(label).get(start..)?.get(..size_of::<T>())?).ok()
    }

    pub(super) fn word(&self, label: Label, index: u32) -> Option<u32> {
        self.element(label, index).map(U32::get)
    }

    /// The numbers that the running totals of `label` give to its element `index`.
    pub(super) fn share(&self, label: Label, index: u32) -> Option<Range<u32>> {
        let start = index.checked_sub(1).map_or(Some(0), |before| self.word(label, before))?;
        Some(start..self.word(label, index)?)
    }

    /// The element of `label` whose share holds `number`.
    fn owner(&self, label: Label, number: u32) -> u32 {
        let (totals, _) = self.bytes(label).as_chunks();
        totals.partition_point(|total| u32::from_be_bytes(*total) <= number) as u32
    }

    pub(super) fn total(&self, label: Label) -> u32 {
        self.bytes(label).last_chunk().map_or(0, |total| u32::from_be_bytes(*total))
    }
}

impl<S: AsRef<[u8]>> fmt::Debug for JobTable<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("JobTable")
            .field("rank", &self.rank)
            .field("clients", &self.clients)
            .field("hosts", &self.host_count())
            .field("processes", &self.process_count())
            .field("parameters", &self.parameters)
            .finish()
    }
}
