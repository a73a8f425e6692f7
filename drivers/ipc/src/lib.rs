//! How an A15 gets the attention of a DSP core.
//!
//! [`Ipc`] drives the device-state registers: each core's boot address, and its interrupt with 28
//! source flags. [`QueueManager`] drives the Multicore Navigator's hardware queues. Neither waits
//! for earlier writes to memory, so data goes first, then a barrier, then the signal.
//!
//! Offsets are from TI's CSL and IPC package and from Linux's device trees.

#![no_std]
#![forbid(unsafe_code)]

mod queue;

use k2mpi_bus::{Block, Bus, Register, Trusted};
pub use queue::{DESCRIPTOR_BYTES, DESCRIPTORS, QueueManager, Region};

const KICK: [(Register, u32); 2] =
    [(Register::at(0x38), 0x83E7_0B13), (Register::at(0x3C), 0x95A4_F1E0)];

const fn boot_address(core: u8) -> Register {
    Register::nth(0x40, 4, core)
}

/// Writing 1 sets a flag, or in bit 0 raises the interrupt.
const fn ipcgr(core: u8) -> Register {
    Register::nth(0x240, 4, core)
}

/// Writing 1 clears a flag.
const fn ipcar(core: u8) -> Register {
    Register::nth(0x280, 4, core)
}

const FIRST_FLAG: u32 = 4;
const RAISE: u32 = 1;

/// The device-state registers.
pub struct Ipc<'a, B: ?Sized>(Block<'a, B>);

impl<'a, B: Bus + ?Sized> Ipc<'a, B> {
    /// The driver of those `registers`.
    pub fn new(registers: Block<'a, B>) -> Self {
        Self(registers)
    }

    /// Lets the other writes take effect. Nothing locks again: U-Boot and Linux count on that.
    pub fn unlock(&self) {
        KICK.into_iter().for_each(|(register, key)| self.0.write(register, key));
    }

    /// Says where a core starts when its reset is released: at a multiple of 1 KiB.
    pub fn set_entry(&self, core: u8, entry: Trusted<u32>) {
        self.0.write(boot_address(core), *entry);
    }

    /// Sets some of a core's flags, and interrupts it. Flags do not count, so signals may merge.
    pub fn raise(&self, core: u8, flags: u32) {
        self.0.write(ipcgr(core), flags << FIRST_FLAG | RAISE);
    }

    /// Clears all of a core's flags.
    pub fn clear(&self, core: u8) {
        self.0.write(ipcar(core), u32::MAX << FIRST_FLAG);
    }
}
