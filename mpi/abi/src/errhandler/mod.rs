//! Error handlers, and the way from a failed call to the right one.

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
use crate::handle::{Handle, Object, Shared, object};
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

impl Shared<Errhandler> {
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

/// The object that a call is made on, whose handler hears of its errors.
#[derive(Clone, Copy)]
pub enum Origin {
    None,
    Comm(Handle<Communicator>),
    /// The null handle, or a bad one, stands for the handler that files have by default.
    File(Handle<File>),
    Group(Handle<ProcessGroup>),
    Session(Handle<Session>),
    Win(Handle<Window>),
    /// The call makes an object, and was given the handler for it.
    Errhandler(Handle<Errhandler>),
    /// The tool interface, whose errors are only returned.
    Tool,
}

impl From<Handle<Communicator>> for Origin {
    #[inline]
    fn from(comm: Handle<Communicator>) -> Self {
        Self::Comm(comm)
    }
}

impl Origin {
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

    /// The session that it stems from, or the null handle.
    pub fn session(self) -> Handle<Session> {
        match self {
            Self::Comm(comm) => comm.find().map_or(Handle::NULL, |comm| comm.session),
            Self::Group(group) => group.find().map_or(Handle::NULL, |group| group.session),
            Self::Session(session) => session,
            _ => Handle::NULL,
        }
    }

    /// Its handler, unless its handle is bad.
    fn errhandler(self) -> Option<Shared<Errhandler>> {
        match self {
            Self::None => None,
            Self::Comm(comm) => comm::errhandler(comm.find()?).ok(),
            Self::File(_) => file::errhandler(self.file()).ok(),
            Self::Group(_) | Self::Session(_) => session::errhandler(self.session().find()?).ok(),
            Self::Win(window) => window::errhandler(window.find()?).ok(),
            Self::Errhandler(handle) => Shared::new(handle, &"errhandler").ok(),
            Self::Tool => Some(Shared::predefined(ERRORS_RETURN)),
        }
    }

    /// Who hears of an error that belongs to no valid object. Since MPI 4.0 that is `MPI_COMM_SELF`.
    /// Older programs expect `MPI_COMM_WORLD`, so it stands in until the other is given a handler.
    fn fallback() -> Self {
        let chosen = Handle::SELF.find().is_some_and(Communicator::has_errhandler);
        Self::Comm(if chosen { Handle::SELF } else { Handle::WORLD })
    }

    /// Returns the code, which the handler may have changed.
    fn invoke(self, mut code: c_int, message: &str) -> c_int {
        let with_handler = |origin: Self| Some((origin, *origin.errhandler()?.handle().find()?));
        let found = with_handler(self).or_else(|| with_handler(Self::fallback()));
        match found.unwrap_or((self, Errhandler::Fatal)) {
            (_, Errhandler::Return) => {}
            (_, Errhandler::Fatal) => world::end_job(codes::exit_status(code), message),
            // SAFETY: the program gave this function for this purpose.
            (origin, Errhandler::Comm(function)) => unsafe {
                function(&mut origin.comm(), &mut code)
            },
            // SAFETY: likewise.
            (origin, Errhandler::Session(function)) => unsafe {
                function(&mut origin.session(), &mut code)
            },
            // SAFETY: likewise.
            (origin, Errhandler::Window(function)) => unsafe {
                function(&mut origin.window(), &mut code)
            },
            // SAFETY: likewise.
            (origin, Errhandler::File(function)) => unsafe {
                function(&mut origin.file(), &mut code)
            },
        }
        code
    }
}

/// What a body returns if it calls the program back, or if its error belongs to another object.
pub type Outcome<T = ()> = core::result::Result<T, Failure>;

/// An [`Error`] on its way to a handler.
pub struct Failure(Box<Details>);

struct Details {
    error: Error,
    code: c_int,
    origin: Option<Origin>,
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        Self(Box::new(Details { code: error.class() as c_int, error, origin: None }))
    }
}

impl Failure {
    /// An error for the handler of `origin`, which is not among the call's arguments.
    #[cold]
    pub fn on(origin: impl Into<Origin>, error: Error) -> Self {
        let mut failure = Self::from(error);
        failure.0.origin = Some(origin.into());
        failure
    }

    pub fn code(&self) -> c_int {
        self.0.code
    }

    /// The same, with a code that is none of the core's classes.
    pub fn with_code(mut self, code: c_int) -> Self {
        self.0.code = code;
        self
    }

    /// What a call on many requests reports, when this is the error in its status number `place`.
    pub fn in_status(mut self, place: usize) -> Self {
        let Details { error, code, .. } = &mut *self.0;
        *error = error!(Other, "status {place} has {}: {error}", codes::name(*code));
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
    pub fn raise(self, call: &str, origin: Origin) -> c_int {
        let Details { error, mut code, origin: named } = *self.0;
        if matches!(origin, Origin::Tool) && code < T_ERR_CANNOT_INIT {
            code = T_ERR_INVALID;
        }
        let message = format!("{call}: {error}");
        codes::remember(code, &message);
        named.unwrap_or(origin).invoke(code, &format!("{message} ({})", codes::name(code)))
    }
}

fn create<T>(
    function: Option<Function<T>>,
    kind: fn(Function<T>) -> Errhandler,
) -> Result<Handle<Errhandler>> {
    Handle::new(kind(function.ok_or_else(|| error!(Arg, "function is a null pointer"))?))
}

pub fn create_for_comm(function: Option<Function<Communicator>>) -> Result<Handle<Errhandler>> {
    create(function, Errhandler::Comm)
}

pub fn create_for_file(function: Option<Function<File>>) -> Result<Handle<Errhandler>> {
    create(function, Errhandler::File)
}

pub fn create_for_session(function: Option<Function<Session>>) -> Result<Handle<Errhandler>> {
    create(function, Errhandler::Session)
}

pub fn create_for_window(function: Option<Function<Window>>) -> Result<Handle<Errhandler>> {
    create(function, Errhandler::Window)
}

pub fn free(handle: &mut Handle<Errhandler>) -> Result<()> {
    Shared::take(handle, &"errhandler").map(drop)
}

pub fn call_comm(comm: Handle<Communicator>, code: c_int) -> Result<()> {
    comm.get(&"comm").map(|_| call(Origin::Comm(comm), code))
}

pub fn call_file(file: Handle<File>, code: c_int) -> Result<()> {
    file::errhandler(file).map(|_| call(Origin::File(file), code))
}

pub fn call_session(session: Handle<Session>, code: c_int) -> Result<()> {
    session.get(&"session").map(|_| call(Origin::Session(session), code))
}

pub fn call_window(window: Handle<Window>, code: c_int) -> Result<()> {
    window.get(&"win").map(|_| call(Origin::Win(window), code))
}

fn call(origin: Origin, code: c_int) {
    let text = codes::describe(code).unwrap_or_default();
    origin.invoke(
        code,
        &format!("the program raised {}: {}", codes::name(code), text.escape_ascii()),
    );
}
