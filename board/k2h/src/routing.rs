//! The whole fabric's SRIO links and routes, by which a node can tell where any packet goes.
//!
//! Devices are numbered by their [`NodeId`]s, then come the endpoints, and then the switches.
//! An endpoint is a device with an ID that is no K2H: it has no owner, and never forwards.

use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::plan::{Forward, NodeId};

/// A fabric's SRIO cables and IDs, and the routes through them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SrioMap {
    /// Each direction of each cable, sorted by the device that sends.
    pub links: Vec<SrioLink>,
    /// The ID of each node that has one, and then of each endpoint.
    pub ids: Vec<Option<u16>>,
    /// The routes.
    pub routing: Routing,
    /// How many of `ids` are endpoints'.
    pub endpoints: u16,
}

/// One direction of an SRIO cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SrioLink {
    /// The device that sends.
    pub from: u16,
    /// The port there.
    pub port: u8,
    /// The device that receives.
    pub to: u16,
    /// The port there.
    pub to_port: u8,
}

/// All that changes when the fabric is routed round a failure. Both lists are sorted by device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routing {
    /// The entries of each device's forwarding table.
    pub forward: Vec<(u16, Forward)>,
    /// The port by which each node's own requests leave, for the IDs that it reaches and no others.
    /// Two ranges overlap where two ports lead to one ID.
    pub send: Vec<(u16, Forward)>,
}

/// What a planner needs in order to route round failures.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The fabric, with the routes of its first plan.
    pub map: &'a SrioMap,
    /// The routes in use. Changing an entry pauses all who use it.
    pub current: &'a Routing,
    /// Whether each of the map's links may be used. Both directions of a cable agree.
    pub usable: &'a [bool],
    /// The nodes and endpoints that must reach each other, in order. Usable links join them all.
    pub members: &'a [NodeId],
}

impl SrioMap {
    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.ids.len() - usize::from(self.endpoints)
    }

    /// The places in `links` of those that leave `device`.
    pub fn links_from(&self, device: u16) -> Range<usize> {
        let start = self.links.partition_point(|link| link.from < device);
        start..self.links.partition_point(|link| link.from <= device)
    }

    /// The place in `links` of the one that leaves `device` by `port`.
    pub fn link_at(&self, device: u16, port: u8) -> Option<usize> {
        self.links_from(device).find(|&link| self.links[link].port == port)
    }

    /// The place in `links` of the other direction of the same cable.
    pub fn reverse(&self, link: usize) -> usize {
        self.link_at(self.links[link].to, self.links[link].to_port).unwrap_or(link)
    }

    /// The number of devices, but for any at the end that have no link.
    pub fn devices(&self) -> usize {
        self.ids.len().max(self.links.last().map_or(0, |link| usize::from(link.from) + 1))
    }

    /// The links by which `routing` lets the requests of `from` for `to` leave.
    pub fn first_links<'a>(
        &'a self,
        routing: &'a Routing,
        from: NodeId,
        to: NodeId,
    ) -> impl Iterator<Item = usize> + 'a {
        // No node has the ID of all ones, so no range covers it.
        let id = self.ids[usize::from(to.0)].unwrap_or(u16::MAX);
        routing.first_ports(from, id).filter_map(move |port| self.link_at(from.0, port))
    }

    /// Follows a packet for `to` from `link` on, while `crosses` lets it cross each link. If it
    /// arrives, returns how many it has crossed, and the last.
    pub fn follow(
        &self,
        routing: &Routing,
        mut link: usize,
        to: NodeId,
        crosses: &mut dyn FnMut(usize) -> bool,
    ) -> Option<(u16, usize)> {
        let id = self.ids[usize::from(to.0)]?;
        for hops in 1..=self.links.len() {
            let device = crosses(link).then_some(self.links[link].to)?;
            if device == to.0 {
                return Some((hops as u16, link));
            }
            link = self.link_at(device, routing.exit(device, id)?)?;
        }
        None
    }

    /// Marks as `reached` each device that links which `crosses` allows join to `start`. Returns the
    /// link by which each was first reached, nearest first.
    pub fn flood(
        &self,
        start: u16,
        reached: &mut [bool],
        crosses: &mut dyn FnMut(usize) -> bool,
    ) -> Vec<usize> {
        reached[usize::from(start)] = true;
        let (mut tree, mut done, mut next) = (Vec::new(), 0, Some(start));
        while let Some(device) = next {
            let is_dead_end =
                device != start && (self.nodes()..self.ids.len()).contains(&device.into());
            for link in self.links_from(device) {
                let far = usize::from(self.links[link].to);
                if !is_dead_end && !reached[far] && crosses(link) {
                    reached[far] = true;
                    tree.push(link);
                }
            }
            next = tree.get(done).map(|&link| self.links[link].to);
            done += 1;
        }
        tree
    }

    /// The same fabric with other routes.
    pub fn with(&self, routing: &Routing) -> Self {
        Self { links: self.links.clone(), ids: self.ids.clone(), routing: routing.clone(), ..*self }
    }
}

impl Routing {
    /// The forwarding table of `device`.
    pub fn table(&self, device: u16) -> impl Iterator<Item = Forward> + Clone {
        entries_of(&self.forward, device).iter().map(|entry| entry.1)
    }

    /// The port by which `device` forwards the ID `id`.
    pub fn exit(&self, device: u16, id: u16) -> Option<u8> {
        self.table(device).find(|entry| entry.covers(id)).map(|entry| entry.port)
    }

    /// What these routes and `other` have in common, which can stay in use while one replaces the
    /// other. A table's entry counts only if it is the same in both.
    pub fn kept(&self, other: &Self) -> Self {
        let mut kept = Self::default();
        for &(device, entry) in &self.forward {
            if other.table(device).any(|it| it == entry) {
                kept.forward.push((device, entry));
            }
        }
        for &(node, Forward { lo, hi, port }) in &self.send {
            for (_, it) in entries_of(&other.send, node) {
                if it.port == port && it.lo <= hi && lo <= it.hi {
                    kept.send.push((node, Forward { lo: lo.max(it.lo), hi: hi.min(it.hi), port }));
                }
            }
        }
        kept
    }

    /// The ports by which `from` may send to the ID `id`.
    pub fn first_ports(&self, from: NodeId, id: u16) -> impl Iterator<Item = u8> {
        let entries = entries_of(&self.send, from.0).iter().map(|entry| entry.1);
        entries.filter(move |entry| entry.covers(id)).map(|entry| entry.port)
    }

    /// Whether `from` has a route to the ID `id`.
    pub fn sends(&self, from: NodeId, id: u16) -> bool {
        self.first_ports(from, id).next().is_some()
    }

    /// Adds to `send` that `from` reaches `id` by `port`. Call it in the order of `from`; with each
    /// port's IDs in order too, the list stays short.
    pub fn add_first_port(&mut self, from: NodeId, id: u16, port: u8) {
        match self.send.last_mut() {
            Some((node, last)) if (*node, last.port, last.hi + 1) == (from.0, port, id) => {
                last.hi = id;
            }
            _ => self.send.push((from.0, Forward { lo: id, hi: id, port })),
        }
    }
}

fn entries_of(list: &[(u16, Forward)], device: u16) -> &[(u16, Forward)] {
    let rest = &list[list.partition_point(|entry| entry.0 < device)..];
    &rest[..rest.partition_point(|entry| entry.0 == device)]
}
