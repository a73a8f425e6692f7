//! The drivers, bring-up and the BTLs against the virtual K2H.
//!
//! Every node and rank runs on the test's own thread and by a virtual clock, so a seed replays
//! exactly. A model fault panics. `K2MPI_FIRST_SEED` moves all the tests on to other seeds.

mod bring_up;
mod coherence;
mod conformance;
mod counts;
mod diagonals;
mod faults;
mod job;
mod kernel;
mod local_copy;
mod marks;
mod memory;
mod network;
mod outages;
mod quiesce;
mod rdma;
mod rerouting;
mod rig;
mod segments;
mod transfers;
mod unconfirmed;
mod waking;
