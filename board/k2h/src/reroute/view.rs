//! What the shared state means for the part of the fabric that an owner is in.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use super::state::{Link, Role, State, mix};
use crate::plan::{NodeId, Routing, SrioLink, SrioMap};

/// The same for all owners of a part, once they have the same state.
#[derive(Default)]
pub struct View {
    /// Whether each device is in the part: a switch, an endpoint or a node with an owner, that working links
    /// join to this node.
    pub inside: Vec<bool>,
    /// For each link, the worse of its cable's directions. Only devices of the part are believed.
    pub cables: Vec<Link>,
    /// For each link, whether new routes may use it.
    pub usable: Vec<bool>,
    /// The nodes that may have ranks, and the endpoints.
    pub members: Vec<NodeId>,
    /// The part's lowest node, which chooses its routes.
    pub leader: u16,
    /// Whether it is known of every node next to the part if it has an owner.
    pub is_complete: bool,
    /// A digest of the cables that have failed, and one of all that the routes depend on.
    pub failures: u32,
    pub inputs: u32,
}

impl View {
    pub fn new(map: &SrioMap, state: &State, me: u16, devices: usize) -> Self {
        let worse = |link| state.link(link).max(state.link(map.reverse(link)));
        let mut inside = vec![false; devices];
        let mut is_complete = true;
        map.flood(me, &mut inside, &mut |link| {
            let role = state.role(map.links[link].to);
            is_complete &= role != Some(Role::Unknown) || state.link(link) > Link::Held;
            worse(link) <= Link::Held && role.is_none_or(|role| role >= Role::Helper)
        });
        let is_inside = |device: u16| inside[usize::from(device)];
        let believed = |link: usize| match is_inside(map.links[link].from) {
            true => state.link(link),
            false => Link::Up,
        };
        let links = 0..map.links.len();
        let cables: Vec<_> =
            links.clone().map(|link| believed(link).max(believed(map.reverse(link)))).collect();
        let is_within =
            |link: usize| is_inside(map.links[link].from) && is_inside(map.links[link].to);
        let mut usable: Vec<_> =
            links.clone().map(|link| is_within(link) && cables[link] == Link::Up).collect();

        // A link that is not yet trusted still serves where nothing else joins two devices.
        let leader = inside.iter().position(|&it| it).unwrap_or(0) as u16;
        let (mut joined, mut next) = (vec![false; devices], Some(leader));
        while let Some(device) = next {
            map.flood(device, &mut joined, &mut |link| usable[link]);
            let is_bridge = |&link: &usize| {
                let SrioLink { from, to, .. } = map.links[link];
                let leads_out = joined[usize::from(from)] && !joined[usize::from(to)];
                leads_out && is_within(link) && cables[link] == Link::Held
            };
            next = links.clone().find(is_bridge).map(|link| {
                (usable[link], usable[map.reverse(link)]) = (true, true);
                map.links[link].to
            });
        }

        let (mut failures, mut inputs, mut members) = (0, 1, Vec::new());
        for link in links {
            if matches!(cables[link], Link::Held | Link::Dead) {
                failures = mix(failures, 1 + link as u32);
            }
            inputs = mix(inputs, usable[link].into());
        }
        for node in 0..map.ids.len() as u16 {
            if is_inside(node) && state.role(node).is_none_or(|role| role == Role::Member) {
                members.push(NodeId(node));
                inputs = mix(inputs, node.into());
            }
        }
        let inputs = mix(inputs, failures);
        Self { inside, cables, usable, members, leader, is_complete, failures, inputs }
    }

    /// Whether `routing` carries the members' requests and responses by usable links alone. With
    /// `trusts_absent`, they may also pass through nodes that have no owner.
    pub fn is_served(&self, map: &SrioMap, routing: &Routing, trusts_absent: bool) -> bool {
        let is_good =
            &mut |link| self.usable[link] || trusts_absent && self.cables[link] == Link::Up;
        for &from in &self.members {
            for &to in self.members.iter().filter(|&&to| to != from) {
                let mut is_routed = false;
                for first in map.first_links(routing, from, to) {
                    let Some((_, last)) = map.follow(routing, first, to, is_good) else {
                        return false;
                    };
                    if map.follow(routing, map.reverse(last), from, is_good).is_none() {
                        return false;
                    }
                    is_routed = true;
                }
                if !is_routed && map.first_links(&map.routing, from, to).next().is_some() {
                    return false;
                }
            }
        }
        true
    }

    /// Names what has failed. Nothing tells a dead device from the loss of all its cables, so one
    /// is named if it is outside the part, and more than one of its cables have failed.
    pub fn losses(&self, map: &SrioMap, names: &[String]) -> Vec<String> {
        let has_failed = |link: &usize| matches!(self.cables[*link], Link::Held | Link::Dead);
        let is_lost = |device: u16| {
            !self.inside[usize::from(device)]
                && map.links_from(device).filter(has_failed).count() > 1
        };
        let is_alone = self.inside.iter().filter(|&&it| it).count() == 1;
        let is_lost = |device| !is_alone && is_lost(device);
        let mut losses = Vec::new();
        for (device, name) in (0..).zip(names).filter(|&(device, _)| is_lost(device)) {
            let kind = if usize::from(device) < map.ids.len() { "node" } else { "switch" };
            losses.push(format!("the {kind} {name}"));
        }
        for link in (0..map.links.len()).filter(has_failed) {
            let SrioLink { from, port, to, to_port } = map.links[link];
            if link < map.reverse(link) && !is_lost(from) && !is_lost(to) {
                let (from, to) = (&names[usize::from(from)], &names[usize::from(to)]);
                losses.push(format!(
                    "the srio link between {from} (port {port}) and {to} (port {to_port})"
                ));
            }
        }
        losses
    }
}
