//! A rank on Linux: its launcher, its transports, its files and its DSPs.

pub mod control;
pub mod dsp;
pub mod fabric;
pub mod files;
mod launcher;
mod lodger;
pub mod outside;
pub mod rank;
#[cfg(feature = "sim")]
pub mod sim;
mod site;

pub use rank::start;
