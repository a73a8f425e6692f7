//! A stand-in for `keystone_rio`, the SRIO driver in TI's kernels, with no `pkt-forward` property.
//!
//! It starts the peripheral as the node boots, and later recovers any port whose error interrupts
//! it. The values are those of the 3.x driver on an m800, and otherwise of version 1.4.

use zerocopy::FromZeros;

use super::lsu::{LSU_SETUP0, LSU_SETUP1};
use super::port::{
    ACKID_STAT, CTL, CTL2, ERR_STAT, INPUT_STOPPED, LM_REQ, LM_RESP, OUTPUT_STOPPED,
};
use super::{
    BLK_EN, CONFIGURATION, EM_DEV_PW_EN, EM_PW_ENABLE, ERR_EN, LOCAL_ERR_EN, PATH_MODES, PCR,
    PER_SET_CNTL, PLM_SP_ALL_INT_EN, PLM_SP_INT_ENABLE, PLM_SP_LONG_CS_TX1, PLM_SP_PATH_CTL,
    PORT_REGISTERS, PRESCALAR_SRV_CLK, SP_GEN_CTL, SP_LT_CTL, SP_RATE_EN, SP_RT_CTL,
    TLM_SP_CONTROL, Transport,
};
use crate::Generation;
use crate::bits::{Access, bit, field};
use crate::fault::Checked;
use crate::flow::{Request, RequestHeader};
use crate::link::Attachment;
use crate::machine::Machine;
use crate::serdes::Phy;

/// For each `baudrate`: the rate in Mbaud, and the SerDes's lane control word.
const RATES: [(u16, u32); 4] =
    [(1250, 0xF8C0_F8F0), (2500, 0xF4C0_F4F0), (3125, 0xF4C0_F4F0), (5000, 0xF0C0_F0F0)];

/// The driver's node in a device tree. With no ports, the driver is absent.
#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
pub struct DeviceTreeNode {
    ports: u8,
    path_mode: u8,
    baudrate: u8,
}

impl DeviceTreeNode {
    /// TI's own: port 0, with four lanes at 5 Gbaud.
    pub const STOCK: Self = Self { ports: 1, path_mode: 4, baudrate: 3 };

    /// One that lists the cabled ports. As the driver does, it takes an unknown rate for 5 Gbaud.
    pub fn for_cables(attachments: [Attachment; 4], lanes: u8, megabaud: u16) -> Self {
        let path_mode = match lanes {
            4 => 4,
            2 => 3,
            _ => 0,
        };
        let is_cabled =
            |&port: &usize| attachments[port].side().is_some() && PATH_MODES[path_mode][port] != 0;
        Self {
            ports: (0..4).filter(is_cabled).map(|port| 1 << port).sum(),
            path_mode: path_mode as u8,
            baudrate: RATES.iter().position(|&(rate, _)| rate == megabaud).unwrap_or(3) as u8,
        }
    }

    fn ports(self) -> impl Iterator<Item = usize> {
        (0..4).filter(move |&port| bit(self.ports.into(), port as u32))
    }
}

fn port_register(port: usize, offset: u32) -> u32 {
    PORT_REGISTERS.start + 0x20 * port as u32 + offset
}

