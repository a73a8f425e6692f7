//! `MPI_T` performance variables: the depths of the PML's queues, and each BTL's traffic.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_core::Mpi;
use k2mpi_core::pending::Stage;
use k2mpi_core::pml::PeerStats;

use super::cvar::Enumeration;
use super::{bad_handle, check_open, index_of, nth, set_optional, tool_error};
use crate::arg::{self, ToolText};
use crate::constants::{
    T_BIND_NO_OBJECT, T_ERR_INVALID_SESSION, T_ERR_PVAR_NO_STARTSTOP, T_ERR_PVAR_NO_WRITE,
    T_PVAR_ALL_HANDLES, T_PVAR_CLASS_COUNTER, T_PVAR_CLASS_LEVEL, T_VERBOSITY_USER_BASIC,
    UNSIGNED_LONG_LONG,
};
use crate::datatype::Type;
use crate::errhandler::Outcome;
use crate::handle::{Handle, Object, object};
use crate::sync::Lock;
use crate::world;

const QUEUES: [(Stage, &str, &str); 3] = [
    (Stage::Posted, "posted_receives", "The receives that no message has matched."),
    (Stage::Unexpected, "unexpected_messages", "The messages that no receive has matched."),
    (Stage::Sending, "pending_sends", "The sends that wait for their receives, or for room."),
];

/// The BTLs' names. Peers joined by both kinds of link are counted under "hlink+srio".
const TRANSPORTS: [&str; 6] = ["self", "sm", "hlink", "srio", "hlink+srio", "tcp"];

type Count = (fn(&PeerStats) -> u64, &'static str, &'static str);

const COUNTS: [Count; 6] = [
    (|it| it.bytes_sent, "bytes_sent", "The bytes sent in fragments, with headers."),
    (|it| it.bytes_received, "bytes_received", "The bytes received in fragments, with headers."),
    (|it| it.bytes_direct, "bytes_direct", "The bytes sent by RDMA."),
    (|it| it.copies, "copies", "The fragments copied into the transport or out of it."),
    (|it| it.retries, "retries", "The fragments that found the link full."),
    (|it| it.resends, "resends", "How often what a link may have lost was sent again."),
];

#[derive(Clone, Copy)]
pub enum Variable {
    /// Always running, and read-only.
    QueueDepth(&'static (Stage, &'static str, &'static str)),
    Counter(&'static str, &'static Count),
}

pub fn variables() -> impl Iterator<Item = Variable> {
    let counters = |transport| COUNTS.iter().map(move |count| Variable::Counter(transport, count));
    QUEUES.iter().map(Variable::QueueDepth).chain(TRANSPORTS.into_iter().flat_map(counters))
}

impl Variable {
    pub fn name(self) -> String {
        match self {
            Self::QueueDepth((_, name, _)) => format!("pml_{name}"),
            Self::Counter(btl, (_, name, _)) => format!("btl_{}_{name}", btl.replace('+', "_")),
        }
    }

    fn is_counter(self) -> bool {
        matches!(self, Self::Counter(..))
    }

    fn class(self) -> c_int {
        if self.is_counter() { T_PVAR_CLASS_COUNTER } else { T_PVAR_CLASS_LEVEL }
    }

    fn sample(self) -> u64 {
        let Some(mpi) = world::started() else { return 0 };
        match self {
            Self::QueueDepth(&(stage, ..)) => {
                mpi.pending().iter().filter(|it| it.stage == stage).count() as u64
            }
            Self::Counter(btl, (count, ..)) => {
                let is_ours = |peer| mpi.route(peer).is_some_and(|route| route.attr.name == btl);
                mpi.peer_stats().iter().filter(|it| is_ours(it.0)).map(|it| count(&it.1)).sum()
            }
        }
    }
}

/// What an `MPI_T_pvar_session` stands for: its variables, by the values of their handles.
pub struct PvarSession(Lock<BTreeMap<usize, PvarHandle>>);

impl Object for PvarSession {
    object!(PvarSession, "session of performance variables", T_PVAR_SESSION_NULL, Arg);
}

/// What an `MPI_T_pvar_handle` stands for.
pub struct PvarHandle {
    variable: Variable,
    /// What was counted before it was last started.
    accumulated: u64,
    /// The raw counter when it was last started. `None` while it is stopped.
    started_at: Option<u64>,
}

impl PvarHandle {
    fn get(&self) -> u64 {
        let recent = self.started_at.map_or(0, |started_at| self.variable.sample() - started_at);
        self.accumulated.wrapping_add(recent)
    }

