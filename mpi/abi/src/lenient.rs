//! Erroneous calls that Open MPI lets pass. Programs that were written for it make them, so each does
//! what it plainly means, unless `mpi_strict` is set. docs/c-api.md lists them.
//!
//! Each check stays where it is, and asks [`is_on`] once it has failed.

use k2mpi_core::{Buffer, Comm};

use crate::world;

/// Whether such calls pass.
#[cold]
pub fn is_on() -> bool {
    world::started().is_some_and(|mpi| !mpi.config().strict)
}

/// Whether a collective whose two buffers are the same memory may run as if with `MPI_IN_PLACE`.
#[inline]
pub fn is_in_place(comm: &Comm, send: &Buffer, recv: &Buffer) -> bool {
    send.aliases(recv) && send.size() <= recv.size() && !comm.is_inter() && is_on()
}

/// `send`, or `None` for `MPI_IN_PLACE` if it is in its place in `recv` already.
#[inline]
pub fn unless_in_place(comm: &Comm, send: Option<Buffer>, recv: &Buffer) -> Option<Buffer> {
    send.filter(|send| !is_in_place(comm, send, recv))
}
