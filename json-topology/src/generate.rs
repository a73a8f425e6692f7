//! Topologies of the usual shapes, as starting points.

use std::collections::BTreeMap;

use crate::{
    Device, Error, Link, LinkKind, Node, NodeId, Switch, SwitchId, Topology, Wiring, limits,
};

const CARTRIDGE_NODES: usize = 4;

/// `nodes` SoCs, each with port 0 on the next one's port 1.
pub fn ring(nodes: usize) -> Result<Topology, Error> {
    torus(nodes, 1)
}

/// A grid of SoCs that wraps both ways. Rows use ports 0 and 1, columns ports 2 and 3.
pub fn torus(columns: usize, rows: usize) -> Result<Topology, Error> {
    let mut wiring = bare_nodes(columns.saturating_mul(rows))?;
    for (here, next, axis) in torus_neighbours(columns, rows) {
        wiring.links.push(link(LinkKind::Srio, here, next, if axis == Axis::Row { 0 } else { 2 }));
    }
    Topology::new(wiring)
}

/// `nodes` SoCs, each with four lanes to one switch.
pub fn star(nodes: usize) -> Result<Topology, Error> {
    let mut wiring = bare_nodes(nodes)?;
    let ports = u8::try_from(nodes).map_err(|_| {
        Error::Argument(format!("a switch has at most {} ports, not {nodes}", limits::SWITCH_PORTS))
    })?;
    wiring.rates.srio_lanes = 4;
    wiring.switches.push(Switch { name: "sw".into(), ports });
    wiring.links.extend((0..ports).map(|port| Link {
        kind: LinkKind::Srio,
        ends: [Device::Node(NodeId(port.into())).port(0), Device::Switch(SwitchId(0)).port(port)],
    }));
    Topology::new(wiring)
}

/// A chassis of m800 cartridges, whose slots are numbered from 1, row by row. HP's has 3 columns
/// and 15 rows.
///
/// A cartridge's four SoCs form a ring of SRIO and a ring of Hyperlink. The first SoC carries the
/// SRIO links along the column, and the second those along the row.
pub fn moonshot(columns: usize, rows: usize, slots: &[usize]) -> Result<Topology, Error> {
    let capacity = columns.saturating_mul(rows);
    within_limit(capacity.saturating_mul(CARTRIDGE_NODES))?;
    if let Some(slot) = slots.iter().find(|slot| !(1..=capacity).contains(slot)) {
        return Err(Error::Argument(format!("no slot {slot}: the chassis has 1 to {capacity}")));
    }
    let mut wiring = Wiring::default();
    let mut first_nodes = BTreeMap::new();
    for index in (0..capacity).filter(|index| slots.contains(&(index + 1))) {
        let first = wiring.nodes.len();
        first_nodes.insert(index, first);
        for place in 0..CARTRIDGE_NODES {
            wiring.nodes.push(node(index * CARTRIDGE_NODES + place));
            let (here, next) = (first + place, first + (place + 1) % CARTRIDGE_NODES);
            wiring
                .links
                .extend([LinkKind::Srio, LinkKind::Hyperlink].map(|it| link(it, here, next, 0)));
        }
    }
    for (here, next, axis) in torus_neighbours(columns, rows) {
        if let (Some(here), Some(next)) = (first_nodes.get(&here), first_nodes.get(&next)) {
            let carrier = usize::from(axis == Axis::Row);
            wiring.links.push(link(LinkKind::Srio, here + carrier, next + carrier, 2));
        }
    }
    Topology::new(wiring)
}

#[derive(Clone, Copy, PartialEq)]
enum Axis {
    Row,
    Column,
}

/// Each cell with its successor along each axis. An axis of two cells has one link, not two.
fn torus_neighbours(columns: usize, rows: usize) -> impl Iterator<Item = (usize, usize, Axis)> {
    let next = |at: usize, size: usize| (at + 1 < size || size > 2).then_some((at + 1) % size);
    (0..columns * rows).flat_map(move |cell| {
        let (row, column) = (cell / columns, cell % columns);
        let right = next(column, columns).map(|column| (cell, row * columns + column, Axis::Row));
        let below = next(row, rows).map(|row| (cell, row * columns + column, Axis::Column));
        right.into_iter().chain(below)
    })
}

/// From `port` of one node to the next higher port of another.
fn link(kind: LinkKind, from: usize, to: usize, port: u8) -> Link {
    let device = |index| Device::Node(NodeId(index as u16));
    Link { kind, ends: [device(from).port(port), device(to).port(port + 1)] }
}

fn bare_nodes(count: usize) -> Result<Wiring, Error> {
    within_limit(count)?;
    Ok(Wiring { nodes: (0..count).map(node).collect(), ..Wiring::default() })
}

fn within_limit(nodes: usize) -> Result<(), Error> {
    if (1..=limits::NODES).contains(&nodes) {
        return Ok(());
    }
    Err(Error::Argument(format!("a fabric has 1 to {} nodes, not {nodes}", limits::NODES)))
}

/// Named as TI does, four to a cartridge.
fn node(index: usize) -> Node {
    let cartridge = format!("c{}", index / CARTRIDGE_NODES + 1);
    Node::new(&cartridge, &format!("{cartridge}n{}", index % CARTRIDGE_NODES + 1))
}
