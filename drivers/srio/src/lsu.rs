//! The load/store units, which turn commands into packets.
//!
//! A unit runs its commands in order. It has 1 to 9 slots for them, as whoever started the
//! peripheral chose, and a hardware lock that lets several processes share it.
//!
//! After a failure the unit halts, but only until a time-out, which TI's kernels leave at 0. So the
//! only lasting record of a failure is its slot's result, which the slot's next command overwrites.

use arbitrary_int::{u2, u4, u20};
use k2mpi_bus::{Block, Bus, BusAddress, Trusted};

use crate::registers::*;
use crate::{IdSize, Srio, doorbell};

/// The number of units.
pub const LSUS: u8 = 8;

/// The most that one command moves.
pub const MAX_BYTES: u32 = 1 << 20;

/// No slot has a number as high as this.
pub const SLOT_NUMBERS: usize = 16;

/// The bit of a [`Ticket`] that tells one pass through the slots from the next.
const CONTEXT: u8 = 1 << 4;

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
    /// NWRITE_R. Success means that the device has answered every packet.
    AnsweredWrite,
    /// SWRITE, which is posted and has a shorter header. Both addresses and the length must be
    /// multiples of 8.
    StreamingWrite,
    /// A doorbell alone. It has no buffer, so the command's addresses and length are 0.
    Doorbell {
        /// What it says to the device.
        info: u16,
    },
    /// NWRITE, and then a doorbell. [`Failure::Retry`] means only that the device had yet to take an
    /// earlier doorbell.
    WriteAndRing {
        /// Chooses among the latches, to make that rarer. Any number will do.
        latch: u8,
    },
    /// NREAD.
    Read,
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

/// Where a command's result will appear, until the next command in its slot has run.
/// It is the low byte of the unit's lock register, which names a slot and a pass through the slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u8);

impl Ticket {
    /// The number of its slot.
    #[inline(always)]
    pub fn slot(self) -> usize {
        self.lock().slot().value().into()
    }

    #[inline(always)]
    fn lock(self) -> Lock {
        Lock::new_with_raw_value(self.0.into())
    }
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
    index: u8,
    first_result: u8,
}

/// A unit's next slot. Its holder has the unit's lock, which only submitting a command frees.
#[must_use]
pub struct Slot<'a, B> {
    lsu: &'a Lsu<'a, B>,
    ticket: Ticket,
}

impl<'a, B: Bus> Srio<'a, B> {
    /// Unit `index`, below [`LSUS`].
    #[inline(always)]
    pub fn lsu(&self, index: u8) -> Lsu<'a, B> {
        Lsu {
            peripheral: self.0,
            block: self.0.part(lsu(index)),
            index,
            first_result: first_result(index),
        }
    }
}

impl<B: Bus> Slot<'_, B> {
    /// The ticket that its command will have.
    #[inline(always)]
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// Whether the last command in it failed, whoever sent that. This is the last chance to know.
    #[inline(always)]
    pub fn holds_failure(&self) -> bool {
        self.lsu.slot_result(self.ticket) & CODE != 0
    }

    /// Whether that failure is [`Failure::Retry`].
    #[inline(always)]
    pub fn holds_retry(&self) -> bool {
        (self.lsu.slot_result(self.ticket) & CODE) >> 1 == 6
    }

    /// Queues a command. What it reads must have been cleaned from the caches.
    #[inline(always)]
    pub fn submit(self, command: Trusted<&Command>) -> Ticket {
        self.fill(*command)
    }

    #[inline(always)]
    pub(crate) fn fill(self, command: &Command) -> Ticket {
        let has_data = !matches!(command.operation, Operation::Doorbell { .. });
        debug_assert!(command.bytes <= MAX_BYTES && (command.bytes != 0) == has_data);
        debug_assert!(command.to.port < crate::PORTS);
        let (kind, hops) = match command.operation {
            Operation::Write | Operation::WriteAndRing { .. } => (0x54, 0),
            Operation::AnsweredWrite => (0x55, 0),
            Operation::StreamingWrite => (0x60, 0),
            Operation::Doorbell { .. } => (0xA0, 0),
            Operation::Read => (0x24, 0),
            Operation::MaintenanceRead { hops } => (0x80, hops),
            Operation::MaintenanceWrite { hops } => (0x81, hops),
        };
        let doorbell = match command.operation {
            Operation::WriteAndRing { latch } => Some(doorbell::wake_info(latch)),
            Operation::Doorbell { info } => Some(info),
            _ => None,
        };
        let count = Count::ZERO.with_bytes(u20::new(command.bytes % MAX_BYTES));
        let packet = Packet::ZERO.with_kind(kind).with_hop_count(hops);
        // It asks for no interrupt, which TI's kernel driver would take for a failure of its own.
        let addressing = Addressing::ZERO
            .with_destination(command.to.id)
            .with_wide_id(command.to.size == IdSize::Wide)
            .with_port(u2::extract_u8(command.to.port, 0));

        // The CPU's stores to the buffer come before the command.
        self.lsu.bus().barrier();
        self.lsu.block.write_run([
            REMOTE_HIGH.holding(0),
            REMOTE_LOW.holding(command.remote),
            LOCAL.holding(command.local.0),
            COUNT.holding(count.with_rings(has_data && doorbell.is_some())),
            ADDRESSING.holding(addressing),
            PACKET.holding(packet.with_doorbell(doorbell.unwrap_or(0))),
        ]);
        self.ticket
    }
}

