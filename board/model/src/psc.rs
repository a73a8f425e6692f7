//! The power and sleep controller, for the three modules that the fabric uses.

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

/// The power domain and the LPSC of each peripheral, by [`Phy`].
const MODULES: [(u32, u32); 3] = [(5, 12), (28, 49), (4, 11)];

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
    modules: [Module; 3],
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
                return read_only(access, module.status());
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
            _ => psc.module_access(offset, access),
        }
    }

    pub fn finish_power_transitions(&mut self, node: usize) {
        let node = &mut self.nodes[node];
        for (module, phy) in node.psc.modules.iter_mut().zip(Phy::ALL) {
            if !module.in_transition {
                continue;
            }
            if module.state == IN_RESET {
                match phy.hyperlink_port() {
                    Some(port) => node.hyperlink[port].reset(),
                    None => node.srio.reset(),
                }
            }
            module.domain_is_on = bit(module.domain_control, 0);
            module.state = if module.domain_is_on { field(module.control, 4, 0) } else { IN_RESET };
            module.in_transition = false;
        }
    }
}
