//! Other devices' configuration registers, as the RapidIO specification (parts 1 and 3) lays
//! them out.

use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress, DmaMemory, Register, Trusted, pause, wait_for};

use crate::registers::{DEV_ID, PortStatus, brr_pattern_match, err_stat};
use crate::{Command, Destination, Error, Lsu, Operation, Route, Srio};

const DEVICE_IDENTITY: u32 = 0x00;
const FEATURES: u32 = 0x10;
const PORT_INFORMATION: u32 = 0x14;
const BASE_ID: u32 = 0x60;
const HOST_LOCK: u32 = 0x68;
const COMPONENT_TAG: u32 = 0x6C;
const ROUTE_ID: u32 = 0x70;
const ROUTE_PORT: u32 = 0x74;

const UNLOCKED: u16 = 0xFFFF;

/// As the port of a switch's route: discard.
pub const NO_ROUTE: u8 = 0xFF;

const FEATURE_WIDE_IDS: u32 = 1 << 4;
const FEATURE_MULTIPORT: u32 = 1 << 27;
const FEATURE_SWITCH: u32 = 1 << 28;
const FEATURE_PROCESSOR: u32 = 1 << 29;

/// Well beyond the LSU's own limit for a response.
const COMMAND: Duration = Duration::from_secs(1);

/// What a device says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Description {
    /// The vendor's code: 0x0030 for TI.
    pub vendor: u16,
    /// The part's code: 0xB981 for the K2H.
    pub device: u16,
    /// Whether it is a switch and nothing more.
    pub is_switch: bool,
    /// Its number of ports.
    pub ports: u8,
    /// The one by which the question came in.
    pub port: u8,
    /// Its component tag.
    pub tag: u32,
}

impl Description {
    /// Whether the device is a K2H.
    pub fn is_k2h(&self) -> bool {
        (self.vendor, self.device) == (0x0030, 0xB981)
    }
}

/// A register of a K2H that does nothing, and that other devices can read and write: the pattern
/// of a base routing register that is not enabled.
#[derive(Clone, Copy)]
pub enum Spare {
    /// That of port 0.
    First,
    /// That of port 1.
    Second,
}

impl Spare {
    /// Its offset for a [`Remote`].
    pub const fn offset(self) -> u32 {
        self.register().offset() - DEV_ID.offset()
    }

    const fn register(self) -> Register {
        Register::at(brr_pattern_match(self as u8, 3).offset())
    }
}

impl<B: Bus> Srio<'_, B> {
    /// Reads one of the device's own spare registers.
    pub fn spare(&self, spare: Spare) -> u32 {
        self.0.read(spare.register())
    }

    /// Writes one.
    pub fn set_spare(&self, spare: Spare, value: u32) {
        self.0.write(spare.register(), value);
    }
}

/// A device that maintenance packets reach.
pub struct Remote<'a, B> {
    /// The unit that sends them. It may have only one slot, so nothing else may use it meanwhile.
    pub lsu: Lsu<'a, B>,
    /// The switches on the way must have a route for this ID, and one back for ours.
    pub to: Destination,
    /// The number of those switches.
    pub hops: u8,
    /// An aligned word of DMA memory, for this device alone.
    pub scratch: Trusted<DmaMemory<'a>>,
}

