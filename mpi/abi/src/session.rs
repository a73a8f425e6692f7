//! Sessions, and their two process sets.

use alloc::string::ToString;
use core::ffi::c_int;

use k2mpi_core::{Group, Mpi, Result, ThreadLevel, error};

use crate::arg::NewText;
use crate::buffered::Attachment;
use crate::environment::MEMORY_KINDS;
use crate::errhandler::Errhandler;
use crate::handle::{Handle, Object, SharedHandle, object};
use crate::info::Hints;
use crate::sync::Lock;
use crate::world;

const WORLD: &[u8] = b"mpi://WORLD";
const SELF: &[u8] = b"mpi://SELF";
const PSETS: [&[u8]; 2] = [WORLD, SELF];

/// What an `MPI_Session` stands for.
pub struct Session {
    mpi: Mpi,
    errhandler: Lock<SharedHandle<Errhandler>>,
    pub attachment: Attachment,
}

impl Object for Session {
    object!(Session, "session", SESSION_NULL, Session);
}

pub fn init(hints: Hints, errhandler: SharedHandle<Errhandler>) -> Result<Handle<Session>> {
    let errhandler = Lock::new(errhandler.for_session()?);
    // The first session fixes the thread level for all later ones, so default to the highest.
    let threads = hints.get("thread_level").map_or(Ok(ThreadLevel::Multiple), thread_level)?;
    let mpi = world::open_session(threads)?;
    Handle::new(Session { mpi, errhandler, attachment: Attachment::new() })
}

fn thread_level(name: &[u8]) -> Result<ThreadLevel> {
    let level = world::LEVELS.iter().find(|level| level.2.as_bytes() == name);
    level.map(|level| level.0).ok_or_else(|| {
        let name = name.escape_ascii();
        error!(
            InfoValue,
            "thread_level is \"{name}\", but must be a name such as MPI_THREAD_SINGLE"
        )
    })
}

pub fn finalize(session: &mut Handle<Session>) -> Result<()> {
    session.get(&"session")?.attachment.release()?;
    session.take(&"session").map(|_| world::close_session())
}

pub fn errhandler(session: &Session) -> Result<SharedHandle<Errhandler>> {
    Ok(session.errhandler.lock().clone())
}

pub fn set_errhandler(session: &Session, errhandler: SharedHandle<Errhandler>) -> Result<()> {
    *session.errhandler.lock() = errhandler.for_session()?;
    Ok(())
}

pub fn info(session: &Session) -> Result<Hints> {
    let level = world::LEVELS[session.mpi.threads() as usize].2;
    Ok(Hints::from_iter([("thread_level", level), MEMORY_KINDS]))
}

pub fn pset_count() -> Result<usize> {
    Ok(PSETS.len())
}

pub fn nth_pset(n: usize, room: &mut c_int, name: NewText) -> Result<()> {
    let out_of_range = || error!(Arg, "n is {n}, but there are {} process sets", PSETS.len());
    name.write_sized(PSETS.get(n).ok_or_else(out_of_range)?, room, &"pset_len")
}

pub fn pset_info(session: &Session, name: &[u8]) -> Result<Hints> {
    Ok(Hints::from_iter([("mpi_size", group(session, name)?.size().to_string())]))
}

pub fn group(session: &Session, name: &[u8]) -> Result<Group> {
    process_set(session.mpi, name)
}

pub fn process_set(mpi: Mpi, name: &[u8]) -> Result<Group> {
    // The scheme and host of a URI have no case.
    match PSETS.into_iter().find(|set| set.eq_ignore_ascii_case(name)) {
        Some(WORLD) => Ok(mpi.world().group().clone()),
        Some(SELF) => Ok(mpi.self_comm().group().clone()),
        _ => Err(error!(
            Arg,
            "there is no process set \"{}\", only mpi://WORLD and mpi://SELF",
            name.escape_ascii()
        )),
    }
}
