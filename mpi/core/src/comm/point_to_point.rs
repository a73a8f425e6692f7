//! Sends and receives.

use k2mpi_btl::Peer;

use super::context::Lane;
use super::{Comm, Endpoint};
use crate::buffer::Packed;
use crate::pml::{Engine, Envelope, Mode, RequestId, Task};
use crate::{
    ANY_SOURCE, ANY_TAG, Buffer, Completion, Error, PROC_NULL, Persistent, Request, Result, Status,
    ensure,
};

/// The way of a message, checked.
#[derive(Clone, Copy)]
pub(crate) struct Outbound {
    pub to: Peer,
    pub envelope: Envelope,
}

/// What a receive takes, checked.
#[derive(Clone, Copy)]
pub(crate) struct Inbound {
    pub from: Option<Peer>,
    pub pattern: Envelope,
}

/// Whether a message can have this tag. `MPI_ANY_TAG` is not one.
#[inline(always)]
pub(super) fn is_tag(tag: i32) -> bool {
    tag >= 0
}

impl Comm {
    /// Sends, and returns once the buffer may be reused.
    #[inline]
    pub fn send(&self, buffer: &Buffer, to: i32, tag: i32, mode: Mode) -> Result<()> {
        match self.begin_send(buffer, self.outbound(to, tag)?, mode)? {
            None => Ok(()),
            Some(id) => self.mpi().wait_for(id).into_result().map(drop),
        }
    }

    /// Starts a send.
    #[inline]
    pub fn start_send(&self, buffer: &Buffer, to: i32, tag: i32, mode: Mode) -> Result<Request> {
        let id = self.begin_send(buffer, self.outbound(to, tag)?, mode)?;
        Ok(id.map_or(Request::done(Status::EMPTY), |id| Request::running(self.mpi(), id)))
    }

    /// Receives.
    #[inline]
    pub fn receive(&self, buffer: &Buffer, from: i32, tag: i32) -> Completion {
        match self.inbound(from, tag) {
            Ok(inbound) => self.receive_checked(buffer, inbound),
            Err(error) => error.into(),
        }
    }

    /// Starts a receive.
    #[inline]
    pub fn start_receive(&self, buffer: &Buffer, from: i32, tag: i32) -> Result<Request> {
        let Some(Inbound { from, pattern }) = self.inbound(from, tag)? else {
            return Ok(Request::done(Status::FROM_PROC_NULL));
        };
        let id = self.mpi().with_engine(|engine| engine.receive(from, pattern, buffer))?;
        Ok(Request::running(self.mpi(), id))
    }

    /// Sends and receives at once. Each of `to` and `from` is a rank and a tag.
    pub fn exchange(
        &self,
        out: &Buffer,
        to: (i32, i32),
        into: &Buffer,
        from: (i32, i32),
    ) -> Completion {
        let exchange = || {
            let (outbound, inbound) = self.check_exchange(to, from)?;
            let send = self.begin_send(out, outbound, Mode::Standard)?;
            let mut completion = self.receive_checked(into, inbound);
            let failure = send.and_then(|id| self.mpi().wait_for(id).error);
            completion.error = completion.error.or(failure);
            Result::Ok(completion)
        };
        exchange().unwrap_or_else(Completion::from)
    }

    /// Starts to send and receive at once. Without `into`, what is received replaces what is sent.
    pub fn start_exchange(
        &self,
        out: &Buffer,
        to: (i32, i32),
        into: Option<&Buffer>,
        from: (i32, i32),
    ) -> Result<Request> {
        let (outbound, inbound) = self.check_exchange(to, from)?;
        let copy = into.is_none().then(|| Packed::copy_of(out)).transpose()?;
        let send =
            self.begin_send(copy.as_ref().map_or(out, Packed::buffer), outbound, Mode::Standard)?;
        let into = into.unwrap_or(out);
        let receive = inbound
            .map(|it| self.mpi().with_engine(|engine| engine.receive(it.from, it.pattern, into)))
            .transpose();
        // Even if the receive is refused, the send has its buffer until it ends.
        let (receive, failure) = receive.map_or_else(|error| (None, Some(error)), |id| (id, None));
        Ok(self.mpi().spawn(Exchange { send, receive, failure, _copy: copy }))
    }

    /// A send to be started many times.
    pub fn persistent_send(
        &self,
        buffer: Buffer,
        to: i32,
        tag: i32,
        mode: Mode,
    ) -> Result<Persistent> {
        self.outbound(to, tag)?;
        let comm = self.clone();
        Ok(Persistent::new(move || comm.start_send(&buffer, to, tag, mode)))
    }

