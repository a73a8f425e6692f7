//! Whole jobs on the core, with threads for ranks and a transport that is easy to fill.

mod collectives;
mod communicators;
mod job;
mod lost_peers;
mod lost_targets;
mod mismatches;
mod point_to_point;
mod progress_thread;
mod protocols;
mod safe;
mod shm_collectives;
mod tasks;
mod windows;
