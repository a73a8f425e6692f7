//! The Serial RapidIO peripheral.
//!
//! Four lanes make one, two or four [ports](Port). A [load/store unit](Lsu) sends local memory to
//! a device ID through a port of the sender's choice; the RapidIO address is the receiver's bus
//! address, with no window between. A packet for another ID is [forwarded](Forwarding) by a table
//! of eight ranges, or else dropped silently. External [switches](Remote) are programmed by
//! maintenance packets.
//!
//! Bring-up is [`Srio::open`], the SerDes, [`Srio::configure`], [`Srio::join`], [`Srio::start`].
//! A peripheral that someone else started, such as `keystone_rio` in the kernel, needs only `join`.
//! Messages (types 9 and 11) are not used, and the only interrupt is that of the doorbells.

#![no_std]
#![forbid(unsafe_code)]

mod doorbell;
mod forwarding;
mod lsu;
mod maintenance;
mod port;
mod registers;
mod setup;

use k2mpi_bus::{Block, Bus, Timeout};

pub use doorbell::wake_info;
pub use forwarding::{FORWARDING_ENTRIES, Forwarding, Route};
pub use lsu::{
    Command, Destination, Failure, LSUS, Lsu, MAX_BYTES, Operation, SLOT_NUMBERS, Slot, Ticket,
};
pub use maintenance::{Description, NO_ROUTE, Remote, Spare};
pub use port::Port;
pub use registers::{DUMPED_REGISTERS, dumped_port_registers};
pub use setup::{Lanes, Rate};

/// The most ports that the lanes can make.
pub const PORTS: u8 = 4;

/// The size of a fabric's device IDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdSize {
    /// 8 bits.
    Narrow,
    /// 16 bits.
    Wide,
}

impl IdSize {
    /// The ID of all ones, which no device may have: unused forwarding entries match it, and
    /// maintenance packets use it to mean "whoever is there".
    pub const fn anyone(self) -> u16 {
        match self {
            Self::Narrow => 0xFF,
            Self::Wide => 0xFFFF,
        }
    }
}

/// Why a port or a command failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The far end is off, or the cable is out.
    #[error("the link is down")]
    NoLink,
    /// The link is up, but carries no packets until it is recovered.
    #[error("errors stopped the port (ERR_STAT is {0:#010x})")]
    Stopped(u32),
    /// An LSU gave up on a command.
    #[error(transparent)]
    Command(#[from] Failure),
    /// A switch did not keep a route.
    #[error("a switch sends ID {id} to port {found}, having been told port {wanted}")]
    RouteRefused {
        /// The destination.
        id: u16,
        /// What was written.
        wanted: u8,
        /// What was read back.
        found: u8,
    },
    /// A wait ran out.
    #[error(transparent)]
    Timeout(#[from] Timeout),
}

/// The peripheral. It must be powered.
pub struct Srio<'a, B>(Block<'a, B>);

impl<'a, B: Bus> Srio<'a, B> {
    /// The driver of those `registers`.
    pub fn new(registers: Block<'a, B>) -> Self {
        Self(registers)
    }
}
