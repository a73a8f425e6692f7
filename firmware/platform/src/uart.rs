//! The two UARTs: 16550s with their registers four bytes apart (Linux's `keystone.dtsi`).

use k2mpi_bus::{Block, BusAddress, Register};

use crate::Soc;

const DATA: Register = Register::at(0x00);
const DIVISOR: [Register; 2] = [Register::at(0x00), Register::at(0x04)];
const LINE_CONTROL: Register = Register::at(0x0C);
const LINE_STATUS: Register = Register::at(0x14);
const POWER: Register = Register::at(0x30);

const DIVISOR_ACCESS: u32 = 0x80;
const HAS_ROOM: u32 = 0x20;
const IS_IDLE: u32 = 0x40;

/// Takes the transmitter and the receiver out of reset.
const POWER_ON: u32 = 0x6001;

/// A character takes 87 µs, and a poll at least a few nanoseconds. The limit keeps a dead UART from
/// hanging the node.
const MAX_POLLS: u32 = 100_000;

#[derive(Clone, Copy)]
pub struct Uart(pub BusAddress);

impl Uart {
    /// U-Boot's console, which it has set up.
    pub const CONSOLE: Self = Self(BusAddress(0x0253_0C00));
    pub const SECOND: Self = Self(BusAddress(0x0253_1000));

    /// Sets it up at the rate of `other`, which saves knowing the board's clock.
    pub fn start_like(self, other: Self) {
        other.wait_for(IS_IDLE);
        let (this, other) = (self.registers(), other.registers());
        let format = other.read(LINE_CONTROL);
        for uart in [this, other] {
            uart.write(LINE_CONTROL, format | DIVISOR_ACCESS);
        }
        for half in DIVISOR {
            this.write(half, other.read(half));
        }
        for uart in [this, other] {
            uart.write(LINE_CONTROL, format);
        }
        this.write(POWER, POWER_ON);
    }

    pub fn write(self, bytes: &[u8]) {
        for &byte in bytes {
            self.wait_for(HAS_ROOM);
            self.registers().write(DATA, byte.into());
        }
    }

    fn wait_for(self, state: u32) {
        (0..MAX_POLLS).find(|_| self.registers().read(LINE_STATUS) & state != 0);
    }

    fn registers(self) -> Block<'static, Soc> {
        // SAFETY: that is a UART, which is given no DMA.
        unsafe { Block::new(&Soc, self.0) }
    }
}
