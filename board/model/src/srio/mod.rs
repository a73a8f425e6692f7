//! The Serial RapidIO peripheral: its control registers.
//!
//! [`lsu`] issues requests, [`network`] carries them from [`port`] to port, and [`switch`] and
//! [`endpoint`] are the external devices.
//! [`keystone_rio`] is the kernel driver that shares the peripheral with k2mpi.

mod doorbell;
mod endpoint;
mod history;
mod keystone_rio;
mod lsu;
mod network;
mod port;
mod switch;

use std::ops::Range;

use zerocopy::FromZeros;

pub use self::endpoint::{ENDPOINT_CHANNELS, Endpoint, Streams};
pub use self::history::{History, TableChange};
pub use self::keystone_rio::DeviceTreeNode;
pub use self::lsu::LSUS;
use self::lsu::{LSU_SETUP0, Lsu};
pub use self::network::Transport;
use self::port::Port;
pub use self::switch::Switch;
use crate::bits::{Access, bit, element, field};
use crate::fault::{Checked, read_only, unknown_register, violation};
use crate::link::NodePort;
use crate::machine::Machine;
use crate::serdes::Phy;

const PCR: u32 = 0x0004;
const PER_SET_CNTL: u32 = 0x0014;
const PER_SET_CNTL1: u32 = 0x0018;
const GBL_EN: u32 = 0x0024;
const GBL_EN_STAT: u32 = 0x0028;
const BLK_EN: u32 = 0x002C;
const BLK_EN_STAT: u32 = 0x0030;
const PF_16B_CNTL: u32 = 0x00E0;
const PF_8B_CNTL: u32 = 0x00E4;
const DOORBELL_ICSR: u32 = 0x0180;
const LSU0_ICSR: u32 = 0x01C0;
const LSU1_ICSR: u32 = 0x01D0;
const LSU_REGISTERS: Range<u32> = 0x0D00..0x0E00;
/// Maintenance offset 0.
const CONFIGURATION: u32 = 0xB000;
const SWITCH_PORT_INFO: u32 = 0xB014;
const BASE_ID: u32 = 0xB060;
const HOST_LOCK: u32 = 0xB068;
const SP_LT_CTL: u32 = 0xB120;
const SP_RT_CTL: u32 = 0xB124;
const SP_GEN_CTL: u32 = 0xB13C;
const PORT_REGISTERS: Range<u32> = 0xB140..0xB1C0;
const ERR_DET: u32 = 0xC008;
const ERR_EN: u32 = 0xC00C;
const SP_RATE_EN: u32 = 0xC044;
const PLM_SP_INT_ENABLE: u32 = 0x1_B094;
const PLM_SP_ALL_INT_EN: u32 = 0x1_B0A0;
const PLM_SP_PATH_CTL: u32 = 0x1_B0B0;
const PLM_SP_DISCOVERY_TIMER: u32 = 0x1_B0B4;
const PLM_SP_SILENCE_TIMER: u32 = 0x1_B0B8;
const PLM_SP_VMIN_EXP: u32 = 0x1_B0BC;
const PLM_SP_LONG_CS_TX1: u32 = 0x1_B0E0;
const TLM_SP_CONTROL: u32 = 0x1_B380;
const TLM_SP_STATUS: u32 = 0x1_B390;
const BRR_CTL: u32 = 0x1_B3A0;
const EM_PW_ENABLE: u32 = 0x1_B924;
const EM_DEV_PW_EN: u32 = 0x1_B934;
const PRESCALAR_SRV_CLK: u32 = 0x1_BD30;
const LOCAL_ERR_EN: u32 = 0x1_BD4C;
const END: u32 = 0x1_C000;

