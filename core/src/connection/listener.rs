//! Names that clients can ask for.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Connections, Name, Refusal};
use crate::storage::Memory;
use crate::wire::Text;
use crate::{Endpoint, Error};

/// A name being listened on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ListenerId {
    pub(crate) index: u32,
    pub(crate) generation: u32,
}

impl ListenerId {
    /// Its slot, below [`Config::listeners`](crate::Config::listeners).
    pub fn index(self) -> usize {
        self.index as usize
    }
}

#[derive(Clone, Copy, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Listener {
    /// Odd while it is listening.
    generation: u32,
    backlog: u32,
    /// Offers that are neither accepted nor rejected.
    waiting: u32,
    name: Text,
    padding: [u8; 3],
}

impl Listener {
    pub(super) const VACANT: Self = zerocopy::transmute!([0u32; 20]);

    fn is_listening(&self) -> bool {
        self.generation % 2 == 1
    }
}

impl Connections<'_> {
    fn listener(&mut self, id: ListenerId) -> Option<&mut Listener> {
        let listener = self.listeners.get_mut(id.index as usize);
        listener.filter(|it| it.generation == id.generation && it.is_listening())
    }

    fn listener_on(&mut self, name: &Name) -> Option<(ListenerId, &mut Listener)> {
        let name = name.to_wire();
        let mut listeners = self.listeners.iter_mut().zip(0..);
        let (listener, index) = listeners.find(|(it, _)| it.is_listening() && it.name == name)?;
        Some((ListenerId { index, generation: listener.generation }, listener))
    }

    /// Takes a place in the backlog of the listener on `name`.
    pub(super) fn join_backlog(&mut self, name: &Name) -> Result<ListenerId, Refusal> {
        let has_room = self.has_room(super::Purpose::Stream);
        let (id, listener) = self.listener_on(name).ok_or(Refusal::NoMatch)?;
        if !has_room || listener.waiting >= listener.backlog {
            return Err(Refusal::Busy);
        }
        listener.waiting += 1;
        Ok(id)
    }

    pub(super) fn leave_backlog(&mut self, id: ListenerId) {
        if let Some(listener) = self.listener(id) {
            listener.waiting = listener.waiting.saturating_sub(1);
        }
    }
}

/// Listening.
impl<M: Memory> Endpoint<'_, M> {
    /// Listens on `name`. Each request becomes an [`Event::Offer`](crate::Event::Offer), and
    /// while `backlog` offers are unanswered, further clients are told that it is busy.
    pub fn listen(&mut self, name: &Name, backlog: u32) -> Result<ListenerId, Error> {
        if self.connections.listener_on(name).is_some() {
            return Err(Error::NameInUse);
        }
        let mut listeners = self.connections.listeners.iter_mut().zip(0..);
        let (listener, index) =
            listeners.find(|(it, _)| !it.is_listening()).ok_or(Error::TooManyListeners)?;
        let generation = listener.generation.wrapping_add(1);
        *listener = Listener { generation, backlog, name: name.to_wire(), ..Listener::VACANT };
        Ok(ListenerId { index, generation })
    }

    /// Changes how many offers may be unanswered.
    pub fn set_backlog(&mut self, listener: ListenerId, backlog: u32) -> Result<(), Error> {
        self.connections.listener(listener).ok_or(Error::StaleHandle)?.backlog = backlog;
        Ok(())
    }

    /// Stops listening. Offers already made stay open.
    pub fn unlisten(&mut self, listener: ListenerId) {
        if let Some(listener) = self.connections.listener(listener) {
            listener.generation = listener.generation.wrapping_add(1);
        }
    }
}
