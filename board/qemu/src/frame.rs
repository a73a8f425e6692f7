//! The guest's state at a trap, as the shim lays it out.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::handover::{Handover, Mode};
use crate::translation::Translation;

// The program status register.
const MODE: u32 = 0x1F;
const USER: u32 = 0x10;
const SUPERVISOR: u32 = 0x13;
const ABORT: u32 = 0x17;
const HYP: u32 = 0x1A;
const SYSTEM: u32 = 0x1F;
const THUMB: u32 = 1 << 5;
const MASK_FIQ: u32 = 1 << 6;
const MASK_IRQ: u32 = 1 << 7;
const MASK_ABORTS: u32 = 1 << 8;
const IF_THEN: u32 = 0x0600_FC00;

// The Hyp configuration register.
const STAGE_2: u32 = 1 << 0;
const ROUTE_ABORTS: u32 = 1 << 5;
const VIRTUAL_ABORT: u32 = 1 << 8;
const TRAP_SMC: u32 = 1 << 19;

// The system control register.
const MMU: u32 = 1 << 0;
const DATA_CACHE: u32 = 1 << 2;
/// Alignment checks, branch prediction and the instruction cache are on. The other two are off.
const AS_U_BOOT_LEAVES_IT: u32 = 0x00C5_187A;

/// The shim restores the fields up to `cntfrq`. Those from there to `translation` describe the trap.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Frame {
    pub r: [u32; 13],
    lr_usr: u32,
    lr_svc: u32,
    lr_abt: u32,
    cpsr: u32,
    pub pc: u32,
    hcr: u32,
    hstr: u32,
    pub sctlr: u32,
    pub cpacr: u32,
    cntfrq: u32,
    /// HSR.
    pub syndrome: u32,
    /// HDFAR.
    pub virtual_address: u32,
    /// HPFAR.
    physical_page: u32,
    translation: Translation,
    /// The number of the core, which the shim leaves alone.
    pub core: u32,
    /// Unless it is 0, the shim powers this core on before it resumes.
    pub powers_on: u32,
}

impl Frame {
    /// The state in which U-Boot calls a program, which may return to `link`.
    pub fn entering(pc: u32, arguments: [u32; 3], link: u32, handover: Handover) -> Self {
        let mode = match handover.mode {
            Mode::User => USER,
            Mode::Supervisor => SUPERVISOR,
            Mode::Hyp => HYP,
        };
        let mut frame = Self {
            pc,
            lr_usr: link,
            lr_svc: link,
            cpsr: mode | MASK_FIQ | MASK_IRQ | MASK_ABORTS,
            hcr: STAGE_2 | ROUTE_ABORTS | TRAP_SMC,
            sctlr: AS_U_BOOT_LEAVES_IT,
            cntfrq: handover.timer_hz,
            ..Self::new_zeroed()
        };
        frame.r[..3].copy_from_slice(&arguments);
        frame
    }

    /// From now on, traps the guest's accesses to the CP15 registers whose CRn is `group`.
    pub fn trap_cp15(&mut self, group: u32) {
        self.hstr |= 1 << group;
    }

    /// How the guest translates addresses, if its MMU is on.
    pub fn translation(&self) -> Option<&Translation> {
        (self.sctlr & MMU != 0).then_some(&self.translation)
    }

    pub fn has_data_cache(&self) -> bool {
        self.sctlr & (MMU | DATA_CACHE) == MMU | DATA_CACHE
    }

    /// The physical address that the guest tried to reach.
    pub fn physical_address(&self) -> u64 {
        (u64::from(self.physical_page >> 4) << 12) | u64::from(self.virtual_address & 0xFFF)
    }

    pub fn is_thumb(&self) -> bool {
        self.cpsr & THUMB != 0
    }

    /// A register of the guest's current mode, if it is one that compilers keep data in.
    pub fn register(&mut self, number: u32) -> Option<&mut u32> {
        match (number, self.cpsr & MODE) {
            (14, USER | SYSTEM) => Some(&mut self.lr_usr),
            (14, SUPERVISOR) => Some(&mut self.lr_svc),
            (14, ABORT) => Some(&mut self.lr_abt),
            _ => self.r.get_mut(number as usize),
        }
    }

    /// Goes on to the next instruction.
    pub fn skip(&mut self, instruction_bytes: u32) {
        self.pc = self.pc.wrapping_add(instruction_bytes);
        let state = (self.cpsr >> 8 & 0xFC) | (self.cpsr >> 25 & 3);
        let next = if state & 7 == 0 { 0 } else { (state & 0xE0) | (state << 1 & 0x1F) };
        self.cpsr = (self.cpsr & !IF_THEN) | (next & 0xFC) << 8 | (next & 3) << 25;
    }

    /// Makes an asynchronous abort pending, as after a load or store that got a bus error.
    pub fn abort_later(&mut self) {
        self.hcr |= VIRTUAL_ABORT;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_walks_through_an_if_then_block() {
        // `itte ne`: two instructions if not equal (condition 1), then one if equal (0).
        let mut frame = Frame { cpsr: USER | THUMB | 0x18 << 8 | 2 << 25, ..Frame::new_zeroed() };
        let conditions = [2, 4].map(|bytes| {
            frame.skip(bytes);
            frame.cpsr >> 12 & 0xF
        });
        assert_eq!(conditions, [1, 0]);
        assert_ne!(frame.cpsr & IF_THEN, 0);
        frame.skip(2);
        assert_eq!((frame.pc, frame.cpsr), (8, USER | THUMB));
    }

    #[test]
    fn each_mode_has_its_own_link_register() {
        let mut frame = Frame { lr_usr: 1, lr_svc: 2, ..Frame::new_zeroed() };
        for (mode, expected) in [(USER, Some(1)), (SUPERVISOR, Some(2)), (0x12, None)] {
            frame.cpsr = mode;
            assert_eq!(frame.register(14).copied(), expected);
        }
    }
}
