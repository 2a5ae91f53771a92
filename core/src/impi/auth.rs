//! The two authentication methods, and the choice between them.

use core::fmt;
use core::str::FromStr;

use subtle::ConstantTimeEq;

/// A way to be admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Method {
    /// Anyone may join.
    None = 0,
    /// Whoever knows the [`Key`] may join.
    Key = 1,
}

impl Method {
    /// The method with this number on the wire and in `-auth`.
    pub const fn from_number(number: u32) -> Option<Self> {
        match number {
            0 => Some(Self::None),
            1 => Some(Self::Key),
            _ => None,
        }
    }

    const fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// The shared key. It travels in clear, is compared in constant time and never prints.
#[derive(Clone, Copy)]
pub struct Key(pub(super) [u8; 8]);

impl Key {
    /// The key with this value.
    pub const fn new(value: i64) -> Self {
        Self(value.to_be_bytes())
    }

    pub(super) fn matches(self, offered: [u8; 8]) -> bool {
        u64::from_ne_bytes(self.0).ct_eq(&u64::from_ne_bytes(offered)).into()
    }
}

/// Key text was refused. Other implementations would silently read it as some other number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("a key must be a decimal integer that fits in 64 bits with its sign")]
pub struct BadKey;

impl FromStr for Key {
    type Err = BadKey;

    fn from_str(text: &str) -> Result<Self, BadKey> {
        text.parse().map(Self::new).map_err(|_| BadKey)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Key(..)")
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Key {
    fn format(&self, formatter: defmt::Formatter<'_>) {
        defmt::write!(formatter, "Key(..)");
    }
}

/// The methods that one side allows. Their order matters only on a server, which chooses.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Auth {
    /// No authentication.
    None,
    /// The key alone.
    Key(Key),
    /// Either, preferring the key.
    KeyThenNone(Key),
    /// Either, preferring no authentication.
    NoneThenKey(Key),
}

impl Auth {
    /// Keeps the allowed methods that are in `list`, in its order. `None` if that leaves none.
    pub fn restrict(self, list: &[Method]) -> Option<Self> {
        let mut kept = list.iter().copied().filter(|method| self.allows(*method));
        let first = kept.next()?;
        Some(match (first, kept.any(|method| method != first)) {
            (Method::None, false) => Self::None,
            (Method::None, true) => Self::NoneThenKey(self.key()?),
            (Method::Key, false) => Self::Key(self.key()?),
            (Method::Key, true) => Self::KeyThenNone(self.key()?),
        })
    }

    pub(super) fn key(self) -> Option<Key> {
        match self {
            Self::None => None,
            Self::Key(key) | Self::KeyThenNone(key) | Self::NoneThenKey(key) => Some(key),
        }
    }

    fn preference(self) -> &'static [Method] {
        match self {
            Self::None => &[Method::None],
            Self::Key(_) => &[Method::Key],
            Self::KeyThenNone(_) => &[Method::Key, Method::None],
            Self::NoneThenKey(_) => &[Method::None, Method::Key],
        }
    }

    pub(super) fn mask(self) -> u32 {
        self.preference().iter().fold(0, |mask, method| mask | method.bit())
    }

    pub(super) fn allows(self, method: Method) -> bool {
        self.mask() & method.bit() != 0
    }

    pub(super) fn choose(self, offered: u32) -> Option<Method> {
        self.preference().iter().copied().find(|method| offered & method.bit() != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key::new(7);

    #[test]
    fn key_text_is_signed_decimal() {
        for (text, value) in [("-1", -1), ("010", 10), ("9223372036854775807", i64::MAX)] {
            assert!(text.parse::<Key>().unwrap().matches(value.to_be_bytes()), "{text}");
        }
    }

    #[test]
    fn other_key_text_is_refused() {
        for text in ["", "0x10", "secret", "12 ", "1.0", "9223372036854775808"] {
            assert_eq!(text.parse::<Key>().err(), Some(BadKey), "{text}");
        }
    }

    #[test]
    fn every_bit_of_a_key_counts() {
        assert!((0..64).all(|bit| !KEY.matches((7_u64 ^ (1 << bit)).to_be_bytes())));
    }

    #[test]
    fn the_servers_order_decides_and_unknown_bits_are_ignored() {
        assert_eq!(Auth::KeyThenNone(KEY).choose(u32::MAX), Some(Method::Key));
        assert_eq!(Auth::NoneThenKey(KEY).choose(u32::MAX), Some(Method::None));
        assert_eq!(Auth::KeyThenNone(KEY).choose(0b101), Some(Method::None));
        assert_eq!(Auth::KeyThenNone(KEY).choose(0b100), None);
    }

    #[test]
    fn a_list_reorders_methods_but_enables_none() {
        let list = [Method::None, Method::Key];
        assert!(matches!(Auth::KeyThenNone(KEY).restrict(&list), Some(Auth::NoneThenKey(_))));
        assert!(matches!(Auth::Key(KEY).restrict(&list), Some(Auth::Key(_))));
        assert!(Auth::None.restrict(&[Method::Key]).is_none());
    }
}
