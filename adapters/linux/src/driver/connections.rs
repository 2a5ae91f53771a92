//! Listeners' queues, and the queue pairs that connections need.

use std::collections::VecDeque;

use sheetbend_core::{
    Attempt, Attributes, ConnectionId, Error as CoreError, Failure, ListenerId, Name, Proposal,
    Refusal, Status,
};

use super::burst::Target;
use super::peers::Outgoing;
use super::registration::Registration;
use super::streams::Meter;
use super::{Attempted, Carrier, State, Topic};
use crate::Error;
use crate::os::poll::{self, PollSet};
use crate::verbs::RcStream;

/// What the adapter keeps about a connection or a large message.
#[derive(Default)]
pub(super) struct Link {
    pub(super) queue_pair: Option<Box<RcStream>>,
    /// The listener that has accepted it, until its handshake ends.
    accepted_by: Option<ListenerId>,
    pub(super) outgoing: Option<Outgoing>,
    /// This end's.
    pub(super) attributes: Attributes,
    pub(super) meter: Meter,
    /// A flush waits for the reader to catch up.
    pub(super) is_flush_due: bool,
}

/// Where a listener's connections wait for the application.
pub(super) struct Porch {
    id: ListenerId,
    /// The application sees offers, and accepts them itself.
    screens: bool,
    waiting: VecDeque<ConnectionId>,
    /// Accepted and not yet taken, which counts against the backlog.
    unclaimed: u32,
}

impl State {
    pub(crate) fn listen(&mut self, name: &Name, screens: bool) -> Result<ListenerId, Error> {
        let id = self.core.listen(name, self.options.backlog)?;
        self.porches[id.index()] =
            Some(Porch { id, screens, waiting: VecDeque::new(), unclaimed: 0 });
        if let (None, Some(local), 1..) =
            (&self.registration, self.carrier.socket_addr(), self.options.directory_port)
        {
            // A host without IPv4 loopback has no directory either.
            self.registration =
                Registration::new(self.options.directory_port, local.port(), self.core.magic())
                    .ok();
            self.sleepers.rouse_keeper();
        }
        Ok(id)
    }

    pub(crate) fn unlisten(&mut self, listener: ListenerId) {
        self.core.unlisten(listener);
        let waiting =
            self.porches[listener.index()].take().into_iter().flat_map(|porch| porch.waiting);
        waiting.for_each(|connection| self.discard(connection, Refusal::NoMatch));
    }

    fn porch(&mut self, listener: ListenerId) -> Option<&mut Porch> {
        self.porches[listener.index()].as_mut().filter(|porch| porch.id == listener)
    }

    fn count_unclaimed(&mut self, listener: ListenerId, change: i32) -> Option<()> {
        let porch = self.porch(listener).filter(|porch| !porch.screens)?;
        porch.unclaimed = porch.unclaimed.saturating_add_signed(change);
        let unclaimed = porch.unclaimed;
        self.core.set_backlog(listener, self.options.backlog.saturating_sub(unclaimed)).ok()
    }

    /// The next connection of a listener, or the next offer if it screens.
    pub(crate) fn claim(&mut self, listener: ListenerId) -> Attempted<ConnectionId> {
        let connection = self.porch(listener).and_then(|porch| porch.waiting.pop_front());
        let connection = connection.ok_or(CoreError::WouldBlock)?;
        self.count_unclaimed(listener, -1);
        self.links[connection.index()].accepted_by = None;
        Ok(connection)
    }

    pub(super) fn handle_offer(&mut self, listener: ListenerId, connection: ConnectionId) {
        let is_open = self.core.status(connection) == Ok(Status::Offered);
        let Some(porch) = self.porch(listener).filter(|_| is_open) else {
            return self.discard(connection, Refusal::NoMatch);
        };
        if porch.screens {
            porch.waiting.push_back(connection);
            self.sleepers.wake(Topic::Listener(listener.index()));
        } else if let Err(error) = self.accept(connection, self.options.attributes) {
            return self.discard(connection, error.refusal());
        }
        self.links[connection.index()].accepted_by = Some(listener);
        self.count_unclaimed(listener, 1);
    }

