//! The agents of a job's *helpers*: nodes that run no rank, but forward or relay for it.
//!
//! The owners can route round a failure only through nodes that have one. A job starts with those
//! that its first routes cross, and gains more when a detour needs them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use k2mpi_k2h::plan::SrioMap;
use k2mpi_node::Assignment;
use k2mpi_topology::{NodeId, Plan};

use crate::site;
use crate::tree::{Machine, NodeSetup};

/// What a detour pays for each node that has no agent yet, where a link costs 1.
const NEW_AGENT_COST: u32 = 10_000;

/// Which of the fabric's nodes have an agent of this job, and how to give the others one.
pub struct Helpers {
    pub plan: Plan,
    map: SrioMap,
    /// The nodes of the job's ranks.
    pub job: BTreeSet<NodeId>,
    /// The nodes that have an agent, or are getting one.
    pub started: BTreeSet<NodeId>,
    /// The helpers whose agents have been lost, and how. They get no other.
    pub lost: BTreeMap<NodeId, String>,
    /// Each node's host, and whether that needs no login. It is empty if helpers get no agents.
    hosts: Vec<(String, bool)>,
    /// All but the assignment of each node's set-up.
    setup: NodeSetup,
    is_virtual: bool,
}

impl Helpers {
    pub fn new(
        plan: Plan,
        job: BTreeSet<NodeId>,
        hosts: Vec<(String, bool)>,
        setup: NodeSetup,
        is_virtual: bool,
    ) -> Self {
        let (map, started, lost) = (plan.srio_map(), job.clone(), BTreeMap::new());
        Self { plan, map, job, started, lost, hosts, setup, is_virtual }
    }

    /// The set-up of `node`.
    pub fn setup(&self, node: NodeId) -> NodeSetup {
        let assignment = site::assignment_with(&self.plan, self.map.clone(), node);
        let assignment = match self.is_virtual {
            // A virtual node has only the cables of its topology, so it need not probe for others.
            true => Assignment { plan: self.plan.node(node).clone(), probes: false, ..assignment },
            false => assignment,
        };
        NodeSetup { assignment: Some(assignment), ..self.setup.clone() }
    }

    /// The machines of those of `nodes` that can get an agent and have none. They count as started.
    pub fn start(&mut self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<Machine> {
        let mut machines = Vec::new();
        for node in nodes {
            if let Some((host, is_local)) = self.hosts.get(usize::from(node.0)).cloned()
                && !self.lost.contains_key(&node)
                && self.started.insert(node)
            {
                let setup = Some(self.setup(node));
                machines.push(Machine { host, is_local, ranks: Vec::new(), setup, units: None });
            }
        }
        machines
    }

    /// Notes that the first of `hosts` has lost its agent, and with it those that it had started.
    pub fn note_lost(&mut self, hosts: &[String], cause: &str) {
        for (node, (host, _)) in self.plan.topology().node_ids().zip(&self.hosts) {
            if hosts.contains(host) {
                self.started.remove(&node);
            }
            if hosts.first() == Some(host) {
                self.lost.insert(node, cause.to_owned());
            }
        }
    }

    /// The nodes on ways between the job's, and from those to the endpoints, that avoid the `dead` links of the SRIO map, and need few
    /// new agents. Also says whether such ways join all that the plan did.
    pub fn detours(&self, dead: &BTreeSet<usize>) -> (BTreeSet<NodeId>, bool) {
        let map = &self.map;
        let node_at = |device: u16| (usize::from(device) < map.nodes()).then_some(NodeId(device));
        let endpoints = map.nodes() as u16..map.ids.len() as u16;
        let mut arrivals: Vec<Option<Option<usize>>> = vec![None; map.devices()];
        let (mut nodes, mut joins_all) = (BTreeSet::new(), true);
        let mut roots = Vec::new();
        for &member in &self.job {
            let mut pending = BinaryHeap::from([Reverse((0, member.0, None))]);
            if arrivals[usize::from(member.0)].is_none() {
                let was_joined =
                    |&root| map.first_links(&map.routing, root, member).next().is_some();
                joins_all &= !roots.iter().any(was_joined);
                roots.push(member);
            }
            while let Some(Reverse((cost, device, arrival))) = pending.pop() {
                if arrivals[usize::from(device)].is_some() {
                    continue;
                }
                arrivals[usize::from(device)] = Some(arrival);
                for link in map.links_from(device).filter(|_| !endpoints.contains(&device)) {
                    let far = node_at(map.links[link].to);
                    let is_dead = dead.contains(&link) || dead.contains(&map.reverse(link));
                    if !is_dead && !far.is_some_and(|far| self.lost.contains_key(&far)) {
                        let is_new = far.is_some_and(|far| !self.started.contains(&far));
                        let cost = cost + if is_new { NEW_AGENT_COST } else { 1 };
                        pending.push(Reverse((cost, map.links[link].to, Some(link))));
                    }
                }
            }
        }
        for mut device in self.job.iter().map(|member| member.0).chain(endpoints) {
            while let Some(Some(link)) = arrivals[usize::from(device)] {
                device = map.links[link].from;
                nodes.extend(node_at(device));
            }
        }
        (nodes, joins_all)
    }

    /// Every node that has an SRIO link.
    pub fn all(&self) -> Vec<NodeId> {
        let nodes = self.plan.topology().node_ids();
        nodes.filter(|node| !self.map.links_from(node.0).is_empty()).collect()
    }
}
