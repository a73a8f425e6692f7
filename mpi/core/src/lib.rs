//! MPI without an operating system.

#![no_std]

extern crate alloc;

mod buffer;
pub mod collective;
pub mod datatype;
mod error;
pub mod op;
mod runtime;
pub mod topology;

pub use buffer::Buffer;
pub use datatype::{Datatype, Predefined};
pub use error::{Class, Error, Result};
pub use op::{Op, Reduction};
pub use runtime::{Identity, Runtime};
