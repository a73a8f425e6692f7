//! The GIC-400, which passes on one interrupt: the timer's. Addresses are those of Linux's
//! `keystone.dtsi`.

use k2mpi_bus::{Block, BusAddress, Register};

use crate::Soc;

const DISTRIBUTOR: BusAddress = BusAddress(0x0256_1000);
const CPU_INTERFACE: BusAddress = BusAddress(0x0256_2000);

/// The first register of both.
const CONTROL: Register = Register::at(0);
const SET_ENABLE: Register = Register::at(0x100);
const PRIORITY_MASK: Register = Register::at(0x04);
const ACKNOWLEDGE: Register = Register::at(0x0C);
const END_OF_INTERRUPT: Register = Register::at(0x10);

/// PPI 11.
const VIRTUAL_TIMER: u32 = 27;

const fn clear_enable(word: u8) -> Register {
    Register::nth(0x180, 4, word)
}

/// Sets up what the cores share.
pub fn start() {
    let distributor = registers()[0];
    (1..16).for_each(|word| distributor.write(clear_enable(word), u32::MAX));
    distributor.write(CONTROL, 1);
}

/// Sets up the registers that each core has to itself.
pub fn start_core() {
    let [distributor, cpu] = registers();
    distributor.write(clear_enable(0), u32::MAX);
    distributor.write(SET_ENABLE, 1 << VIRTUAL_TIMER);
    cpu.write(PRIORITY_MASK, 0xFF);
    cpu.write(CONTROL, 1);
}

/// Takes the interrupt and ends it at once, so that it can wake a handler that never returns.
pub fn acknowledge() {
    let cpu = registers()[1];
    let interrupt = cpu.read(ACKNOWLEDGE);
    if interrupt == VIRTUAL_TIMER {
        cpu.write(END_OF_INTERRUPT, interrupt);
    }
}

/// The distributor's, and the CPU interface's.
fn registers() -> [Block<'static, Soc>; 2] {
    // SAFETY: that is the GIC, which moves no data.
    [DISTRIBUTOR, CPU_INTERFACE].map(|base| unsafe { Block::new(&Soc, base) })
}