impl<B: Bus> Remote<'_, B> {
    /// Reads the configuration register at `offset`.
    pub async fn read(&self, offset: u32) -> Result<u32, Error> {
        self.run(Operation::MaintenanceRead { hops: self.hops }, offset, *self.scratch).await?;
        Ok(u32::from_be(self.scratch.load(self.lsu.bus(), 0)))
    }

    /// Writes the configuration register at `offset`.
    pub async fn write(&self, offset: u32, value: u32) -> Result<(), Error> {
        self.scratch.store(self.lsu.bus(), 0, value.to_be());
        self.run(Operation::MaintenanceWrite { hops: self.hops }, offset, *self.scratch).await
    }

    /// Copies from the memory of a K2H, which must be addressed by its own ID.
    pub async fn fetch(&self, from: BusAddress, to: Trusted<DmaMemory<'_>>) -> Result<(), Error> {
        self.run(Operation::Read, from.0, *to).await?;
        self.lsu.bus().invalidate(*to);
        Ok(())
    }

    /// Whether a port of the device has a link. Its ports' registers must start at 0x140, as a
    /// K2H's do.
    pub async fn has_link(&self, port: u8) -> Result<bool, Error> {
        let offset = err_stat(0).offset() - DEV_ID.offset() + 0x20 * u32::from(port);
        Ok(PortStatus::new_with_raw_value(self.read(offset).await?).ok())
    }

    /// Asks the device what it is.
    pub async fn describe(&self) -> Result<Description, Error> {
        let identity = self.read(DEVICE_IDENTITY).await?;
        let features = self.read(FEATURES).await?;
        let mut found = Description {
            vendor: identity as u16,
            device: (identity >> 16) as u16,
            is_switch: features & (FEATURE_SWITCH | FEATURE_PROCESSOR) == FEATURE_SWITCH,
            ports: 1,
            port: 0,
            tag: self.read(COMPONENT_TAG).await?,
        };
        // Other devices need not have this register.
        if found.is_k2h() || features & (FEATURE_SWITCH | FEATURE_MULTIPORT) != 0 {
            [_, _, found.ports, found.port] = self.read(PORT_INFORMATION).await?.to_be_bytes();
        }
        Ok(found)
    }

    /// The ID of a device that is no switch, if it has one. Its ID of 16 bits counts if it has
    /// none of 8, or if that is only the low byte of the other.
    pub async fn id(&self) -> Result<Option<u16>, Error> {
        let [_, narrow, high, low] = self.read(BASE_ID).await?.to_be_bytes();
        let has_wide_ids = self.read(FEATURES).await? & FEATURE_WIDE_IDS != 0;
        let wide =
            Some(u16::from_be_bytes([high, low])).filter(|&id| has_wide_ids && id != u16::MAX);
        let narrow = Some(narrow).filter(|&id| id != u8::MAX);
        Ok(wide.filter(|_| narrow.is_none_or(|id| id == low)).or(narrow.map(u16::from)))
    }

    /// Marks the device, so that it is known again when reached another way.
    pub async fn set_tag(&self, tag: u32) -> Result<(), Error> {
        self.write(COMPONENT_TAG, tag).await
    }

    /// Takes the device's host lock for the ID `host`, unless another holds it.
    pub async fn try_lock(&self, host: u16) -> Result<bool, Error> {
        if self.lock_holder().await? == UNLOCKED {
            self.write(HOST_LOCK, host.into()).await?;
        }
        Ok(self.lock_holder().await? == host)
    }

    /// Gives up the lock, if `host` holds it.
    pub async fn unlock(&self, host: u16) -> Result<(), Error> {
        if self.lock_holder().await? == host {
            self.write(HOST_LOCK, host.into()).await?;
        }
        Ok(())
    }

    /// The ID that holds the lock, or all ones.
    pub async fn lock_holder(&self) -> Result<u16, Error> {
        Ok(self.read(HOST_LOCK).await? as u16)
    }

    /// The port by which a switch sends packets for `id`.
    pub async fn route(&self, id: u16) -> Result<u8, Error> {
        self.write(ROUTE_ID, id.into()).await?;
        Ok(self.read(ROUTE_PORT).await? as u8)
    }

    /// Gives a switch a route, and reads it back. The two registers are the switch's only pair,
    /// so [lock](Self::try_lock) it first if others may use them.
    pub async fn set_route(&self, route: Route) -> Result<(), Error> {
        for id in route.lo..=route.hi {
            if self.route(id).await? != route.port {
                self.write(ROUTE_PORT, route.port.into()).await?;
                let found = self.read(ROUTE_PORT).await? as u8;
                if found != route.port {
                    return Err(Error::RouteRefused { id, wanted: route.port, found });
                }
            }
        }
        Ok(())
    }

    async fn run(
        &self,
        operation: Operation,
        remote: u32,
        local: DmaMemory<'_>,
    ) -> Result<(), Error> {
        let bus = self.lsu.bus();
        let command =
            Command { operation, to: self.to, remote, local: local.bus(), bytes: local.size() };
        let submit = || Some(self.lsu.next_slot()?.fill(&command));
        let ticket = wait_for(bus, "room in an LSU", COMMAND, submit).await?;
        // One command a step, so that a long sequence holds up no other.
        pause(bus, Duration::ZERO).await;
        let result =
            wait_for(bus, "a maintenance command", COMMAND, || self.lsu.result(ticket)).await?;
        // The CPU's load from the buffer comes after the result.
        bus.order();
        Ok(result.inspect_err(|_| self.lsu.restart())?)
    }
}
