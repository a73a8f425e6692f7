//! Works out what a job needs of Hyperlink and SRIO: which links, and which nodes besides its own.

use std::collections::BTreeSet;

use anyhow::Result;
use k2mpi_k2h::Port;
use k2mpi_node::{Assignment, JobRoutes, LinkMonitor, ports_of};
use k2mpi_params::Params;
use k2mpi_topology::{Link, LinkKind, NodeId, Plan};

use super::JobConfig;
use super::mapping::slurm;
use crate::site::{self, node_of_host};
use crate::tree::{Machine, NodeSetup};

/// What a job needs of the fabric.
#[derive(Default)]
pub struct FabricNeeds {
    /// Monitors the links that the job's traffic may cross. `None` without a topology.
    pub link_monitor: Option<LinkMonitor>,
    /// The ports that must be up before the ranks start.
    pub ports: BTreeSet<(NodeId, Port)>,
    /// Those of the ports through which a node programs an SRIO switch.
    pub switch_ports: BTreeSet<(NodeId, Port)>,
    /// Whether the job ends if the fabric cannot be set up, rather than falling back to tcp.
    pub is_required: bool,
}

/// Whether the job's ranks may need Hyperlink or SRIO to reach each other.
pub fn seeks_fabric(machines: &[Machine], config: &JobConfig) -> bool {
    match machines {
        [only] => {
            only.ranks.len() > 1 && !config.all_allow("sm") && config.params.btl.allows_fabric()
        }
        _ => true,
    }
}

/// Gives each machine its [`NodeSetup`]. Also adds a machine without ranks for each *helper*: a
/// node outside the job that forwards or relays its traffic, or programs a switch for it.
pub fn assign(config: &JobConfig, machines: &mut Vec<Machine>) -> Result<FabricNeeds> {
    let (params, is_virtual) = (&config.params, config.is_virtual());
    let uses_links = seeks_fabric(machines, config) && params.btl.allows_fabric();
    // A rank leases its DSPs' memory from the node's Owner, so DSPs need the set-up even without
    // links.
    if !uses_links && !is_virtual && params.dsp_image.is_none() {
        return Ok(FabricNeeds::default());
    }
    let plan = config.plan()?;
    let is_required = is_virtual || params.btl.names_fabric();
    let mut needs = FabricNeeds { is_required, ..FabricNeeds::default() };
    let mut nodes = vec![None; machines.len()];
    if let Some(plan) = &plan {
        let topology = plan.topology();
        nodes = machines.iter().map(|it| node_of_host(topology, &it.host).ok()).collect();
        for (machine, _) in machines.iter().zip(&nodes).filter(|(_, node)| node.is_none()) {
            eprintln!("mpirun: {} is not a node of {}", machine.host, topology.origin());
        }
        let helpers = needs.find(plan, nodes.iter().flatten().copied().collect(), params);
        for helper in helpers.into_iter().filter(|_| is_virtual || launches_helpers(params)) {
            let host = config.host_of(topology, helper);
            let is_local = is_virtual || config.here.is(&host);
            machines.push(Machine { host, is_local, ranks: Vec::new(), setup: None, units: None });
            nodes.push(Some(helper));
        }
        if is_virtual {
            // Wait for every link that will come up. Otherwise its training would count in
            // `--sim-report` as the job's traffic.
            let owned: BTreeSet<_> = nodes.iter().flatten().collect();
            let will_start = |link: &&Link| ports_of(link).all(|(node, _)| owned.contains(&node));
            needs.ports.extend(topology.links().iter().filter(will_start).flat_map(ports_of));
        }
    }
    let parameters: Vec<_> =
        config.settings.forwarded().map(|(name, it)| (name.into(), it.text.clone())).collect();
    for (machine, node) in machines.iter_mut().zip(nodes) {
        let assignment = plan.as_ref().zip(node).map(|(plan, node)| {
            let assignment = site::assignment(plan, node);
            match is_virtual {
                // A virtual node has only the cables of its topology, so it need not probe for
                // others.
                true => Assignment { plan: plan.node(node).clone(), probes: false, ..assignment },
                false => assignment,
            }
        });
        machine.setup = Some(NodeSetup { assignment, parameters: parameters.clone(), is_required });
    }
    Ok(needs)
}

impl FabricNeeds {
    /// Records the links and ports of a job on the nodes `job`, and returns its helpers.
    fn find(&mut self, plan: &Plan, job: BTreeSet<NodeId>, params: &Params) -> BTreeSet<NodeId> {
        let allows =
            |kind| params.btl.allows(if kind == LinkKind::Srio { "srio" } else { "hlink" });
        let routes = JobRoutes::new(plan, job.iter().copied());
        let mut links = routes.links();
        links.retain(|link| allows(link.kind));
        if allows(LinkKind::Srio) {
            self.switch_ports = routes.switch_ports();
        }
        self.ports = links.iter().flat_map(ports_of).chain(self.switch_ports.clone()).collect();
        self.link_monitor = Some(LinkMonitor::new(plan.clone(), job.iter().copied(), links));
        // A response, to a ping or a doorbell, may come back through nodes that no request crosses.
        let responders = routes.response_nodes().into_iter().filter(|_| allows(LinkKind::Srio));
        self.ports
            .iter()
            .map(|&(node, _)| node)
            .chain(responders)
            .filter(|node| !job.contains(node))
            .collect()
    }
}

/// Whether to start agents on the helpers. By default not under Slurm, which starts nothing outside
/// the allocation.
fn launches_helpers(params: &Params) -> bool {
    let by_slurm = params.plm.uses_slurm(slurm::is_allocated(params));
    params.k2h_launch_helpers.unwrap_or(!by_slurm)
}