    /// A receive to be started many times.
    pub fn persistent_receive(&self, buffer: Buffer, from: i32, tag: i32) -> Result<Persistent> {
        self.inbound(from, tag)?;
        let comm = self.clone();
        Ok(Persistent::new(move || comm.start_receive(&buffer, from, tag)))
    }

    #[inline]
    fn begin_send(
        &self,
        buffer: &Buffer,
        way: Option<Outbound>,
        mode: Mode,
    ) -> Result<Option<RequestId>> {
        let Some(Outbound { to, envelope }) = way else { return Ok(None) };
        self.mpi().with_engine(|engine| engine.send(to, envelope, buffer, mode))
    }

    #[inline]
    pub(super) fn receive_checked(&self, buffer: &Buffer, inbound: Option<Inbound>) -> Completion {
        let Some(Inbound { from, pattern }) = inbound else { return Status::FROM_PROC_NULL.into() };
        let mpi = self.mpi();
        // SAFETY: the buffer is lent to this receive.
        if let Some((from, room)) = from.zip(unsafe { buffer.as_mut_slice() })
            && let Some(size) = mpi.try_receive(from, pattern, room)
        {
            return pattern.status(size as u64).into();
        }
        match mpi.with_engine(|engine| engine.receive(from, pattern, buffer)) {
            Ok(id) => mpi.wait_for(id),
            Err(error) => error.into(),
        }
    }

    /// Checks both halves of an exchange, so that neither starts unless both can.
    pub(crate) fn check_exchange(
        &self,
        to: (i32, i32),
        from: (i32, i32),
    ) -> Result<(Option<Outbound>, Option<Inbound>)> {
        let (outbound, inbound) = (self.outbound(to.0, to.1)?, self.inbound(from.0, from.1)?);
        if let Some(Inbound { from: Some(peer), .. }) = inbound {
            self.mpi().engine().check_reachable(peer)?;
        }
        Ok((outbound, inbound))
    }

    /// `None` for [`PROC_NULL`].
    #[inline]
    pub(super) fn outbound(&self, to: i32, tag: i32) -> Result<Option<Outbound>> {
        ensure!(is_tag(tag), Tag, "the tag is {tag}, but a send's must be from 0 to {}", i32::MAX);
        (to != PROC_NULL).then(|| self.outbound_to(to, tag)).transpose()
    }

    /// `None` for [`PROC_NULL`].
    #[inline]
    pub(super) fn inbound(&self, source: i32, tag: i32) -> Result<Option<Inbound>> {
        ensure!(
            is_tag(tag) || tag == ANY_TAG,
            Tag,
            "the tag is {tag}, but a receive's must be MPI_ANY_TAG or from 0 to {}",
            i32::MAX
        );
        (source != PROC_NULL).then(|| self.inbound_from(source, tag)).transpose()
    }

    #[inline]
    pub(crate) fn outbound_to(&self, rank: i32, tag: i32) -> Result<Outbound> {
        let to = self.0.targets.get(rank)?;
        Ok(Outbound { to: to.peer, envelope: self.envelope(to, Lane::PointToPoint, tag) })
    }

    #[inline]
    pub(crate) fn inbound_from(&self, source: i32, tag: i32) -> Result<Inbound> {
        let from = (source != ANY_SOURCE).then(|| self.0.targets.get(source)).transpose()?;
        Ok(Inbound { from: from.map(|it| it.peer), pattern: self.pattern(source, tag) })
    }

    /// What the program's own receive from `source` matches.
    #[inline(always)]
    pub(super) fn pattern(&self, source: i32, tag: i32) -> Envelope {
        Envelope { context: self.context().lane(Lane::PointToPoint), source, tag }
    }

    #[inline]
    pub(super) fn envelope(&self, to: Endpoint, lane: Lane, tag: i32) -> Envelope {
        Envelope { context: to.context.lane(lane), source: self.rank(), tag }
    }
}

/// Ends, as its receive does, when both halves have.
struct Exchange {
    send: Option<RequestId>,
    receive: Option<RequestId>,
    /// That of the send, or why the receive was refused.
    failure: Option<Error>,
    _copy: Option<Packed>,
}

impl Task for Exchange {
    fn advance(&mut self, engine: &mut Engine) -> Option<Completion> {
        if let Some(send) = self.send {
            let error = engine.take(send)?.error;
            self.failure = self.failure.take().or(error);
            self.send = None;
        }
        let mut completion = self
            .receive
            .map_or(Some(Status::FROM_PROC_NULL.into()), |receive| engine.take(receive))?;
        completion.error = completion.error.or(self.failure.take());
        Some(completion)
    }
}
