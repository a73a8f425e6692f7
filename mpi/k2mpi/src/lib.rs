//! MPI for clusters of TI K2H SoCs.
