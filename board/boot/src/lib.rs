//! Start-up on bare metal, where there is no launcher.
//!
//! `k2mpi image` makes one boot [image] for each node. Its [`Manifest`] holds what `mpirun` would
//! tell a rank. The ranks then do the launcher's other work among themselves, in the [`Bootstrap`]
//! protocol: the modex, failure detection, and the barrier in `MPI_Finalize`.

#![no_std]

extern crate alloc;

mod bootstrap;
pub mod image;
mod manifest;

pub use bootstrap::{Bootstrap, BootstrapError, Loss, Phase};
pub use manifest::{Manifest, Wiring};

/// The start of a node's last line on its console. The exit status follows.
pub const HALTED: &str = "k2mpi: halted with status ";

/// The checksum of U-Boot's images, and of heartbeats.
static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
