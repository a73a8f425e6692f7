//! The state in which a core is handed to a program, and the control registers that show it.

use crate::access::Cp15Access;
use crate::frame::Frame;

/// The CRn of SCTLR, ACTLR, CPACR and NSACR.
pub const CONTROL_REGISTERS: u32 = 1;

/// QEMU's generic timer counts at this rate, whatever CNTFRQ says.
const QEMU_TIMER_HZ: u32 = 62_500_000;

const ACTLR_SMP: u32 = 1 << 6;
const NSACR_VFP: u32 = 3 << 10;

/// A mode of the non-secure world.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// PL0.
    User,
    /// PL1.
    Supervisor,
    /// PL2, which is the shim's mode too. The guest has no devices until it has left it.
    Hyp,
}

/// The settings of a core that only secure code can change, and so a program cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handover {
    /// The mode of the program's first instruction.
    pub mode: Mode,
    /// CNTFRQ.
    pub timer_hz: u32,
    /// NSACR's bits 10 and 11.
    pub has_vfp: bool,
    /// ACTLR's bit 6.
    pub is_smp: bool,
}

impl Handover {
    /// As the ROM starts U-Boot, which changes none of it.
    pub const FROM_ROM: Self =
        Self { mode: Mode::Supervisor, timer_hz: 0, has_vfp: false, is_smp: false };

    /// Once TI's boot monitor has been installed.
    pub const FROM_MONITOR: Self =
        Self { mode: Mode::Supervisor, timer_hz: QEMU_TIMER_HZ, has_vfp: true, is_smp: true };

    /// Carries out an access to a control register. QEMU's core has no secure world to deny
    /// anything, so they all trap.
    pub(crate) fn emulate(self, access: Cp15Access, frame: &mut Frame) -> Option<()> {
        let if_set = |condition: bool, bits: u32| if condition { bits } else { 0 };
        let (sctlr, cpacr) = (frame.sctlr, frame.cpacr);
        let register = frame.register(access.register)?;
        match (access.crm, access.opc2, access.is_read) {
            (0, 0, true) => *register = sctlr,
            (0, 0, false) => frame.sctlr = *register,
            (0, 1, true) => *register = if_set(self.is_smp, ACTLR_SMP),
            // The non-secure world's writes to ACTLR are ignored.
            (0, 1, false) => {}
            (0, 2, true) => *register = cpacr,
            (0, 2, false) => frame.cpacr = if_set(self.has_vfp, *register),
            (1, 2, true) => *register = if_set(self.has_vfp, NSACR_VFP),
            _ => return None,
        }
        Some(())
    }
}
