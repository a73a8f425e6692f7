//! What the engine does when a transport loses a peer, or fails altogether.
//!
//! A lost peer fails the requests with that peer and no others. Messages of its that had arrived
//! whole can still be received. Any other failure, such as a garbled fragment, stops the engine for
//! good: from then on it touches no buffer, and every call gives that error.

use alloc::format;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use k2mpi_btl::{LinkError, Peer};

use super::context::Contexts;
use super::peers::{Outgoing, PeerState};
use super::request_table::Operation;
use super::{Engine, RequestId};
use crate::{Error, Group, Result, error};

/// A wait that names no peer, such as a wildcard receive, cannot tell whether it is waiting for a
/// lost one. It gives up once nothing at all has arrived for this long.
const WAIT_AFTER_LOSS: Duration = Duration::from_secs(10);

/// Between polls further apart than this, the program was computing rather than waiting.
const LONGEST_GAP: Duration = Duration::from_millis(500);

/// The peers that are lost.
#[derive(Default)]
pub(super) struct Losses {
    peers: Vec<Loss>,
    /// How long the program has polled in vain, since a loss or its latest wildcard receive.
    pub idle: Duration,
    last_poll: Duration,
}

struct Loss {
    peer: Peer,
    error: Error,
    /// Whether the peer may lack something that this rank sent.
    has_undelivered: bool,
}

impl Engine {
    /// Fails if no transport reaches `peer`, or it is lost.
    #[inline]
    pub fn check_reachable(&self, peer: Peer) -> Result<()> {
        match self.protocol.peers[peer].btl < self.btls.len() {
            true => Ok(()),
            false => Err(self.why_unreachable(peer)),
        }
    }

    #[cold]
    fn why_unreachable(&self, peer: Peer) -> Error {
        let failure = self.failure.as_ref().or(self.loss_of(peer));
        failure.cloned().unwrap_or_else(|| self.routes.unreachable(peer))
    }

    /// Why `peer` is lost, if it is.
    pub fn loss_of(&self, peer: Peer) -> Option<&Error> {
        self.losses.peers.iter().find(|loss| loss.peer == peer).map(|loss| &loss.error)
    }

    /// The loss of a peer that may lack something that this rank sent.
    pub(crate) fn undelivered(&self) -> Option<&Error> {
        self.losses.peers.iter().find(|loss| loss.has_undelivered).map(|loss| &loss.error)
    }

    /// Whether some peer is lost.
    #[inline]
    pub fn has_losses(&self) -> bool {
        !self.losses.peers.is_empty()
    }

    /// Whether progress has found nothing to do for [`WAIT_AFTER_LOSS`].
    pub(crate) fn has_waited_out_loss(&self) -> bool {
        self.losses.idle >= WAIT_AFTER_LOSS
    }

    #[cold]
    pub(super) fn time_idleness(&mut self, is_busy: bool) {
        let Losses { idle, last_poll, .. } = &mut self.losses;
        let now = self.runtime.now();
        let gap = (now - mem::replace(last_poll, now)).min(LONGEST_GAP);
        *idle = if is_busy { Duration::ZERO } else { *idle + gap };
    }

    /// Fails if a wait for a message from any of `senders` should give up.
    pub(crate) fn check_wildcard(&self, senders: &Group) -> Result<()> {
        match self.losses.peers.iter().find(|loss| senders.rank_of(loss.peer).is_some()) {
            Some(Loss { error, .. }) if self.has_waited_out_loss() => {
                Err(error!(Other, "MPI_ANY_SOURCE may be waiting for a rank that is lost: {error}"))
            }
            _ => Ok(()),
        }
    }

    /// Fails the wildcard receives that should give up, and says whether there were any.
    #[cold]
    pub(crate) fn expire_wildcards(&mut self, contexts: &Contexts) -> bool {
        let expired = self.requests_where(|operation| match operation {
            Operation::Receive(it) if it.from.or(it.awaited).is_none() => {
                self.check_wildcard(contexts.senders(it.envelope.context)?).err()
            }
            _ => None,
        });
        let has_expired = !expired.is_empty();
        expired.into_iter().for_each(|(id, error)| self.protocol.withdraw(id, error.into()));
        has_expired
    }

