//! MPI without an operating system.

#![no_std]

extern crate alloc;

mod buffer;
mod error;
mod runtime;

pub use buffer::Buffer;
pub use error::{Class, Error, Result};
pub use runtime::{Identity, Runtime};
