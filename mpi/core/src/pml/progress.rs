//! The progress engine: one pass polls every BTL, flushes the backlog, and advances ready tasks.

use core::mem;
use core::time::Duration;

use k2mpi_btl::Peer;

use super::Engine;
use super::task::Tasks;
use crate::Result;

/// The most fragments taken from one BTL before the others, and the backlog, get a turn.
const BATCH: usize = 32;

/// How soon the engine needs polling if the program makes no call. The
/// [progress thread](super::async_progress) acts on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Demand {
    None,
    /// A lossy link may have dropped a fragment, which must then be sent again.
    Occasional,
    /// A peer is waiting for this rank, or may be at any moment.
    Prompt,
}

impl Demand {
    pub const ALL: [Self; 3] = [Self::None, Self::Occasional, Self::Prompt];
}

impl Engine {
    /// Makes one pass without waiting, and says whether it found anything to do.
    pub(super) fn progress(&mut self) -> Result<bool> {
        self.check_running()?;
        self.fast_receives_left = u8::MAX;
        self.stop_on_error(|engine| {
            let mut busy = engine.move_messages()?;
            if let Some(poll) = engine.device.poll {
                busy |= poll(engine, Tasks::All);
            }
            busy |= engine.advance_tasks(Tasks::All)?;
            if engine.has_losses() {
                engine.time_idleness(busy);
            }
            Ok(busy)
        })
    }

    /// The progress thread's pass. Of the tasks, it advances only those that allow it.
    pub(super) fn progress_in_background(&mut self) -> Result<bool> {
        self.check_running()?;
        self.stop_on_error(|engine| {
            let busy = engine.move_messages()?
                | engine.device.poll.is_some_and(|poll| poll(engine, Tasks::Background));
            Ok(busy | engine.advance_tasks(Tasks::Background)?)
        })
    }

    /// Has the BTLs send again what they have lost, and says whether all is known to be delivered.
    /// Incoming messages stay in the BTLs, so that their receives can still take the fast path.
    pub(super) fn retransmit(&mut self) -> Result<bool> {
        self.check_running()?;
        self.stop_on_error(|engine| {
            for index in 0..engine.btls.len() {
                let outcome = engine.btls[index].retransmit();
                outcome.or_else(|error| engine.on_link_error(index, error))?;
            }
            Ok(engine.btls.iter_mut().all(|btl| btl.is_acknowledged()))
        })
    }

    /// Makes the demand prompt for as long as some BTL is relaying.
    pub(super) fn note_relaying(&mut self) {
        let is_relaying = self.btls.iter_mut().any(|btl| btl.is_relaying());
        self.passive_targets -= usize::from(mem::replace(&mut self.is_relaying, is_relaying));
        self.passive_targets += usize::from(is_relaying);
    }

    #[inline(always)]
    fn move_messages(&mut self) -> Result<bool> {
        let mut busy = self.poll_btls()?;
        if !self.protocol.peers.backlog.is_empty() {
            busy |= self.flush()?;
        }
        if !self.protocol.draining.is_empty() {
            busy |= self.complete_drained();
        }
        Ok(busy)
    }

    #[inline(always)]
    pub(super) fn poll_btls(&mut self) -> Result<bool> {
        let mut busy = false;
        for (index, btl) in self.btls.iter_mut().enumerate() {
            for _ in 0..BATCH {
                let fragment = match btl.peek(&mut self.protocol) {
                    Ok(Some(fragment)) => fragment,
                    Ok(None) => break,
                    Err(error) => return self.on_link_error(index, error).map(|()| true),
                };
                let had_posted = !self.protocol.posted.is_empty();
                self.protocol.on_fragment(fragment)?;
                btl.release()?;
                busy = true;
                // Further messages would be unexpected. Left in the BTL, they are copied only once.
                if had_posted && self.protocol.posted.is_empty() {
                    break;
                }
            }
        }
        Ok(busy)
    }

    /// The demand now. It also covers later sends by the fast path, which publishes none. It leaves
    /// receives out, so that a blocking receive does not rouse the progress thread.
    #[inline]
    pub(super) fn demand(&self) -> Demand {
        let waits = self.protocol.sends + self.protocol.peers.backlog.len() + self.passive_targets;
        match (waits + self.protocol.requests.scheduler.background > 0, self.has_lossy_link) {
            (true, _) => Demand::Prompt,
            (false, true) => Demand::Occasional,
            (false, false) => Demand::None,
        }
    }

    /// The demand with the receives in flight, whose senders may be waiting for a CTS or for room.
    #[inline]
    pub(super) fn full_demand(&self) -> Demand {
        if self.protocol.requests.receives > 0 { Demand::Prompt } else { self.demand() }
    }

    /// How long the rank may sleep before some BTL or its device needs polling.
    pub(super) fn sleep_limit(&mut self) -> Option<Duration> {
        let limits = self.btls.iter_mut().filter_map(|btl| btl.sleep_limit());
        limits.chain(self.device.sleep_limit).min()
    }

    /// Whether every BTL has got all that it was given onto the wire.
    pub(super) fn is_drained(&mut self) -> bool {
        let mut peers = (0..).map(Peer).zip(&self.protocol.peers.states);
        peers.all(|(peer, state)| {
            self.btls.get_mut(state.btl).is_none_or(|btl| btl.is_drained(peer))
        })
    }

    /// Wakes those of `peers` that sleep, after a store to memory that they share with this rank.
    /// Says whether all of them, apart from this rank, are on a BTL that can do so.
    pub(crate) fn wake_peers(&mut self, peers: &[Peer]) -> bool {
        let wake = |&&peer: &&Peer| {
            self.btls.get_mut(self.protocol.peers[peer].btl).is_some_and(|btl| btl.wake(peer))
        };
        peers.iter().filter(wake).count() + 1 >= peers.len()
    }
}