impl Machine<'_> {
    /// Starts the peripheral of a node that has just been powered on.
    pub fn probe_keystone_rio(&mut self, node: usize) {
        let tree = self.nodes[node].linux.rapidio;
        if tree.ports != 0 {
            self.start_controller(node, tree).expect("the registers exist and have power");
        }
    }

    fn start_controller(&mut self, node: usize, tree: DeviceTreeNode) -> Checked {
        // The clock framework turns on power domain 4 and module 11.
        for (register, value) in [(0x310, 1), (0xA2C, 3), (0x120, 1 << 4)] {
            self.psc_access(node, register, Access::Write(value))?;
        }
        self.settle_power(node);

        // Only the listed ports' lanes are started.
        let lane_control = Access::Write(RATES[usize::from(tree.baudrate)].1);
        let lanes = |port| port..port + PATH_MODES[usize::from(tree.path_mode)][port];
        for lane in tree.ports().flat_map(lanes) {
            self.serdes_access(node, Phy::Srio, 0x1FE0 + 4 * lane as u32, lane_control)?;
        }
        self.serdes_access(node, Phy::Srio, 0x1FF4, Access::Write(0xE000_0000))?;
        self.write_registers(node, &[(BLK_EN + 8, 0)])?;
        self.settle_power(node);

        let settings: &[_] = match self.arenas.generation {
            Generation::M800 => {
                &[(LSU_SETUP0, 0x0019_0019), (PER_SET_CNTL, 0x0005_3800), (SP_RT_CTL, 0x000F_FF00)]
            }
            _ => &[
                (LSU_SETUP0, 0),
                (LSU_SETUP1, 1),
                (PER_SET_CNTL, 0x0009_C000),
                (SP_RT_CTL, 0x0100_0000),
                (ERR_EN, 0x8300_0000),
                (LOCAL_ERR_EN, 0x0440_0000),
                (EM_PW_ENABLE, 0x1000_0100),
                (EM_DEV_PW_EN, 1),
            ],
        };
        self.write_registers(node, settings)?;
        let booted = self.nodes[node].srio.register(PER_SET_CNTL) | 1 << 24;
        for port in 0..4 {
            let rate = 1 << (24 - 2 * tree.baudrate);
            let disabled = [(port_register(port, CTL2), rate), (port_register(port, CTL), 1 << 23)];
            self.write_registers(node, &disabled)?;
        }
        let general = [
            (PRESCALAR_SRV_CLK, 0x1F),
            (SP_GEN_CTL, 0xC000_0000),
            (SP_LT_CTL, 0x000F_FF00),
            (BLK_EN + 8, 1),
            (PCR, 5),
            (PER_SET_CNTL, booted),
        ];
        self.write_registers(node, &general)?;
        for port in tree.ports() {
            let block = 0x80 * port as u32;
            let enabled = [
                (PLM_SP_PATH_CTL + block, tree.path_mode.into()),
                (SP_RATE_EN + block / 2, !0),
                (PLM_SP_INT_ENABLE + block, !0),
                (PLM_SP_ALL_INT_EN + block, 1),
                (TLM_SP_CONTROL + block, 0x0010_9000),
                (port_register(port, CTL), 0x0060_0000),
            ];
            self.write_registers(node, &enabled)?;
        }
        self.settle_power(node);
        Ok(())
    }

    fn write_registers(&mut self, node: usize, writes: &[(u32, u32)]) -> Checked {
        writes.iter().try_for_each(|&(offset, value)| {
            self.srio_access(node, offset, Access::Write(value)).map(drop)
        })
    }

    /// A port whose error is interrupting the kernel. A port whose link is down waits until it is
    /// up.
    pub fn interrupting_port(&self, node: usize) -> Option<usize> {
        let srio = &self.nodes[node].srio;
        self.nodes[node].linux.rapidio.ports().find(|&port| {
            let is_set = |register| srio.register(register + 0x80 * port as u32) != 0;
            srio.ports[port].has_new_error()
                && is_set(PLM_SP_INT_ENABLE)
                && is_set(PLM_SP_ALL_INT_EN)
                && self.partner(node, port).is_some()
        })
    }

    /// The driver's handler for a port's error.
    pub fn handle_port_interrupt(&mut self, node: usize) {
        if let Some(port) = self.interrupting_port(node) {
            self.recover_port(node, port).expect("a port with a link has power");
        }
    }

    /// Restarts a port, and leaves no trace at this end of what stopped it.
    fn recover_port(&mut self, node: usize, port: usize) -> Checked {
        let read = |machine: &mut Self, offset| {
            machine.srio_access(node, port_register(port, offset), Access::Read)
        };
        let acknowledge = [(port_register(port, ERR_STAT), 0x0712_0214)];
        let errors = read(self, ERR_STAT)?;
        if errors & OUTPUT_STOPPED != 0 {
            self.write_registers(node, &[(PLM_SP_LONG_CS_TX1 + 0x80 * port as u32, 0x2003_F044)])?;
            let outbound = field(read(self, LM_RESP)?, 10, 5);
            let inbound = field(read(self, ACKID_STAT)?, 29, 24);
            let own_ids = [(port_register(port, ACKID_STAT), inbound << 24 | outbound)];
            self.write_registers(node, &own_ids)?;
            self.write_registers(node, &acknowledge)?;
            // This write is itself a packet, so the partner must expect the ackID after it.
            let partner_ids = (outbound + 1) << 24 | inbound << 8 | inbound;
            self.write_partner(node, port, ACKID_STAT, partner_ids);
        }
        if errors & INPUT_STOPPED != 0 {
            self.write_partner(node, port, LM_REQ, 4);
        }
        self.write_registers(node, &acknowledge)
    }

    /// Sends a maintenance write to the port at the far end. The driver only logs a failure.
    fn write_partner(&mut self, node: usize, port: usize, offset: u32, value: u32) {
        let Some(far) = self.partner(node, port) else { return };
        let source = self.nodes[node].srio.own_id(false);
        let header = RequestHeader {
            is_streaming: false,
            address: port_register(far.port(), offset) - CONFIGURATION,
            transport: Transport { destination: 0xFF, source, priority: 0, has_wide_ids: false },
            port: port as u8,
            ..RequestHeader::new_zeroed()
        };
        _ = self.srio_maintenance(Request { node, header }, 0, Access::Write(value));
    }
}
