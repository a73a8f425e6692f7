//! MPI-IO, over whatever [`FileSystem`] the platform has.
//!
//! A [`View`] turns a file into a stream of bytes, and an access is a range of that stream
//! (`access`, `transfer`). An independent access moves the range run by run, with data sieving for
//! reads (`independent`). A collective access whose ranges interleave uses two-phase I/O, as ROMIO
//! does: the ranks exchange data with a few aggregators, which each touch long runs of the file
//! (`two_phase`, `exchange`).
//!
//! Unlike ROMIO, this never writes a byte that the program did not write: gaps are not read and
//! written back. So neighbouring writers need no locks to preserve each other's data.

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
pub use storage::{FileSystem, MOST_RUNS, Opening, Storage};
pub use view::View;
