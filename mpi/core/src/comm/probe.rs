//! Looking at messages before receiving them.

use k2mpi_btl::Peer;

use super::Comm;
use super::point_to_point::Inbound;
use crate::pml::{Engine, Envelope, MessageId};
use crate::{Buffer, Mpi, Request, Result, Status};

/// A message that a matched probe has set aside, so that no other receive can take it.
#[derive(Debug)]
#[must_use]
pub struct Message(Option<(Mpi, MessageId)>);

impl Message {
    /// What a matched probe of [`PROC_NULL`](crate::PROC_NULL) finds.
    pub const NO_PROC: Self = Self(None);

    /// Starts to receive it.
    pub fn start_receive(self, buffer: &Buffer) -> Result<Request> {
        let Some((mpi, message)) = self.0 else { return Ok(Request::done(Status::FROM_PROC_NULL)) };
        let id = mpi.with_engine(|engine| engine.receive_claimed(message, buffer))?;
        Ok(Request::running(mpi, id))
    }
}

impl Comm {
    /// Waits for a message that a receive with these arguments would take, and describes it.
    pub fn probe(&self, from: i32, tag: i32) -> Result<Status> {
        let Some(wanted) = self.inbound(from, tag)? else { return Ok(Status::FROM_PROC_NULL) };
        self.keep_looking(wanted, Engine::probe)
    }

    /// Like [`Comm::probe`], without waiting.
    pub fn try_probe(&self, from: i32, tag: i32) -> Result<Option<Status>> {
        let Some(wanted) = self.inbound(from, tag)? else {
            return Ok(Some(Status::FROM_PROC_NULL));
        };
        self.look_twice(wanted, Engine::probe)
    }

    /// Like [`Comm::probe`], and sets the message aside.
    pub fn claim(&self, from: i32, tag: i32) -> Result<(Message, Status)> {
        let Some(wanted) = self.inbound(from, tag)? else {
            return Ok((Message::NO_PROC, Status::FROM_PROC_NULL));
        };
        self.keep_looking(wanted, |engine, pattern| self.claim_in(engine, pattern))
    }

    /// Like [`Comm::claim`], without waiting.
    pub fn try_claim(&self, from: i32, tag: i32) -> Result<Option<(Message, Status)>> {
        let Some(wanted) = self.inbound(from, tag)? else {
            return Ok(Some((Message::NO_PROC, Status::FROM_PROC_NULL)));
        };
        self.look_twice(wanted, |engine, pattern| self.claim_in(engine, pattern))
    }

    fn claim_in(&self, engine: &mut Engine, pattern: Envelope) -> Option<(Message, Status)> {
        let (message, status) = engine.claim(pattern)?;
        Some((Message(Some((self.mpi(), message))), status))
    }

    fn keep_looking<T>(
        &self,
        Inbound { from, pattern }: Inbound,
        look: impl Fn(&mut Engine, Envelope) -> Option<T>,
    ) -> Result<T> {
        self.mpi().wait_on_engine(|engine| {
            let found = look(engine, pattern);
            let found = found.map(Ok).or_else(|| self.check_sender(engine, from).err().map(Err));
            engine.probing = found.is_none().then_some((from, pattern));
            found
        })?
    }

    /// Fails if a probe that has found nothing should not go on.
    fn check_sender(&self, engine: &Engine, from: Option<Peer>) -> Result<()> {
        match from {
            Some(peer) => engine.check_reachable(peer),
            None => engine.check_wildcard(&self.0.targets.group),
        }
    }

    /// Looks, and if there is nothing, makes progress and looks again.
    fn look_twice<T>(
        &self,
        Inbound { from, pattern }: Inbound,
        look: impl Fn(&mut Engine, Envelope) -> Option<T>,
    ) -> Result<Option<T>> {
        if let Some(found) = look(&mut self.mpi().engine(), pattern) {
            return Ok(Some(found));
        }
        self.mpi().poll()?;
        let engine = &mut self.mpi().engine();
        match look(engine, pattern) {
            None => self.check_sender(engine, from).map(|()| None),
            found => Ok(found),
        }
    }
}
