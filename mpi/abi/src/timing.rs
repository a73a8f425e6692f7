//! Timing of every call for `mpirun --profile`, at no cost to a program that is not profiled.
//!
//! Each `MPI_Name` is one jump, through a table, to its `PMPI_Name`. [`enable_timing`] fills the
//! table with wrappers that time the call instead.
//!
//! On bare metal a table would link every function. There the jump is direct, and a jump to the wrapper
//! follows it. `mpirun` removes the first from the image of a program that it profiles.

use core::ffi::{c_int, c_void};
use core::time::Duration;

use k2mpi_core::profile::{Call, Envelope};
use spin::once::Once;

use crate::arg::{Array, Integer};
use crate::comm::Communicator;
use crate::constants::IN_PLACE;
use crate::datatype::Type;
use crate::errhandler::CallObject;
use crate::handle::Handle;
use crate::sync::Yield;

/// The platform's receiver of call timings.
pub struct Profiler {
    /// Its clock.
    pub now: fn() -> Duration,
    /// Receives each call as it returns.
    pub record: fn(&Call),
    /// Receives the argument of `MPI_Pcontrol`.
    pub set_level: fn(i32),
}

static PROFILER: Once<Profiler, Yield> = Once::new();

/// Where the timed call that has just been entered will return to.
#[cfg(target_os = "none")]
pub static RETURN_ADDRESS: core::sync::atomic::AtomicUsize =
    core::sync::atomic::AtomicUsize::new(0);

/// Reports every later call to `profiler`.
///
/// # Safety
/// No other thread may be calling the library.
pub unsafe fn enable_timing(profiler: Profiler) {
    PROFILER.call_once(|| profiler);
    #[cfg(not(target_os = "none"))]
    // SAFETY: nothing is reading the table.
    unsafe {
        crate::entry::TARGETS = crate::entry::TIMED;
    }
}

pub(crate) fn now() -> Duration {
    PROFILER.get().map_or(Duration::ZERO, |profiler| (profiler.now)())
}

pub(crate) fn record(
    name: &'static str,
    times: [Duration; 2],
    bytes: Option<u64>,
    envelope: Envelope,
    object: CallObject,
) {
    if let Some(profiler) = PROFILER.get() {
        (profiler.record)(&Call { name, times, bytes, envelope, object: &|| object.label() });
    }
}

pub(crate) fn set_level(level: c_int) {
    if let Some(profiler) = PROFILER.get() {
        (profiler.set_level)(level);
    }
}

/// The peers that a collective's buffer has a block for.
#[derive(Clone, Copy)]
pub(crate) enum Partners {
    All,
    Sources,
    Destinations,
}

impl Partners {
    /// The length of the count and type arrays of the buffer at `base`.
    pub fn count(self, base: *const c_void, comm: Handle<Communicator>) -> usize {
        let Some(comm) = comm.find().filter(|_| base.addr() != IN_PLACE) else { return 0 };
        let team = comm.team();
        match self {
            Self::All => team.remote_size.unwrap_or(team.size),
            Self::Sources => team.neighbors().map_or(0, |it| it.sources.len()),
            Self::Destinations => team.neighbors().map_or(0, |it| it.destinations.len()),
        }
    }
}

/// A buffer's size in bytes. `None` if it is `MPI_IN_PLACE` or not significant on this rank.
pub(crate) fn size(
    base: *const c_void,
    count: impl Integer,
    datatype: Handle<Type>,
) -> Option<u64> {
    let count = u64::try_from(count.widen()).ok().filter(|_| base.addr() != IN_PLACE)?;
    count.checked_mul(datatype.find()?.datatype.size())
}

/// The bytes of this rank's own block.
pub(crate) unsafe fn own_size(
    counts: *const impl Integer,
    datatype: Handle<Type>,
    comm: Handle<Communicator>,
) -> Option<u64> {
    let rank = comm.find()?.rank() as usize;
    // SAFETY: the call succeeded, and so there is a count for each rank.
    let counts = unsafe { Array::new(counts, &"counts") }.take(rank + 1).ok()?;
    size(core::ptr::null(), counts[rank], datatype)
}

/// The bytes of the blocks for all partners. `type_of` gives the datatype of each.
pub(crate) unsafe fn total_size(
    partners: usize,
    counts: *const impl Integer,
    type_of: impl Fn(usize) -> Handle<Type>,
) -> Option<u64> {
    // SAFETY: the call succeeded, and so there is a count for each partner.
    let counts = unsafe { Array::new(counts, &"counts") }.take(partners).ok()?;
    let sizes = counts.iter().enumerate().map(|(at, &it)| size(core::ptr::null(), it, type_of(at)));
    sizes.flatten().reduce(u64::saturating_add)
}
