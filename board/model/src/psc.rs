//! The power and sleep controller, for the three modules that the fabric uses and the DSPs'.

use zerocopy::FromZeros;

use crate::bits::{Access, bit, element, field};
use crate::fault::{Checked, read_only, unknown_register, violation};
use crate::machine::Machine;
use crate::serdes::Phy;

const PTCMD: u32 = 0x120;
const PTSTAT: u32 = 0x128;
const PDSTAT: u32 = 0x200;
const PDCTL: u32 = 0x300;
const MDCFG: u32 = 0x600;
const MDSTAT: u32 = 0x800;
const MDCTL: u32 = 0xA00;

const IN_RESET: u32 = 0;
const ENABLED: u32 = 3;
const IN_TRANSITION: u32 = 0x20;
/// MDSTAT: the local and module resets are released and done.
const RESETS_DONE: u32 = 0xF00;

/// The power domain and the LPSC of each peripheral, by [`Phy`], and then of each DSP.
#[rustfmt::skip]
const MODULES: [(u32, u32); 11] = [
    (5, 12), (28, 49), (4, 11),
    (8, 15), (9, 16), (10, 17), (11, 18), (12, 19), (13, 20), (14, 21), (15, 22),
];
const FIRST_DSP: usize = 3;
/// In MDCTL and MDSTAT of a DSP: its core is not in reset.
const CORE_RUNS: u32 = 0x100;

#[derive(FromZeros)]
#[repr(C)]
struct Module {
    domain_control: u32,
    control: u32,
    state: u32,
    domain_is_on: bool,
    in_transition: bool,
}

#[derive(FromZeros)]
#[repr(C)]
pub struct Psc {
    modules: [Module; MODULES.len()],
}

impl Psc {
    /// Whether the peripheral behind `phy` has power and a clock.
    pub fn is_on(&self, phy: Phy) -> bool {
        self.modules[phy as usize].state == ENABLED
    }

    pub fn require(&self, phy: Phy) -> Checked {
        if !self.is_on(phy) {
            violation!("the block is not powered (LPSC {})", MODULES[phy as usize].1);
        }
        Ok(())
    }

    pub fn powers_dsp(&self, core: usize) -> bool {
        self.modules[FIRST_DSP + core].state == ENABLED
    }

    pub fn runs_dsp(&self, core: usize) -> bool {
        self.powers_dsp(core) && self.modules[FIRST_DSP + core].control & CORE_RUNS != 0
    }

    pub fn hold_dsp(&mut self, core: usize) {
        self.modules[FIRST_DSP + core].control &= !CORE_RUNS;
    }

    pub fn is_settling(&self) -> bool {
        self.modules.iter().any(|module| module.in_transition)
    }

    fn start_transitions(&mut self, mut domains: u32) -> Checked {
        for (module, (domain, _)) in self.modules.iter_mut().zip(MODULES) {
            if bit(domains, domain) {
                if module.in_transition {
                    violation!("PTSTAT shows that domain {domain} is still in transition");
                }
                module.in_transition = true;
                domains &= !(1 << domain);
            }
        }
        if domains != 0 {
            violation!("domain {} holds no part of the fabric", domains.trailing_zeros());
        }
        Ok(())
    }

    fn transitions(&self) -> u32 {
        let domains = self.modules.iter().zip(MODULES);
        domains.map(|(module, (domain, _))| u32::from(module.in_transition) << domain).sum()
    }

    fn module_access(&mut self, offset: u32, access: Access) -> Checked<u32> {
        for (module, (domain, lpsc)) in self.modules.iter_mut().zip(MODULES) {
            let is = |first, index: u32| element(offset, first, 64, 4) == Some(index as usize);
            if is(PDSTAT, domain) {
                return read_only(access, module.domain_is_on.into());
            } else if is(PDCTL, domain) {
                return Ok(access.plain(&mut module.domain_control));
            } else if is(MDCFG, lpsc) {
                return read_only(access, domain << 16);
            } else if is(MDSTAT, lpsc) {
                let is_dsp = MODULES[FIRST_DSP..].contains(&(domain, lpsc));
                let held = if is_dsp { !module.control & CORE_RUNS } else { 0 };
                return read_only(access, module.status() & !held);
            } else if is(MDCTL, lpsc) {
                return Ok(access.plain(&mut module.control));
            }
        }
        unknown_register()
    }
}

impl Module {
    fn status(&self) -> u32 {
        match self.state {
            _ if self.in_transition => IN_TRANSITION,
            IN_RESET => IN_RESET,
            state => state | RESETS_DONE,
        }
    }
}

impl Machine<'_> {
    pub fn psc_access(&mut self, node: usize, offset: u32, access: Access) -> Checked<u32> {
        let psc = &mut self.nodes[node].psc;
        match (offset, access) {
            (PTCMD, Access::Write(domains)) => {
                let started = psc.start_transitions(domains);
                self.control_changed(node);
                started.map(|()| 0)
            }
            (PTCMD, Access::Read) => Ok(0),
            (PTSTAT, _) => read_only(access, psc.transitions()),
            _ => {
                let value = psc.module_access(offset, access);
                self.follow_dsp_resets(node);
                value
            }
        }
    }

    pub fn finish_power_transitions(&mut self, position: usize) {
        let (node, mut has_lost_table) = (&mut self.nodes[position], false);
        for (index, module) in node.psc.modules.iter_mut().enumerate() {
            if !module.in_transition {
                continue;
            }
            if let Some(phy) = Phy::ALL.get(index).filter(|_| module.state == IN_RESET) {
                match phy.hyperlink_port() {
                    Some(port) => node.hyperlink[port].reset(),
                    None => {
                        node.srio.reset();
                        has_lost_table = true;
                    }
                }
            }
            module.domain_is_on = bit(module.domain_control, 0);
            module.state = if module.domain_is_on { field(module.control, 4, 0) } else { IN_RESET };
            module.in_transition = false;
        }
        if has_lost_table {
            self.record_node_table(position);
        }
    }
}