/// Runs of registers that merely hold a value: the first, their number, stride and reset value.
const PLAIN: [(u32, u32, u32, u32); 38] = [
    (PCR, 1, 4, 1),
    (PER_SET_CNTL, 1, 4, 0x0005_3800),
    (PER_SET_CNTL1, 1, 4, 0),
    (GBL_EN, 1, 4, 1),
    (BLK_EN, 10, 8, 1),
    (PF_16B_CNTL, 8, 8, 0xFFFF_FFFF),
    (PF_8B_CNTL, 8, 8, 0x0003_FFFF),
    // Interrupt routing and pacing.
    (0x0200, 4, 0xC, 0),
    (0x0204, 4, 0xC, 0),
    (0x0264, 1, 4, 0),
    (0x0310, 1, 4, 0),
    // Identity, then the other capability registers.
    (CONFIGURATION, 1, 4, 0xB981_0030),
    (0xB004, 3, 4, 0),
    (0xB010, 1, 4, 0x2000_0199),
    (0xB018, 2, 4, 0),
    (BASE_ID, 1, 4, 0x00FF_FFFF),
    (HOST_LOCK, 1, 4, 0xFFFF),
    // The component tag.
    (0xB06C, 1, 4, 0),
    (SP_LT_CTL, 2, 4, 0xFFFF_FF00),
    (SP_GEN_CTL, 1, 4, 0),
    (ERR_DET, 2, 4, 0),
    (SP_RATE_EN, 4, 0x40, 0),
    (PLM_SP_INT_ENABLE, 4, 0x80, 0),
    (PLM_SP_ALL_INT_EN, 4, 0x80, 0),
    (PLM_SP_PATH_CTL, 1, 4, 0),
    (PLM_SP_DISCOVERY_TIMER, 4, 0x80, 0),
    (PLM_SP_SILENCE_TIMER, 4, 0x80, 0),
    (PLM_SP_VMIN_EXP, 4, 0x80, 0),
    (TLM_SP_CONTROL, 4, 0x80, 0x9000),
    (TLM_SP_STATUS, 4, 0x80, 0),
    (BRR_CTL, 4, 0x10, 0x0500_0000),
    (BRR_CTL + 0x080, 4, 0x10, 0x0500_0000),
    (BRR_CTL + 0x100, 4, 0x10, 0x0500_0000),
    (BRR_CTL + 0x180, 4, 0x10, 0x0500_0000),
    (EM_PW_ENABLE, 1, 4, 0),
    (EM_DEV_PW_EN, 1, 4, 0),
    (PRESCALAR_SRV_CLK, 1, 4, 0),
    (LOCAL_ERR_EN, 1, 4, 0),
];

/// The width of each port, for each path mode. A port's first lane has its own number.
const PATH_MODES: [[usize; 4]; 5] =
    [[1, 1, 1, 1], [2, 0, 1, 1], [1, 1, 2, 0], [2, 0, 2, 0], [4, 0, 0, 0]];

/// The peripheral's blocks that can be switched off; the ports follow.
#[derive(Clone, Copy)]
enum SubBlock {
    Lsu = 1,
    Inbound = 2,
    FirstPort = 5,
}

#[derive(FromZeros)]
#[repr(C)]
pub struct Srio {
    /// GBL_EN_STAT, which lags the enables.
    enabled: u32,
    is_powered_up: bool,
    /// The next LSU command is to time out.
    pub fails_next: bool,
    ports: [Port; 4],
    lsu_setup: u32,
    lsu_status: [u32; 6],
    pub lsus: [Lsu; LSUS],
    /// By offset.
    plain: [u32; END as usize / 4],
}

impl Srio {
    pub fn reset(&mut self) {
        self.ports.zero();
        self.lsus.zero();
        self.lsu_status.zero();
        self.lsu_setup = 0;
        *self.register_mut(LSU_SETUP0) = 0;
        for (first, count, stride, value) in PLAIN {
            (0..count).for_each(|n| *self.register_mut(first + n * stride) = value);
        }
        // The patterns of the base routing registers, then the interrupt latches.
        (0..4 * 8).for_each(|n| *self.register_mut(BRR_CTL + 4 + 0x10 * n) = 0);
        (0..6).for_each(|n| *self.register_mut(DOORBELL_ICSR + 0x10 * n) = 0);
        self.is_powered_up = true;
        self.settle();
    }

    fn register(&self, offset: u32) -> u32 {
        self.plain[offset as usize / 4]
    }

    fn register_mut(&mut self, offset: u32) -> &mut u32 {
        &mut self.plain[offset as usize / 4]
    }

    fn wanted_enables(&self) -> u32 {
        let blocks = (0..10).map(|block| (self.register(BLK_EN + 8 * block) & 1) << (1 + block));
        if bit(self.register(GBL_EN), 0) { 1 | blocks.sum::<u32>() } else { 0 }
    }

    pub fn is_settling(&self) -> bool {
        self.is_powered_up && self.enabled != self.wanted_enables()
    }

    pub fn settle(&mut self) {
        if !self.is_powered_up {
            return;
        }
        self.enabled = self.wanted_enables();
        if !self.is_enabled(SubBlock::Lsu, 0) {
            self.lsus.zero();
            self.lsu_status.zero();
        }
    }

