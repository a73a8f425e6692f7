//! The GIC-400. Addresses are those of Linux's `keystone.dtsi`.
//!
//! Interrupts 0 to 15 are software-generated (SGIs), and 16 to 31 are a core's private ones (PPIs).
//! Each core has its own registers for those. The rest are shared (SPIs), and go to one core each.

use core::ptr;

use k2mpi_bus::{Block, BusAddress, Register};

use crate::Soc;

/// PPI 11.
pub const VIRTUAL_TIMER: u32 = 27;

const FIRST_PRIVATE: u32 = 16;
pub const FIRST_SHARED: u32 = 32;

/// The most interrupts that a GIC-400 has.
pub const MAX_INTERRUPTS: u32 = 512;

const DISTRIBUTOR: BusAddress = BusAddress(0x0256_1000);
const CPU_INTERFACE: BusAddress = BusAddress(0x0256_2000);

/// The first register of both.
const CONTROL: Register = Register::at(0);

// The distributor's registers.
const TYPE: Register = Register::at(0x004);
const SOFTWARE_INTERRUPT: Register = Register::at(0xF00);

// Its arrays of a bit for each interrupt, of a byte, and of two bits.
const SET_ENABLE: u32 = 0x100;
const CLEAR_ENABLE: u32 = 0x180;
const SET_PENDING: u32 = 0x200;
const CLEAR_PENDING: u32 = 0x280;
const PRIORITY: u32 = 0x400;
const TARGETS: u32 = 0x800;
const CONFIGURATION: u32 = 0xC00;

// The CPU interface's registers.
const PRIORITY_MASK: Register = Register::at(0x04);
const ACKNOWLEDGE: Register = Register::at(0x0C);
const END_OF_INTERRUPT: Register = Register::at(0x10);

/// The priority of all interrupts but the timer's, which has 0, the highest.
const PROGRAM_PRIORITY: u8 = 0x80;

/// Sends an SGI to the core that writes it.
const TO_SELF: u32 = 2 << 24;

/// Sets up what the cores share. Shared interrupts come here until claimed.
pub fn start() {
    for number in FIRST_SHARED..count() {
        reset(number);
        set_byte(TARGETS, number, this_core());
    }
    distributor().write(CONTROL, 1);
}

/// Sets up the registers that each core has to itself.
pub fn start_core() {
    (0..FIRST_SHARED).for_each(reset);
    set_byte(PRIORITY, VIRTUAL_TIMER, 0);
    enable(VIRTUAL_TIMER);
    cpu_interface().write(PRIORITY_MASK, 0xFF);
    cpu_interface().write(CONTROL, 1);
}

fn reset(number: u32) {
    disable(number);
    set_bit(CLEAR_PENDING, number);
    set_byte(PRIORITY, number, PROGRAM_PRIORITY);
}

/// From now on, only the timer's interrupt reaches this core.
pub fn mask_program() {
    cpu_interface().write(PRIORITY_MASK, PROGRAM_PRIORITY.into());
}

/// How many interrupts there are.
pub fn count() -> u32 {
    (((distributor().read(TYPE) & 0x1F) + 1) * 32).min(MAX_INTERRUPTS)
}

pub fn enable(number: u32) {
    set_bit(SET_ENABLE, number);
}

/// An SGI cannot be disabled.
pub fn disable(number: u32) {
    set_bit(CLEAR_ENABLE, number);
}

/// Whether a shared interrupt is enabled, and goes to another core.
pub fn is_taken(number: u32) -> bool {
    let is_enabled = distributor().read(word(SET_ENABLE, number / 32)) >> (number % 32) & 1 != 0;
    is_enabled && byte(TARGETS, number) != this_core()
}

/// Has a disabled shared interrupt come to this core, at a rising edge or else while its line is high.
/// Other interrupts share one of the registers, so two cores must not do this at once.
pub fn route_here(number: u32, is_edge: bool) {
    let bit = 2 << (number % 16 * 2);
    let configure = |all: u32| if is_edge { all | bit } else { all & !bit };
    distributor().modify(word(CONFIGURATION, number / 16), configure);
    set_byte(TARGETS, number, this_core());
}

/// Makes an interrupt pending. One that is not shared comes to this core.
pub fn raise(number: u32) {
    match number {
        ..FIRST_PRIVATE => distributor().write(SOFTWARE_INTERRUPT, TO_SELF | number),
        _ => set_bit(SET_PENDING, number),
    }
}

/// Takes the most urgent interrupt, if one is still pending. It is ended at once, so that it can wake
/// a handler that never returns.
pub fn acknowledge() -> Option<u32> {
    // For an SGI, the upper bits name the core that sent it.
    let taken = cpu_interface().read(ACKNOWLEDGE);
    let number = Some(taken & 0x3FF).filter(|&number| number < MAX_INTERRUPTS)?;
    cpu_interface().write(END_OF_INTERRUPT, taken);
    Some(number)
}

/// This core's bit, which the targets of any private interrupt read as.
fn this_core() -> u8 {
    byte(TARGETS, 0)
}

fn word(array: u32, index: u32) -> Register {
    Register::at(array + 4 * index)
}

/// Writes 1 to an interrupt's bit. The zeros change nothing.
fn set_bit(array: u32, number: u32) {
    distributor().write(word(array, number / 32), 1 << (number % 32));
}

fn byte(array: u32, number: u32) -> u8 {
    distributor().read(word(array, number / 4)).to_le_bytes()[number as usize % 4]
}

fn set_byte(array: u32, number: u32, value: u8) {
    let byte = ptr::with_exposed_provenance_mut::<u8>((DISTRIBUTOR.0 + array + number) as usize);
    // SAFETY: the GIC is mapped at its bus address, and these arrays take single bytes.
    unsafe { byte.write_volatile(value) };
}

fn distributor() -> Block<'static, Soc> {
    // SAFETY: that is the GIC, which moves no data.
    unsafe { Block::new(&Soc, DISTRIBUTOR) }
}

fn cpu_interface() -> Block<'static, Soc> {
    // SAFETY: as for the distributor.
    unsafe { Block::new(&Soc, CPU_INTERFACE) }
}
