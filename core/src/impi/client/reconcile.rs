//! Builds the job table, one reply at a time.
//!
//! A reply's mask and size are checked before any of it is stored, and its values as soon as it is
//! whole. Each label leans only on earlier ones.

use core::ops::Range;

use super::rules::{check_high_water, check_range, check_versions, threshold};
use super::table::Column;
use super::{ClientError, JobTable, Offer};
use crate::impi::label::Per;
use crate::impi::stream::Span;
use crate::impi::{Label, MAX_HOSTS, MAX_PROCESSES, MAX_VERSIONS, Ranks};

impl<'a> JobTable<&'a mut [u8]> {
    pub(super) fn empty(rank: u32, storage: &'a mut [u8]) -> Self {
        Self {
            storage,
            columns: Default::default(),
            rank,
            clients: 0,
            parameters: Default::default(),
        }
    }

    pub(super) fn freeze(self) -> JobTable<&'a [u8]> {
        let Self { storage, columns, rank, clients, parameters } = self;
        JobTable { storage, columns, rank, clients, parameters }
    }

    /// Accepts a reply's mask and size, and says where its data goes.
    pub(super) fn reserve(
        &mut self,
        label: Label,
        mask: Ranks,
        len: u32,
    ) -> Result<Span, ClientError> {
        self.check_mask(label, mask)?;
        let elements: u32 = mask.iter().map(|client| self.owned(label, client).len() as u32).sum();
        let expected = elements.saturating_mul(label.element_len());
        if label == Label::Versions && len > expected {
            if !len.is_multiple_of(8) || len > expected * MAX_VERSIONS {
                return Err(ClientError::Versions);
            }
        } else if len != expected {
            return Err(ClientError::LabelLength { label, len, expected });
        }
        let previous = self.columns.iter().take(label as usize).next_back();
        let span = (previous.map(|column| column.span).unwrap_or_default())
            .next(len, self.storage.len())
            .ok_or(ClientError::NoRoom(label))?;
        if let Some(column) = self.columns.get_mut(label as usize) {
            *column = Column { mask, span };
        }
        Ok(span)
    }

    fn check_mask(&self, label: Label, mask: Ranks) -> Result<(), ClientError> {
        let everyone = Ranks::below(self.clients);
        if let Some(client) = mask.without(everyone).iter().next() {
            return Err(ClientError::UnknownContributor { label, client });
        }
        let is_needed = |client: &u32| *client == self.rank || !label.is_optional();
        match everyone.without(mask).iter().find(is_needed) {
            Some(client) => Err(ClientError::Missing { label, client }),
            None => Ok(()),
        }
    }

    /// The job-wide numbers of the things that `client` sends an element of `label` for.
    fn owned(&self, label: Label, client: u32) -> Range<u32> {
        match label.per() {
            Per::Version | Per::Client => client..client + 1,
            Per::Host => self.share(Label::HostCount, client).unwrap_or_default(),
            Per::Process => self.share(Label::ProcessCount, client).unwrap_or_default(),
        }
    }

    /// Visits a 32-bit label's elements with their clients. Absent clients take no space.
    fn for_each_word(
        &self,
        label: Label,
        mut visit: impl FnMut(u32, u32) -> Result<(), ClientError>,
    ) -> Result<(), ClientError> {
        for client in self.column(label).mask.iter() {
            for word in self.words_of(label, client) {
                visit(client, word)?;
            }
        }
        Ok(())
    }

    /// One client's elements of a 32-bit label; none if it did not contribute.
    fn words_of(&self, label: Label, client: u32) -> impl Iterator<Item = u32> {
        let mask = self.column(label).mask;
        let count = |client| self.owned(label, client).len() as u32;
        let start: u32 = mask.iter().take_while(|other| *other < client).map(count).sum();
        let end = if mask.contains(client) { start + count(client) } else { start };
        (start..end).map_while(move |index| self.word(label, index))
    }

    /// Checks a reply whose last byte has arrived, and draws its conclusion.
    pub(super) fn reconcile(&mut self, label: Label, offer: &Offer<'_>) -> Result<(), ClientError> {
        let mut least = u32::MAX;
        if label.range().is_some() {
            self.for_each_word(label, |client, word| {
                least = least.min(word);
                check_range(label, client, label.value(word))
            })?;
        }
        match label {
            Label::Versions => {
                check_versions(self.joined_versions(), self.column(label).mask.0.count_ones())?;
            }
            Label::HostCount => self.accumulate_within(label, MAX_HOSTS)?,
            Label::ProcessCount => self.accumulate_within(label, MAX_PROCESSES)?,
            Label::DataLen => self.parameters.data_len = least,
            Label::MaxTag => self.parameters.max_tag = least,
            Label::CollXsize => self.parameters.coll_xsize = self.agree(label, offer)?,
            Label::CollMaxLinear => self.parameters.coll_max_linear = self.agree(label, offer)?,
            Label::HostProcessCount => {
                self.check_process_counts()?;
                self.accumulate_within(label, MAX_PROCESSES)?;
            }
            Label::AckMark => self.parameters.ack_mark = least,
            Label::HighWater => {
                self.check_marks()?;
                self.parameters.high_water = least;
            }
            Label::HostAddress | Label::HostPort | Label::ProcessAddress | Label::ProcessId => {}
        }
        Ok(())
    }

    /// Turns counts into running totals.
    fn accumulate_within(&mut self, label: Label, limit: u32) -> Result<(), ClientError> {
        let mut total = 0_u32;
        for word in self.column(label).span.of_mut(self.storage).as_chunks_mut().0 {
            total = total.saturating_add(u32::from_be_bytes(*word));
            *word = total.to_be_bytes();
        }
        if total > limit { Err(ClientError::JobTooLarge { label, total, limit }) } else { Ok(()) }
    }

    /// A client that left a threshold out cannot have changed it, so it wants the default.
    fn agree(&self, label: Label, offer: &Offer<'_>) -> Result<u32, ClientError> {
        let ours = threshold(label, offer.value(label));
        for client in 0..self.clients {
            let word = self.words_of(label, client).next();
            let theirs = threshold(label, word.map_or(-1, |word| label.value(word)));
            if theirs != ours {
                return Err(ClientError::Disagreement { label, client, ours, theirs });
            }
        }
        Ok(ours)
    }

    fn check_process_counts(&self) -> Result<(), ClientError> {
        for client in 0..self.clients {
            let hosted: u64 = self.words_of(Label::HostProcessCount, client).map(u64::from).sum();
            if hosted != self.owned(Label::ProcessId, client).len() as u64 {
                return Err(ClientError::ProcessCounts(client));
            }
        }
        Ok(())
    }

    /// A host that gave no mark of its own is held to the job's.
    fn check_marks(&self) -> Result<(), ClientError> {
        for client in 0..self.clients {
            let mut ack_marks = self.words_of(Label::AckMark, client);
            for high_water in self.words_of(Label::HighWater, client) {
                let ack_mark = ack_marks.next().unwrap_or(self.parameters.ack_mark);
                check_high_water(client, ack_mark, high_water)?;
            }
        }
        Ok(())
    }
}
