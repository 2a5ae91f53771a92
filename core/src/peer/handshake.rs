//! Admission: how two endpoints become peers.
//!
//! ```text
//! HELLO                 ->
//!                       <-  CHALLENGE with a cookie; nothing is stored
//! HELLO, cookie, proof  ->
//!                       <-  WELCOME, proof
//! ```
//!
//! Only the first `HELLO` is timed. Whichever packet is lost, the exchange starts again, so the
//! cookie need not be stored either.

use subtle::ConstantTimeEq;
use zerocopy::{FromZeros, IntoBytes};

use super::Peers;
use super::lifecycle::{Denial, Departure, Input, Phase};
use super::receiver::Owed;
use super::secret::Purpose;
use crate::storage::Memory;
use crate::wire::{Cookie, Handshake, Kind, Preamble, Route, VERSION};
use crate::{Address, Config, Discard};

/// A cookie lasts until the end of the next epoch of 2^32 ns: from 4 to 9 seconds.
const EPOCH_SHIFT: u32 = 32;

impl<M: Memory> Peers<'_, M> {
    /// Returns the reply, if there is one.
    pub(crate) fn handle_handshake(
        &mut self,
        from: &Address,
        packet: &Handshake,
    ) -> Result<Option<Handshake>, Discard> {
        let kind = packet.preamble.kind;
        if kind == Kind::HELLO {
            return self.handle_hello(from, packet);
        }
        let index = packet.to.slot.get();
        let slot = self.slot(index).ok_or(Discard::Stranger)?;
        if slot.token != packet.to.token.get()
            || !slot.address.matches(from)
            || packet.nonce.get() != self.nonce(packet.to)
        {
            return Err(Discard::Stranger);
        }
        if slot.phase != Phase::Dialing {
            return Err(Discard::Duplicate);
        }
        let denial = if kind == Kind::DENIAL {
            Denial::from_wire(packet.reason)
        } else if packet.preamble.version != VERSION {
            Denial::Version
        } else if kind == Kind::CHALLENGE {
            return Ok(self.hello(index, packet.cookie));
        } else if let Err(denial) = self.check_key(packet) {
            denial
        } else {
            check_mtu(packet)?;
            self.establish(index, from, packet, Input::Welcomed);
            return Ok(None);
        };
        self.depart(index, Departure::Denied(denial));
        Ok(None)
    }

    fn handle_hello(
        &mut self,
        from: &Address,
        hello: &Handshake,
    ) -> Result<Option<Handshake>, Discard> {
        if hello.preamble.version != VERSION {
            return Ok(self.turn_away(hello, Denial::Version, Discard::Version));
        }
        check_mtu(hello)?;
        let known = self.find(from);
        let is_repeat = known.and_then(|index| self.slot(index)).is_some_and(|slot| {
            slot.phase.is_established()
                && (slot.incarnation, slot.route)
                    == (hello.incarnation.get(), slot.pair(hello.from))
        });
        if !is_repeat && !self.has_good_cookie(from, hello) {
            if hello.cookie != Cookie::new_zeroed() {
                self.counters.total.discard(Discard::BadCookie);
            }
            let cookie = self.cookie(from, hello, self.epoch());
            return Ok(Some(Handshake { cookie, ..reply(Kind::CHALLENGE, hello) }));
        }
        if let Err(denial) = self.check_key(hello) {
            return Ok(self.turn_away(hello, denial, Discard::BadKey));
        }
        // Anyone who is dialled can send this endpoint's own proof back to it.
        let is_own_proof =
            hello.flags & Handshake::KEYED != 0 && hello.incarnation.get() == self.incarnation;
        if is_own_proof && !known.and_then(|index| self.slot(index)).is_some_and(|it| it.is_self) {
            return Ok(self.turn_away(hello, Denial::OwnProof, Discard::BadKey));
        }

        let is_dialing = |index| self.slot(index).is_some_and(|it| it.phase == Phase::Dialing);
        let index = match known {
            Some(index) if is_repeat || is_dialing(index) => Some(index),
            Some(old) => {
                self.depart(old, Departure::Restarted);
                // The old slot will be free by the time the greeting is repeated.
                Some(self.occupy(from).ok_or(Discard::TableFull)?)
            }
            None => self.occupy(from),
        };
        let Some(index) = index else {
            return Ok(self.turn_away(hello, Denial::Full, Discard::TableFull));
        };
        if !is_repeat {
            self.establish(index, from, hello, Input::Greeted);
        }
        Ok(self.introduce(index, reply(Kind::WELCOME, hello)))
    }

    fn turn_away(&mut self, hello: &Handshake, denial: Denial, why: Discard) -> Option<Handshake> {
        self.counters.total.discard(why);
        Some(deny(hello, denial))
    }

    fn establish(
        &mut self,
        index: u32,
        from: &Address,
        packet: &Handshake,
        input: Input,
    ) -> Option<()> {
        let admissions = &mut self.bucket(from)?.admissions;
        *admissions = admissions.wrapping_add(1);
        let slot = self.slots.get_mut(index as usize)?;
        (slot.address, slot.route, slot.heard_at) = (*from, slot.pair(packet.from), self.now);
        (slot.incarnation, slot.name) = (packet.incarnation.get(), packet.name.get());
        slot.mtu = self.config.mtu.min(packet.mtu.get());
        slot.message_frames = self.config.message_frames.min(packet.message_frames.get());
        if matches!(input, Input::Welcomed) {
            // Until the other end hears something, it may evict this one.
            slot.receiver.owed = Owed::Now;
        }
        self.apply(index, input).map(drop)
    }

    pub(super) fn hello(&self, index: u32, cookie: Cookie) -> Option<Handshake> {
        let nonce = self.nonce(self.route(index)?).into();
        let preamble = Preamble::new(Kind::HELLO);
        self.introduce(index, Handshake { preamble, nonce, cookie, ..Handshake::new_zeroed() })
    }

    /// Fills in what `packet` says about this endpoint, and signs it.
    fn introduce(&self, index: u32, packet: Handshake) -> Option<Handshake> {
        let mut packet = Handshake {
            mtu: self.config.mtu.into(),
            from: self.route(index)?,
            incarnation: self.incarnation.into(),
            name: self.config.name.into(),
            message_frames: self.config.message_frames.into(),
            flags: Handshake::KEYED,
            ..packet
        };
        match self.proof(&packet) {
            Some(proof) => packet.proof = proof,
            None => packet.flags = 0,
        }
        Some(packet)
    }

    fn route(&self, index: u32) -> Option<Route> {
        Some(Route { slot: index.into(), token: self.slot(index)?.token.into() })
    }

    fn nonce(&self, route: Route) -> u64 {
        let generation = self.slot(route.slot.get()).map_or(0, |slot| slot.generation);
        self.secret.derive(Purpose::Nonce, &[route.as_bytes(), generation.as_bytes()])
    }

    fn epoch(&self) -> u32 {
        (self.now.as_nanos() >> EPOCH_SHIFT) as u32
    }

    fn cookie(&mut self, from: &Address, hello: &Handshake, epoch: u32) -> Cookie {
        let counts = [epoch, self.bucket(from).map_or(0, |bucket| bucket.admissions)];
        let greeter = [hello.nonce, hello.incarnation];
        let parts = [counts.as_bytes(), from.as_bytes(), hello.from.as_bytes(), greeter.as_bytes()];
        Cookie { epoch: epoch.into(), tag: self.secret.derive(Purpose::Cookie, &parts).into() }
    }

    fn has_good_cookie(&mut self, from: &Address, hello: &Handshake) -> bool {
        let epoch = hello.cookie.epoch.get();
        self.epoch().wrapping_sub(epoch) <= 1
            && self.cookie(from, hello, epoch).tag.get() == hello.cookie.tag.get()
    }

    /// The denial is worded for the end that sent the `HELLO`.
    fn check_key(&self, packet: &Handshake) -> Result<(), Denial> {
        let is_hello = packet.preamble.kind == Kind::HELLO;
        match (self.proof(packet), packet.flags & Handshake::KEYED != 0) {
            (None, false) => Ok(()),
            (Some(proof), true) if proof.ct_eq(&packet.proof).into() => Ok(()),
            (Some(_), true) => Err(Denial::WrongKey),
            (_, is_keyed) if is_keyed == is_hello => Err(Denial::KeyUnexpected),
            _ => Err(Denial::KeyRequired),
        }
    }

    #[cfg(feature = "key")]
    fn proof(&self, packet: &Handshake) -> Option<[u8; 16]> {
        let (signed, _proof) = packet.as_bytes().split_last_chunk::<16>()?;
        Some(self.config.key.as_ref()?.prove(signed))
    }

    #[cfg(not(feature = "key"))]
    fn proof(&self, _packet: &Handshake) -> Option<[u8; 16]> {
        None
    }
}

fn check_mtu(packet: &Handshake) -> Result<(), Discard> {
    if packet.mtu.get() < Config::MIN_MTU { Err(Discard::Malformed) } else { Ok(()) }
}

fn reply(kind: Kind, hello: &Handshake) -> Handshake {
    let preamble = Preamble::new(kind);
    Handshake { preamble, to: hello.from, nonce: hello.nonce, ..Handshake::new_zeroed() }
}

pub(crate) fn deny(hello: &Handshake, denial: Denial) -> Handshake {
    Handshake { reason: denial as u8, ..reply(Kind::DENIAL, hello) }
}
