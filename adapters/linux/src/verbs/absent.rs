//! Stands in for the verbs module in a build without it. Its types have no values.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use sheetbend_core::socket::{QueuePairStream, Settings};
use sheetbend_core::wire::QueuePairAddress;
use sheetbend_core::{Address, ConnectionInfo};

use crate::driver::{Attempted, Sources};
use crate::options::DeviceChoice;
use crate::os::poll::PollSet;
use crate::remote::{Batch, Reach};
use crate::{Capture, DeviceInfo, Error, PortInfo};

fn not_built<T>() -> Result<T, Error> {
    Err(Error::Rdma(
        "this build has no RDMA; build with `--features verbs-dlopen`, or use udp://".into(),
    ))
}

/// Declares methods that can never be called.
macro_rules! never {
    ($(fn $name:ident$(<$life:lifetime>)?($($argument:ty),*) $(-> $output:ty)?;)*) => {
        $(pub(crate) fn $name$(<$life>)?(&self $(, _: $argument)*) $(-> $output)? {
            match self.never {}
        })*
    };
}

pub(crate) struct Ud {
    never: Infallible,
}

impl Ud {
    pub(crate) fn open(
        _: Option<IpAddr>,
        _: &DeviceChoice,
        _: Option<Capture>,
    ) -> Result<Self, Error> {
        not_built()
    }

    never! {
        fn address() -> &QueuePairAddress;
        fn own_route() -> Address;
        fn info() -> DeviceInfo;
        fn failure() -> Option<&str>;
        fn route([u8; 16], u16, u32) -> Result<Address, Error>;
        fn max_datagrams() -> usize;
        fn send<'d>(&Address, u8, impl Iterator<Item = &'d [u8]>);
        fn add_sources(&mut PollSet, Sources);
        fn receive(&PollSet);
        fn filled() -> usize;
        fn datagram(usize) -> Option<(Address, &[u8])>;
        fn repost();
    }
}

pub(crate) struct Fabric {
    never: Infallible,
}

impl Fabric {
    pub(crate) fn new(_: &DeviceChoice, _: Settings) -> Result<Self, Error> {
        not_built()
    }

    never! {
        fn devices() -> usize;
        fn open(IpAddr, bool) -> Result<RcStream, Error>;
        fn add_sources(&mut PollSet, Sources);
        fn poll(&PollSet, impl FnMut(usize, Option<u32>, &Report));
    }
}

pub(crate) struct RcStream {
    never: Infallible,
    pub(crate) stream: QueuePairStream<'static>,
}

impl RcStream {
    never! {
        fn key() -> (usize, u32);
        fn side() -> (QueuePairAddress, Settings);
        fn info() -> DeviceInfo;
        fn cause() -> Option<&str>;
        fn domain() -> Arc<Domain>;
        fn handle(&Report);
        fn submit(Batch) -> Attempted<u64>;
        fn poll_batch(u64) -> Attempted<()>;
        fn connect(&ConnectionInfo, Duration, Option<&Capture>) -> Result<(), Error>;
        fn fail(String);
        fn post();
    }
}

pub(crate) enum Report {}

pub(crate) enum Domain {}

pub(crate) struct Registration {
    never: Infallible,
}

impl Registration {
    pub(crate) unsafe fn new(domain: &Arc<Domain>, _: *mut [u8], _: Reach) -> Result<Self, Error> {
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
    (Vec::new(), not_built::<()>().err())
}
