//! Which node runs each rank of a bare-metal job.

use anyhow::{Result, bail, ensure};
use k2mpi_boot::layout::CORES;
use k2mpi_topology::{NodeId, Topology};

use crate::{hosts, site};

/// The nodes of each program's ranks, given each one's `-np` and `-host`.
///
/// The slots that a program names are filled first. Any further rank goes to whichever of its nodes
/// has the fewest, and neighbouring ranks share a node.
pub fn place(
    topology: &Topology,
    requests: &[(Option<u32>, &[String])],
) -> Result<Vec<Vec<NodeId>>> {
    let mut loads = Loads { topology, ranks: vec![0; topology.nodes().len()] };
    let mut placed = vec![Vec::new(); requests.len()];
    for (&(count, hosts), nodes) in requests.iter().zip(&mut placed) {
        let slots = slots(topology, hosts)?;
        if !slots.is_empty() {
            *nodes = loads.fill(&slots, count.map_or(slots.len(), |it| it as usize))?;
        }
    }
    // The programs that name no node are spread as if they were one.
    let all = Vec::from_iter(site::usable_nodes(topology));
    let mut counts = Vec::new();
    for (&(count, _), nodes) in requests.iter().zip(&mut placed).filter(|it| it.1.is_empty()) {
        ensure!(count.is_some() || requests.len() == 1, "give each program its -np or its -host");
        counts.push((count.map_or(all.len(), |it| it as usize), nodes));
    }
    let total = counts.iter().map(|it| it.0).fold(0, usize::saturating_add);
    let mut spread = loads.spread(&all, Vec::new(), total)?.into_iter();
    for (count, nodes) in counts {
        nodes.extend(spread.by_ref().take(count));
    }
    Ok(placed)
}

/// The node of each slot that the values of `-host` name.
fn slots(topology: &Topology, hosts: &[String]) -> Result<Vec<NodeId>> {
    let mut slots = Vec::new();
    for host in hosts::from_options(hosts)? {
        let (node, count) = (site::usable_node(topology, &host.name)?, host.slots.unwrap_or(1));
        ensure!(
            (1..=CORES).contains(&(count as usize)),
            "{} cannot have {count} slots; {LIMIT}",
            host.name
        );
        slots.extend((0..count).map(|_| node));
    }
    Ok(slots)
}

const LIMIT: &str = "bare metal runs up to four ranks a node";

/// How many ranks each node has so far.
struct Loads<'a> {
    topology: &'a Topology,
    ranks: Vec<usize>,
}

impl Loads<'_> {
    fn of(&mut self, node: NodeId) -> &mut usize {
        &mut self.ranks[usize::from(node.0)]
    }

    /// Places `count` ranks in `slots`, and any that are left over on the same nodes.
    fn fill(&mut self, slots: &[NodeId], count: usize) -> Result<Vec<NodeId>> {
        let (taken, mut nodes) = (slots[..count.min(slots.len())].to_vec(), Vec::new());
        for &node in &taken {
            *self.of(node) += 1;
            ensure!(
                *self.of(node) <= CORES,
                "{} has too many ranks; {LIMIT}",
                self.topology.name(node)
            );
            if !nodes.contains(&node) {
                nodes.push(node);
            }
        }
        if taken.len() == count { Ok(taken) } else { self.spread(&nodes, taken, count) }
    }

    /// Adds to `placed` from `nodes` until it has `count`, and puts it in the order of `nodes`.
    fn spread(
        &mut self,
        nodes: &[NodeId],
        mut placed: Vec<NodeId>,
        count: usize,
    ) -> Result<Vec<NodeId>> {
        while placed.len() < count {
            let emptiest = nodes.iter().copied().min_by_key(|&node| *self.of(node));
            let Some(node) = emptiest.filter(|&node| *self.of(node) < CORES) else {
                bail!("{count} ranks do not fit {} nodes; {LIMIT}", nodes.len())
            };
            *self.of(node) += 1;
            placed.push(node);
        }
        placed.sort_by_cached_key(|node| nodes.iter().position(|it| it == node));
        Ok(placed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of a cartridge's nodes, from 1, with `:` between the programs.
    fn placed(requests: &[(u32, &str)]) -> Result<String> {
        let hosts =
            requests.iter().map(|it| Vec::from_iter(it.1.split_whitespace().map(String::from)));
        let hosts = Vec::from_iter(hosts);
        let counts = requests.iter().map(|it| Some(it.0).filter(|&count| count > 0));
        let requests = Vec::from_iter(counts.zip(hosts.iter().map(Vec::as_slice)));
        let programs = place(&Topology::load("cartridge")?, &requests)?;
        let digits = |nodes: &Vec<NodeId>| nodes.iter().map(|it| (it.0 + 1).to_string()).collect();
        Ok(programs.iter().map(digits).collect::<Vec<String>>().join(":"))
    }

    #[test]
    fn a_node_gets_a_second_rank_only_when_all_have_one_or_if_asked() {
        for (requests, expected) in [
            (&[(0, "")][..], "1234"),
            (&[(3, "")], "123"),
            (&[(6, "")], "112234"),
            (&[(16, "")], "1111222233334444"),
            (&[(0, "c1n3,c1n1")], "31"),
            (&[(1, "c1n3,c1n1")], "3"),
            (&[(5, "c1n3,c1n1")], "33311"),
            (&[(0, "c1n2:3,c1n1,c1n2")], "22212"),
            (&[(1, ""), (3, "")], "1:234"),
            (&[(1, ""), (7, "")], "1:1223344"),
            (&[(3, ""), (0, "c1n1")], "234:1"),
            (&[(2, "c1n4"), (2, "c1n4")], "44:44"),
        ] {
            assert_eq!(placed(requests).unwrap(), expected, "{requests:?}");
        }
    }

    #[test]
    fn a_fifth_rank_is_refused() {
        for (requests, cause) in [
            (&[(17, "")][..], "17 ranks do not fit 4 nodes"),
            (&[(u32::MAX, ""), (u32::MAX, "")], "do not fit"),
            (&[(5, "c1n1")], "5 ranks do not fit"),
            (&[(0, "c1n1:5")], "c1n1 cannot have 5 slots"),
            (&[(0, "c1n1:3"), (0, "c1n1:2")], "c1n1 has too many ranks"),
            (&[(1, ""), (0, "")], "give each program its -np"),
        ] {
            let error = placed(requests).unwrap_err().to_string();
            assert!(error.contains(cause), "{requests:?}: {error}");
        }
    }
}
