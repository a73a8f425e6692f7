//! Error handlers, and choosing the one that a failed call invokes.
//!
//! A body returns an [`Error`] or a [`Failure`]. The generated function passes that to
//! [`Failure::raise`], with the [`CallObject`] that it derived from its arguments.

pub mod codes;

use alloc::boxed::Box;
use alloc::format;
use core::ffi::c_int;

use k2mpi_core::{Error, Result, ensure, error};

use crate::comm::{self, Communicator};
use crate::constants::{
    ERR_IN_STATUS, ERRORS_ABORT, ERRORS_ARE_FATAL, ERRORS_RETURN, SUCCESS, T_ERR_CANNOT_INIT,
    T_ERR_INVALID,
};
use crate::file::{self, File};
use crate::group::ProcessGroup;
use crate::handle::{Handle, Object, SharedHandle, object};
use crate::session::{self, Session};
use crate::window::{self, Window};
use crate::world;

type Function<T> = unsafe extern "C" fn(*mut Handle<T>, *mut c_int, ...);

/// What an `MPI_Errhandler` stands for.
#[derive(Clone, Copy)]
pub enum Errhandler {
    /// Ends the job. `MPI_ERRORS_ABORT` may spare other communicators' ranks, but need not.
    Fatal,
    Return,
    Comm(Function<Communicator>),
    File(Function<File>),
    Session(Function<Session>),
    Window(Function<Window>),
}

impl Object for Errhandler {
    object!(Errhandler, "error handler", ERRHANDLER_NULL, Errhandler);

    fn predefined(value: usize) -> Option<&'static Self> {
        match value {
            ERRORS_ARE_FATAL | ERRORS_ABORT => Some(&Self::Fatal),
            ERRORS_RETURN => Some(&Self::Return),
            _ => None,
        }
    }
}

impl SharedHandle<Errhandler> {
    pub const FATAL: Self = Self::predefined(ERRORS_ARE_FATAL);

    pub fn for_comm(self) -> Result<Self> {
        self.only_for("communicators")
    }

    pub fn for_file(self) -> Result<Self> {
        self.only_for("files")
    }

    pub fn for_session(self) -> Result<Self> {
        self.only_for("sessions")
    }

    pub fn for_window(self) -> Result<Self> {
        self.only_for("windows")
    }

    /// Fails if the handler was made for another kind of object.
    fn only_for(self, wanted: &str) -> Result<Self> {
        let made_for = match self.handle().find() {
            Some(Errhandler::Comm(_)) => "communicators",
            Some(Errhandler::File(_)) => "files",
            Some(Errhandler::Session(_)) => "sessions",
            Some(Errhandler::Window(_)) => "windows",
            _ => wanted,
        };
        ensure!(made_for == wanted, Arg, "errhandler was made for {made_for}, not for {wanted}");
        Ok(self)
    }
}

/// The object that a call is made on, whose error handler gets the call's errors.
#[derive(Clone, Copy)]
pub enum CallObject {
    None,
    Comm(Handle<Communicator>),
    /// A null or invalid handle selects the default file error handler.
    File(Handle<File>),
    Group(Handle<ProcessGroup>),
    Session(Handle<Session>),
    Win(Handle<Window>),
    /// The call creates an object, and was given this handler for it.
    Errhandler(Handle<Errhandler>),
    /// The tool interface, whose errors are only returned.
    Tool,
}

impl From<Handle<Communicator>> for CallObject {
    #[inline]
    fn from(comm: Handle<Communicator>) -> Self {
        Self::Comm(comm)
    }
}

impl CallObject {
    #[inline]
    pub fn comm(self) -> Handle<Communicator> {
        if let Self::Comm(comm) = self { comm } else { Handle::NULL }
    }

    fn file(self) -> Handle<File> {
        if let Self::File(file) = self
            && file.find().is_some()
        {
            file
        } else {
            Handle::NULL
        }
    }

    fn window(self) -> Handle<Window> {
        if let Self::Win(window) = self { window } else { Handle::NULL }
    }

    /// The session that the object derives from, or the null handle.
    pub fn session(self) -> Handle<Session> {
        match self {
            Self::Comm(comm) => comm.find().map_or(Handle::NULL, |comm| comm.session),
            Self::Group(group) => group.find().map_or(Handle::NULL, |group| group.session),
            Self::Session(session) => session,
            _ => Handle::NULL,
        }
    }

    /// The object's handler, or `None` if its handle is invalid.
    fn errhandler(self) -> Option<SharedHandle<Errhandler>> {
        match self {
            Self::None => None,
            Self::Comm(comm) => comm::errhandler(comm.find()?).ok(),
            Self::File(_) => file::errhandler(self.file()).ok(),
            Self::Group(_) | Self::Session(_) => session::errhandler(self.session().find()?).ok(),
            Self::Win(window) => window::errhandler(window.find()?).ok(),
            Self::Errhandler(handle) => SharedHandle::new(handle, &"errhandler").ok(),
            Self::Tool => Some(SharedHandle::predefined(ERRORS_RETURN)),
        }
    }

