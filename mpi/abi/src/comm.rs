//! Communicators.

use alloc::boxed::Box;
use core::ffi::c_int;
use core::ops::Deref;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_core::{Comm, Error, Group, Mpi, Request, Result, error};

use crate::buffered::Attachment;
use crate::constants::{COMM_SELF, COMM_WORLD, MAX_STRINGTAG_LEN, UNDEFINED};
use crate::environment::MEMORY_KINDS;
use crate::errhandler::{CallObject, Errhandler, Outcome};
use crate::group::ProcessGroup;
use crate::handle::{Handle, Object, SharedHandle, object};
use crate::info::Hints;
use crate::output::Output;
use crate::session::Session;
use crate::sync::Lock;
use crate::{attribute, collective, dpm, persistent_window, world};

/// The info keys by which a program asserts how it uses a communicator.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

/// What an `MPI_Comm` stands for.
pub struct Communicator {
    comm: Comm,
    /// `None` until the program chooses one, directly or for an ancestor.
    errhandler: Lock<Option<SharedHandle<Errhandler>>>,
    assertions: Lock<[bool; ASSERTIONS.len()]>,
    pub attachment: Attachment,
    /// The session that it derives from, or the null handle.
    pub session: Handle<Session>,
}

/// `MPI_COMM_WORLD` and `MPI_COMM_SELF`, between `MPI_Init` and `MPI_Finalize`.
static PREDEFINED: [AtomicPtr<Communicator>; 2] = [const { AtomicPtr::new(ptr::null_mut()) }; _];

impl Handle<Communicator> {
    pub const WORLD: Self = Self::from_value(COMM_WORLD);
    pub const SELF: Self = Self::from_value(COMM_SELF);
}

impl Object for Communicator {
    object!(Communicator, "communicator", COMM_NULL, Comm);

    #[inline]
    fn predefined(value: usize) -> Option<&'static Self> {
        // SAFETY: these are never freed, and the program orders its calls after `MPI_Init`.
        unsafe { PREDEFINED.get(value.wrapping_sub(COMM_WORLD))?.load(Relaxed).as_ref() }
    }

    fn unavailable(value: usize) -> Option<Error> {
        matches!(value, COMM_WORLD | COMM_SELF).then(world::not_running)
    }
}

pub fn publish_predefined(mpi: Option<Mpi>) {
    for (place, comm) in PREDEFINED.iter().zip([Mpi::world, Mpi::self_comm]) {
        let new = |mpi| Box::into_raw(Box::new(Communicator::new(comm(mpi), None, Handle::NULL)));
        let old = place.swap(mpi.map_or(ptr::null_mut(), new), Relaxed);
        if !old.is_null() {
            // SAFETY: it came from a box, and no other call is under way during `MPI_Finalize`.
            drop(unsafe { Box::from_raw(old) });
        }
    }
}

impl Communicator {
    fn new(
        comm: Comm,
        errhandler: Option<SharedHandle<Errhandler>>,
        session: Handle<Session>,
    ) -> Self {
        let (errhandler, assertions) = (Lock::new(errhandler), Lock::new(Default::default()));
        Self { comm, errhandler, assertions, attachment: Attachment::new(), session }
    }

    pub fn has_errhandler(&self) -> bool {
        self.errhandler.lock().is_some()
    }

    /// Creates a handle for `comm`, with the assertions in `hints`.
    pub fn adopt(
        comm: Comm,
        errhandler: Option<SharedHandle<Errhandler>>,
        session: Handle<Session>,
        hints: Hints,
    ) -> Result<Handle<Self>> {
        let new = Self::new(comm, errhandler, session);
        set_info(&new, hints)?;
        Handle::new(new)
    }

    fn child(&self, comm: Comm, hints: Hints) -> Result<Handle<Self>> {
        Self::adopt(comm, self.errhandler.lock().clone(), self.session, hints)
    }
}

impl Deref for Communicator {
    type Target = Comm;

    #[inline]
    fn deref(&self) -> &Comm {
        &self.comm
    }
}

impl Output<Handle<Communicator>> for Comm {
    fn into_c(self, call_object: CallObject) -> Result<Handle<Communicator>> {
        call_object.comm().get(&"comm")?.child(self, Hints::new())
    }
}

pub fn remote_size(comm: &Comm) -> Result<c_int> {
    Ok(remote_group(comm)?.size())
}

pub fn remote_group(comm: &Comm) -> Result<Group> {
    comm.remote_group().cloned().ok_or_else(|| error!(Comm, "comm must be an intercommunicator"))
}

