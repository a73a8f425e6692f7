//! Interrupt packets, by which one end gets the other's attention. One event and one vector serve.

use k2mpi_bus::{Bus, Register};

use crate::Hyperlink;
use crate::registers::CTL;

/// Write 1 to clear.
const INT_CLR: Register = Register::at(0x10);
/// Writing 0 fires the interrupt again if a vector is still pending.
const INT_SET: Register = Register::at(0x14);
const SW_INT: Register = Register::at(0x18);
const INT_CTL_IDX: Register = Register::at(0x60);
const INT_CTL_VAL: Register = Register::at(0x64);
const INT_PTR_IDX: Register = Register::at(0x68);
const INT_PTR_VAL: Register = Register::at(0x6C);

const EVENT: u32 = 0;
const SOFTWARE_MAY_RAISE: u32 = 1 << 27;

/// The offset of a port's register, and the word to write there, which do what
/// [`Hyperlink::interrupt`] does. This is for a node that reaches the register through a window.
pub const INTERRUPT_COMMAND: (u32, u32) = (SW_INT.offset(), EVENT);

impl<B: Bus> Hyperlink<'_, B> {
    /// Lets this end interrupt the other, and be interrupted by it.
    pub(crate) fn allow_interrupts(&self) {
        self.0.write(INT_CTL_IDX, EVENT);
        self.0.ensure(INT_CTL_VAL, SOFTWARE_MAY_RAISE);
        // TI's sources differ on whether this pointer is used. Its own offset suits both readings.
        self.0.write(INT_PTR_IDX, 0);
        self.0.ensure(INT_PTR_VAL, INT_SET.offset());
        self.0.modify(CTL, |control| {
            control.with_interrupt_locally(false).with_take_interrupts(true)
        });
    }

    /// Interrupts the far end. The link must be up.
    pub fn interrupt(&self) {
        self.0.write(SW_INT, EVENT);
    }

    /// Whether the far end has interrupted since the last call.
    pub fn take_interrupt(&self) -> bool {
        let pending = self.0.read(INT_CLR);
        self.0.write(INT_CLR, pending);
        self.0.write(INT_SET, 0);
        pending != 0
    }
}
