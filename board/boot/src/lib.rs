//! A job with no launcher.
//!
//! On bare metal, what `mpirun` would tell a rank is in the [`Manifest`] of the [image] that its
//! node boots. What it would do for the ranks, they do for each other in the [`Bootstrap`].

#![no_std]

extern crate alloc;

mod bootstrap;
pub mod image;
mod manifest;

pub use bootstrap::{Bootstrap, BootstrapError, Loss, Phase};
pub use manifest::Manifest;

/// A node's last line on its console is this, and then its exit status.
pub const HALTED: &str = "k2mpi: halted with status ";

/// The checksum of U-Boot's images, and of the muster's notices.
static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
