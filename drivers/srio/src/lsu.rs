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

/// Where a command's result will appear, until its unit has run four more.
/// It is the low byte of the unit's lock register, which names a slot and a pass through the slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u8);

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
    index: u8,
}

impl<'a, B: Bus> Srio<'a, B> {
    /// Unit `index`, below [`LSUS`].
    #[inline(always)]
    pub fn lsu(&self, index: u8) -> Lsu<'a, B> {
        Lsu { peripheral: self.0, block: self.0.part(lsu(index)), index }
    }
}

impl<'a, B: Bus> Lsu<'a, B> {
    /// Queues a command, unless the unit is full or another process is writing to it. What the
    /// command reads must have been cleaned from the caches.
    #[inline(always)]
    pub fn submit(&self, command: &Command) -> Option<Ticket> {
        debug_assert!((1..=MAX_BYTES).contains(&command.bytes) && command.to.port < crate::PORTS);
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
            .with_port(u2::extract_u8(command.to.port, 0));

        // The CPU's stores to the buffer come before the command.
        self.bus().barrier();
        // One read both tests and takes the lock; a second would find it taken.
        let lock = Some(self.block.read(LOCK)).filter(|lock| !lock.busy() && !lock.full())?;
        self.block.write_run([
            REMOTE_HIGH.holding(0),
            REMOTE_LOW.holding(command.remote),
            LOCAL.holding(command.local.0),
            COUNT.holding(Count::ZERO.with_bytes(u20::new(command.bytes % MAX_BYTES))),
            ADDRESSING.holding(addressing),
            PACKET.holding(Packet::ZERO.with_kind(kind).with_hop_count(hops)),
        ]);
        Some(Ticket(lock.raw_value() as u8))
    }

    /// How a command ended, if it has. After a failure, [restart](Self::restart) the unit.
    pub fn result(&self, ticket: Ticket) -> Option<Result<(), Failure>> {
        let lock = Lock::new_with_raw_value(ticket.0.into());
        let result = FIRST_RESULT[usize::from(self.index)] + lock.slot().value();
        let results = self.peripheral.read(lsu_stat(result));
        let index = usize::from(result % 8);
        (results.context(index) == lock.context()).then(|| match results.code(index).value() {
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
