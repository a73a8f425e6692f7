//! Chooses the nodes that run a job's gateways.
//!
//! A gateway forwards messages between ranks that have no BTL in common, such as one with only
//! Hyperlink and one with only SRIO. Each gateway is one more process of the job, numbered after
//! the last rank.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k2mpi_topology::NodeId;

use super::{Host, Map, Place};
use crate::mpirun::{JobConfig, ProgramOptions};
use crate::site::{self, node_of_host};

/// Adds the gateways that the job needs to its programs and its map, and returns their number.
pub fn add(config: &mut JobConfig, map: &mut Map) -> Result<u32> {
    let params = &config.params;
    let names = match &params.gateway_nodes {
        _ if params.gateway_count == 0 || map.by_host().len() < 2 => Vec::new(),
        named if !named.is_empty() => named.clone(),
        _ if config.all_allow("tcp") => Vec::new(),
        _ => find(config, map)?,
    };
    for name in &names {
        let name = config.canonical_host(name).context("gateway_nodes")?;
        let host = map.hosts.iter().position(|host| host.name == name).unwrap_or_else(|| {
            map.hosts.push(Host::new(name, 0));
            map.hosts.len() - 1
        });
        map.places.push(Place { host, program: config.line.programs.len(), pin: None });
    }
    if !names.is_empty() {
        let words = ["k2mpi", "gateway"].map(Into::into).into();
        config.line.programs.push(ProgramOptions { words, ..ProgramOptions::default() });
    }
    Ok(names.len() as u32)
}

/// The hosts on which gateways would join the pairs that no allowed BTL joins.
fn find(config: &JobConfig, map: &Map) -> Result<Vec<String>> {
    let (hlink, srio) = (config.params.btl.allows("hlink"), config.params.btl.allows("srio"));
    let plan = if hlink || srio { config.plan()? } else { None };
    let Some(plan) = plan else { return Ok(Vec::new()) };
    let (topology, walker) = (plan.topology(), plan.walker());
    let joins = |from: NodeId, to: NodeId| {
        let mut routes = plan.node(from).hyperlink.iter().flat_map(|plan| &plan.routes);
        hlink && routes.any(|route| route.to == to) || srio && walker.request(from, to).is_ok()
    };
    let ranks = (map.by_host().into_iter())
        .filter_map(|(host, ranks)| Some((node_of_host(topology, &host.name).ok()?, ranks.len())))
        .collect();
    let candidates = site::usable_nodes(topology).collect();
    let chosen = choose(&ranks, candidates, config.params.gateway_count, joins);
    Ok(chosen.into_iter().map(|node| config.host_of(topology, node)).collect())
}

/// A greedy set cover. Picks from `candidates` until each pair of the job's nodes that `joins` does
/// not join has `count` gateways that reach both, or no candidate helps. It prefers the candidate
/// that serves the most pairs, and then the one with the fewest `ranks`.
fn choose(
    ranks: &BTreeMap<NodeId, usize>,
    mut candidates: Vec<NodeId>,
    count: u32,
    joins: impl Fn(NodeId, NodeId) -> bool,
) -> Vec<NodeId> {
    let pairs = ranks.keys().flat_map(|&a| ranks.range(..a).map(move |(&b, _)| (a, b)));
    let mut wants: Vec<_> =
        pairs.filter(|&(a, b)| !joins(a, b)).map(|pair| (pair, count)).collect();
    let mut chosen = Vec::new();
    while !wants.is_empty() {
        let reached = |gateway| {
            Vec::from_iter(ranks.keys().filter(|&&it| it != gateway && joins(gateway, it)))
        };
        let served = |gateway| {
            let reached = reached(gateway);
            move |&(a, b): &(NodeId, NodeId)| {
                [a, b].iter().all(|it| reached.binary_search(&it).is_ok())
            }
        };
        let score = |&gateway: &NodeId| {
            let serves = served(gateway);
            let pairs = wants.iter().filter(|(pair, _)| serves(pair)).count();
            (pairs > 0).then(|| (Reverse(pairs), ranks.get(&gateway), gateway))
        };
        let Some((.., best)) = candidates.iter().filter_map(score).min() else { break };
        let serves = served(best);
        wants.retain_mut(|(pair, wanted)| {
            *wanted -= u32::from(serves(pair));
            *wanted > 0
        });
        candidates.retain(|&node| node != best);
        chosen.push(best);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes 0 to 3 are one group, 2 to 5 another, and 5 and 6 a third.
    fn gateways(job: &[u16], count: u32) -> Vec<u16> {
        let joins = |a: NodeId, b: NodeId| {
            [0..=3, 2..=5, 5..=6].iter().any(|group| group.contains(&a.0) && group.contains(&b.0))
        };
        let ranks = job.iter().map(|&node| (NodeId(node), 1)).collect();
        choose(&ranks, (0..7).map(NodeId).collect(), count, joins).iter().map(|it| it.0).collect()
    }

    #[test]
    fn as_few_as_serve_every_pair_are_chosen_and_idle_nodes_first() {
        assert_eq!(gateways(&[0, 1, 2], 1), [0; 0]);
        assert_eq!(gateways(&[0, 1, 4], 1), [2]);
        assert_eq!(gateways(&[0, 2, 4], 1), [3]);
        assert_eq!(gateways(&[0, 4], 9), [2, 3]);
        assert_eq!(gateways(&[0, 4, 6], 1), [2, 5]);
        assert_eq!(gateways(&[0, 6], 1), [0; 0]);
    }
}
