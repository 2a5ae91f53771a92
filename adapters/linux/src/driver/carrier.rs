//! What an endpoint's datagrams travel on.

use std::net::SocketAddr;

use sheetbend_core::locate;

use super::Sources;
use super::storage::Core;
use crate::Error;
use crate::os::poll::{self, PollSet};
use crate::os::udp::{Inbox, Udp};
use crate::verbs::Ud;

/// How many batches are read before an ICMP error is believed.
const MOST_AT_ONCE: usize = 256;

pub(crate) enum Carrier {
    Udp(Udp, Inbox),
    /// With the UDP port that tells clients where the queue pair is, if the fabric has IP.
    Ud(Box<Ud>, Option<Box<(Udp, Inbox)>>),
}

impl Carrier {
    /// The UDP address that others dial.
    pub(crate) fn socket_addr(&self) -> Option<SocketAddr> {
        match self {
            Self::Udp(udp, _) => Some(udp.local_addr()),
            Self::Ud(_, signpost) => signpost.as_ref().map(|it| it.0.local_addr()),
        }
    }

    /// Whether datagrams for `address` come back here.
    pub(super) fn is_own(&self, address: &sheetbend_core::Address) -> bool {
        match self {
            Self::Udp(udp, _) => {
                let socket = address.to_socket_addr();
                socket.port() == udp.local_addr().port()
                    && udp.local_ip_for(address).is_ok_and(|ip| ip == socket.ip())
            }
            Self::Ud(ud, _) => *address == ud.own_route(),
        }
    }

    pub(super) fn failure(&self) -> Option<Error> {
        let Self::Ud(ud, _) = self else { return None };
        ud.failure().map(|cause| Error::Rdma(cause.into()))
    }

    pub(super) fn add_sources(&self, set: &mut PollSet, sources: Sources) {
        match (self, sources) {
            (Self::Udp(udp, _), Sources::Traffic) => set.add(udp),
            (Self::Udp(..), Sources::Rare) => {}
            (Self::Ud(ud, signpost), _) => {
                ud.add_sources(set, sources);
                signpost.iter().filter(|_| sources == Sources::Rare).for_each(|it| set.add(&it.0));
            }
        }
    }

    /// Hands the core a batch of what has arrived, and says whether more may be waiting.
    pub(super) fn receive(&mut self, core: &mut Core, ready: &PollSet) -> bool {
        match self {
            Self::Udp(udp, inbox) => {
                if ready.may_be_ready(udp) {
                    match ready.spins {
                        0 => udp.receive(inbox),
                        tries => udp.spin(inbox, tries),
                    }
                    deliver(udp, inbox, core);
                }
                if udp.has_errors() || ready.has_error(udp) {
                    // A peer's last words come before the news that its port has closed.
                    let mut bounces = Vec::new();
                    udp.take_bounces(|to, datagram| bounces.push((*to, datagram.to_vec())));
                    (0..MOST_AT_ONCE).any(|_| {
                        udp.receive(inbox);
                        !deliver(udp, inbox, core)
                    });
                    bounces.iter().for_each(|(to, datagram)| core.handle_unreachable(to, datagram));
                }
                inbox.is_full()
            }
            Self::Ud(ud, signpost) => {
                if let Some((udp, inbox)) =
                    signpost.as_deref_mut().filter(|it| ready.is_ready(&it.0))
                {
                    answer_questions(udp, inbox, ud);
                }
                ud.receive(ready);
                let now = poll::now();
                for index in 0..ud.filled() {
                    if let Some((from, datagram)) = ud.datagram(index)
                        && let Some(reply) = core.handle_datagram(now, &from, datagram)
                    {
                        ud.send(&from, 0, [reply].into_iter());
                    }
                }
                ud.repost();
                false
            }
        }
    }

    /// How many datagrams one send takes.
    pub(super) fn max_datagrams(&self, core: &Core) -> usize {
        match self {
            Self::Udp(..) => Udp::max_datagrams(core.config().mtu),
            Self::Ud(ud, _) => ud.max_datagrams(),
        }
    }

    #[inline]
    pub(super) fn transmit(&mut self, core: &mut Core) {
        while core.wants_to_transmit()
            && let Some(transmit) = core.poll_transmit(poll::now(), self.max_datagrams(core))
        {
            let (to, traffic_class) = (transmit.to, transmit.traffic_class);
            match self {
                Self::Udp(udp, _) => udp.send(&to, traffic_class, transmit),
                Self::Ud(ud, _) => ud.send(&to, traffic_class, transmit),
            }
        }
    }
}

/// Says whether anything had arrived.
fn deliver(udp: &mut Udp, inbox: &Inbox, core: &mut Core) -> bool {
    if inbox.is_empty() {
        return false;
    }
    let now = poll::now();
    for (from, datagram) in inbox.datagrams() {
        if let Some(reply) = core.handle_datagram(now, from, datagram) {
            udp.send(from, 0, [reply].into_iter());
        }
    }
    true
}

fn answer_questions(udp: &mut Udp, inbox: &mut Inbox, ud: &Ud) {
    udp.take_bounces(|_, _| {});
    udp.receive(inbox);
    for (from, datagram) in inbox.datagrams() {
        if let Some(reply) = locate::answer(datagram, ud.address(), &mut [0; _]) {
            udp.send(from, 0, [reply].into_iter());
        }
    }
}
