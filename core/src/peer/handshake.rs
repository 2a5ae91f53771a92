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

use super::lifecycle::{Denial, Departure, Input};
use super::receiver::Owed;
use super::secret::Purpose;
use super::{PeerSlot, Peers};
use crate::storage::{Memory, NONE};
use crate::wire::{Cookie, Handshake, Kind, Preamble, Route, VERSION};
use crate::{Address, Config, Discard};

/// A cookie lasts until the end of the next epoch of 2^32 ns: from 4 to 9 seconds.
const EPOCH_SHIFT: u32 = 32;

impl<M: Memory> Peers<'_, M> {
    /// Stages the reply, if there is one.
    pub(crate) fn handle_handshake(
        &mut self,
        from: &Address,
        packet: &Handshake,
    ) -> Result<Option<usize>, Discard> {
        let kind = packet.preamble.kind;
        if kind == Kind::HELLO {
            return self.handle_hello(from, packet);
        }
        let index = packet.to.slot.get();
        // When two greetings cross, the welcome has the old nonce, but the route that is known.
        let slot = self.slot_with(packet.to, from).filter(|slot| {
            packet.nonce.get() == self.nonce(index)
                || slot.has_route() && slot.route == self.pair(index, packet.from)
        });
        if !slot.ok_or(Discard::Stranger)?.phase.is_dialing() {
            return Err(Discard::Duplicate);
        }
        let denial = if kind == Kind::DENIAL {
            Denial::from_wire(packet.reason)
        } else if packet.preamble.version != VERSION {
            Denial::Version
        } else if kind == Kind::CHALLENGE {
            return Ok(Some(self.hello(index, &packet.cookie)));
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
    ) -> Result<Option<usize>, Discard> {
        if hello.preamble.version != VERSION {
            return Ok(self.turn_away(hello, Denial::Version, Discard::Version));
        }
        check_mtu(hello)?;
        let known = self.find(from);
        let (index, slot) = (known.unwrap_or(NONE), known.and_then(|index| self.slot(index)));
        let (is_self, is_dialing) =
            slot.map_or((false, false), |it| (it.is_self, it.phase.is_dialing()));
        let is_repeat = slot.is_some_and(|slot| {
            (slot.incarnation, slot.route)
                == (hello.incarnation.get(), self.pair(index, hello.from))
        });
        if !is_repeat && !self.has_good_cookie(from, hello) {
            if hello.cookie != Cookie::new_zeroed() {
                self.counters.total.discard(Discard::BadCookie);
            }
            let mut challenge = reply(Kind::CHALLENGE, hello);
            challenge.cookie = self.cookie(from, hello, self.epoch());
            return Ok(Some(self.stage(&challenge)));
        }
        if let Err(denial) = self.check_key(hello) {
            return Ok(self.turn_away(hello, denial, Discard::BadKey));
        }
        // Anyone who is dialled can send this endpoint's own proof back to it.
        let is_own_proof =
            hello.flags & Handshake::KEYED != 0 && hello.incarnation.get() == self.incarnation;
        if is_own_proof && !is_self {
            return Ok(self.turn_away(hello, Denial::OwnProof, Discard::BadKey));
        }

        let index = match known {
            Some(index) if is_repeat || is_dialing => Some(index),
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
        Ok(Some(self.introduce(index, &mut reply(Kind::WELCOME, hello))))
    }

    fn turn_away(&mut self, hello: &Handshake, denial: Denial, why: Discard) -> Option<usize> {
        self.counters.total.discard(why);
        Some(self.stage(&deny(hello, denial)))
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
        let route = self.pair(index, packet.from);
        let slot = self.slots.get_mut(index as usize)?;
        (slot.address, slot.route) = (*from, route);
        (slot.incarnation, slot.alias) = (packet.incarnation.get(), packet.alias.get());
        slot.mtu = self.config.mtu.min(packet.mtu.get());
        slot.message_frames = self.config.message_frames.min(packet.message_frames.get());
        if matches!(input, Input::Welcomed) {
            // Until the other end hears something, it may evict this one.
            (slot.receiver.owed, slot.heard_at) = (Owed::Now, self.now);
        }
        self.apply(index, input).map(drop)
    }

    pub(super) fn hello(&mut self, index: u32, cookie: &Cookie) -> usize {
        let mut packet = Handshake::new_zeroed();
        (packet.preamble, packet.cookie) = (Preamble::new(Kind::HELLO), *cookie);
        packet.nonce = self.nonce(index).into();
        self.introduce(index, &mut packet)
    }

    /// Fills in what `packet` says about this endpoint, signs it and stages it.
    fn introduce(&mut self, index: u32, packet: &mut Handshake) -> usize {
        packet.from = Route { slot: index.into(), token: self.token(index).into() };
        (packet.incarnation, packet.alias) = (self.incarnation.into(), self.config.alias.into());
        (packet.mtu, packet.flags) = (self.config.mtu.into(), Handshake::KEYED);
        packet.message_frames = self.config.message_frames.into();
        match self.proof(packet) {
            Some(proof) => packet.proof = proof,
            None => packet.flags = 0,
        }
        self.stage(packet)
    }

    /// A random value for this use of a slot.
    fn draw(&self, purpose: Purpose, index: u32) -> u64 {
        let generation = self.slot(index).map_or(0, |slot| slot.generation);
        self.secret.derive(purpose, &[[index, generation].as_bytes()])
    }

    /// It changes when the slot welcomes a greeting, so that an older welcome cannot undo that.
    fn nonce(&self, index: u32) -> u64 {
        let token = self.slot(index).map_or(0, |slot| slot.route.token.get());
        self.draw(Purpose::Nonce, index) ^ u64::from(token)
    }

    /// What the peer must quote in the handshake.
    fn token(&self, index: u32) -> u32 {
        self.draw(Purpose::Token, index) as u32
    }

    /// The slot that gave `route` to `address` in a handshake.
    pub(super) fn slot_with(&self, route: Route, address: &Address) -> Option<&PeerSlot> {
        let index = route.slot.get();
        self.slot(index)
            .filter(|it| it.address.matches(address) && route.token == self.token(index))
    }

    /// The route to a peer that gave `theirs` in its handshake. The token depends on both ends,
    /// since one greeting can be welcomed twice, and only one of those peers may be heard.
    fn pair(&self, index: u32, theirs: Route) -> Route {
        Route { token: theirs.token.get().wrapping_add(self.token(index)).into(), ..theirs }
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
