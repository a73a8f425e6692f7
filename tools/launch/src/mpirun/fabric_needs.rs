//! What each agent is to do for the job's fabric, and which links the job relies on.

use std::collections::BTreeSet;

use crate::routes::{Routes, ports_of};
use anyhow::Result;
use k2mpi_k2h::Port;
use k2mpi_node::Assignment;
use k2mpi_params::{LaunchMethod, Params, Settings};
use k2mpi_topology::{Link, LinkKind, NodeId, Plan, PlanOptions};

use super::mapping::slurm;
use crate::VirtualCluster;
use crate::hosts::ThisHost;
use crate::link_monitor::LinkMonitor;
use crate::site::{self, node_of_host};
use crate::tree::{Machine, NodeSetup};

/// What a job needs of the fabric.
#[derive(Default)]
pub struct FabricNeeds {
    /// Watches the links that its traffic may cross, if a topology says which they are.
    pub link_monitor: Option<LinkMonitor>,
    /// The ports that it waits for.
    pub ports: BTreeSet<(NodeId, Port)>,
    /// Those of them through which a switch is programmed.
    pub switch_ports: BTreeSet<(NodeId, Port)>,
    /// Whether it should rather end than go without the fabric.
    pub is_vital: bool,
}

/// Whether the job's ranks may need Hyperlink or SRIO to reach each other.
pub fn seeks_fabric(machines: &[Machine], params: &Params) -> bool {
    match machines {
        [only] => only.ranks.len() > 1 && !params.btl.allows("sm") && params.btl.allows_fabric(),
        _ => true,
    }
}

/// Gives each machine its duty, and adds those that only forward or relay for the job.
pub fn assign(
    machines: &mut Vec<Machine>,
    (settings, params): (&Settings, &Params),
    without: &[String],
    (here, cluster): (&ThisHost, Option<&dyn VirtualCluster>),
) -> Result<FabricNeeds> {
    let is_virtual = cluster.is_some();
    let uses_links = seeks_fabric(machines, params) && params.btl.allows_fabric();
    // A rank leases its DSPs' memory from the node's owner, so it needs one even if it has no links.
    if !uses_links && !is_virtual && params.dsp_image.is_none() {
        return Ok(FabricNeeds::default());
    }
    let topology = match cluster {
        Some(cluster) => Some(cluster.topology().clone()),
        None => site::topology(params)?.map(|it| it.without(without)).transpose()?,
    };
    let plan = topology.map(|it| Plan::cached(&it, &PlanOptions::default())).transpose()?;
    let mut needs =
        FabricNeeds { is_vital: is_virtual || params.btl.names_fabric(), ..FabricNeeds::default() };
    let mut nodes = vec![None; machines.len()];
    if let Some(plan) = &plan {
        let topology = plan.topology();
        nodes = machines.iter().map(|it| node_of_host(topology, &it.host).ok()).collect();
        for (machine, _) in machines.iter().zip(&nodes).filter(|(_, node)| node.is_none()) {
            eprintln!("mpirun: {} is not a node of {}", machine.host, topology.origin());
        }
        let helpers = needs.find(plan, nodes.iter().flatten().copied().collect(), params);
        for helper in helpers.into_iter().filter(|_| is_virtual || launches_helpers(params)) {
            let node = topology.node(helper);
            let host = if is_virtual { &node.name } else { &node.hostname }.clone();
            let is_local = is_virtual || here.is(&host);
            machines.push(Machine { host, is_local, ranks: Vec::new(), setup: None });
            nodes.push(Some(helper));
        }
        if is_virtual {
            // A link that came up later would show its set-up as the job's traffic.
            let owned: BTreeSet<_> = nodes.iter().flatten().collect();
            let will_start = |link: &&Link| ports_of(link).all(|(node, _)| owned.contains(&node));
            needs.ports.extend(topology.links().iter().filter(will_start).flat_map(ports_of));
        }
    }
    let parameters: Vec<_> =
        settings.forwarded().map(|(name, it)| (name.into(), it.text.clone())).collect();
    for (machine, node) in machines.iter_mut().zip(nodes) {
        let assignment = plan.as_ref().zip(node).map(|(plan, node)| {
            let assignment = crate::site::assignment(plan, node);
            match is_virtual {
                // A virtual node has no cable that its topology leaves out.
                true => Assignment { plan: plan.node(node).clone(), probes: false, ..assignment },
                false => assignment,
            }
        });
        machine.setup = Some(NodeSetup {
            assignment,
            parameters: parameters.clone(),
            is_vital: needs.is_vital,
        });
    }
    Ok(needs)
}

impl FabricNeeds {
    /// Notes the links of a job on the nodes `job`, and returns the other nodes that those touch.
    fn find(&mut self, plan: &Plan, job: BTreeSet<NodeId>, params: &Params) -> BTreeSet<NodeId> {
        let allows =
            |kind| params.btl.allows(if kind == LinkKind::Srio { "srio" } else { "hlink" });
        let routes = Routes::new(plan, job.iter().copied());
        let mut links = routes.links();
        links.retain(|link| allows(link.kind));
        if allows(LinkKind::Srio) {
            self.switch_ports = routes.switch_ports();
        }
        self.ports = links.iter().flat_map(ports_of).chain(self.switch_ports.clone()).collect();
        self.link_monitor = Some(LinkMonitor::new(plan.clone(), job.iter().copied(), links));
        self.ports.iter().map(|&(node, _)| node).filter(|node| !job.contains(node)).collect()
    }
}

/// Slurm starts nothing outside the allocation.
fn launches_helpers(params: &Params) -> bool {
    let by_slurm = params.plm.map_or(slurm::is_allocated(), |plm| plm == LaunchMethod::Slurm);
    params.k2h_launch_helpers.unwrap_or(!by_slurm)
}
