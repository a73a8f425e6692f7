//! The check of routes that replace a plan's after a failure, and of the change to them.

use std::collections::BTreeSet;

use k2mpi_k2h::plan::{NodeId, Request, Routing, SrioMap};

use super::dependencies::Dependencies;
use super::{Checker, Hop, Walker};
use crate::{Device, End, Error, LinkKind, Topology};

/// Checks `routing` as an answer to `request`. Its tables must fit, and use only usable links. Each
/// of its routes must join two members both ways, with responses that get back. No node's ID may
/// loop, and requests must not be able to deadlock. It need not join every pair.
pub fn check_routing(request: &Request, routing: &Routing) -> Result<(), Error> {
    let topology = &Topology::of_map(request.map, request.usable);
    let mut checker = Checker::new(topology, &[], request.members);
    let ids = &request.map.ids;
    let tables: Vec<Vec<_>> =
        (0..).zip(topology.devices()).map(|it| routing.table(it.0).collect()).collect();
    let wide_ids = ids.iter().flatten().any(|&id| id >= u8::MAX.into());
    for (device, table) in topology.devices().zip(&tables) {
        checker.check_table(device, device, table, wide_ids);
    }
    if ![&routing.forward, &routing.send].iter().all(|it| it.is_sorted_by_key(|entry| entry.0)) {
        checker.faults.push("its entries are not sorted by device".to_owned());
    }

    let walker =
        Walker::with_tables(topology, ids.clone(), tables.iter().map(|it| &it[..]).collect());
    let nodes = || numbered(ids);
    let is_member = |node: NodeId| request.members.binary_search(&node).is_ok();
    for (from, own_id) in nodes() {
        for (to, id) in nodes() {
            let (sender, name) = (topology.numbered(from), topology.name(topology.numbered(to)));
            for port in routing.first_ports(from, id) {
                checker.follow(&walker, from, to, walker.path(sender.port(port), id, to));
                if !(is_member(from) && is_member(to) && routing.sends(to, own_id)) {
                    checker
                        .fault(sender, format_args!("has a route to {name}, which has none back"));
                }
            }
        }
    }
    checker.check_mixture(ids, &[routing]);
    checker.finish().map(drop)
}

/// Checks the time in which tables are rewritten, entry by entry: each device may forward an ID as
/// any of `routings` does or drop it, and each node may send as any does. Even so no node's ID may
/// loop, and requests must not be able to deadlock.
pub fn check_mixture(map: &SrioMap, routings: &[&Routing]) -> Result<(), Error> {
    let topology = &Topology::of_map(map, &vec![true; map.links.len()]);
    let mut checker = Checker::new(topology, &[], &[]);
    checker.check_mixture(&map.ids, routings);
    checker.finish().map(drop)
}

/// Each node and endpoint that has an ID, with that.
fn numbered(ids: &[Option<u16>]) -> impl Iterator<Item = (NodeId, u16)> {
    (0..).zip(ids).filter_map(|(number, id)| Some((NodeId(number), (*id)?)))
}

impl Checker<'_> {
    fn check_mixture(&mut self, ids: &[Option<u16>], routings: &[&Routing]) {
        let topology = self.topology;
        let hop = |from: End| Some(Hop { from, to: topology.far_end(LinkKind::Srio, from)? });
        // By device: its entries in all the routings, each with the hop that it makes.
        let entries = |(position, device): (u16, Device)| {
            let entries = routings
                .iter()
                .flat_map(|routing| routing.table(position))
                .filter(|_| !device.is_endpoint());
            entries.filter_map(|entry| Some((entry, hop(device.port(entry.port))?))).collect()
        };
        let tables: Vec<Vec<_>> = (0..).zip(topology.devices()).map(entries).collect();

        let mut dependencies = Dependencies::new(topology);
        for (owner, id) in numbered(ids) {
            let onward = |position: usize| {
                let entries =
                    tables[position].iter().filter(move |_| position != usize::from(owner.0));
                entries.filter(move |(entry, _)| entry.covers(id)).map(|&(_, hop)| hop)
            };
            let next_devices = |at| onward(at).map(|hop| topology.position(hop.to.device));
            if let Some(circle) = super::dependencies::cycle(tables.len(), next_devices) {
                let devices = circle.iter().filter_map(|&at| topology.devices().nth(at));
                let names: Vec<_> = devices.map(|device| topology.name(device)).collect();
                self.fault(
                    topology.numbered(owner),
                    format_args!("its ID can loop through {}", names.join(", ")),
                );
            }

            let sent = numbered(ids).flat_map(|(node, _)| {
                let ports = routings.iter().flat_map(move |routing| routing.first_ports(node, id));
                ports.filter_map(move |port| hop(topology.numbered(node).port(port)))
            });
            let mut pending: Vec<_> = sent.collect();
            let mut entered = BTreeSet::new();
            while let Some(held) = pending.pop() {
                let position = topology.position(held.to.device);
                onward(position).for_each(|next| dependencies.add(&[held, next], 0));
                if entered.insert(position) {
                    pending.extend(onward(position));
                }
            }
        }
        self.check_deadlock(&dependencies);
    }
}
