//! Start-up on bare metal, where there is no launcher.
//!
//! `k2mpi image` makes one boot [image] for each node. Its [`Manifest`] holds what `mpirun` would
//! tell a rank. The nodes then do the launcher's other work among themselves, in the [`Bootstrap`]
//! protocol: the modex, failure detection, and the barrier in `MPI_Finalize`.

#![no_std]

extern crate alloc;

mod bootstrap;
mod decoder;
pub mod image;
pub mod layout;
mod manifest;
mod settings;

pub use bootstrap::{Bootstrap, BootstrapError, Loss, Phase};
pub use decoder::Refusal;
pub use manifest::{Manifest, Wiring};
pub use settings::{Profiling, Settings};

/// The start of a node's last line on its console. The exit status follows.
pub const HALTED: &str = "k2mpi: halted with status ";

/// On a node with several ranks, one that fails first prints `k2mpi: rank N`, this, and its status.
pub const RANK_HALTED: &str = " halted with status ";

/// On UART 1, this and the core's number, then [`LOG_PREFIX_END`], come before each frame of a core
/// that runs another program than core 0. To defmt's decoder the frame is then one that it does not
/// know, and skips.
pub const LOG_PREFIX: &[u8; 6] = b"\xFF\xFFcore";

/// In defmt's rzCOBS, this follows seven bytes that stand for themselves.
pub const LOG_PREFIX_END: u8 = 0x80;

/// The start of each line of a rank's profile. Its rank follows, and then one of these. Times are in
/// nanoseconds, and a dash stands for no number.
///
/// ```text
/// flow PEER BYTES DIRECT RETRIES RESENDS TRANSPORT     all traffic so far, before each of the next
/// start|pause|resume|end TIME
/// call NAME SITE CALLS TIME BYTES                      totals so far, after `end`
/// kernel NAME CORE RUNS TIME CYCLES
/// call-span NAME SITE BEGAN ENDED BYTES PEER SOURCE TAG RECVTAG ROOT [KIND OBJECT]
/// kernel-span NAME CORE BEGAN ENDED CYCLES             the timeline since the last `batch`
/// batch
/// ```
pub const PROFILE: &str = "k2mpi: profile ";

/// The checksum of U-Boot's images, and of heartbeats.
static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
