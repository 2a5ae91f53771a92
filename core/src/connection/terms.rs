//! What each end brings to a connection, and whether the two fit.

use zerocopy::FromZeros;

use super::Refusal;
use crate::socket::Settings;
use crate::wire::{QueuePairAddress, Terms};

/// What a flush promises. At both levels bytes arrive once and in order, or the stream breaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reliability {
    /// A flush is over when the bytes are on their way.
    #[default]
    Delivery = 2,
    /// A flush is over when the bytes are in the other end's memory.
    Reception = 4,
}

/// The properties of a connection that applications choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Attributes {
    /// Must be equal at both ends.
    pub reliability: Reliability,
    /// The most bytes in one frame, or zero for whatever the buffers hold. Must be equal.
    pub max_transfer: u32,
    /// The IP traffic class (DSCP and ECN bits) of the stream's packets. Must be equal.
    pub qos: u8,
    /// The other end may write by RDMA to memory that this end exposes.
    pub allows_rdma_write: bool,
    /// This end will write by RDMA, so the other must allow it.
    pub needs_rdma_write: bool,
}

impl Attributes {
    /// The defaults, for use in constants.
    pub const DEFAULT: Self = Self {
        reliability: Reliability::Delivery,
        max_transfer: 0,
        qos: 0,
        allows_rdma_write: false,
        needs_rdma_write: false,
    };
}

/// One end's side of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Proposal {
    /// What the application chose.
    pub attributes: Attributes,
    /// The RC queue pair that is to carry the stream, with its receives posted. Without one, the
    /// stream runs in the endpoint's own frames.
    pub queue_pair: Option<(QueuePairAddress, Settings)>,
}

/// A side with its settings filled in.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Side {
    pub(crate) attributes: Attributes,
    pub(crate) settings: Settings,
    pub(crate) queue_pair: Option<QueuePairAddress>,
}

impl Side {
    pub(crate) const fn framed(settings: Settings) -> Self {
        Self { attributes: Attributes::DEFAULT, settings, queue_pair: None }
    }

    pub(super) fn new(proposal: &Proposal, framed: Settings) -> Self {
        Self {
            attributes: proposal.attributes,
            settings: proposal.queue_pair.map_or(framed, |(_, settings)| settings),
            queue_pair: proposal.queue_pair.map(|(address, _)| address),
        }
    }

    pub(super) fn from_wire(terms: &Terms) -> Result<Self, Refusal> {
        let has = |flag| terms.flags & flag != 0;
        let reliability = [Reliability::Delivery, Reliability::Reception]
            .into_iter()
            .find(|&level| level as u8 == terms.reliability)
            .ok_or(Refusal::Reliability)?;
        let settings =
            Settings::new(terms.buffer_size.get(), terms.window.get(), terms.credit_batch.get());
        settings.validate().map_err(|_| Refusal::Settings)?;
        let attributes = Attributes {
            reliability,
            max_transfer: terms.max_transfer.get(),
            qos: terms.qos,
            allows_rdma_write: has(Terms::ALLOWS_RDMA_WRITE),
            needs_rdma_write: has(Terms::NEEDS_RDMA_WRITE),
        };
        Ok(Self {
            attributes,
            settings,
            queue_pair: has(Terms::QUEUE_PAIR).then_some(terms.queue_pair),
        })
    }

    pub(super) fn terms(&self, reference: u32) -> Terms {
        let Self { attributes, settings, queue_pair } = self;
        let mut terms = Terms::new_zeroed();
        (terms.reference, terms.buffer_size) = (reference.into(), settings.buffer_size.into());
        (terms.window, terms.credit_batch) = (settings.window.into(), settings.credit_batch.into());
        (terms.max_transfer, terms.qos) = (attributes.max_transfer.into(), attributes.qos);
        terms.reliability = attributes.reliability as u8;
        terms.flags = (u8::from(attributes.allows_rdma_write) * Terms::ALLOWS_RDMA_WRITE)
            | (u8::from(attributes.needs_rdma_write) * Terms::NEEDS_RDMA_WRITE);
        if let Some(queue_pair) = queue_pair {
            (terms.flags, terms.queue_pair) = (terms.flags | Terms::QUEUE_PAIR, *queue_pair);
        }
        terms
    }

    pub(super) fn check(&self, remote: &Self) -> Result<(), Refusal> {
        let (ours, theirs) = (&self.attributes, &remote.attributes);
        if self.queue_pair.is_some() != remote.queue_pair.is_some() {
            Err(Refusal::Carrier)
        } else if ours.reliability != theirs.reliability {
            Err(Refusal::Reliability)
        } else if ours.max_transfer != theirs.max_transfer {
            Err(Refusal::MaxTransfer)
        } else if ours.qos != theirs.qos {
            Err(Refusal::Qos)
        } else if (ours.needs_rdma_write && !theirs.allows_rdma_write)
            || (theirs.needs_rdma_write && !ours.allows_rdma_write)
        {
            Err(Refusal::RdmaWrite)
        } else {
            Ok(())
        }
    }

    /// The settings that the stream runs with.
    pub(super) fn agree(&self, remote: &Self) -> Settings {
        let mut settings = self.settings.agree(&remote.settings);
        if self.attributes.max_transfer != 0 {
            settings.buffer_size = settings.buffer_size.min(self.attributes.max_transfer);
        }
        if self.attributes.reliability == Reliability::Reception {
            settings.signal_batch = 1;
        }
        settings
    }
}