    /// The object for errors that belong to no valid object. Since MPI 4.0 that is `MPI_COMM_SELF`.
    /// Older programs expect `MPI_COMM_WORLD`, so that is used until `MPI_COMM_SELF` is given a
    /// handler.
    fn fallback() -> Self {
        let chosen = Handle::SELF.find().is_some_and(Communicator::has_errhandler);
        Self::Comm(if chosen { Handle::SELF } else { Handle::WORLD })
    }

    /// Invokes the handler. Returns the code, which the handler may have changed.
    fn invoke(self, mut code: c_int, message: &str) -> c_int {
        let with_handler =
            |call_object: Self| Some((call_object, *call_object.errhandler()?.handle().find()?));
        let found = with_handler(self).or_else(|| with_handler(Self::fallback()));
        match found.unwrap_or((self, Errhandler::Fatal)) {
            (_, Errhandler::Return) => {}
            (_, Errhandler::Fatal) => {
                let place = self.label().map(|it| format!(", on {it}")).unwrap_or_default();
                world::fatal_error(codes::exit_status(code), &format!("{message}{place}"))
            }
            // SAFETY: the program gave this function for this purpose.
            (call_object, Errhandler::Comm(function)) => unsafe {
                function(&mut call_object.comm(), &mut code)
            },
            // SAFETY: likewise.
            (call_object, Errhandler::Session(function)) => unsafe {
                function(&mut call_object.session(), &mut code)
            },
            // SAFETY: likewise.
            (call_object, Errhandler::Window(function)) => unsafe {
                function(&mut call_object.window(), &mut code)
            },
            // SAFETY: likewise.
            (call_object, Errhandler::File(function)) => unsafe {
                function(&mut call_object.file(), &mut code)
            },
        }
        code
    }
}

/// The result of a body that runs user callbacks, or whose error may belong to another object.
pub type Outcome<T = ()> = core::result::Result<T, Failure>;

/// An [`Error`] on its way to a handler.
pub struct Failure(Box<Details>);

struct Details {
    error: Error,
    code: c_int,
    call_object: Option<CallObject>,
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        Self(Box::new(Details { code: error.class() as c_int, error, call_object: None }))
    }
}

impl Failure {
    /// An error for the handler of `call_object`, which is not among the call's arguments.
    #[cold]
    pub fn on(call_object: impl Into<CallObject>, error: Error) -> Self {
        let mut failure = Self::from(error);
        failure.0.call_object = Some(call_object.into());
        failure
    }

    pub fn code(&self) -> c_int {
        self.0.code
    }

    /// Overrides the code, with one that the core has no class for.
    pub fn with_code(mut self, code: c_int) -> Self {
        self.0.code = code;
        self
    }

    /// Turns this into the `MPI_ERR_IN_STATUS` of a call on several requests, for the status at
    /// `slot`.
    pub fn in_status(mut self, slot: usize) -> Self {
        let Details { error, code, .. } = &mut *self.0;
        *error = error!(Other, "status {slot} has {}: {error}", codes::name(*code));
        *code = ERR_IN_STATUS;
        self
    }

    /// Passes on the `code` that the user's `function` returned.
    pub fn check_callback(code: c_int, function: &str) -> Outcome {
        if code == SUCCESS {
            return Ok(());
        }
        let mut failure = Self::from(error!(Other, "{function} returned the error code {code}"));
        if codes::class(code).is_ok() {
            failure.0.code = code;
        }
        Err(failure)
    }

    /// Calls the error handler, and returns the code for the function `call` to return.
    #[cold]
    pub fn raise(self, call: &str, call_object: CallObject) -> c_int {
        let Details { error, mut code, call_object: named } = *self.0;
        if matches!(call_object, CallObject::Tool) && code < T_ERR_CANNOT_INIT {
            code = T_ERR_INVALID;
        }
        let message = format!("{call}: {error}");
        codes::remember(code, &message);
        named.unwrap_or(call_object).invoke(code, &format!("{message} ({})", codes::name(code)))
    }
}

pub fn create<T>(
    kind: fn(Function<T>) -> Errhandler,
    function: Option<Function<T>>,
) -> Result<Handle<Errhandler>> {
    Handle::new(kind(function.ok_or_else(|| error!(Arg, "function is a null pointer"))?))
}

pub fn free(handle: &mut Handle<Errhandler>) -> Result<()> {
    SharedHandle::take(handle, &"errhandler").map(drop)
}

pub fn call_comm(comm: Handle<Communicator>, code: c_int) -> Result<()> {
    comm.get(&"comm").map(|_| call(CallObject::Comm(comm), code))
}

pub fn call_file(file: Handle<File>, code: c_int) -> Result<()> {
    file::errhandler(file).map(|_| call(CallObject::File(file), code))
}

pub fn call_session(session: Handle<Session>, code: c_int) -> Result<()> {
    session.get(&"session").map(|_| call(CallObject::Session(session), code))
}

pub fn call_window(window: Handle<Window>, code: c_int) -> Result<()> {
    window.get(&"win").map(|_| call(CallObject::Win(window), code))
}

fn call(call_object: CallObject, code: c_int) {
    let text = codes::describe(code).unwrap_or_default();
    let message = format!("the program raised {}: {}", codes::name(code), text.escape_ascii());
    call_object.invoke(code, &message);
}
