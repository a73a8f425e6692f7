//! Runs the very binaries that go on a board, in stock QEMU, as nodes of the virtual K2H.
//!
//! QEMU has no K2H, so each [`Machine`] is its `virt` board with a small shim in Hyp mode. Stage-2
//! page tables give the guest the K2H's physical map: DDR at both of its addresses, the GIC, and
//! the node's arena, which is the model's own memory. Everything else is left unmapped. An access
//! to it traps, and the shim passes the guest's registers down a pipe to a thread here, which makes
//! the access on the [model](k2mpi_model), a UART or a user's [`Peripheral`], and sends them back.
//!
//! So the guest holds no test hook, and its windows lead wherever it has programmed them to. Its
//! page tables and its cache maintenance govern the model's caches. Weak ordering and timing are not
//! modelled, and the only interrupts are the core's timers.
//!
//! Firmware is loaded and entered by a stand-in for [`UBoot`], and starts its other cores through one
//! for the boot monitor. One thread serves the traps of all four.

mod access;
mod attachments;
mod caches;
mod cpu;
mod devices;
mod frame;
mod handover;
mod machine;
mod memory;
mod monitor;
mod peripheral;
mod translation;
mod u_boot;
mod uart;

use std::io;

pub use attachments::Attachments;
pub use handover::{Handover, Mode};
pub use machine::{Guest, Machine};
pub use memory::{DDR, SHIM_CODE};
pub use peripheral::{Peripheral, parse_number};
pub use u_boot::UBoot;
pub use uart::UartOutput;

/// Why a machine did not start, or has stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// QEMU is not there.
    #[error("cannot run qemu-system-aarch64, which Debian's package qemu-system-arm has: {0}")]
    Qemu(io::Error),
    /// QEMU has exited, with this on its standard error.
    #[error("QEMU has ended: {0}")]
    Ended(String),
    /// The boot line has ended, and no program has taken the node over.
    #[error("U-Boot is back at its prompt: {0}")]
    Prompt(String),
    /// Part of a guest lies outside DDR.
    #[error("{bytes} bytes at {address:#010X} do not lie in the guest's DDR")]
    OutsideDdr {
        /// Where it should go.
        address: u32,
        /// Its size.
        bytes: usize,
    },
    /// The guest did something that would hang or corrupt a real chip, or that cannot be emulated.
    #[error("hardware fault at pc {pc:#010X}: {cause}")]
    Fault {
        /// The address of the instruction.
        pc: u32,
        /// What it did.
        cause: String,
    },
    /// A user's model of a peripheral cannot be started.
    #[error("the model at {address:#010X}: {cause}")]
    Peripheral {
        /// Its first address.
        address: u32,
        /// Why not.
        cause: String,
    },
    /// The host refused something.
    #[error(transparent)]
    Host(#[from] io::Error),
}
