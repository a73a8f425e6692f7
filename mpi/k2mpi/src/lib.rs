//! MPI for clusters of TI K2H SoCs.

// What the library shares with the `k2mpi` binary, and is no part of the API.
#[doc(hidden)]
pub mod control;
#[doc(hidden)]
pub mod mca;
#[doc(hidden)]
pub mod owner;
#[doc(hidden)]
pub mod prefix;
#[doc(hidden)]
pub mod rank;
#[doc(hidden)]
pub mod text;

pub use rank::start;