pub fn dup(old: Handle<Communicator>) -> Outcome<Handle<Communicator>> {
    dup_with_info(old, Hints::new())
}

pub fn dup_with_info(old: Handle<Communicator>, hints: Hints) -> Outcome<Handle<Communicator>> {
    let comm = old.get(&"comm")?;
    attribute::inherit(old, comm.child(comm.duplicate()?, hints)?)
}

pub fn start_dup(old: Handle<Communicator>) -> Outcome<(Handle<Communicator>, Request)> {
    start_dup_with_info(old, Hints::new())
}

pub fn start_dup_with_info(
    old: Handle<Communicator>,
    hints: Hints,
) -> Outcome<(Handle<Communicator>, Request)> {
    let comm = old.get(&"comm")?;
    let (copy, request) = comm.start_duplicate();
    Ok((attribute::inherit(old, comm.child(copy, hints)?)?, request))
}

pub fn split(comm: &Comm, colour: c_int, key: c_int) -> Result<Option<Comm>> {
    comm.split((colour != UNDEFINED).then_some(colour), key)
}

pub fn join(
    local: &Comm,
    leader: c_int,
    bridge: Handle<Communicator>,
    remote_leader: c_int,
    tag: c_int,
) -> Result<Comm> {
    let bridge = (local.rank() == leader).then(|| bridge.get(&"peer_comm")).transpose()?;
    local.join(leader, bridge.map(|bridge| (&bridge.comm, remote_leader, tag)))
}

pub fn from_group(
    group: &ProcessGroup,
    name: &[u8],
    hints: Hints,
    errhandler: SharedHandle<Errhandler>,
) -> Result<Option<Handle<Communicator>>> {
    parentless(group, name, hints, errhandler, |mpi| Comm::from_group(mpi, group, name))
}

pub fn from_groups(
    local: &ProcessGroup,
    leader: c_int,
    remote: &Group,
    remote_leader: c_int,
    name: &[u8],
    hints: Hints,
    errhandler: SharedHandle<Errhandler>,
) -> Result<Option<Handle<Communicator>>> {
    let make = |mpi| Comm::from_groups(mpi, (local, leader), (remote, remote_leader), name);
    parentless(local, name, hints, errhandler, make)
}

/// The common part of the constructors that take groups and no parent communicator.
fn parentless(
    group: &ProcessGroup,
    name: &[u8],
    hints: Hints,
    errhandler: SharedHandle<Errhandler>,
    make: impl FnOnce(Mpi) -> Result<Option<Comm>>,
) -> Result<Option<Handle<Communicator>>> {
    crate::arg::check_length("stringtag", name, [0, MAX_STRINGTAG_LEN], k2mpi_core::Class::Arg)?;
    let errhandler = Some(errhandler.for_comm()?);
    make(world::mpi()?)?
        .map(|comm| Communicator::adopt(comm, errhandler, group.session, hints))
        .transpose()
}

pub fn free(comm: &mut Handle<Communicator>) -> Outcome {
    let handle = *comm;
    let freed = attribute::free(comm, &"comm")?;
    dpm::forget(handle);
    persistent_window::forget(&freed)?;
    Ok(freed.attachment.release()?)
}

/// Each rank has completed its own requests before calling this, so after a barrier nothing is
/// pending.
pub fn disconnect(comm: &mut Handle<Communicator>) -> Outcome {
    comm.check_freeable(&"comm")?;
    let disconnecting = comm.get(&"comm")?;
    disconnecting.attachment.release()?;
    if !persistent_window::forget(disconnecting)? {
        collective::barrier(collective::Blocking, disconnecting)?;
    }
    free(comm)
}

pub fn errhandler(comm: &Communicator) -> Result<SharedHandle<Errhandler>> {
    Ok(comm.errhandler.lock().clone().unwrap_or(SharedHandle::FATAL))
}

pub fn set_errhandler(comm: &Communicator, errhandler: SharedHandle<Errhandler>) -> Result<()> {
    *comm.errhandler.lock() = Some(errhandler.for_comm()?);
    Ok(())
}

pub fn info(comm: &Communicator) -> Result<Hints> {
    let values = comm.assertions.lock().map(|is_set| if is_set { "true" } else { "false" });
    Ok(ASSERTIONS.into_iter().zip(values).chain([MEMORY_KINDS]).collect())
}

pub fn set_info(comm: &Communicator, hints: Hints) -> Result<()> {
    for (key, is_set) in ASSERTIONS.iter().zip(&mut *comm.assertions.lock()) {
        *is_set = hints.get(key).map_or(*is_set, |value| value.trim_ascii() == b"true");
    }
    Ok(())
}
