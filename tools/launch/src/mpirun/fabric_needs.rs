//! Works out what a job needs of Hyperlink and SRIO: which links, and which nodes besides its own.

use std::collections::BTreeSet;

use anyhow::Result;
use k2mpi_k2h::Port;
use k2mpi_node::{JobRoutes, ports_of};
use k2mpi_params::Params;
use k2mpi_topology::{Link, LinkKind, NodeId, Plan};

use super::JobConfig;
use super::helpers::Helpers;
use super::mapping::slurm;
use crate::site::{self, node_of_host};
use crate::tree::{Machine, NodeSetup};

/// What a job needs of the fabric.
#[derive(Default)]
pub struct FabricNeeds {
    /// `None` without a topology.
    pub helpers: Option<Helpers>,
    /// The links that the job's traffic crosses while nothing has failed.
    pub links: Vec<Link>,
    /// Whether the job has SRIO between its nodes, and may use it.
    pub uses_srio: bool,
    /// The ports that must be up before the ranks start.
    pub ports: BTreeSet<(NodeId, Port)>,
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
    // links. So do endpoints. A job that needs no topology is not held up by a faulty one.
    let has_endpoints = || {
        let topology = params.btl.allows("srio").then(|| site::topology_if_any(params).ok()?);
        topology.flatten().is_some_and(|it| !it.endpoints().is_empty())
    };
    if !uses_links && !is_virtual && params.dsp_image.is_none() && !has_endpoints() {
        return Ok(FabricNeeds::default());
    }
    let is_required = is_virtual || params.btl.names_fabric();
    let parameters = config.settings.forwarded().map(|(name, it)| (name.into(), it.text.clone()));
    let mut setup = NodeSetup {
        assignment: None,
        parameters: parameters.collect(),
        is_required,
        srio_nodes: Vec::new(),
    };
    machines.iter_mut().for_each(|machine| machine.setup = Some(setup.clone()));
    let mut needs = FabricNeeds::default();
    let Some(plan) = config.plan()? else { return Ok(needs) };

    let topology = plan.topology();
    let nodes = Vec::from_iter(machines.iter().map(|it| node_of_host(topology, &it.host).ok()));
    for (machine, _) in machines.iter().zip(&nodes).filter(|(_, node)| node.is_none()) {
        eprintln!("mpirun: {} is not a node of {}", machine.host, topology.origin());
    }
    let job: BTreeSet<_> = nodes.iter().flatten().copied().collect();
    let first_helpers = needs.find(&plan, &job, params);
    if is_virtual {
        // Wait for every link that will come up. Otherwise its training would count in
        // `--sim-report` as the job's traffic.
        let is_owned = |node| job.contains(&node) || first_helpers.contains(&node);
        let will_start = |link: &&Link| ports_of(link).all(|(node, _)| is_owned(node));
        needs.ports.extend(topology.links().iter().filter(will_start).flat_map(ports_of));
    }
    setup.srio_nodes.extend(job.iter().filter(|_| needs.uses_srio));
    let host = |node| {
        let host = config.host_of(topology, node);
        let is_local = is_virtual || config.here.is(&host);
        (host, is_local)
    };
    let hosts = topology.node_ids().filter(|_| is_virtual || launches_helpers(params)).map(host);
    let hosts = hosts.collect();
    let mut helpers = Helpers::new(plan, job, hosts, setup, is_virtual);
    for (machine, node) in machines.iter_mut().zip(nodes) {
        machine.setup = node.map(|node| helpers.setup(node)).or(machine.setup.take());
    }
    machines.extend(helpers.start(first_helpers));
    Ok(FabricNeeds { helpers: Some(helpers), ..needs })
}

impl FabricNeeds {
    /// Records the links and ports of a job on the nodes `job`, and returns its helpers.
    fn find(&mut self, plan: &Plan, job: &BTreeSet<NodeId>, params: &Params) -> BTreeSet<NodeId> {
        let allows =
            |kind| params.btl.allows(if kind == LinkKind::Srio { "srio" } else { "hlink" });
        let routes = JobRoutes::new(plan, job.iter().copied());
        let mut links = routes.links();
        links.retain(|link| allows(link.kind));
        self.uses_srio = links.iter().any(|link| link.kind == LinkKind::Srio);
        let switch_ports = routes.switch_ports().into_iter().filter(|_| allows(LinkKind::Srio));
        self.ports = links.iter().flat_map(ports_of).chain(switch_ports).collect();
        self.links = links;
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