    fn set(&mut self, value: u64) {
        (self.accumulated, self.started_at) =
            (value, self.started_at.map(|_| self.variable.sample()));
    }
}

pub fn count() -> Outcome<usize> {
    check_open().map(|()| variables().count())
}

pub fn index(name: &[u8], class: c_int) -> Outcome<usize> {
    index_of(variables(), |it| it.name().as_bytes() == name && it.class() == class)
}

#[expect(clippy::too_many_arguments, reason = "the standard's")]
pub fn info(
    index: c_int,
    name: ToolText,
    verbosity: Option<&mut c_int>,
    class: Option<&mut c_int>,
    datatype: Option<&mut Handle<Type>>,
    enumeration: Option<&mut Handle<Enumeration>>,
    description: ToolText,
    binding: Option<&mut c_int>,
    is_read_only: Option<&mut c_int>,
    is_continuous: Option<&mut c_int>,
    is_atomic: Option<&mut c_int>,
) -> Outcome {
    let variable = nth(variables(), index)?;
    let (Variable::QueueDepth(&(_, _, help)) | Variable::Counter(_, &(_, _, help))) = variable;
    set_optional(verbosity, T_VERBOSITY_USER_BASIC);
    set_optional(class, variable.class());
    set_optional(datatype, Handle::from_value(UNSIGNED_LONG_LONG));
    set_optional(enumeration, Handle::from_value(0));
    set_optional(binding, T_BIND_NO_OBJECT);
    set_optional(is_read_only, (!variable.is_counter()).into());
    set_optional(is_continuous, (!variable.is_counter()).into());
    set_optional(is_atomic, variable.is_counter().into());
    Ok(name.write(variable.name()).and(description.write(help))?)
}

pub fn create_session() -> Outcome<Handle<PvarSession>> {
    check_open()?;
    Ok(Handle::new(PvarSession(Lock::new(BTreeMap::new())))?)
}

pub fn free_session(session: &mut Handle<PvarSession>) -> Outcome {
    pvars(*session)?;
    Ok(session.take(&"session").map(drop)?)
}

fn pvars<'a>(session: Handle<PvarSession>) -> Outcome<&'a Lock<BTreeMap<usize, PvarHandle>>> {
    check_open()?;
    let gone = || tool_error(T_ERR_INVALID_SESSION, "the session has been freed, or never was one");
    Ok(&session.find().ok_or_else(gone)?.0)
}

pub fn allocate(
    session: Handle<PvarSession>,
    index: c_int,
) -> Outcome<(Handle<PvarHandle>, usize)> {
    static NEXT: AtomicUsize = AtomicUsize::new(T_PVAR_ALL_HANDLES + 1);
    let (pvars, variable) = (pvars(session)?, nth(variables(), index)?);
    if variable.is_counter() {
        // The first read turns the PML's counting on.
        world::when_started(|mpi: Mpi| drop(mpi.peer_stats()));
    }
    let (handle, started_at) = (NEXT.fetch_add(1, Relaxed), (!variable.is_counter()).then_some(0));
    pvars.lock().insert(handle, PvarHandle { variable, accumulated: 0, started_at });
    Ok((Handle::from_value(handle), 1))
}

pub fn free(session: Handle<PvarSession>, handle: &mut Handle<PvarHandle>) -> Outcome {
    pvars(session)?.lock().remove(&handle.value()).ok_or_else(bad_handle)?;
    *handle = Handle::from_value(0);
    Ok(())
}

/// What can be done to one counter, or to all of a session's.
#[derive(Clone, Copy)]
pub enum Change {
    Start,
    Stop,
    Set(u64),
}
pub use Change::{Start, Stop};
pub const RESET: Change = Change::Set(0);

impl Change {
    fn apply(self, pvar: &mut PvarHandle) -> Outcome {
        match (self, pvar.variable) {
            (Self::Set(_), Variable::QueueDepth(_)) => {
                return Err(tool_error(T_ERR_PVAR_NO_WRITE, "a queue's depth can only be read"));
            }
            (_, Variable::QueueDepth(_)) => {
                return Err(tool_error(
                    T_ERR_PVAR_NO_STARTSTOP,
                    "a queue's depth is always measured",
                ));
            }
            (Start, variable) => _ = pvar.started_at.get_or_insert_with(|| variable.sample()),
            (Stop, _) => (pvar.accumulated, pvar.started_at) = (pvar.get(), None),
            (Self::Set(value), _) => pvar.set(value),
        }
        Ok(())
    }
}

fn with<T>(
    session: Handle<PvarSession>,
    handle: Handle<PvarHandle>,
    work: impl FnOnce(&mut PvarHandle) -> Outcome<T>,
) -> Outcome<T> {
    work(pvars(session)?.lock().get_mut(&handle.value()).ok_or_else(bad_handle)?)
}

pub fn change(change: Change, session: Handle<PvarSession>, handle: Handle<PvarHandle>) -> Outcome {
    if handle.value() != T_PVAR_ALL_HANDLES {
        return with(session, handle, |pvar| change.apply(pvar));
    }
    let mut pvars = pvars(session)?.lock();
    pvars.values_mut().filter(|it| it.variable.is_counter()).try_for_each(|it| change.apply(it))
}

pub unsafe fn write(
    session: Handle<PvarSession>,
    handle: Handle<PvarHandle>,
    value: *const c_void,
) -> Outcome {
    // SAFETY: the program gives a value of the variable's type.
    let value = unsafe { arg::non_null(value.cast_mut(), &"buf")?.cast().read_unaligned() };
    with(session, handle, |pvar| Change::Set(value).apply(pvar))
}

/// What a read does to the variable.
pub enum Afterwards {
    Keep,
    Reset,
}
pub use Afterwards::{Keep, Reset};

pub unsafe fn read(
    afterwards: Afterwards,
    session: Handle<PvarSession>,
    handle: Handle<PvarHandle>,
    room: *mut c_void,
) -> Outcome {
    let room = arg::non_null(room, &"buf")?;
    let value = with(session, handle, |pvar| {
        let value = pvar.get();
        match afterwards {
            Keep => {}
            // Subtracting loses nothing that another thread has sent since.
            Reset if pvar.variable.is_counter() => {
                pvar.accumulated = pvar.accumulated.wrapping_sub(value);
            }
            Reset => RESET.apply(pvar)?,
        }
        Ok(value)
    })?;
    // SAFETY: the program has room for a value of the variable's type.
    unsafe { room.cast().write_unaligned(value) };
    Ok(())
}
