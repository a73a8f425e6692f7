//! MPI datatypes, buffers and reductions.
//!
//! A [`Datatype`] describes where data lies in memory. A [`Buffer`] applies a datatype to an address,
//! and packs or unpacks any range of the data, as Open MPI's convertor does. A [`Reduction`] combines
//! two buffers with an [`Op`].
//!
//! Nothing here communicates or calls an operating system. This is the lowest crate that reports MPI
//! errors, so it also defines [`Error`].

#![no_std]

extern crate alloc;

pub mod buffer;
mod copy;
pub mod datatype;
mod error;
pub mod op;

pub use buffer::Buffer;
pub use datatype::{Datatype, Predefined};
pub use error::{Class, Error, Result};
pub use op::{Op, Reduction};
