//! Reading back the routing tables that the hardware holds, whoever wrote them, and clearing them.

use alloc::vec::Vec;
use core::fmt;

use k2mpi_bus::Bus;
use k2mpi_hyperlink::{BitErrors, SEGMENTS, Segments};
use k2mpi_srio::{Forwarding, Lanes, PORTS};

use crate::bring_up::srio::is_running;
use crate::{Event, Port, PortError, PortState, Stamp, Status, arena, map};

/// A node's live tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tables {
    /// The plan that the node's owner applied.
    pub stamp: Option<Stamp>,
    /// Absent unless SRIO is running.
    pub srio: Option<SrioTables>,
    /// Absent for a port that is not powered.
    pub hyperlink: [Option<HyperlinkTables>; 2],
}

/// The SRIO peripheral's tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SrioTables {
    /// The lanes of each port, unless they differ.
    pub lanes: Option<Lanes>,
    /// The ID and the forwarding table.
    pub forwarding: Forwarding,
    /// Each port that the lane mode has.
    pub ports: Vec<Event>,
}

/// One Hyperlink port's tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HyperlinkTables {
    /// The state of its link.
    pub link: Event,
    /// Its ECC counters.
    pub bit_errors: BitErrors,
    /// Absent if addresses are not translated as k2mpi does it.
    pub segments: Option<Segments>,
}

/// Reads the live tables. It powers nothing on.
pub fn read_back(bus: &impl Bus) -> Tables {
    let event = |port, health: Result<(), PortError>| Event {
        port,
        state: health.map_or_else(PortState::Down, |()| PortState::Up),
    };
    let srio = is_running(bus).then(|| {
        let srio = map::srio(bus);
        let lanes = srio.lanes();
        let ports = (0..PORTS).filter(|&port| lanes.unwrap_or(Lanes::Two).has(port));
        let state = |port| event(Port::Srio(port), srio.port(port).check().map_err(Into::into));
        SrioTables { lanes, forwarding: srio.forwarding(), ports: ports.map(state).collect() }
    });
    let hyperlink = [0, 1].map(|port| {
        map::HYPERLINK[usize::from(port)].is_powered(bus).then(|| {
            let driver = map::hyperlink(bus, port);
            let link = event(Port::Hyperlink(port), driver.check().map_err(Into::into));
            HyperlinkTables { link, bit_errors: driver.bit_errors(), segments: driver.segments() }
        })
    });
    Tables { stamp: arena::check(bus).ok().and_then(|_| Status::new(bus).stamp()), srio, hyperlink }
}

/// Takes a node out of the fabric: it has no SRIO ID, forwards nothing, and shows its Hyperlink
/// neighbours no memory. The links stay up, since they may not have been ours to start.
pub fn reset(bus: &impl Bus) {
    if arena::check(bus).is_ok() {
        Status::new(bus).erase();
    }
    if is_running(bus) {
        map::srio(bus).join(&Forwarding::NONE);
        (0..PORTS).for_each(|port| map::srio(bus).port(port).unmask_interrupt());
    }
    for port in (0..2).filter(|&port| map::HYPERLINK[usize::from(port)].is_powered(bus)) {
        // SAFETY: it shows no memory.
        map::hyperlink(bus, port).map(unsafe { k2mpi_bus::Trusted::new(&[None; SEGMENTS]) });
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stamp {
            Some(Stamp { node, fabric }) => writeln!(f, "node {} of plan {fabric:016x}", node.0)?,
            None => writeln!(f, "no plan")?,
        }
        match &self.srio {
            Some(srio) => srio.fmt(f)?,
            None => writeln!(f, "SRIO is off")?,
        }
        (0..).zip(&self.hyperlink).try_for_each(|(port, tables)| match tables {
            Some(tables) => tables.fmt(f),
            None => writeln!(f, "{} is off", Port::Hyperlink(port)),
        })
    }
}

impl fmt::Display for SrioTables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.forwarding {
            Forwarding { size, id, .. } if id == size.anyone() => writeln!(f, "SRIO has no ID")?,
            Forwarding { id, .. } => writeln!(f, "SRIO ID {id}")?,
        }
        for route in self.forwarding.table.iter().flatten() {
            writeln!(f, "  IDs {} to {} leave by port {}", route.lo, route.hi, route.port)?;
        }
        self.ports.iter().try_for_each(|port| writeln!(f, "{port}"))
    }
}

impl fmt::Display for HyperlinkTables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let BitErrors { corrected, uncorrectable } = self.bit_errors;
        let link = self.link;
        writeln!(f, "{link} ({corrected} corrected and {uncorrectable} uncorrectable errors)")?;
        let Some(segments) = &self.segments else {
            return writeln!(f, "  its address translation is not set up for k2mpi");
        };
        for (index, segment) in segments.iter().enumerate() {
            if let Some(segment) = segment {
                let (kib, base) = (segment.size() >> 10, segment.base());
                writeln!(f, "  segment {index} is {kib} KiB at {base}")?;
            }
        }
        Ok(())
    }
}
