//! The transmitting half of the K2H's UART: a 16550 with its registers four bytes apart.

use std::io::Write;

use crate::access::Refusal;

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

/// Where the bytes go that a UART sends.
pub type Cable = Box<dyn Write + Send>;

pub struct Uart {
    cable: Cable,
    divisor: [u32; 2],
    interrupt_enable: u32,
    line_control: u32,
    modem_control: u32,
    scratch: u32,
    power: u32,
}

impl Uart {
    pub fn in_reset(cable: Cable) -> Self {
        let [interrupt_enable, line_control, modem_control, scratch, power] = [0; 5];
        Self {
            cable,
            divisor: [0; 2],
            interrupt_enable,
            line_control,
            modem_control,
            scratch,
            power,
        }
    }

    /// As U-Boot leaves its console.
    pub fn as_console(cable: Cable) -> Self {
        Self { divisor: DIVISOR, line_control: EIGHT_BITS, power: 0x6001, ..Self::in_reset(cable) }
    }

    pub fn read(&mut self, offset: u32) -> Result<u32, Refusal> {
        if let Some(&mut value) = self.setting(offset) {
            return Ok(value);
        }
        match offset {
            DATA | MODEM_STATUS => Ok(0),
            INTERRUPT_IDENTITY if self.interrupt_enable & WHEN_EMPTY != 0 => {
                Ok(FIFOS_ON | WHEN_EMPTY)
            }
            INTERRUPT_IDENTITY => Ok(FIFOS_ON | NO_INTERRUPT),
            LINE_STATUS => Ok(TRANSMITTER_EMPTY),
            _ => Err(unknown(offset)),
        }
    }

    pub fn write(&mut self, offset: u32, value: u32) -> Result<(), Refusal> {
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
        match (offset, self.line_control & DIVISOR_ACCESS != 0) {
            (DATA, true) => Some(&mut self.divisor[0]),
            (INTERRUPT_ENABLE, true) => Some(&mut self.divisor[1]),
            (INTERRUPT_ENABLE, false) => Some(&mut self.interrupt_enable),
            (LINE_CONTROL, _) => Some(&mut self.line_control),
            (MODEM_CONTROL, _) => Some(&mut self.modem_control),
            (SCRATCH, _) => Some(&mut self.scratch),
            (POWER, _) => Some(&mut self.power),
            _ => None,
        }
    }

    fn send(&mut self, byte: u8) -> Result<(), Refusal> {
        if self.power & TRANSMITTER_ON == 0 || self.divisor == [0; 2] {
            return Err(Refusal::Fault("a UART is sending before it has been set up".into()));
        }
        // A UART cannot tell whether anybody listens.
        let _ = self.cable.write_all(&[byte]);
        Ok(())
    }
}

fn unknown(offset: u32) -> Refusal {
    Refusal::Fault(format!("a UART has no such register at offset {offset:#X}"))
}
