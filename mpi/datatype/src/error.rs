//! Errors: one of the standard's classes, and a sentence about this case.

use alloc::boxed::Box;
use alloc::string::String;
use core::fmt;

use k2mpi_btl::LinkError;

/// The result of an MPI operation.
pub type Result<T> = core::result::Result<T, Error>;

/// The standard's error classes, numbered as in its ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Class {
    /// An invalid buffer, or too little room in an attached one.
    Buffer = 1,
    /// An invalid count.
    Count = 2,
    /// An invalid datatype.
    Type = 3,
    /// An invalid tag.
    Tag = 4,
    /// An invalid communicator.
    Comm = 5,
    /// An invalid rank.
    Rank = 6,
    /// An invalid request.
    Request = 7,
    /// An invalid root.
    Root = 8,
    /// An invalid group.
    Group = 9,
    /// An invalid reduction.
    Op = 10,
    /// An invalid process topology.
    Topology = 11,
    /// Invalid dimensions.
    Dims = 12,
    /// Another kind of invalid argument.
    Arg = 13,
    /// A message longer than its receive buffer.
    Truncate = 15,
    /// A known error of no other class, such as a failed link.
    Other = 16,
    /// A fault in k2mpi or in a peer's messages.
    Intern = 17,
    /// A file that may not be used so.
    Access = 20,
    /// A way to open a file that contradicts itself.
    Amode = 21,
    /// An invalid assertion about an epoch.
    Assert = 22,
    /// An invalid file name.
    BadFile = 23,
    /// Memory that the library did not allocate.
    Base = 24,
    /// A failure of the program's own data representation.
    Conversion = 25,
    /// An invalid displacement, or unit of one.
    Disp = 26,
    /// A data representation's name that is taken.
    DupDatarep = 27,
    /// A file that should not exist yet.
    FileExists = 28,
    /// A file that is busy.
    FileInUse = 29,
    /// An invalid file handle.
    File = 30,
    /// An info key that is empty or too long.
    InfoKey = 31,
    /// An info key that is not there.
    InfoNoKey = 32,
    /// An invalid info value.
    InfoValue = 33,
    /// An invalid info object.
    Info = 34,
    /// A failure of a file that has no other class.
    Io = 35,
    /// An invalid attribute key.
    Keyval = 36,
    /// An invalid kind of lock.
    LockType = 37,
    /// A name that nobody has published.
    Name = 38,
    /// Memory ran out.
    NoMem = 39,
    /// An argument that all ranks must give alike, but did not.
    NotSame = 40,
    /// A full disk.
    NoSpace = 41,
    /// A file or folder that does not exist.
    NoSuchFile = 42,
    /// A port that is not open, or at which nobody accepts.
    Port = 43,
    /// A disk quota that is used up.
    Quota = 44,
    /// A file or file system that can only be read.
    ReadOnly = 45,
    /// Memory that cannot be attached to a window.
    RmaAttach = 46,
    /// An access outside a window.
    RmaRange = 48,
    /// Memory that cannot be shared.
    RmaShared = 49,
    /// An access or a synchronisation outside its epoch.
    RmaSync = 50,
    /// A name that cannot be published or withdrawn.
    Service = 51,
    /// An invalid size.
    Size = 52,
    /// Processes that could not be started.
    Spawn = 53,
    /// An unknown data representation.
    UnsupportedDatarep = 54,
    /// An operation that this library lacks.
    UnsupportedOperation = 55,
    /// An invalid window.
    Win = 56,
    /// A window of the wrong flavour.
    RmaFlavor = 57,
    /// A value that its type cannot hold.
    ValueTooLarge = 59,
    /// An invalid session.
    Session = 60,
    /// An invalid error handler.
    Errhandler = 61,
    /// A misuse of the ABI's own functions.
    Abi = 62,
}

/// Why an operation failed.
// One word wide, so that the results of the fast path fit in registers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(Class, String)>);

impl Error {
    /// An error of `class`. The message gives the bad value, and what was allowed.
    #[cold]
    pub fn new(class: Class, message: fmt::Arguments<'_>) -> Self {
        Self(Box::new((class, alloc::fmt::format(message))))
    }

    /// The standard's class for this error.
    pub fn class(&self) -> Class {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl core::error::Error for Error {}

impl From<LinkError> for Error {
    #[cold]
    fn from(error: LinkError) -> Self {
        crate::error!(Other, "{error}")
    }
}

/// Makes an [`Error`] from the name of a [`Class`] and a format string.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::Error::new($crate::Class::$class, format_args!($($message)+))
    };
}

/// Returns the [`error!`] described unless `condition` holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $class:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error!($class, $($message)+));
        }
    };
}
