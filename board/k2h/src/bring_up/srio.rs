//! Bring-up of the SRIO peripheral and its ports.

use alloc::vec::Vec;
use core::future::poll_fn;
use core::sync::atomic::{AtomicBool, Ordering};
use core::task::Poll;

use k2mpi_bus::{Bus, Delay};
use k2mpi_srio::{FORWARDING_ENTRIES, Forwarding, Lanes, PORTS, Rate, Route};

use super::{require, switches};
use crate::plan::{Forward, NodeId, SrioPlan, SwitchPlan};
use crate::{Board, Error, PortError, Status, map};

/// A node's component tag is "K2" and its number.
const TAG: u32 = 0x4B32_0000;

/// The node that has the given component tag, if it is one of ours.
pub fn tagged(tag: u32) -> Option<NodeId> {
    (tag & 0xFFFF_0000 == TAG).then_some(NodeId(tag as u16))
}

/// The SRIO part of the plan, in the driver's terms.
pub struct Setup {
    pub lanes: Lanes,
    pub ports: Vec<u8>,
    forwarding: Forwarding,
    rate: Rate,
    megabaud: u16,
    switches: Vec<SwitchPlan>,
    is_lsu_taken: AtomicBool,
}

/// A lock on the owner's LSU. Without it, the ports' sequences would overwrite each other's
/// results.
pub struct LsuGuard<'a>(&'a AtomicBool);

impl Drop for LsuGuard<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Release);
    }
}

impl Setup {
    pub fn new(node: NodeId, plan: &SrioPlan) -> Result<Self, Error> {
        let lanes = Lanes::new(plan.lanes)
            .ok_or(Error::Plan("SRIO links of other than 1, 2 or 4 lanes"))?;
        let rate = Rate::new(plan.megabaud).ok_or(Error::Plan("an SRIO rate that a K2H lacks"))?;
        let ports: Vec<u8> = (0..8).filter(|port| plan.ports & (1 << port) != 0).collect();
        let has_lanes = ports.iter().all(|&port| lanes.has(port));
        require(has_lanes, "an SRIO port that its lane mode lacks")?;

        let cabled = |port: &u8| ports.contains(port);
        let forwards = plan.forward.iter().map(|entry| &entry.port);
        let mut used = forwards.chain(plan.routes.iter().map(|route| &route.port));
        let is_in_reach = |switch: &SwitchPlan| switch.path.first().is_some_and(cabled);
        let is_cabled = used.all(cabled) && plan.switches.iter().all(is_in_reach);
        require(is_cabled, "a route through an SRIO port that is not cabled")?;

        let size = plan.id_size();
        let mut ranges =
            plan.forward.iter().chain(plan.switches.iter().flat_map(|switch| &switch.forward));
        require(plan.id < size.anyone(), "an SRIO ID that is reserved or too large")?;
        let is_valid = |range: &Forward| range.lo <= range.hi && range.hi < size.anyone();
        require(ranges.all(is_valid), "a bad range of SRIO IDs")?;
        require(plan.forward.len() <= FORWARDING_ENTRIES, "more than 8 forwarding entries")?;

        let table = core::array::from_fn(|entry| plan.forward.get(entry).copied().map(route));
        let forwarding = Forwarding { size, id: plan.id, tag: TAG | u32::from(node.0), table };
        Ok(Self {
            lanes,
            ports,
            forwarding,
            rate,
            megabaud: plan.megabaud,
            switches: plan.switches.clone(),
            is_lsu_taken: AtomicBool::new(false),
        })
    }

    /// The node's ID, and the table that it should hold: the plan's, or that of the last repair.
    pub fn forwarding(&self, bus: &impl Bus) -> Forwarding {
        let table = Status::new(bus).repaired_table().unwrap_or(self.forwarding.table);
        Forwarding { table, ..self.forwarding }
    }

    pub fn is_lsu_free(&self) -> bool {
        !self.is_lsu_taken.load(Ordering::Acquire)
    }

    /// Waits until no other port's sequence is using the owner's LSU.
    pub fn lock_lsu(&self) -> impl Future<Output = LsuGuard<'_>> {
        poll_fn(|_| match self.is_lsu_taken.swap(true, Ordering::Acquire) {
            true => Poll::Pending,
            false => Poll::Ready(LsuGuard(&self.is_lsu_taken)),
        })
    }
}

pub fn route(Forward { lo, hi, port }: Forward) -> Route {
    Route { lo, hi, port }
}

/// Whether the peripheral is powered and started.
pub fn is_running(bus: &impl Bus) -> bool {
    map::SRIO.is_powered(bus) && map::srio(bus).is_running()
}

/// Checks that a port carries traffic.
pub fn check(bus: &impl Bus, port: u8) -> Result<(), PortError> {
    if port >= PORTS || !is_running(bus) {
        return Err(PortError::Off);
    }
    let port = map::srio(bus).port(port);
    port.check()?;
    // An unmasked interrupt means that the kernel's driver has reset the port, and may have hidden
    // a loss.
    if port.interrupts() { Err(PortError::Overwritten) } else { Ok(()) }
}

/// Starts the peripheral, or joins one that is running.
pub async fn start(bus: &impl Bus, board: &Board, setup: &Setup) -> Result<(), PortError> {
    let (srio, delay) = (map::srio(bus), &mut Delay(bus));
    if board.srio_serdes.is_some() {
        map::psc(bus).enable(map::SRIO.power, delay)?;
    }
    if !is_running(bus) {
        let table = board.srio_serdes.as_ref().ok_or(PortError::NoTable)?;
        let settings = table.at(setup.megabaud)?;
        srio.open(delay)?;
        map::SRIO.serdes(bus).start_srio(&settings, delay).await?;
        srio.configure(setup.lanes, setup.rate, delay)?;
    } else if srio.lanes() != Some(setup.lanes) {
        return Err(PortError::OtherLanes);
    }
    join(bus, setup);
    srio.start();
    Ok(())
}

/// Brings up a port of a running peripheral, and the switches behind it.
pub async fn run(bus: &impl Bus, board: &Board, setup: &Setup, port: u8) -> Result<(), PortError> {
    let srio = map::srio(bus);
    match srio.port(port).train(board.link_settling, board.link_timeout).await {
        Ok(()) => {}
        // A port's first lane has its own number.
        Err(_) if !map::SRIO.serdes(bus).runs_lane(port) => return Err(PortError::LanesOff),
        Err(_) if srio.has_other_rate(port, setup.rate) => return Err(PortError::OtherBaudRate),
        Err(cause) => return Err(cause.into()),
    }
    // When a partner asks for a reset, TI's kernel driver puts its own tables back.
    join(bus, setup);
    // After a repair, the switches are the rerouter's to program.
    let is_planned = Status::new(bus).repaired_table().is_none();
    for switch in setup.switches.iter().filter(|switch| is_planned && switch.path[0] == port) {
        switches::program(bus, board, setup, switch).await?;
    }
    Ok(())
}

fn join(bus: &impl Bus, setup: &Setup) {
    let srio = map::srio(bus);
    srio.join(&setup.forwarding(bus));
    srio.route_doorbells();
    for &port in &setup.ports {
        srio.port(port).enable(setup.forwarding.size, setup.forwarding.id);
    }
}
