//! An external switch, with the registers that the RapidIO standard gives every switch (parts 1, 3
//! and 6). It starts with its ports enabled and no routes.

use zerocopy::FromZeros;

use super::claim;
use super::network::{Packet, Routing, Transport};
use super::port::{self, CTL, ERR_STAT};
use crate::bits::{Access, element, field};
use crate::fault::{Checked, read_only, unknown_register, violation};
use crate::link::Attachment;
use crate::machine::Machine;
use crate::text::Name;

const IDENTITY: u32 = 0x00;
const ASSEMBLY_INFO: u32 = 0x0C;
const FEATURES: u32 = 0x10;
const PORT_INFO: u32 = 0x14;
const ROUTE_LIMIT: u32 = 0x34;
const HOST_LOCK: u32 = 0x68;
const COMPONENT_TAG: u32 = 0x6C;
const ROUTE_ID: u32 = 0x70;
const ROUTE_PORT: u32 = 0x74;
const DEFAULT_PORT: u32 = 0x78;
const SERIAL_BLOCK: u32 = 0x100;
const FIRST_PORT: u32 = 0x140;

/// A switch, with standard route registers, 16-bit IDs, extended features and 34-bit addresses.
const SWITCH_FEATURES: u32 = 0x1000_0119;

/// As a route: discard.
pub const NO_PORT: u8 = 0xFF;

#[derive(FromZeros)]
#[repr(C)]
pub struct Switch {
    pub name: Name,
    port_count: u8,
    default_port: u32,
    host_lock: u32,
    component_tag: u32,
    route_id: u32,
    attachments: [Attachment; 255],
    /// The output port for each ID, inverted so that zero means [`NO_PORT`].
    routes: [u8; 1 << 16],
}

impl Switch {
    pub fn power_on(&mut self, name: &str, ports: u8) {
        self.name.set(name);
        self.port_count = ports;
        self.reset_registers();
    }

    fn reset_registers(&mut self) {
        (self.component_tag, self.route_id) = (0, 0);
        self.default_port = NO_PORT.into();
        self.host_lock = 0xFFFF;
    }

    pub fn attachments(&mut self) -> &mut [Attachment] {
        &mut self.attachments[..self.port_count.into()]
    }

    /// A switch consumes a maintenance request whose hop count has reached zero.
    pub(super) fn admit(&self, transport: Transport, packet: &mut Packet) -> Routing {
        match packet {
            Packet::Maintenance { hops: 0, .. } => return Routing::Consume,
            Packet::Maintenance { hops, .. } => *hops -= 1,
            _ => {}
        }
        // The default port serves only IDs beyond the table, and this table holds them all.
        match !self.routes[usize::from(transport.destination)] {
            NO_PORT => Routing::Discard,
            port => Routing::Forward(port.into()),
        }
    }

    fn route_access(&mut self, access: Access) -> Checked<u32> {
        if field(self.route_id, 31, 31) != 0 {
            violation!("the switch lacks extended route configuration");
        }
        let route = &mut self.routes[field(self.route_id, 15, 0) as usize];
        if let Access::Write(value) = access {
            let port = value as u8;
            if port != NO_PORT && port >= self.port_count {
                violation!("the switch has no port {port}");
            }
            *route = !port;
        }
        Ok((!*route).into())
    }
}

impl Machine<'_> {
    /// Returns a switch to the state in which it was powered on.
    pub fn reset_switch(&mut self, switch: usize) {
        self.switches[switch].reset_registers();
        self.switches[switch].routes.zero();
        self.record_switch_route(switch, None);
    }

    /// Serves a maintenance request that came in by `ingress`.
    pub(super) fn switch_register(
        &mut self,
        switch: usize,
        ingress: usize,
        offset: u32,
        access: Access,
    ) -> Checked<u32> {
        let ports = u32::from(self.switches[switch].port_count);
        if let Some(port) = element(offset, FIRST_PORT + ERR_STAT, ports, 0x20) {
            return Ok(port::status(self.live(self.switches[switch].attachments[port]).is_some()));
        }
        if element(offset, FIRST_PORT + CTL, ports, 0x20).is_some() {
            return Ok(0x0060_0001);
        }
        let this = &mut self.switches[switch];
        match (offset, access) {
            // No vendor is claimed.
            (IDENTITY, _) => read_only(access, 0x0000_FFFF),
            (ASSEMBLY_INFO, _) => read_only(access, SERIAL_BLOCK),
            (FEATURES, _) => read_only(access, SWITCH_FEATURES),
            (PORT_INFO, _) => read_only(access, ports << 8 | ingress as u32),
            (ROUTE_LIMIT, _) => read_only(access, 0xFFFF),
            (HOST_LOCK, Access::Read) => Ok(this.host_lock),
            (HOST_LOCK, Access::Write(id)) => Ok(claim(&mut this.host_lock, id)),
            (COMPONENT_TAG, _) => Ok(access.plain(&mut this.component_tag)),
            (ROUTE_ID, _) => Ok(access.plain(&mut this.route_id)),
            (ROUTE_PORT, _) => {
                let (id, before) = (this.route_id as u16, this.route_access(Access::Read)?);
                let port = this.route_access(access)?;
                if port != before {
                    self.record_switch_route(switch, Some((id, port as u8)));
                }
                Ok(port)
            }
            (DEFAULT_PORT, _) => Ok(access.plain(&mut this.default_port)),
            // The last block of extended features: the ports of a device with no end point.
            (SERIAL_BLOCK, _) => read_only(access, 3),
            _ => unknown_register(),
        }
    }
}
