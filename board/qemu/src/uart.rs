//! The transmitting half of the K2H's UART: a 16550 with its registers four bytes apart.

use std::io::Write;

use crate::access::AccessError;

const DATA: u32 = 0x00;
const INTERRUPT_ENABLE: u32 = 0x04;
const INTERRUPT_IDENTITY: u32 = 0x08;
const LINE_CONTROL: u32 = 0x0C;
const MODEM_CONTROL: u32 = 0x10;
const LINE_STATUS: u32 = 0x14;
const MODEM_STATUS: u32 = 0x18;
const SCRATCH: u32 = 0x1C;
const POWER: u32 = 0x30;

const EIGHT_BITS: u32 = 0x03;
const DIVISOR_ACCESS: u32 = 0x80;
const TRANSMITTER_ON: u32 = 0x4000;
const TRANSMITTER_EMPTY: u32 = 0x60;
const WHEN_EMPTY: u32 = 0x02;
const NO_INTERRUPT: u32 = 0x01;
const FIFOS_ON: u32 = 0xC0;

/// 115,200 baud, from the 200 MHz of a 1.2 GHz part.
const DIVISOR: [u32; 2] = [109, 0];

/// The destination of the bytes that a UART sends.
pub type UartOutput = Box<dyn Write + Send>;

pub struct Uart {
    output: UartOutput,
    divisor: [u32; 2],
    /// The other registers that only hold a value, by offset.
    registers: [u32; POWER as usize / 4 + 1],
}

impl Uart {
    pub fn in_reset(output: UartOutput) -> Self {
        Self { output, divisor: [0; 2], registers: [0; _] }
    }

    /// As U-Boot leaves its console.
    pub fn as_console(output: UartOutput) -> Self {
        let mut uart = Self { divisor: DIVISOR, ..Self::in_reset(output) };
        (*uart.register(LINE_CONTROL), *uart.register(POWER)) = (EIGHT_BITS, 0x6001);
        uart
    }

    fn register(&mut self, offset: u32) -> &mut u32 {
        &mut self.registers[offset as usize / 4]
    }

    pub fn read(&mut self, offset: u32) -> Result<u32, AccessError> {
        if let Some(&mut value) = self.setting(offset) {
            return Ok(value);
        }
        match offset {
            DATA | MODEM_STATUS => Ok(0),
            INTERRUPT_IDENTITY if *self.register(INTERRUPT_ENABLE) & WHEN_EMPTY != 0 => {
                Ok(FIFOS_ON | WHEN_EMPTY)
            }
            INTERRUPT_IDENTITY => Ok(FIFOS_ON | NO_INTERRUPT),
            LINE_STATUS => Ok(TRANSMITTER_EMPTY),
            _ => Err(unknown(offset)),
        }
    }

    pub fn write(&mut self, offset: u32, value: u32) -> Result<(), AccessError> {
        match (self.setting(offset), offset) {
            (Some(setting), _) => *setting = value,
            (None, DATA) => return self.send(value as u8),
            // The FIFO control register. Bytes leave at once, so there is nothing to control.
            (None, INTERRUPT_IDENTITY) => {}
            (None, _) => return Err(unknown(offset)),
        }
        Ok(())
    }

    /// The register at `offset`, if it just holds what was written.
    fn setting(&mut self, offset: u32) -> Option<&mut u32> {
        match (offset, *self.register(LINE_CONTROL) & DIVISOR_ACCESS != 0) {
            (DATA, true) => Some(&mut self.divisor[0]),
            (INTERRUPT_ENABLE, true) => Some(&mut self.divisor[1]),
            (INTERRUPT_ENABLE | LINE_CONTROL | MODEM_CONTROL | SCRATCH | POWER, _) => {
                Some(self.register(offset))
            }
            _ => None,
        }
    }

    fn send(&mut self, byte: u8) -> Result<(), AccessError> {
        if *self.register(POWER) & TRANSMITTER_ON == 0 || self.divisor == [0; 2] {
            return Err(AccessError::Fault("a UART is sending before it has been set up".into()));
        }
        // A UART cannot tell whether anybody listens.
        let _ = self.output.write_all(&[byte]);
        Ok(())
    }
}

fn unknown(offset: u32) -> AccessError {
    AccessError::Fault(format!("a UART has no such register at offset {offset:#X}"))
}
