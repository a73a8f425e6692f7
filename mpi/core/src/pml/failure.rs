//! Failures: the loss of one peer, and errors that stop the whole engine.
//!
//! When a BTL reports a peer as lost, the requests with that peer fail, and no others. Its messages
//! that had arrived whole can still be received. Any other failure, such as a garbled fragment, stops
//! the engine for good: from then on it touches no buffer, and every call returns that error.

use alloc::format;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use k2mpi_btl::{LinkError, Peer};

use super::context::Contexts;
use super::fragment::FragmentWriter;
use super::peers::{Outgoing, PeerState};
use super::request_table::Operation;
use super::{Engine, RequestId};
use crate::{Error, Group, Result, error};

/// A wait that names no peer, such as a wildcard receive, cannot tell whether it is waiting for a
/// lost one. It gives up once nothing at all has arrived for this long. With the time that
/// the fabric takes to give a peer up, that ends a job within 10 s.
const LOSS_TIMEOUT: Duration = Duration::from_secs(3);

/// Between polls further apart than this, the program was computing rather than waiting.
const LONGEST_GAP: Duration = Duration::from_millis(500);

/// The peers that are lost.
#[derive(Default)]
pub(super) struct Losses {
    peers: Vec<Loss>,
    /// How long progress has found nothing, since the first loss or the latest wildcard receive.
    pub idle: Duration,
    last_poll: Duration,
}

struct Loss {
    peer: Peer,
    error: Error,
    /// Whether the peer may not have received all that this rank sent.
    has_undelivered: bool,
}

impl Engine {
    /// Fails if no BTL reaches `peer`, or it is lost.
    #[inline]
    pub fn check_reachable(&self, peer: Peer) -> Result<()> {
        match self.reaches(&self.protocol.peers[peer]) {
            true => Ok(()),
            false => Err(self.why_unreachable(peer)),
        }
    }

    /// False for a peer that has no route or is lost, and for all once the engine has stopped.
    #[inline(always)]
    pub(super) fn reaches(&self, peer: &PeerState) -> bool {
        peer.btl < self.btls.len()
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

    /// The error for some lost peer that may not have received all that this rank sent.
    pub(crate) fn undelivered(&self) -> Option<&Error> {
        self.losses.peers.iter().find(|loss| loss.has_undelivered).map(|loss| &loss.error)
    }

    /// Whether some peer is lost.
    #[inline]
    pub fn has_losses(&self) -> bool {
        !self.losses.peers.is_empty()
    }

    /// Whether progress has found nothing to do for [`LOSS_TIMEOUT`].
    pub(crate) fn is_loss_timeout_over(&self) -> bool {
        self.losses.idle >= LOSS_TIMEOUT
    }

    /// Updates [`Losses::idle`] after a pass of progress.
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
            Some(Loss { error, .. }) if self.is_loss_timeout_over() => {
                Err(error!(Other, "MPI_ANY_SOURCE may be waiting for a rank that is lost: {error}"))
            }
            _ => Ok(()),
        }
    }

    /// Fails the wildcard receives that should give up, and says whether there were any.
    #[cold]
    pub(crate) fn expire_wildcards(&mut self, contexts: &Contexts) -> bool {
        let expired = self.requests_where(|operation| match operation {
            Operation::Receive(it) if it.peer().is_none() => {
                self.check_wildcard(contexts.senders(it.envelope.context)?).err()
            }
            _ => None,
        });
        let has_expired = !expired.is_empty();
        expired.into_iter().for_each(|(id, error)| self.protocol.cancel_receive(id, error.into()));
        has_expired
    }

    /// Handles an error from polling the BTL at `index`.
    #[cold]
    pub(super) fn on_link_error(&mut self, index: usize, error: LinkError) -> Result<()> {
        match error.lost_peer() {
            Some(peer) if self.protocol.peers[peer].btl == index => self.lose(peer, error),
            Some(_) => {}
            None => return Err(error.into()),
        }
        Ok(())
    }

    /// Fails the requests with `peer`, and makes it unreachable.
    fn lose(&mut self, peer: Peer, error: LinkError) {
        let (was_all_delivered, error) = (error.was_all_delivered(), Error::from(error));
        let mut state = mem::replace(&mut self.protocol.peers[peer], PeerState::unreachable());
        self.protocol.peers.backlog.retain(|&it| it != peer);
        self.protocol.draining.retain(|&it| it != peer);
        self.protocol.close_pipelines(&mut *self.btls[state.btl], peer, &mut state);
        let mut writer = FragmentWriter::new(&mut self.btls, (peer, &state), None);
        for item in &state.queue {
            // The FIN has come, so the receive succeeds although its FIN_ACK cannot be sent.
            if let &Outgoing::FinAck(transfer) = item {
                self.protocol.complete_put(&mut writer, transfer.receive);
            }
        }

        // An eager send that is draining has no `SendRequest`, so the search below would miss it.
        let mut failed = mem::take(&mut state.draining);
        failed.retain(|&id| self.protocol.requests.send(id).is_none());
        let with_peer = self.requests_where(|operation| match operation {
            Operation::Send(it) => (it.to == peer).then_some(()),
            Operation::Receive(it) => (it.peer() == Some(peer)).then_some(()),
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
                let send = self.protocol.requests.send(id);
                if let Some(bounce) = send.and_then(|it| it.pipeline.take()?.bounce) {
                    self.protocol.bounces.free(&mut *self.btls[state.btl], bounce);
                }
                self.protocol.complete_send(id, error.clone().into());
                continue;
            };
            if receive.is_exposed {
                receive.unexpose(&mut FragmentWriter::new(&mut self.btls, (peer, &state), None));
            }
            match receive.from {
                Some(_) => self.protocol.requests.complete(id, error.clone().into()),
                None => self.protocol.cancel_receive(id, error.clone().into()),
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
    pub(super) fn check_running(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Runs `work`, and stops the engine if that fails.
    #[inline]
    pub(super) fn stop_on_error<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        work(self).map_err(|error| self.fail(error))
    }

    /// Stops for good, and returns the error that later calls give.
    ///
    /// A peer that holds a remote key to a receive buffer or a window could still write there after
    /// the call had returned. A stopped engine cannot revoke keys, so in that case the job is aborted.
    #[cold]
    pub(crate) fn fail(&mut self, error: Error) -> Error {
        let is_exposed = |it: &Operation| matches!(it, Operation::Receive(it) if it.is_exposed);
        let is_open = self.dma_windows > 0 || self.protocol.requests.iter().any(is_exposed);
        if is_open && self.failure.is_none() {
            self.runtime.abort(
                error.class() as i32,
                &format!("{error}, and a peer may yet write to this rank's memory"),
            );
        }
        self.stop(error)
    }

    /// Stops for good, and closes the BTLs. Later calls return `reason`.
    pub(super) fn close(&mut self, reason: Error) {
        self.stop(reason);
        self.device = Default::default();
        self.btls.clear();
        self.drop_tasks();
    }

    fn stop(&mut self, error: Error) -> Error {
        self.protocol.peers.states.fill_with(PeerState::unreachable);
        self.protocol.peers.backlog.clear();
        self.protocol.draining.clear();
        self.device.stop();
        self.failure.get_or_insert(error).clone()
    }
}
