//! What `mpirun` tells the user of links, switches and nodes that fail.

use std::collections::BTreeSet;

use k2mpi_k2h::{LinkState, Port};
use k2mpi_node::{describe_link, ports_of};
use k2mpi_topology::{Link, NodeId, Topology};

use super::helpers::Helpers;

#[derive(Default)]
pub struct LinkMessages {
    /// The Hyperlinks that the job uses, and the last states of their ends.
    hyperlinks: Vec<(Link, Vec<LinkState>)>,
    /// What the SRIO fabric had lost at the last message.
    losses: BTreeSet<String>,
    /// Whether the agents are leaving, and taking what they know with them.
    pub is_ending: bool,
}

impl LinkMessages {
    pub fn new(hyperlinks: impl Iterator<Item = Link>) -> Self {
        Self { hyperlinks: hyperlinks.map(|link| (link, Vec::new())).collect(), ..Self::default() }
    }

    /// A line for each Hyperlink that has changed. `state` gives the state of a port, if it is known.
    pub fn of_hyperlinks(
        &mut self,
        topology: &Topology,
        state: impl Fn(NodeId, Port) -> Option<LinkState>,
    ) -> Vec<String> {
        let is_up = |ends: &[LinkState]| ends.iter().all(|end| end.is_up());
        let mut lines = Vec::new();
        for (link, before) in &mut self.hyperlinks {
            let now: Vec<_> = ports_of(link).filter_map(|(node, port)| state(node, port)).collect();
            let change = match (is_up(before), is_up(&now)) {
                (true, true) if before.len() != now.len() || now == *before => None,
                (true, true) => Some("failed, and has been recovered"),
                (true, false) => Some("is down"),
                (false, true) => Some("is up again"),
                (false, false) => None,
            };
            lines
                .extend(change.map(|it| format!("mpirun: {} {it}", describe_link(topology, link))));
            *before = now;
        }
        lines
    }

    /// A line for each helper whose agent was lost, though its node was not found dead.
    pub fn of_lost_agents(&self, helpers: &Helpers) -> Vec<String> {
        let lost =
            helpers.lost.iter().map(|(&node, cause)| (helpers.plan.topology().name(node), cause));
        let unnamed = lost.filter(|(name, _)| !self.losses.contains(&format!("the node {name}")));
        unnamed
            .map(|(name, cause)| format!("mpirun: on {name}, which runs no rank: {cause}"))
            .collect()
    }

    /// One line, if the `losses` that the owners name have changed. `is_routed` says that the job's
    /// nodes all reach each other.
    pub fn of_srio(
        &mut self,
        losses: BTreeSet<String>,
        is_routed: bool,
        helpers: &Helpers,
    ) -> Option<String> {
        // An owner that sees only one of a dead device's links names that link.
        let topology = helpers.plan.topology();
        let lost = Vec::from_iter(
            helpers.lost.keys().map(|&it| format!("the node {}", topology.name(it))),
        );
        let named = || losses.iter().chain(&self.losses).chain(&lost);
        let devices = || named().filter(|what| !what.contains(" link "));
        let device_of = |what: &String| {
            let is_named =
                |device: &&String| what.split(' ').any(|it| Some(it) == device.rsplit(' ').next());
            devices().find(is_named).unwrap_or(what).clone()
        };
        let losses = losses.iter().map(device_of).collect();
        let before = std::mem::replace(&mut self.losses, losses);
        if self.is_ending {
            self.losses.extend(before.iter().cloned());
        }
        let is_down = |what: &String| {
            let name = |node| topology.name(node);
            match helpers.lost.iter().find(|&(&node, _)| what.split(' ').any(|it| it == name(node)))
            {
                Some((&node, cause)) => format!("{what} is down (on {}: {cause})", name(node)),
                None => format!("{what} is down"),
            }
        };
        let mut news = Vec::from_iter(self.losses.difference(&before).map(is_down));
        // No route is moved to another of an endpoint's cables.
        let is_endpoint = |word: &str| topology.endpoints().iter().any(|it| it.name == word);
        let cuts_off = self.losses.difference(&before).any(|it| it.split(' ').any(is_endpoint));
        if news.is_empty() {
            // Otherwise a name may have gone only because its node is now named instead.
            news.extend(before.difference(&self.losses).map(|what| format!("{what} is up again")));
        } else if is_routed && !cuts_off {
            news.push("the job is routed round that".into());
        }
        (!news.is_empty()).then(|| format!("mpirun: {}", news.join("; ")))
    }
}
