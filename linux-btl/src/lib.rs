//! k2mpi's Linux platform.