    fn is_enabled(&self, block: SubBlock, instance: usize) -> bool {
        bit(self.enabled, 1 + block as u32 + instance as u32)
    }

    fn is_booted(&self) -> bool {
        bit(self.register(PER_SET_CNTL), 24)
    }

    /// PEREN.
    fn logical_layer_is_on(&self) -> bool {
        bit(self.register(PCR), 2)
    }

    fn lanes(&self, port: usize) -> Range<usize> {
        port..port + PATH_MODES[field(self.register(PLM_SP_PATH_CTL), 2, 0) as usize][port]
    }

    pub fn port_of_lane(&self, lane: usize) -> usize {
        (0..4).find(|&port| self.lanes(port).contains(&lane)).expect("every mode uses all lanes")
    }

    /// Serves the registers that depend on nothing outside the peripheral.
    fn access(&mut self, offset: u32, access: Access) -> Checked<u32> {
        if let Some(block) = element(offset, BLK_EN_STAT, 10, 8) {
            return read_only(access, self.enabled >> (1 + block) & 1);
        }
        // Doorbells, then LSUs, then errors: each has a latch, and 8 bytes on a way to clear it.
        if element(offset, DOORBELL_ICSR, 7, 0x10).is_some() {
            return read_only(access, self.register(offset));
        }
        if let (Some(_), Access::Write(bits)) =
            (element(offset, DOORBELL_ICSR + 8, 7, 0x10), access)
        {
            *self.register_mut(offset - 8) &= !bits;
            return Ok(0);
        }
        let offset = element(offset, PLM_SP_PATH_CTL, 4, 0x80).map_or(offset, |_| PLM_SP_PATH_CTL);
        match (offset, access) {
            (GBL_EN_STAT, _) => return read_only(access, self.enabled),
            (PLM_SP_PATH_CTL, Access::Write(value)) if field(value, 2, 0) > 4 => {
                violation!("there is no path mode {}", field(value, 2, 0));
            }
            (PER_SET_CNTL1, Access::Write(value)) if field(value, 7, 4) != 0 => {
                violation!("the model has no loopback");
            }
            (CONFIGURATION..0xB020, Access::Write(_)) if self.is_booted() => {
                violation!("capability registers are read-only once BOOT_COMPLETE is set");
            }
            (HOST_LOCK, Access::Write(id)) => return Ok(claim(self.register_mut(HOST_LOCK), id)),
            _ => {}
        }
        let is_plain = |at| PLAIN.iter().any(|run| element(at, run.0, run.1, run.2).is_some());
        let is_pattern = offset > BRR_CTL && offset % 0x10 == 4 && is_plain(offset - 4);
        if !is_plain(offset) && !is_pattern {
            return unknown_register();
        }
        Ok(access.plain(self.register_mut(offset)))
    }
}

/// Writes a host lock: the first ID written holds it, until that ID is written again.
fn claim(lock: &mut u32, id: u32) -> u32 {
    match *lock {
        0xFFFF => *lock = id & 0xFFFF,
        holder if holder == id & 0xFFFF => *lock = 0xFFFF,
        _ => {}
    }
    *lock
}

impl Machine<'_> {
    pub fn srio_access(&mut self, node: usize, offset: u32, access: Access) -> Checked<u32> {
        self.nodes[node].psc.require(Phy::Srio)?;
        if LSU_REGISTERS.contains(&offset) {
            return self.lsu_access(node, offset, access);
        }
        self.srio_register(NodePort { node, port: 0 }, offset, access)
    }

    /// An access by the node itself, or by a maintenance packet that came in by `ingress`.
    fn srio_register(&mut self, ingress: NodePort, offset: u32, access: Access) -> Checked<u32> {
        let (node, is_table) = (ingress.node, element(offset, PF_16B_CNTL, 16, 4).is_some());
        let before = if is_table { self.nodes[node].srio.register(offset) } else { 0 };
        let value = if PORT_REGISTERS.contains(&offset) {
            self.srio_port(node, offset - PORT_REGISTERS.start, access)?
        } else if let Some(port) = element(offset, PLM_SP_LONG_CS_TX1, 4, 0x80) {
            self.send_symbol(node, port, access)?
        } else if offset == SWITCH_PORT_INFO {
            read_only(access, 4 << 8 | ingress.port as u32)?
        } else {
            self.nodes[node].srio.access(offset, access)?
        };
        if is_table && self.nodes[node].srio.register(offset) != before {
            self.record_node_table(node);
        }
        if access != Access::Read {
            self.control_changed(node);
        }
        Ok(value)
    }
}
