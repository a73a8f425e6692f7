//! The load/store units, which turn commands into packets.
//!
//! A unit queues four commands and runs them in order. A hardware lock lets several processes
//! share one. After a failure the unit halts until it is restarted.

use arbitrary_int::{u2, u4, u20};
use k2mpi_bus::{Block, Bus, BusAddress};

use crate::registers::*;
use crate::{IdSize, Srio};

/// The number of units.
pub const LSUS: u8 = 8;

/// The most that one command moves.
pub const MAX_BYTES: u32 = 1 << 20;

/// The privilege ID of the A15s.
const PRIVILEGE: u4 = u4::new(8);

/// A device, and the way to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// Its ID.
    pub id: u16,
    /// The size of the fabric's IDs.
    pub size: IdSize,
    /// The local port.
    pub port: u8,
}

/// What a command does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// NWRITE. It is posted: success means sent, not delivered.
    Write,
    /// Reads a configuration register of the device after `hops` switches.
    MaintenanceRead {
        /// The switches to pass through.
        hops: u8,
    },
    /// Writes one.
    MaintenanceWrite {
        /// The switches to pass through.
        hops: u8,
    },
}

/// One command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    /// What to do.
    pub operation: Operation,
    /// To whom.
    pub to: Destination,
    /// The bus address there, or the offset of a configuration register.
    pub remote: u32,
    /// The buffer here.
    pub local: BusAddress,
    /// From 1 to [`MAX_BYTES`].
    pub bytes: u32,
}

/// Where a command's result will appear, until four more have been submitted to its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    result: u8,
    context: bool,
}

/// Why a command was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Completion code 1.
    #[error("an SRIO request timed out")]
    TimedOut,
    /// Code 2.
    #[error("flow control held an SRIO request back")]
    FlowControl,
    /// Code 3.
    #[error("an SRIO request was answered with an error")]
    ErrorResponse,
    /// Code 4.
    #[error("the LSU refused a malformed command")]
    Malformed,
    /// Code 5.
    #[error("the LSU could not reach its local buffer")]
    LocalFault,
    /// Code 6.
    #[error("an SRIO request was told to retry")]
    Retry,
    /// Code 7.
    #[error("an LSU command was killed")]
    Killed,
}

/// One unit.
pub struct Lsu<'a, B> {
    peripheral: Block<'a, B>,
    block: Block<'a, B>,
    first_result: u8,
}

impl<'a, B: Bus> Srio<'a, B> {
    /// Unit `index`, below [`LSUS`].
    pub fn lsu(&self, index: u8) -> Lsu<'a, B> {
        Lsu {
            peripheral: self.0,
            block: self.0.part(lsu(index)),
            first_result: FIRST_RESULT[usize::from(index)],
        }
    }
}

impl<'a, B: Bus> Lsu<'a, B> {
    /// Queues a command, unless the unit is full or another process is writing to it. What the
    /// command reads must have been cleaned from the caches.
    pub fn submit(&self, command: &Command) -> Option<Ticket> {
        debug_assert!((1..=MAX_BYTES).contains(&command.bytes));
        let (kind, hops) = match command.operation {
            Operation::Write => (0x54, 0),
            Operation::MaintenanceRead { hops } => (0x80, hops),
            Operation::MaintenanceWrite { hops } => (0x81, hops),
        };
        // A failure may halt the unit only if it asks for an interrupt, and it must halt it, or
        // another process's commands could overwrite the result unseen.
        let addressing = Addressing::ZERO
            .with_interrupt(true)
            .with_quiet_on_success(true)
            .with_destination(command.to.id)
            .with_wide_id(command.to.size == IdSize::Wide)
            .with_port(u2::new(command.to.port));

        // The CPU's stores to the buffer come before the command.
        self.bus().barrier();
        // One read both tests and takes the lock; a second would find it taken.
        let lock = Some(self.block.read(LOCK)).filter(|lock| !lock.busy() && !lock.full())?;
        self.block.write(REMOTE_HIGH, 0);
        self.block.write(REMOTE_LOW, command.remote);
        self.block.write(LOCAL, command.local.0);
        self.block.write(COUNT, Count::ZERO.with_bytes(u20::new(command.bytes % MAX_BYTES)));
        self.block.write(ADDRESSING, addressing);
        self.block.write(PACKET, Packet::ZERO.with_kind(kind).with_hop_count(hops));
        Some(Ticket { result: self.first_result + lock.slot().value(), context: lock.context() })
    }

    /// How a command ended, if it has. After a failure, [restart](Self::restart) the unit.
    pub fn result(&self, ticket: Ticket) -> Option<Result<(), Failure>> {
        let results = self.peripheral.read(lsu_stat(ticket.result));
        let index = usize::from(ticket.result % 8);
        (results.context(index) == ticket.context).then(|| match results.code(index).value() {
            0 => Ok(()),
            1 => Err(Failure::TimedOut),
            2 => Err(Failure::FlowControl),
            3 => Err(Failure::ErrorResponse),
            4 => Err(Failure::Malformed),
            5 => Err(Failure::LocalFault),
            6 => Err(Failure::Retry),
            _ => Err(Failure::Killed),
        })
    }

    /// Lets a halted unit go on with the command after the one that failed.
    pub fn restart(&self) {
        self.block.write(CONTROL, LsuControl::ZERO.with_privilege(PRIVILEGE).with_restart(true));
    }

    /// Frees the lock of a process that died holding it.
    pub fn break_lock(&self) {
        self.block.write(CONTROL, LsuControl::ZERO.with_privilege(PRIVILEGE).with_drop_lock(true));
    }

    pub(crate) fn bus(&self) -> &'a B {
        self.block.bus()
    }
}
