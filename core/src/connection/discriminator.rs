//! The name that a connection is asked for by.

use core::fmt;

use zerocopy::FromZeros;

use crate::Error;
use crate::storage::copy;
use crate::wire::Text;

/// An opaque name of up to 64 bytes.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Discriminator(heapless::Vec<u8, { Discriminator::MAX_LENGTH }, u8>);

impl Discriminator {
    /// The most bytes in one.
    pub const MAX_LENGTH: usize = 64;

    /// The name with no bytes.
    pub const EMPTY: Self = Self(heapless::Vec::new());

    /// The name with these bytes.
    pub fn new(bytes: &[u8]) -> Result<Self, Error> {
        heapless::Vec::from_slice(bytes).map(Self).map_err(|_| Error::NameTooLong)
    }

    /// Its bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn from_wire(text: &Text) -> Option<Self> {
        Self::new(text.bytes.get(..text.length.into())?).ok()
    }

    pub(super) fn to_wire(&self) -> Text {
        let mut text = Text::new_zeroed();
        text.length = copy(&mut text.bytes, &self.0) as u8;
        text
    }
}

impl fmt::Debug for Discriminator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "\"{}\"", self.0.escape_ascii())
    }
}
