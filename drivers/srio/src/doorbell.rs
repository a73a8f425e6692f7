//! Doorbells, by which one node interrupts another. A doorbell sets a latch, and has no payload.

use k2mpi_bus::{Bus, Register};

use crate::Srio;

/// Of the four registers of 16 latches, the last is used. Other software starts at the first.
const REGISTER: u8 = 3;
const LATCHES: u8 = 16;

/// Write 1 to clear.
const DOORBELL_ICCR: Register = Register::nth(0x0188, 0x10, REGISTER);
/// A nibble for each latch, which names its interrupt.
const DOORBELL_ICRR: [Register; 2] =
    [Register::nth(0x0200, 0xC, REGISTER), Register::nth(0x0204, 0xC, REGISTER)];
const INTERRUPT_CTL: Register = Register::at(0x0264);
const INTDST_RATE_DIS: Register = Register::at(0x0310);

/// INTDST2, which is SPI 154. `keystone_rio` has the two before it.
const INTERRUPT: u32 = 2;

/// The info field of a doorbell that wakes a node's ranks. Any `choice` gives one of the latches.
///
/// Nobody owns a latch. All the node's ranks wake and look at their memory, whoever has rung.
pub const fn wake_info(choice: u8) -> u16 {
    (REGISTER as u16) << 5 | (choice % LATCHES) as u16
}

impl<B: Bus> Srio<'_, B> {
    /// Makes the doorbells of [`Operation::WriteAndRing`](crate::Operation) interrupt this node.
    pub fn route_doorbells(&self) {
        DOORBELL_ICRR.into_iter().for_each(|routes| self.0.ensure(routes, 0x1111_1111 * INTERRUPT));
        // These choose the general interrupts over the dedicated ones, and turn their pacing off.
        self.0.ensure(INTERRUPT_CTL, 1);
        self.0.ensure(INTDST_RATE_DIS, 0xFFFF);
    }

    /// Clears their latches, so that the next doorbell interrupts again.
    pub fn clear_doorbells(&self) {
        self.0.write(DOORBELL_ICCR, (1 << LATCHES) - 1);
    }
}
