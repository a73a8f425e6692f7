//! Probes and matched probes, which search the unexpected messages.

use k2mpi_btl::Peer;

use super::Comm;
use super::point_to_point::Inbound;
use crate::pml::{Engine, Envelope, MessageId};
use crate::{Buffer, Mpi, Request, Result, Status};

/// `MPI_Message`: a message that a matched probe has removed from matching, so that no other
/// receive can take it.
#[derive(Debug)]
#[must_use]
pub struct Message(Option<(Mpi, MessageId)>);

impl Message {
    /// `MPI_MESSAGE_NO_PROC`.
    pub const NO_PROC: Self = Self(None);

    /// `MPI_Imrecv`.
    pub fn start_receive(self, buffer: &Buffer) -> Result<Request> {
        let Some((mpi, message)) = self.0 else { return Ok(Request::done(Status::FROM_PROC_NULL)) };
        mpi.request(|engine| engine.receive_claimed(message, buffer))
    }
}

/// What a matched probe of `MPI_PROC_NULL` returns.
const NO_PROC: (Message, Status) = (Message::NO_PROC, Status::FROM_PROC_NULL);

impl Comm {
    /// `MPI_Probe`: waits for a message that a receive with these arguments would match.
    pub fn probe(&self, from: i32, tag: i32) -> Result<Status> {
        let wanted = self.inbound(from, tag)?;
        wanted.map_or(Ok(Status::FROM_PROC_NULL), |it| self.search_until_found(it, Engine::probe))
    }

    /// `MPI_Iprobe`.
    pub fn try_probe(&self, from: i32, tag: i32) -> Result<Option<Status>> {
        let wanted = self.inbound(from, tag)?;
        wanted.map_or(Ok(Some(Status::FROM_PROC_NULL)), |it| self.search_twice(it, Engine::probe))
    }

    /// `MPI_Mprobe`: like [`Comm::probe`], and removes the message from matching.
    pub fn claim(&self, from: i32, tag: i32) -> Result<(Message, Status)> {
        let Some(wanted) = self.inbound(from, tag)? else { return Ok(NO_PROC) };
        self.search_until_found(wanted, |engine, pattern| self.claim_in(engine, pattern))
    }

    /// `MPI_Improbe`.
    pub fn try_claim(&self, from: i32, tag: i32) -> Result<Option<(Message, Status)>> {
        let Some(wanted) = self.inbound(from, tag)? else { return Ok(Some(NO_PROC)) };
        self.search_twice(wanted, |engine, pattern| self.claim_in(engine, pattern))
    }

    fn claim_in(&self, engine: &mut Engine, pattern: Envelope) -> Option<(Message, Status)> {
        let (message, status) = engine.claim(pattern)?;
        Some((Message(Some((self.mpi(), message))), status))
    }

    fn search_until_found<T>(
        &self,
        Inbound { from, pattern }: Inbound,
        search: impl Fn(&mut Engine, Envelope) -> Option<T>,
    ) -> Result<T> {
        self.mpi().wait_on_engine(|engine| {
            let found = search(engine, pattern);
            let found = found.map(Ok).or_else(|| self.check_sender(engine, from).err().map(Err));
            engine.probing = found.is_none().then_some((from, pattern));
            found
        })?
    }

    /// After a probe has found nothing, fails if the loss of a peer means that it should not wait.
    fn check_sender(&self, engine: &Engine, from: Option<Peer>) -> Result<()> {
        match from {
            Some(peer) => engine.check_reachable(peer),
            None => engine.check_wildcard(&self.0.targets.group),
        }
    }

    /// Searches, and if nothing is found, makes progress once and searches again.
    fn search_twice<T>(
        &self,
        Inbound { from, pattern }: Inbound,
        search: impl Fn(&mut Engine, Envelope) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut engine = self.mpi().engine();
        if let Some(found) = search(&mut engine, pattern) {
            return Ok(Some(found));
        }
        engine.probing = Some((from, pattern));
        drop(engine);
        self.mpi().poll()?;
        let engine = &mut self.mpi().engine();
        engine.probing = None;
        match search(engine, pattern) {
            None => self.check_sender(engine, from).map(|()| None),
            found => Ok(found),
        }
    }
}
