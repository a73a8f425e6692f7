//! A planner that is small enough for firmware: it routes along one spanning tree.
//!
//! A tree has no cycle to deadlock on. With the IDs fixed its ranges may not fit a table, though
//! those of nine members always do, and the pairs that they would have served are then left out.

use alloc::vec;
use alloc::vec::Vec;

use super::Planner;
use crate::plan::{FORWARDING_ENTRIES, Forward, NodeId, Request, Routing};

/// Plans by [`along_tree`].
pub struct TreePlanner;

impl Planner for TreePlanner {
    fn plan(&mut self, _: u32, request: &Request<'_>) -> Option<Routing> {
        Some(along_tree(request))
    }
}

/// Routes along the shortest paths from the first member.
pub fn along_tree(&Request { map, usable, members, .. }: &Request<'_>) -> Routing {
    let mut routing = Routing::default();
    let Some(root) = members.first() else { return routing };
    let devices = map.devices();
    let mut in_tree = vec![false; map.links.len()];
    for link in map.flood(root.0, &mut vec![false; devices], &mut |link| usable[link]) {
        (in_tree[link], in_tree[map.reverse(link)]) = (true, true);
    }

    // Each member's ID, and each device's link towards it, in the order of the IDs.
    let mut targets: Vec<(u16, NodeId, Vec<Option<usize>>)> = Vec::new();
    for &member in members {
        let Some(id) = map.ids[usize::from(member.0)] else { continue };
        let mut exits = vec![None; devices];
        for link in map.flood(member.0, &mut vec![false; devices], &mut |link| in_tree[link]) {
            exits[usize::from(map.links[link].to)] = Some(map.reverse(link));
        }
        targets.insert(targets.partition_point(|it| it.0 < id), (id, member, exits));
    }

    for device in 0..devices {
        let (first, is_node) = (routing.forward.len(), device < map.ids.len());
        for (index, (id, _, exits)) in targets.iter().enumerate() {
            let Some(exit) = exits[device] else { continue };
            // A node's range runs on to the next member's ID. The IDs between go the same way
            // everywhere, so that they cannot loop.
            let hi = targets.get(index + 1).filter(|_| is_node).map_or(*id, |next| next.0 - 1);
            let (port, table) = (map.links[exit].port, &mut routing.forward[first..]);
            let is_full = is_node && table.len() == FORWARDING_ENTRIES;
            match table.last_mut() {
                Some((_, last)) if last.port == port && last.hi + 1 == *id => last.hi = hi,
                _ if is_full => {}
                _ => routing.forward.push((device as u16, Forward { lo: *id, hi, port })),
            }
        }
    }

    for &from in members {
        let Some((_, _, towards_from)) = targets.iter().find(|it| it.1 == from) else { continue };
        for (id, to, exits) in &targets {
            let arrives = |first, to| map.follow(&routing, first, to, &mut |_| true).is_some();
            if let Some(out) = exits[usize::from(from.0)].filter(|&out| arrives(out, *to))
                && towards_from[usize::from(to.0)].is_some_and(|back| arrives(back, from))
            {
                routing.add_first_port(from, *id, map.links[out].port);
            }
        }
    }
    routing
}
