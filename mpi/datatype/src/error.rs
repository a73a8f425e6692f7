//! Errors: one of the standard's classes, and a sentence about this case.

use alloc::boxed::Box;
use alloc::string::String;
use core::fmt;

use k2mpi_btl::LinkError;

/// The result of an MPI operation.
pub type Result<T> = core::result::Result<T, Error>;

// `pub enum Class`, which `build.rs` writes from `mpi/spec/table/errors.txt`.
include!(concat!(env!("OUT_DIR"), "/class.rs"));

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
