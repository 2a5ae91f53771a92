//! `Debug` for the types whose insides are secrets, lent memory or nobody's business.

use core::fmt::{Debug, Formatter, Result};

use super::{Endpoint, Storage};
use crate::discovery::directory::Directory;
use crate::impi;
use crate::peer::{PeerSlot, Transmit};
use crate::socket::QueuePairStream;
use crate::socket::blocking::{Blocking, Owner};
use crate::stream::ConnectionSlot;

/// Shows the type's name and the listed fields, and asks nothing of its parameters.
macro_rules! opaque {
    ($([$($parameters:tt)*] $name:literal $type:ty { $($field:ident),* })*) => {$(
        impl<$($parameters)*> Debug for $type {
            fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
                formatter
                    .debug_struct($name)
                    $(.field(stringify!($field), &self.$field))*
                    .finish_non_exhaustive()
            }
        }
    )*};
}

opaque! {
    [O: Owner, F] "Blocking" Blocking<'_, O, F> {}
    [] "ConnectionSlot" ConnectionSlot {}
    [] "Directory" Directory<'_> {}
    [M] "Endpoint" Endpoint<'_, M> {}
    [] "PeerSlot" PeerSlot {}
    [M] "QueuePairStream" QueuePairStream<'_, M> {}
    [M] "Storage" Storage<'_, M> {}
    [M] "Transmit" Transmit<'_, M> { to, traffic_class }
    [] "Client" impi::Client<'_> {}
    [] "Greeting" impi::Greeting {}
    [] "Handshake" impi::Handshake {}
    [] "Server" impi::Server<'_> {}
}

#[cfg(feature = "spin")]
opaque! {
    [M] "Shared" super::Shared<'_, M> {}
}