    pub(crate) fn accept(
        &mut self,
        connection: ConnectionId,
        attributes: Attributes,
    ) -> Result<(), Error> {
        let remote = self.core.connection_info(connection)?;
        // The core names the mismatch if only one end has a queue pair.
        let mut queue_pair = self.open_queue_pair(&remote.address, attributes)?;
        if let Some(queue_pair) = queue_pair.as_mut().filter(|_| remote.queue_pair.is_some()) {
            queue_pair.connect(&remote, self.options.timeout, self.options.capture.as_ref())?;
        }
        self.core.accept(poll::now(), connection, &proposal(attributes, queue_pair.as_deref()))?;
        self.attach(connection, queue_pair, attributes);
        self.start_stream(connection)
    }

    pub(crate) fn connect(&mut self, mut attempt: Attempt) -> Result<ConnectionId, Error> {
        let queue_pair = self.open_queue_pair(&attempt.address, self.options.attributes)?;
        attempt.proposal = proposal(self.options.attributes, queue_pair.as_deref());
        if self.carrier.is_own(&attempt.address) {
            self.dial(attempt.address)?;
        }
        let connection = self.core.connect(poll::now(), &attempt)?;
        self.attach(connection, queue_pair, self.options.attributes);
        Ok(connection)
    }

    fn open_queue_pair(
        &mut self,
        remote: &sheetbend_core::Address,
        attributes: Attributes,
    ) -> Result<Option<Box<RcStream>>, Error> {
        let (Some(fabric), Carrier::Udp(udp, _)) = (&mut self.fabric, &self.carrier) else {
            return Ok(None);
        };
        let local = self.options.local_ip.map_or_else(|| udp.local_ip_for(remote), Ok)?;
        let devices = fabric.devices();
        let outcome = fabric.open(local, attributes.allows_rdma_write);
        if fabric.devices() != devices {
            // Those who are asleep do not watch the new device.
            #[cfg(feature = "tokio")]
            self.pump.stop();
            self.sleepers.wake_if(|_| true);
            self.sleepers.rouse_keeper();
        }
        Ok(Some(Box::new(outcome?)))
    }

    fn attach(
        &mut self,
        connection: ConnectionId,
        queue_pair: Option<Box<RcStream>>,
        attributes: Attributes,
    ) {
        self.queue_pairs.extend(queue_pair.as_ref().map(|it| (it.key(), connection)));
        let link = &mut self.links[connection.index()];
        (link.queue_pair, link.attributes) = (queue_pair, attributes);
    }

    fn start_stream(&mut self, connection: ConnectionId) -> Result<(), Error> {
        if let Some(queue_pair) = &mut self.links[connection.index()].queue_pair {
            queue_pair.stream.start(&self.core.connection_info(connection)?.settings)?;
        }
        Ok(())
    }

    fn confirm(&mut self, connection: ConnectionId) -> Result<(), Error> {
        if let Some(queue_pair) = &mut self.links[connection.index()].queue_pair {
            let remote = self.core.connection_info(connection)?;
            queue_pair.connect(&remote, self.options.timeout, self.options.capture.as_ref())?;
        }
        self.start_stream(connection)?;
        Ok(self.core.confirm(connection)?)
    }

    #[inline]
    pub(super) fn handle_connection_news(&mut self, connection: ConnectionId) {
        let link = &self.links[connection.index()];
        if link.queue_pair.is_some() {
            self.follow_with_queue_pair(connection);
        }
        if let Some(listener) = self.links[connection.index()].accepted_by {
            self.follow_on_porch(listener, connection);
        }
        self.wake_connection(connection);
    }

    #[inline]
    fn wake_connection(&mut self, connection: ConnectionId) {
        let index = connection.index();
        if self.links[index].is_flush_due {
            // A broken stream says so at its next call.
            let _ = self.flush_in_time(connection);
        }
        let (readable, writable) = (Topic::Readable(index), Topic::Writable(index));
        if self.sleepers.is_awaited(readable)
            && self.unread(connection) != Err(CoreError::WouldBlock)
        {
            self.sleepers.wake(readable);
        }
        if self.sleepers.is_awaited(writable)
            && self.has_room(connection) != Err(CoreError::WouldBlock)
        {
            self.sleepers.wake(writable);
        }
        self.sleepers.wake(Topic::Connection(index));
    }

    fn follow_with_queue_pair(&mut self, connection: ConnectionId) -> Option<()> {
        match self.core.status(connection).ok()? {
            Status::AwaitingQueuePair => {
                let error = self.confirm(connection).err()?;
                self.links[connection.index()].queue_pair.as_mut()?.fail(error.to_string());
                self.core.break_off(connection, Failure::QueuePair);
            }
            Status::Broken(failure) => {
                // The stream's last frames took another way, and were there first.
                self.poll_queue_pairs(&PollSet::default());
                self.links[connection.index()].queue_pair.as_mut()?.stream.handle_failure(failure);
                self.post(connection);
            }
            _ => {}
        }
        Some(())
    }

