//! A stand-in for TI's boot monitor, as far as it powers cores on.
//!
//! It follows TI's Boot Monitor User's Guide, Linux's `mach-keystone/platsmp.c` and `smc.S`, and the
//! `psci` node of `keystone.dtsi`.

use k2mpi_model::Generation;

use crate::Handover;

/// The Cortex-A15s of a K2H.
pub const CORES: usize = 4;

// The commands in r0. Both have the core's number in r1, and its entry point in r2.
const POWER_ON: u32 = 0;
const PSCI_CPU_ON: u32 = 0x8400_0003;

// PSCI's errors. Of TI's own command, it is only known that a failure is not 0.
const NOT_SUPPORTED: i32 = -1;
const INVALID_PARAMETERS: i32 = -2;
const ALREADY_ON: i32 = -4;

/// An installed boot monitor.
#[derive(Clone, Debug)]
pub struct Monitor {
    /// The state in which it starts a core.
    pub handover: Handover,
    commands: &'static [u32],
    is_on: [bool; CORES],
}

impl Monitor {
    pub fn new(generation: Generation, handover: Handover) -> Self {
        // Linux no longer uses TI's command, so a monitor for it might lack that.
        let commands: &[u32] = match generation {
            Generation::M800 => &[POWER_ON],
            Generation::Sdk => &[POWER_ON, PSCI_CPU_ON],
            Generation::Mainline => &[PSCI_CPU_ON],
        };
        Self { handover, commands, is_on: std::array::from_fn(|core| core == 0) }
    }

    /// Takes a request to start `core`, or gives the error to answer.
    pub fn power_on(&mut self, command: u32, core: u32) -> Result<(), i32> {
        if !self.commands.contains(&command) {
            return Err(NOT_SUPPORTED);
        }
        let is_on = self.is_on.get_mut(core as usize).ok_or(INVALID_PARAMETERS)?;
        if std::mem::replace(is_on, true) { Err(ALREADY_ON) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_further_core_starts_once_by_a_command_that_the_monitor_has() {
        let mut monitor = Monitor::new(Generation::M800, Handover::FROM_MONITOR);
        let calls = [(PSCI_CPU_ON, 1), (POWER_ON, 1), (POWER_ON, 1), (POWER_ON, 0), (POWER_ON, 4)];
        assert_eq!(
            calls.map(|(command, core)| monitor.power_on(command, core)),
            [Err(NOT_SUPPORTED), Ok(()), Err(ALREADY_ON), Err(ALREADY_ON), Err(INVALID_PARAMETERS)]
        );
    }
}