impl<'a, B: Bus> Lsu<'a, B> {
    /// Takes the next slot, unless the unit is full or another process is writing to it.
    #[inline(always)]
    pub fn next_slot(&self) -> Option<Slot<'_, B>> {
        // One read both tests and takes the lock; a second would find it taken.
        let lock = Some(self.block.read(LOCK)).filter(|lock| !lock.busy() && !lock.full())?;
        Some(Slot { lsu: self, ticket: Ticket(lock.raw_value() as u8) })
    }

    /// Queues a command in the next slot, whatever result that overwrites. So this is for a unit
    /// whose other users, if any, do not need their results.
    pub fn submit(&self, command: Trusted<&Command>) -> Option<Ticket> {
        Some(self.next_slot()?.submit(command))
    }

    /// How a command ended, if it has. After a failure, [restart](Self::restart) the unit.
    pub fn result(&self, ticket: Ticket) -> Option<Result<(), Failure>> {
        let result = self.slot_result(ticket);
        ((result & 1 != 0) == ticket.lock().context()).then_some(match (result & CODE) >> 1 {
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

    /// The latest result in a ticket's slot, in the low four bits.
    #[inline(always)]
    fn slot_result(&self, ticket: Ticket) -> u32 {
        let result = self.first_result + ticket.slot() as u8;
        self.peripheral.read(lsu_stat(result)) >> (4 * (result % 8))
    }

    /// Lets a halted unit go on with the command after the one that failed, without its time-out.
    pub fn restart(&self) {
        self.block.write(CONTROL, LsuControl::ZERO.with_privilege(PRIVILEGE).with_restart(true));
    }

    /// The ticket of the last command that anyone queued, unless the unit is full or locked.
    pub fn last_ticket(&self) -> Option<Ticket> {
        let next = self.next_slot()?.ticket;
        self.drop_lock();
        // Read back, the register has the number of each unit's slots.
        let last = (self.peripheral.read(LSU_SETUP0) >> (4 * self.index)).wrapping_sub(1) & 0xF;
        let context = next.0 & CONTEXT;
        Some(Ticket(match next.slot() {
            0 => (context ^ CONTEXT) | last as u8,
            slot => context | (slot as u8 - 1),
        }))
    }

    /// Drops every command that waits, and frees the lock in case a process died holding it. So the
    /// unit must have no other user.
    pub fn flush(&self) {
        self.block.write(CONTROL, LsuControl::ZERO.with_privilege(PRIVILEGE).with_flush(true));
        self.drop_lock();
    }

    fn drop_lock(&self) {
        self.block.write(CONTROL, LsuControl::ZERO.with_privilege(PRIVILEGE).with_drop_lock(true));
    }

    pub(crate) fn bus(&self) -> &'a B {
        self.block.bus()
    }
}
