//! A job with no launcher.
//!
//! On bare metal, what `mpirun` would tell a rank is in the [`Manifest`] of the [image] that its
//! node boots. What it would do for the ranks, they do for each other in the [`Muster`].

#![no_std]

extern crate alloc;

pub mod image;
mod manifest;
mod muster;

pub use manifest::Manifest;
pub use muster::{Loss, Muster, MusterError, Phase};

/// A node's last line on its console is this, and then its exit status.
pub const HALTED: &str = "k2mpi: halted with status ";

/// The checksum of U-Boot's images, and of the muster's notices.
static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
