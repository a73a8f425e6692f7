//! The single points of failure: the parts whose loss alone leaves two members with no path.
//!
//! They are the graph's bridges and cut vertices, found by Hopcroft and Tarjan's depth-first search.

use std::collections::BTreeSet;

use crate::{Device, End, LinkKind, NodeId, Topology};

/// The parts of a fabric that no route can avoid.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SinglePoints {
    /// Whether Hyperlink counts as a path. It does only where SRIO alone does not join the members.
    pub counts_hyperlink: bool,
    /// Cables, each by its lower end.
    pub links: BTreeSet<(LinkKind, End)>,
    /// Switches, and nodes that lie between others.
    pub devices: BTreeSet<Device>,
}

/// What the search knows of a device.
#[derive(Clone, Copy)]
struct Visit {
    /// The order in which it was reached.
    number: usize,
    /// The lowest number that a link from its subtree leads to, besides the link to its parent.
    lowest: usize,
    /// The members in its subtree.
    members: usize,
}

impl Topology {
    /// The parts on which some two of `members` depend. `members` is sorted.
    pub fn single_points(&self, members: &[NodeId]) -> SinglePoints {
        let (found, reached) = self.search(members, &[LinkKind::Srio]);
        if reached == members.len() {
            return found;
        }
        let (found, _) = self.search(members, &[LinkKind::Srio, LinkKind::Hyperlink]);
        SinglePoints { counts_hyperlink: true, ..found }
    }

    /// Also returns how many members these links join to the first.
    fn search(&self, members: &[NodeId], kinds: &[LinkKind]) -> (SinglePoints, usize) {
        let mut found = SinglePoints::default();
        let Some(&root) = members.first() else { return (found, 0) };
        let is_member = |it: Device| it.node().is_some_and(|it| members.binary_search(&it).is_ok());
        let visit =
            |device, number| Visit { number, lowest: number, members: is_member(device).into() };
        let links = |device: Device| {
            kinds.iter().flat_map(move |&kind| {
                let onward = self.cabled(kind, device).filter(|(_, far)| !far.device.is_endpoint());
                onward.map(move |(port, far)| (kind, device.port(port), far))
            })
        };
        let mut numbers: Vec<_> = self.devices().map(|_| None).collect();
        numbers[self.position(root.into())] = Some(0);
        let mut count = 1;
        // Each device on the way from the root, with the link by which it was entered.
        let mut trail = vec![(visit(root.into(), 0), links(root.into()), None)];
        while let Some((mut here, mut unexplored, entrance)) = trail.pop() {
            if let Some(link @ (kind, near, far)) = unexplored.next() {
                let number = &mut numbers[self.position(far.device)];
                if entrance != Some((kind, far, near)) {
                    here.lowest = here.lowest.min(number.unwrap_or(usize::MAX));
                }
                trail.push((here, unexplored, entrance));
                if number.is_none() {
                    *number = Some(count);
                    trail.push((visit(far.device, count), links(far.device), Some(link)));
                    count += 1;
                }
                continue;
            }
            let (Some((parent, ..)), Some((kind, above, below))) = (trail.last_mut(), entrance)
            else {
                return (found, here.members);
            };
            parent.lowest = parent.lowest.min(here.lowest);
            parent.members += here.members;
            let others = members.len() - here.members - usize::from(is_member(above.device));
            if here.members > 0 && here.lowest > parent.number {
                found.links.insert((kind, above.min(below)));
            }
            if here.members > 0 && others > 0 && here.lowest >= parent.number {
                found.devices.insert(above.device);
            }
        }
        unreachable!("the search ends at the root")
    }
}
