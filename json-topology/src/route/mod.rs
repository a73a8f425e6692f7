//! The SRIO planner: a spanning tree, numbered in preorder.

use k2mpi_k2h::plan::{Forward, NodeId, SrioRoute};

use crate::{Device, Effort, Error, LinkKind, Topology};

/// IDs, tables and first ports for a whole fabric.
pub(crate) struct Routing {
    /// By node. One with no SRIO link has none.
    pub ids: Vec<Option<u16>>,
    /// By device position.
    pub tables: Vec<Vec<Forward>>,
    /// By node.
    pub routes: Vec<Vec<SrioRoute>>,
}

pub(crate) fn route(topology: &Topology, members: &[NodeId], _: Effort) -> Result<Routing, Error> {
    let count = topology.devices().count();
    let mut tree: Vec<Vec<(u8, u8, Device)>> = vec![Vec::new(); count];
    let mut seen = vec![false; count];
    let mut ids = vec![None; topology.nodes().len()];
    let fixed: Vec<_> = topology.nodes().iter().filter_map(|node| node.srio_id).collect();
    let mut free = (0..u16::MAX).filter(|id| !fixed.contains(id));
    let mut order = Vec::new();
    for piece in topology.pieces(&[LinkKind::Srio]).iter().filter(|piece| piece.len() > 1) {
        let mut pending = vec![piece[0]];
        seen[topology.position(piece[0])] = true;
        while let Some(device) = pending.pop() {
            if let Some(node) = device.node() {
                ids[usize::from(node.0)] = topology.node(node).srio_id.or_else(|| free.next());
                order.extend(ids[usize::from(node.0)].map(|id| (id, node)));
            }
            for (port, far) in topology.cabled(LinkKind::Srio, device) {
                if !std::mem::replace(&mut seen[topology.position(far.device)], true) {
                    tree[topology.position(device)].push((port, far.port, far.device));
                    tree[topology.position(far.device)].push((far.port, port, device));
                    pending.push(far.device);
                }
            }
        }
    }
    order.sort_unstable();
    let mut tables: Vec<Vec<Forward>> = vec![Vec::new(); count];
    let mut routes = vec![Vec::new(); ids.len()];
    for (id, to) in order {
        let mut pending = vec![(Device::Node(to), Device::Node(to), 1)];
        while let Some((device, came_from, hops)) = pending.pop() {
            for &(_, port, next) in
                tree[topology.position(device)].iter().filter(|it| it.2 != came_from)
            {
                match tables[topology.position(next)].last_mut() {
                    Some(last) if last.port == port => last.hi = id,
                    _ => tables[topology.position(next)].push(Forward { lo: id, hi: id, port }),
                }
                if let Some(from) =
                    next.node().filter(|it| members.contains(it) && members.contains(&to))
                {
                    routes[usize::from(from.0)].push(SrioRoute { to, id, port, hops });
                }
                pending.push((next, device, hops + 1));
            }
        }
    }
    routes.iter_mut().for_each(|routes| routes.sort_by_key(|route| route.to));
    Ok(Routing { ids, tables, routes })
}
