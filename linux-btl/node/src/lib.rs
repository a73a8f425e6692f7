//! A K2H node that many processes share: its lock file, its leases and its monitor.

#![forbid(unsafe_code)]

pub mod board;
pub mod frame;
pub mod owner;
