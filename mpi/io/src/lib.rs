//! MPI-IO, over whatever [`FileSystem`] the platform has.
//!
//! A [`View`] turns a file into a stream of bytes, and an access is a range of that stream. One rank
//! alone moves it run by run (`independent`). Ranks whose ranges interleave first swap data, so that
//! each touches long runs of the file (`two_phase`).
//!
//! No byte is ever written that the program did not write. Gaps are not read and written back, so
//! neighbouring writers need no locks to keep each other's data.

#![no_std]

extern crate alloc;

mod access;
mod exchange;
mod file;
mod independent;
mod open;
mod representation;
mod shared_pointer;
mod storage;
mod transfer;
mod two_phase;
mod view;

pub use access::{Direction, Start, Whence};
pub use file::File;
pub use open::{Mode, Tuning};
pub use representation::{External32, Items, Representation};
pub use storage::{FileSystem, Opening, Storage};
pub use view::View;
