//! The C interface of k2mpi: the MPI 5.0 standard ABI, over `k2mpi-core`.
//!
//! `build.rs` generates each exported function from its row in `k2mpi-spec`'s table. To find the
//! code of `MPI_Foo`, look up `Foo` in `mpi/spec/table/functions.txt`: the row names its *body*, an
//! ordinary Rust function of this crate or a method of the core. The generated function
//!
//! 1. tries `fast_path`, if the row names one;
//! 2. checks and converts the arguments (`arg`);
//! 3. calls the body;
//! 4. converts the results (`output`), or passes the error to an error handler (`errhandler`).
//!
//! Whoever links this crate into a library must define its [`Platform`]. On Linux that is
//! `mpi/libmpi`, through which `MPI_Init` reaches `mpi/runtime`.

#![no_std]

extern crate alloc;

mod arg;
mod attribute;
mod buffered;
mod collective;
mod comm;
mod datatype;
mod dpm;
#[cfg(feature = "dsp")]
mod dsp;
#[cfg(feature = "dsp")]
mod endpoint;
mod entry;
mod environment;
mod errhandler;
mod fast_path;
mod file;
mod fortran;
mod group;
mod handle;
mod info;
mod introspect;
mod lenient;
mod locality;
mod memory;
mod op;
mod output;
mod persistent_window;
mod platform;
mod point_to_point;
mod request;
mod session;
mod status;
mod sync;
mod timing;
mod tools;
mod topology;
mod window;
mod world;

/// The constants of `mpi.h`, without their `MPI_`. A handle or pointer is the number that C casts.
pub mod constants {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

pub use entry::latest_call;
pub use introspect::objects;
pub use platform::{Parameter, Platform, Value};
#[cfg(target_os = "none")]
pub use timing::RETURN_ADDRESS;
pub use timing::{Profiler, enable_timing};
pub use world::fatal_error;
