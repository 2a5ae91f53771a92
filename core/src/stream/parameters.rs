//! What each end brings to a stream, and whether the two fit.

use core::hash::{Hash, Hasher};

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::base::cause::Refusal;
use crate::base::config::Config;
use crate::base::settings::{Reliability, Settings};
use crate::peer::max_body;
use crate::wire::{QueuePairAddress, Terms};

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
#[doc(alias = "TransportParameters", alias = "rdma_conn_param")]
pub struct Proposal {
    /// What the application chose.
    pub attributes: Attributes,
    /// The RC queue pair that is to carry the stream, with its receives posted. Without one, the
    /// stream runs in the endpoint's own frames.
    pub queue_pair: Option<(QueuePairAddress, Settings)>,
}

/// One end's attributes, buffers and queue pair.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Parameters {
    /// All that goes on the wire, but for the reference.
    terms: Terms,
    signal_batch: U16,
}

impl Parameters {
    pub(crate) fn new(
        attributes: &Attributes,
        settings: &Settings,
        queue_pair: Option<&QueuePairAddress>,
    ) -> Self {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let terms = Terms {
            buffer_size: settings.buffer_size.into(),
            window: settings.window.into(),
            credit_batch: settings.credit_batch.into(),
            max_transfer: attributes.max_transfer.into(),
            reliability: attributes.reliability as u8,
            qos: attributes.qos,
            flags: flag(attributes.allows_rdma_write, Terms::ALLOWS_RDMA_WRITE)
                | flag(attributes.needs_rdma_write, Terms::NEEDS_RDMA_WRITE)
                | flag(queue_pair.is_some(), Terms::QUEUE_PAIR),
            queue_pair: queue_pair.copied().unwrap_or_else(QueuePairAddress::new_zeroed),
            ..Terms::new_zeroed()
        };
        Self { terms, signal_batch: settings.signal_batch.into() }
    }

    /// The parameters of an end with the default attributes and no queue pair.
    pub(crate) fn plain(settings: &Settings) -> Self {
        Self::new(&Attributes::DEFAULT, settings, None)
    }

    /// The parameters of an end that has not said its own yet.
    pub(crate) fn unknown() -> Self {
        Self::plain(&Settings::new(1, 1, 1))
    }

    /// This end's parameters. Without a queue pair, the stream has the endpoint's buffers.
    pub(crate) fn proposed(proposal: &Proposal, config: &Config) -> Self {
        match &proposal.queue_pair {
            Some((address, settings)) => Self::new(&proposal.attributes, settings, Some(address)),
            None => Self::new(&proposal.attributes, &framed_settings(config), None),
        }
    }

    pub(crate) fn from_wire(terms: &Terms) -> Result<Self, Refusal> {
        if ![Reliability::Delivery as u8, Reliability::Reception as u8].contains(&terms.reliability)
        {
            return Err(Refusal::Reliability);
        }
        let terms = Terms { reference: 0.into(), ..*terms };
        let parameters = Self { terms, signal_batch: terms.credit_batch };
        parameters.settings().validate().map_err(|_| Refusal::Settings)?;
        Ok(parameters)
    }

    pub(crate) fn to_wire(self, reference: u32) -> Terms {
        Terms { reference: reference.into(), ..self.terms }
    }

    pub(crate) fn attributes(&self) -> Attributes {
        let is_reception = self.terms.reliability == Reliability::Reception as u8;
        Attributes {
            reliability: if is_reception { Reliability::Reception } else { Reliability::Delivery },
            max_transfer: self.terms.max_transfer.get(),
            qos: self.terms.qos,
            allows_rdma_write: self.has(Terms::ALLOWS_RDMA_WRITE),
            needs_rdma_write: self.has(Terms::NEEDS_RDMA_WRITE),
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        Settings {
            buffer_size: self.terms.buffer_size.get(),
            window: self.terms.window.get(),
            credit_batch: self.terms.credit_batch.get(),
            signal_batch: self.signal_batch.get(),
        }
    }

    #[inline]
    pub(crate) fn queue_pair(&self) -> Option<&QueuePairAddress> {
        self.has(Terms::QUEUE_PAIR).then_some(&self.terms.queue_pair)
    }

    /// Whether a stream can run between this end and `remote`.
    pub(crate) fn check(&self, remote: &Self) -> Result<(), Refusal> {
        let (ours, theirs) = (self.attributes(), remote.attributes());
        if self.queue_pair().is_some() != remote.queue_pair().is_some() {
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

    /// The settings that the stream runs with. See "Streams" in docs/wire.md.
    pub(crate) fn agree(&self, remote: &Self) -> Settings {
        let attributes = self.attributes();
        let mut settings = self.settings().agree(&remote.settings());
        if attributes.max_transfer != 0 {
            settings.buffer_size = settings.buffer_size.min(attributes.max_transfer);
        }
        if attributes.reliability == Reliability::Reception {
            settings.signal_batch = 1;
        }
        settings
    }

    #[inline]
    fn has(&self, flag: u8) -> bool {
        self.terms.flags & flag != 0
    }
}

impl Hash for Parameters {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

/// The settings of a stream that runs in frames. The peer layer reports every frame's delivery.
pub(crate) fn framed_settings(config: &Config) -> Settings {
    let buffer_size = config.stream.buffer_size.min(max_body(config.mtu).into());
    Settings { buffer_size, signal_batch: 1, ..config.stream }
}
