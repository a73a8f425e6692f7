//! A rank on Linux: its launcher, its transports, its files and its DSPs.

mod btls;
pub mod control;
pub mod dpm;
pub mod dsp;
pub mod fabric;
pub mod files;
mod gateway;
mod hang_report;
mod launcher;
mod lease;
pub mod profile;
mod progress_thread;
mod runtime;
#[cfg(feature = "sim")]
pub mod sim;
mod site;
mod start;

#[cfg(fuzzing)]
pub use launcher::pmi::converse as converse_by_pmi;
pub use start::{run_gateway, start};
