//! The name that a connection is asked for by.

use core::fmt;

use zerocopy::FromZeros;

use crate::base::bytes::copy;
use crate::base::error::{Error, MAX_NAME_LENGTH};
use crate::wire::Text;

/// An opaque name of up to 64 bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name(Text);

impl Name {
    /// The most bytes in one.
    pub const MAX_LENGTH: usize = MAX_NAME_LENGTH;

    /// The name with no bytes.
    pub const EMPTY: Self = Self(Text { length: 0, bytes: [0; _] });

    /// The name with these bytes.
    pub fn new(bytes: &[u8]) -> Result<Self, Error> {
        let mut text = Text::new_zeroed();
        text.length = copy(&mut text.bytes, bytes) as u8;
        if bytes.len() <= Self::MAX_LENGTH { Ok(Self(text)) } else { Err(Error::NameTooLong) }
    }

    /// Its bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.bytes.get(..self.0.length.into()).unwrap_or_default()
    }

    pub(super) fn from_wire(text: &Text) -> Option<Self> {
        Self::new(text.bytes.get(..text.length.into())?).ok()
    }

    pub(super) fn to_wire(&self) -> Text {
        self.0
    }
}

impl Default for Name {
    fn default() -> Self {
        Self::EMPTY
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Name {
    fn format(&self, formatter: defmt::Formatter<'_>) {
        defmt::write!(formatter, "{=[u8]:a}", self.as_bytes());
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "\"{}\"", self.as_bytes().escape_ascii())
    }
}
