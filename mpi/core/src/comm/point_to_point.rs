//! Point-to-point sends and receives: these check the rank and the tag, make the envelope, and call
//! the PML.

use k2mpi_btl::Peer;
use zerocopy::{FromBytes, IntoBytes};

use super::{Comm, Endpoint};
use crate::buffer::Packed;
use crate::pml::context::Lane;
use crate::pml::trace::Event;
use crate::pml::{Engine, Envelope, Mode, RequestId};
use crate::{
    ANY_SOURCE, ANY_TAG, Buffer, Completion, Mpi, PROC_NULL, Persistent, Request, Result, Status,
    ensure,
};

/// A send's checked destination and envelope.
#[derive(Clone, Copy)]
pub(crate) struct Outbound {
    pub to: Peer,
    pub envelope: Envelope,
}

/// A receive's checked source (`None` for `MPI_ANY_SOURCE`) and match pattern.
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
    /// `MPI_Send` in the given mode: returns once the buffer may be reused.
    #[inline]
    pub fn send(&self, buffer: &Buffer, to: i32, tag: i32, mode: Mode) -> Result<()> {
        wait_for_send(self.mpi(), self.begin_send(buffer, self.outbound(to, tag)?, mode)?)
    }

    /// `MPI_Isend` in the given mode.
    #[inline]
    pub fn start_send(&self, buffer: &Buffer, to: i32, tag: i32, mode: Mode) -> Result<Request> {
        let id = self.begin_send(buffer, self.outbound(to, tag)?, mode)?;
        Ok(id.map_or(Request::done(Status::EMPTY), |id| Request::running(self.mpi(), id)))
    }

    /// `MPI_Recv`.
    #[inline]
    pub fn receive(&self, buffer: &Buffer, from: i32, tag: i32) -> Completion {
        match self.inbound(from, tag) {
            Ok(inbound) => self.receive_checked(buffer, inbound),
            Err(error) => error.into(),
        }
    }

    /// `MPI_Irecv`.
    #[inline]
    pub fn start_receive(&self, buffer: &Buffer, from: i32, tag: i32) -> Result<Request> {
        let Some(Inbound { from, pattern }) = self.inbound(from, tag)? else {
            return Ok(Request::done(Status::FROM_PROC_NULL));
        };
        self.mpi().request(|engine| engine.receive(from, pattern, buffer))
    }

    /// `MPI_Sendrecv`. Each of `to` and `from` is a rank and a tag.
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

    /// `MPI_Isendrecv`, or without `into`, `MPI_Isendrecv_replace`. The status is that of the
    /// receive.
    pub fn start_exchange(
        &self,
        out: &Buffer,
        to: (i32, i32),
        into: Option<&Buffer>,
        from: (i32, i32),
    ) -> Result<Request> {
        let (outbound, inbound) = self.check_exchange(to, from)?;
        let copy = into.is_none().then(|| Packed::copy_of(out)).transpose()?;
        if copy.is_some() {
            self.mpi().trace(|it| _ = it.record(Event::Copy(out.size() as u64)));
        }
        let mut send =
            self.begin_send(copy.as_ref().map_or(out, Packed::buffer), outbound, Mode::Standard)?;
        let into = into.unwrap_or(out);
        let receive = inbound
            .map(|it| self.mpi().with_engine(|engine| engine.receive(it.from, it.pattern, into)))
            .transpose();
        // Even if the receive is refused, the request must wait for the send, which uses its
        // buffer.
        let (receive, mut failure) =
            receive.map_or_else(|error| (None, Some(error)), |id| (id, None));
        Ok(self.mpi().spawn(move |engine: &mut Engine| {
            let _until_sent = &copy;
            if let Some(id) = send {
                let error = engine.take(id)?.error;
                (send, failure) = (None, failure.take().or(error));
            }
            let mut completion =
                receive.map_or(Some(Status::FROM_PROC_NULL.into()), |id| engine.take(id))?;
            completion.error = completion.error.or(failure.take());
            Some(completion)
        }))
    }

    /// Starts a program's send from a task, which already holds the `engine`. `None` means that the
    /// send is complete.
    pub fn send_with(
        &self,
        engine: &mut Engine,
        buffer: &Buffer,
        (to, tag): (i32, i32),
    ) -> Result<Option<RequestId>> {
        let Some(Outbound { to, envelope }) = self.outbound(to, tag)? else { return Ok(None) };
        engine.send(to, envelope, buffer, Mode::Standard)
    }

    /// Starts a program's receive from a task. `None` means that it is from `MPI_PROC_NULL`.
    pub fn receive_with(
        &self,
        engine: &mut Engine,
        buffer: &Buffer,
        (from, tag): (i32, i32),
    ) -> Result<Option<RequestId>> {
        let start = |Inbound { from, pattern }| engine.receive(from, pattern, buffer);
        self.inbound(from, tag)?.map(start).transpose()
    }

    /// `MPI_Send_init` in the given mode.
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

    /// `MPI_Recv_init`.
    pub fn persistent_receive(&self, buffer: Buffer, from: i32, tag: i32) -> Result<Persistent> {
        self.inbound(from, tag)?;
        let comm = self.clone();
        Ok(Persistent::new(move || comm.start_receive(&buffer, from, tag)))
    }

    #[inline]
    fn begin_send(
        &self,
        buffer: &Buffer,
        address: Option<Outbound>,
        mode: Mode,
    ) -> Result<Option<RequestId>> {
        let Some(Outbound { to, envelope }) = address else { return Ok(None) };
        self.mpi().with_engine(|engine| engine.send(to, envelope, buffer, mode))
    }

    #[inline]
    fn receive_checked(&self, buffer: &Buffer, inbound: Option<Inbound>) -> Completion {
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

    /// Checks the destination and tag of a send that is to start later.
    pub fn check_send(&self, (to, tag): (i32, i32)) -> Result<()> {
        self.outbound(to, tag).map(drop)
    }

    /// The same for the source and tag of a receive.
    pub fn check_receive(&self, (from, tag): (i32, i32)) -> Result<()> {
        self.inbound(from, tag).map(drop)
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

    /// Checks a send's destination and tag. Returns `None` for [`PROC_NULL`].
    #[inline]
    pub(super) fn outbound(&self, to: i32, tag: i32) -> Result<Option<Outbound>> {
        ensure!(is_tag(tag), Tag, "the tag is {tag}, but a send's must be from 0 to {}", i32::MAX);
        (to != PROC_NULL).then(|| self.outbound_to(to, tag)).transpose()
    }

    /// Checks a receive's source and tag. Returns `None` for [`PROC_NULL`].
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
        Ok(Outbound { to: to.peer, envelope: self.envelope(to, tag) })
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
    pub(super) fn envelope(&self, to: Endpoint, tag: i32) -> Envelope {
        Envelope { context: to.context.lane(Lane::PointToPoint), source: self.rank(), tag }
    }
}

/// Waits for a send that the engine has started. `None` means that it is already complete.
#[inline]
pub(crate) fn wait_for_send(mpi: Mpi, send: Option<RequestId>) -> Result<()> {
    send.map_or(Ok(()), |id| mpi.wait_for(id).into_result().map(drop))
}

/// The bytes of `items`, as a buffer for one of the library's own messages.
///
/// # Safety
/// As for [`Buffer::bytes`].
pub(crate) unsafe fn buffer_of<T: FromBytes + IntoBytes>(items: &mut [T]) -> Buffer {
    // SAFETY: passed on to the caller.
    unsafe { Buffer::bytes(items.as_mut_ptr().cast(), size_of_val(items)) }
}