    /// Acts on an error from polling the BTL at `index`.
    #[cold]
    pub(super) fn on_link_error(&mut self, index: usize, error: LinkError) -> Result<()> {
        match error.lost_peer() {
            Some(peer) if self.protocol.peers[peer].btl == index => self.lose(peer, error),
            Some(_) => {}
            None => return Err(error.into()),
        }
        Ok(())
    }

    fn lose(&mut self, peer: Peer, error: LinkError) {
        let (was_all_delivered, error) = (error.was_all_delivered(), Error::from(error));
        let state = mem::replace(&mut self.protocol.peers[peer], PeerState::unreachable());
        self.protocol.peers.backlog.retain(|&it| it != peer);
        self.protocol.departing.retain(|&it| it != peer);
        let btl = &mut *self.btls[state.btl];
        for item in &state.queue {
            // All of it has landed. Only the sender cannot be told.
            if let &Outgoing::Confirmation { receive, .. } = item {
                self.protocol.finish_put(btl, peer, receive);
            }
        }

        let mut failed = state.departing;
        let with_peer = self.requests_where(|operation| match operation {
            Operation::Send(it) => (it.to == peer && !it.is_departing).then_some(()),
            Operation::Receive(it) => (it.from.or(it.awaited) == Some(peer)).then_some(()),
            _ => None,
        });
        failed.extend(with_peer.into_iter().map(|(id, ())| id));

        // Credit that has not come back is for bytes that the peer is not known to have matched.
        let mut has_undelivered = !was_all_delivered && state.credit < state.budget;
        if has_undelivered && failed.is_empty() {
            self.runtime.warn(&format!("messages may not have arrived: {error}"));
        }
        for id in failed {
            let Some(receive) = self.protocol.requests.receive(id) else {
                has_undelivered = true;
                self.protocol.end_send(id, error.clone().into());
                continue;
            };
            let exposed = receive.buffer.blocks().filter(|_| receive.exposed);
            if let Some((direct, target)) = self.btls[state.btl].direct().zip(exposed) {
                direct.retire(peer, target);
            }
            match receive.from {
                Some(_) => self.protocol.requests.complete(id, error.clone().into()),
                None => self.protocol.withdraw(id, error.clone().into()),
            }
        }
        self.losses.peers.push(Loss { peer, error, has_undelivered });
        self.wake_all_tasks();
    }

    fn requests_where<T>(&self, pick: impl Fn(&Operation) -> Option<T>) -> Vec<(RequestId, T)> {
        let requests = self.protocol.requests.ids().zip(self.protocol.requests.iter());
        requests.filter_map(|(id, operation)| Some((id, pick(operation)?))).collect()
    }

    /// Fails if the engine has stopped.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Runs `work`, any error from which stops the engine.
    #[inline]
    pub(super) fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).map_err(|error| self.fail(error))
    }

    /// Stops for good, and returns the error that later calls give.
    ///
    /// A peer that has been told where a receive buffer or a window lies could still write there after
    /// the call had returned. Nothing can withdraw that now, so in that case the job ends instead.
    #[cold]
    pub(crate) fn fail(&mut self, error: Error) -> Error {
        let is_exposed = |it: &Operation| matches!(it, Operation::Receive(it) if it.exposed);
        let is_open = self.dma_windows > 0 || self.protocol.requests.iter().any(is_exposed);
        if is_open && self.failure.is_none() {
            self.runtime.abort(
                error.class() as i32,
                &format!("{error}, and a peer may yet write to this rank's memory"),
            );
        }
        self.stop(error)
    }

    pub(super) fn stop(&mut self, error: Error) -> Error {
        self.protocol.peers.cut_off();
        self.protocol.departing.clear();
        self.socket.stop();
        self.failure.get_or_insert(error).clone()
    }
}
