//! One-sided synchronisation: fence, post/start/complete/wait, locks and flushes.

use core::ffi::c_int;

use k2mpi_core::osc::{LockKind, Window};
use k2mpi_core::{Group, Result, ensure, error};

use crate::constants::{
    LOCK_EXCLUSIVE, LOCK_SHARED, MODE_NOCHECK, MODE_NOPRECEDE, MODE_NOPUT, MODE_NOSTORE,
    MODE_NOSUCCEED,
};

/// Whether `assertions` include `wanted`. They may include `others` too, which change nothing here.
fn asserts(assertions: c_int, wanted: c_int, others: c_int) -> Result<bool> {
    let unknown = assertions & !(wanted | others);
    ensure!(
        unknown == 0,
        Assert,
        "assert has the bits {unknown:#x}, which mean nothing in this call"
    );
    Ok(assertions & wanted != 0)
}

pub fn fence(assertions: c_int, window: &Window) -> Result<()> {
    window.fence(asserts(assertions, MODE_NOSUCCEED, MODE_NOSTORE | MODE_NOPUT | MODE_NOPRECEDE)?)
}

pub fn post(origins: &Group, assertions: c_int, window: &Window) -> Result<()> {
    window.post_to(origins, asserts(assertions, MODE_NOCHECK, MODE_NOSTORE | MODE_NOPUT)?)
}

pub fn start(targets: &Group, assertions: c_int, window: &Window) -> Result<()> {
    window.start(targets, asserts(assertions, MODE_NOCHECK, 0)?)
}

pub fn lock(kind: c_int, rank: c_int, assertions: c_int, window: &Window) -> Result<()> {
    let kind = match kind {
        LOCK_EXCLUSIVE => LockKind::Exclusive,
        LOCK_SHARED => LockKind::Shared,
        _ => {
            return Err(error!(
                LockType,
                "lock_type is {kind}, but must be MPI_LOCK_EXCLUSIVE or MPI_LOCK_SHARED"
            ));
        }
    };
    window.lock(rank, kind, asserts(assertions, MODE_NOCHECK, 0)?)
}

pub fn lock_all(assertions: c_int, window: &Window) -> Result<()> {
    window.lock_all(asserts(assertions, MODE_NOCHECK, 0)?)
}

#[inline]
pub fn flush(rank: c_int, window: &Window) -> Result<()> {
    window.flush(Some(rank))
}

pub fn flush_all(window: &Window) -> Result<()> {
    window.flush(None)
}

pub fn flush_local(rank: c_int, window: &Window) -> Result<()> {
    window.flush_locally(Some(rank))
}

pub fn flush_local_all(window: &Window) -> Result<()> {
    window.flush_locally(None)
}
