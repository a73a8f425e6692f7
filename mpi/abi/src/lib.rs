//! The C interface of k2mpi: the MPI 5.0 standard ABI, over `k2mpi-core`.
//!
//! `build.rs` writes each exported function from its row in the table of `k2mpi-spec`. The function
//! converts its arguments (`arg`), calls the row's body (an ordinary function in a chapter's
//! module), converts what that returns (`output`), and gives any error to a handler (`errhandler`).
//!
//! Whoever links this crate into a library must define its [`Platform`].

#![no_std]

extern crate alloc;

mod arg;
mod attribute;
mod buffered;
mod collective;
mod comm;
mod datatype;
#[cfg(feature = "dsp")]
mod dsp;
mod dynamic;
mod entry;
mod environment;
mod errhandler;
mod fast_path;
mod file;
mod fortran;
mod group;
mod handle;
mod info;
mod locality;
mod memory;
mod op;
mod output;
mod persistent;
mod platform;
mod point_to_point;
mod request;
mod session;
mod status;
mod sync;
mod tools;
mod topology;
#[cfg(not(target_os = "none"))]
mod watch;
mod window;
mod world;

/// The constants of `mpi.h`, without their `MPI_`. A handle or pointer is the number that C casts.
pub mod constants {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

pub use platform::{Parameter, Platform, Value};
#[cfg(not(target_os = "none"))]
pub use watch::{Observer, watch};
pub use world::end_job;
