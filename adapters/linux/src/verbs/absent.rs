//! Stands in for the verbs module in a build without it. Its types have no values.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use crate::base::device::{Access, DeviceChoice, PortInfo};
use crate::base::error::Error;

pub(crate) fn not_built() -> Error {
    Error::Rdma(
        "this build has no RDMA; build with `--features verbs-dlopen`, or use udp://".into(),
    )
}

/// Declares methods that can never be called, on a type with a field `never` that has no value.
macro_rules! never {
    ($(fn $name:ident($($argument:ty),*) $(-> $output:ty)?;)*) => {
        $(pub(crate) fn $name(&self $(, _: $argument)*) $(-> $output)? {
            match self.never {}
        })*
    };
}
pub(crate) use never;

pub(crate) enum Domain {}

pub(crate) struct Registration {
    never: Infallible,
}

impl Registration {
    pub(crate) unsafe fn new(domain: &Arc<Domain>, _: *mut [u8], _: Access) -> Result<Self, Error> {
        match **domain {}
    }

    never! {
        fn keys() -> (u32, u32);
        fn is_in(&Arc<Domain>) -> bool;
        fn is_orphaned() -> bool;
        fn end() -> Result<(), Error>;
    }
}

pub(crate) fn describe(_: Option<IpAddr>, _: &DeviceChoice) -> (Vec<PortInfo>, Option<Error>) {
    (Vec::new(), Some(not_built()))
}
