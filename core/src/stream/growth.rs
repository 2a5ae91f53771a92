//! Windows that grow to the path, from a budget that all streams share. See "Growing a window" in
//! docs/wire.md.
//!
//! A writer that runs out of credit while the path has room asks for twice the window. A reader that
//! is keeping up grants that. Once the writer is idle, it gives the growth back.

use super::frames::owner;
use super::slot::ConnectionSlot;
use super::table::Streams;
use crate::base::cause::Violation;
use crate::base::index::{PeerIndex, StreamIndex};
use crate::base::time::Duration;
use crate::peer::{Outbound, PeerMut};
use crate::storage::memory::Memory;
use crate::wire::sequence::Sequence;
use crate::wire::{Features, Kind, WindowWord};

/// The widest that a window grows. Credit returns in batches, and a lost frame holds up those behind
/// it, so this is more than can be in flight.
const WIDEST: u16 = 2 * Sequence::WINDOW as u16;

/// How often a writer with a grown window is checked for idleness.
const IDLE_CHECK: Duration = Duration::from_secs(1);

/// How far one stream's windows have grown, in frames.
#[derive(Clone, Copy, Hash)]
pub(super) struct Growth {
    /// What the reader at the other end has granted.
    granted: u16,
    /// How much of that this end has buffers for, and so uses.
    sending: u16,
    /// What this end has granted.
    receiving: u16,
    /// How many `WINDOW` frames are not yet acknowledged.
    unacked: u8,
}

impl Growth {
    pub(super) const NONE: Self = Self { granted: 0, sending: 0, receiving: 0, unacked: 0 };

    /// The most `WINDOW` frames that a stream has queued: one as a writer, and one as a reader.
    pub(super) const FRAMES: u8 = 2;

    /// The buffers that it has taken from the budget.
    pub(super) fn buffers(&self) -> u32 {
        u32::from(self.sending) + u32::from(self.receiving)
    }

    pub(super) fn on_acked(&mut self) {
        self.unacked -= 1;
    }
}

impl Streams<'_> {
    /// Asks for a wider window if that would help. The stream's credit had run out when more came.
    #[cold]
    pub(super) fn ask_for_growth<M: Memory>(
        &mut self,
        peer: &mut PeerMut<'_, '_, M>,
        index: StreamIndex,
    ) {
        let slot = &mut self.slots[index];
        let window = slot.socket.send_window();
        let is_wanted = window < WIDEST && peer.has(Features::GROWTH) && peer.wants_more_credit();
        let can_use = self.spare_buffers > 0 && slot.growth.sending == slot.growth.granted;
        if is_wanted && can_use && slot.growth.unacked == 0 {
            slot.send_window_frame(peer, index, WindowWord::Ask((2 * window).min(WIDEST)));
        }
    }

    /// Takes a `WINDOW` frame for a running stream.
    #[cold]
    pub(super) fn handle_window<M: Memory>(
        &mut self,
        peer: &mut PeerMut<'_, '_, M>,
        index: StreamIndex,
        word: u32,
    ) -> Result<(), Violation> {
        let spare = self.spare_for(peer.index());
        let slot = &mut self.slots[index];
        match WindowWord::read(word) {
            Some(WindowWord::Ask(wanted)) => {
                let more =
                    wanted.min(WIDEST).saturating_sub(slot.socket.receive_window()).min(spare);
                if more > 0 && slot.socket.is_keeping_up() && slot.growth.unacked < Growth::FRAMES {
                    self.spare_buffers -= u32::from(more);
                    slot.growth.receiving += more;
                    slot.socket = slot.socket.widen_receiving(more);
                    slot.send_window_frame(peer, index, WindowWord::Grant(more));
                }
            }
            Some(WindowWord::Grant(more)) => {
                let granted = slot.growth.granted.checked_add(more).filter(|&it| it <= WIDEST);
                slot.growth.granted = granted.ok_or(Violation::Credit)?;
                let usable = more.min(spare);
                self.spare_buffers -= u32::from(usable);
                slot.growth.sending += usable;
                slot.socket = slot.socket.widen_sending(usable);
                self.arm_timer(index, peer.context.now() + IDLE_CHECK);
            }
            Some(WindowWord::GiveBack(less)) => {
                let receiving = slot.growth.receiving.checked_sub(less).ok_or(Violation::Credit)?;
                slot.socket = slot.socket.narrow_receiving(less)?;
                slot.growth.receiving = receiving;
                self.spare_buffers += u32::from(less);
            }
            None => {}
        }
        Ok(())
    }

    /// How many more buffers a peer's streams may take. They must leave as many free as they hold, so
    /// that no peer can keep the others from growing.
    fn spare_for(&self, peer: PeerIndex) -> u16 {
        let held: u32 = self.of_peer(peer).map(|(_, slot)| slot.growth.buffers()).sum();
        u16::try_from(self.spare_buffers.saturating_sub(held) / 2).unwrap_or(u16::MAX)
    }

    /// Has an idle writer give its growth back, so that a busy one can have it.
    pub(crate) fn handle_idle_check<M: Memory>(
        &mut self,
        peer: &mut PeerMut<'_, '_, M>,
        index: StreamIndex,
    ) {
        let slot = &mut self.slots[index];
        let Growth { granted, sending, unacked, .. } = slot.growth;
        if granted == 0 || !slot.is_running() {
            return;
        }
        match slot.socket.narrow_sending(sending) {
            Some(socket) if unacked == 0 => {
                slot.socket = socket;
                (slot.growth.granted, slot.growth.sending) = (0, 0);
                self.spare_buffers += u32::from(sending);
                slot.send_window_frame(peer, index, WindowWord::GiveBack(granted));
            }
            _ => self.arm_timer(index, peer.context.now() + IDLE_CHECK),
        }
    }
}

impl ConnectionSlot {
    fn send_window_frame<M: Memory>(
        &mut self,
        peer: &mut PeerMut<'_, '_, M>,
        index: StreamIndex,
        word: WindowWord,
    ) {
        self.unacked += 1;
        self.growth.unacked += 1;
        let frame = Outbound::new(Kind::WINDOW, self.remote_reference, word.write());
        peer.send_bare(Outbound { owner: owner(index), ..frame });
    }
}
