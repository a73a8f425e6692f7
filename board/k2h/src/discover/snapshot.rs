//! Saving and restoring the state that discovery changes on a node.

use alloc::vec::Vec;

use k2mpi_bus::{Bus, Trusted};
use k2mpi_hyperlink::SEGMENTS;
use k2mpi_srio::{Forwarding, IdSize, Lanes, PORTS, Route};

use crate::bring_up::srio::is_running;
use crate::plan::{Forward, HyperlinkPlan, NodeId, NodePlan, SrioPlan};
use crate::{Error, Status, Tables, arena, map, read_back, status};

/// A node's tables, and the words of its status area that hold its identity and its ports' states.
pub struct Snapshot {
    tables: Tables,
    words: Vec<(u32, u32)>,
    /// The SRIO ports whose interrupts were unmasked, for a kernel driver to recover them.
    unmasked: Vec<u8>,
}

impl Snapshot {
    /// Records the node as it is now.
    pub fn take(bus: &impl Bus) -> Result<Self, Error> {
        arena::check(bus)?;
        let word = |at| Status::new(bus).part(at, 4).load(bus, 0);
        let words = status::identity_offsets().map(|at| (at, word(at))).collect();
        let is_unmasked = |&port: &u8| is_running(bus) && map::srio(bus).port(port).interrupts();
        let (tables, unmasked) = (read_back(bus), (0..PORTS).filter(is_unmasked).collect());
        Ok(Self { tables, words, unmasked })
    }

    /// A plan for a node whose wiring is unknown. It brings up every port, and keeps the node's
    /// forwarding table. The SRIO `id` is used only if the node has none.
    pub fn discovery_plan(
        &self,
        node: NodeId,
        (id, lanes, megabaud): (u16, u8, u16),
        hyperlink_megabaud: u16,
    ) -> NodePlan {
        let held = self.forwarding();
        let has_port = |port: u8| Lanes::new(lanes).is_some_and(|lanes| lanes.has(port));
        // Entries that other software wrote may be invalid.
        let is_sound =
            |it: &Route| has_port(it.port) && it.lo <= it.hi && it.hi < held.size.anyone();
        let entries = held.table.into_iter().flatten().filter(is_sound);
        let srio = SrioPlan {
            id: if held.id == held.size.anyone() { id } else { held.id },
            wide_ids: held.size == IdSize::Wide,
            lanes,
            megabaud,
            ports: (0..PORTS).filter(|&port| has_port(port)).map(|port| 1 << port).sum(),
            forward: entries.map(|Route { lo, hi, port }| Forward { lo, hi, port }).collect(),
            routes: Vec::new(),
            switches: Vec::new(),
        };
        let open = HyperlinkPlan::new(node, hyperlink_megabaud, |_| [Some((node, 0)); 2]);
        let hyperlink = HyperlinkPlan { routes: Vec::new(), ..open };
        NodePlan { node, fabric: 0, srio: Some(srio), hyperlink: Some(hyperlink) }
    }

    /// Restores the recorded state. Links that have been started meanwhile stay up.
    pub fn restore(&self, bus: &impl Bus) {
        if is_running(bus) {
            let (srio, held) = (map::srio(bus), self.forwarding());
            srio.join(&held);
            let ports = (0..PORTS).filter(|&port| srio.lanes().is_some_and(|it| it.has(port)));
            ports.for_each(|port| srio.port(port).enable(held.size, held.id));
            self.unmasked.iter().for_each(|&port| srio.port(port).unmask_interrupt());
        }
        for (port, tables) in (0..).zip(&self.tables.hyperlink) {
            if map::HYPERLINK[usize::from(port)].is_powered(bus) {
                let segments = tables.as_ref().and_then(|tables| tables.segments);
                let segments = segments.unwrap_or([None; SEGMENTS]);
                // SAFETY: the port showed these before, for whoever set them up.
                map::hyperlink(bus, port).map(unsafe { Trusted::new(&segments) });
            }
        }
        // The stamp's first word goes last, since it marks the rest as valid.
        for &(at, word) in self.words.iter().rev() {
            Status::new(bus).part(at, 4).store(bus, 0, word);
        }
    }

    fn forwarding(&self) -> Forwarding {
        self.tables.srio.as_ref().map_or(Forwarding::NONE, |srio| srio.forwarding)
    }
}