    fn follow_on_porch(&mut self, listener: ListenerId, connection: ConnectionId) {
        match (self.core.poll_connected(connection), self.porch(listener)) {
            (Err(CoreError::WouldBlock), Some(_)) => {}
            (Ok(()), Some(porch)) => {
                porch.waiting.push_back(connection);
                self.links[connection.index()].accepted_by = None;
                self.sleepers.wake(Topic::Listener(listener.index()));
            }
            (_, porch) => {
                porch.into_iter().for_each(|porch| porch.waiting.retain(|&it| it != connection));
                self.count_unclaimed(listener, -1);
                self.discard(connection, Refusal::NoMatch);
            }
        }
    }

    /// Polls for a while, with no system call, if `topic` is about a stream on a queue pair. It
    /// says whether anything came. The socket is then left to the keeper, or to a later round.
    pub(super) fn spin_on_queue_pairs(&mut self, topic: Topic) -> bool {
        let (Topic::Readable(index) | Topic::Writable(index) | Topic::Connection(index)) = topic
        else {
            return false;
        };
        self.links[index].queue_pair.is_some()
            && (0..super::POLLS_FOR_A_CALL * super::SPINS)
                .any(|_| self.poll_queue_pairs(&PollSet::default()))
    }

    /// Hands each stream its completions, posts the work that follows, and says if there were any.
    #[inline]
    pub(super) fn poll_queue_pairs(&mut self, ready: &PollSet) -> bool {
        let Some(fabric) = &mut self.fabric else { return false };
        fabric.poll(ready, |device, number, outcome| {
            let mut report = |connection: ConnectionId| {
                let Some(queue_pair) = &mut self.links[connection.index()].queue_pair else {
                    return;
                };
                queue_pair.handle(outcome);
                if self.polled.last() != Some(&connection) {
                    self.polled.push(connection);
                }
            };
            match number {
                Some(number) => {
                    self.queue_pairs.get(&(device, number)).copied().into_iter().for_each(report)
                }
                None => self
                    .queue_pairs
                    .iter()
                    .filter(|(key, _)| key.0 == device)
                    .for_each(|(_, &it)| report(it)),
            }
        });
        let has_news = !self.polled.is_empty();
        while let Some(connection) = self.polled.pop() {
            self.post(connection);
            self.wake_connection(connection);
        }
        has_news
    }

    /// Posts what a stream on a queue pair has to post, and passes its failure on.
    #[inline]
    pub(super) fn post(&mut self, connection: ConnectionId) {
        let Some(queue_pair) = &mut self.links[connection.index()].queue_pair else { return };
        queue_pair.post();
        if let Some(failure) = queue_pair.stream.failure() {
            self.core.break_off(connection, failure);
        }
    }

    /// Gives up a connection as it stands. An offer is refused with `reason`.
    pub(crate) fn discard(&mut self, connection: ConnectionId, reason: Refusal) {
        tracing::debug!(stream = connection.index(), status = ?self.core.status(connection).ok(), "closed a connection");
        self.core.reject(connection, reason);
        self.burst.forget(Target::Stream(connection));
        // This lets go of the wakers of tasks that gave up waiting.
        for topic in [Topic::Readable, Topic::Writable, Topic::Connection] {
            self.sleepers.wake(topic(connection.index()));
        }
        if let Some(queue_pair) = std::mem::take(&mut self.links[connection.index()]).queue_pair {
            self.queue_pairs.remove(&queue_pair.key());
            drop(queue_pair);
            // Its number and its room in the completion queue will be used again.
            self.poll_queue_pairs(&PollSet::default());
        }
    }

    /// Puts the device's own words to an error that is about the queue pair.
    pub(crate) fn explain(&self, connection: ConnectionId, error: Error) -> Error {
        let cause = self.links[connection.index()].queue_pair.as_ref().and_then(|it| it.cause());
        match (error, cause) {
            (Error::Connection(Failure::QueuePair), Some(cause)) => Error::Rdma(cause.into()),
            (error, _) => error,
        }
    }
}

fn proposal(attributes: Attributes, queue_pair: Option<&RcStream>) -> Proposal {
    let mut proposal = Proposal::default();
    (proposal.attributes, proposal.queue_pair) = (attributes, queue_pair.map(RcStream::side));
    proposal
}
