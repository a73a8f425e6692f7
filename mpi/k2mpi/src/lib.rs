//! MPI for clusters of TI K2H SoCs.

#[doc(hidden)]
pub mod prefix;
