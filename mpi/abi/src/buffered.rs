//! Buffered sends, and the buffers that a program attaches for them.

use core::ffi::{c_int, c_void};

use k2mpi_core::{Buffer, Comm, Persistent, Request, Result, SendPool, Status, ensure};

use crate::comm::Communicator;
use crate::constants::BUFFER_AUTOMATIC;
use crate::handle::Handle;
use crate::session::Session;
use crate::sync::Lock;
use crate::{lenient, world};

/// Open MPI sends a message of up to this many bytes at once, without the attached buffer. So
/// programs that attach too little room for such messages work there.
const EAGER_BYTES: usize = 4096;

/// The attached buffer, if any, of the process, a session or a communicator.
pub struct Attachment(Lock<Option<Attached>>);

struct Attached {
    address: usize,
    size: usize,
    pool: SendPool,
}

static PROCESS: Attachment = Attachment::new();

impl Attachment {
    pub const fn new() -> Self {
        Self(Lock::new(None))
    }

    /// Waits for the buffered messages, and detaches the buffer, if there is one.
    pub fn release(&self) -> Result<()> {
        flush(self).map(|()| *self.0.lock() = None)
    }

    fn pool(&self) -> Option<SendPool> {
        Some(self.0.lock().as_ref()?.pool.clone())
    }
}

/// Something that has an [`Attachment`].
pub trait Owner {
    fn attachment(&self) -> &Attachment;
}

/// The owner that `MPI_Buffer_attach` means.
pub struct Process;

impl Owner for Process {
    fn attachment(&self) -> &Attachment {
        &PROCESS
    }
}

impl Owner for &Attachment {
    fn attachment(&self) -> &Attachment {
        self
    }
}

impl Owner for &Communicator {
    fn attachment(&self) -> &Attachment {
        &self.attachment
    }
}

impl Owner for &Session {
    fn attachment(&self) -> &Attachment {
        &self.attachment
    }
}

pub fn attach(owner: impl Owner, buffer: *mut c_void, size: usize) -> Result<()> {
    let address = buffer as usize;
    let capacity = (address != BUFFER_AUTOMATIC).then_some(size);
    let size = capacity.unwrap_or(0);
    ensure!(address != 0 || size == 0, Buffer, "buffer is null, but size is {size}");
    let pool = SendPool::new(world::mpi()?, capacity);
    let mut attached = owner.attachment().0.lock();
    ensure!(attached.is_none(), Buffer, "a buffer is attached already, and must be detached first");
    *attached = Some(Attached { address, size, pool });
    Ok(())
}

/// With nothing attached this gives a null buffer, as libraries that save and restore one expect.
pub fn detach(owner: impl Owner) -> Result<(*mut c_void, usize)> {
    let attachment = owner.attachment();
    let (address, size) = attachment.0.lock().as_ref().map_or((0, 0), |it| (it.address, it.size));
    attachment.release().map(|()| (address as *mut c_void, size))
}

pub fn start_flush(owner: impl Owner) -> Result<Request> {
    Ok(owner.attachment().pool().map_or(Request::done(Status::EMPTY), |pool| pool.flush()))
}

pub fn flush(owner: impl Owner) -> Result<()> {
    start_flush(owner)?.wait().into_result().map(drop)
}

pub fn finalize() -> Result<()> {
    PROCESS.release()
}

/// Sends through the nearest buffer: that of `owner`, of its session, or of the process.
fn send_through(
    owner: Option<&Communicator>,
    comm: &Comm,
    buffer: &Buffer,
    to: c_int,
    tag: c_int,
) -> Result<()> {
    let session = owner.and_then(|comm| comm.session.find());
    let nearest =
        [owner.map(|it| &it.attachment), session.map(|it| &it.attachment), Some(&PROCESS)];
    let pool = nearest.into_iter().flatten().find_map(Attachment::pool);
    let overflows = |pool: &SendPool| buffer.size() <= EAGER_BYTES && !pool.has_room(buffer.size());
    if pool.as_ref().is_none_or(overflows) && lenient::is_on() {
        return comm.send_buffered(&SendPool::new(comm.mpi(), None), buffer, to, tag);
    }
    if let Some(pool) = pool {
        return comm.send_buffered(&pool, buffer, to, tag);
    }
    // An empty pool still checks the rank and the tag, and sends to `MPI_PROC_NULL`.
    let sent = comm.send_buffered(&SendPool::new(comm.mpi(), Some(0)), buffer, to, tag);
    let is_full = sent.as_ref().is_err_and(|error| error.class() == k2mpi_core::Class::Buffer);
    ensure!(!is_full, Buffer, "no buffer is attached: call MPI_Buffer_attach first");
    sent
}

pub fn send(buffer: Buffer, to: c_int, tag: c_int, comm: &Communicator) -> Result<()> {
    send_through(Some(comm), comm, &buffer, to, tag)
}

pub fn start_send(buffer: Buffer, to: c_int, tag: c_int, comm: &Communicator) -> Result<Request> {
    send(buffer, to, tag, comm).map(|()| Request::done(Status::EMPTY))
}

pub fn persistent_send(
    buffer: Buffer,
    to: c_int,
    tag: c_int,
    owner: Handle<Communicator>,
) -> Result<Persistent> {
    let comm = Comm::clone(owner.get(&"comm")?);
    // This request is discarded: creating it checks the rank and the tag.
    comm.persistent_send(Buffer::EMPTY, to, tag, k2mpi_core::Mode::Standard)?;
    Ok(Persistent::new(move || {
        send_through(owner.find(), &comm, &buffer, to, tag).map(|()| Request::done(Status::EMPTY))
    }))
}
