//! Everything that `mpirun` knows about a job before it maps the ranks.

use anyhow::Result;
use k2mpi_params::{Params, Settings};
use k2mpi_topology::{NodeId, Plan, PlanOptions, Topology};

use super::CommandLine;
use crate::hosts::{ThisHost, without_user};
use crate::site;

/// The input of mapping and of the fabric's set-up.
pub struct JobConfig {
    pub line: CommandLine,
    /// The MCA parameters as text, which is how agents and ranks receive them.
    pub settings: Settings,
    /// The same parameters, parsed.
    pub params: Params,
    pub here: ThisHost,
    /// The wiring of the virtual cluster, less the parts in `--without`. `None` on real hosts.
    pub virtual_topology: Option<Topology>,
    /// Whether the ranks are traced, for the job's modelled time.
    pub models_time: bool,
}

impl JobConfig {
    pub fn is_virtual(&self) -> bool {
        self.virtual_topology.is_some()
    }

    /// Whether every program may use the transport `name`. `params.btl` has those that any may use.
    pub fn all_allow(&self, name: &str) -> bool {
        self.params.btl.allows(name)
            && self.line.job.shared_mca.btls.iter().all(|it| it.allows(name))
    }

    /// What all names of one host have in common, with or without a user.
    pub fn host_key(&self, name: &str) -> String {
        let name = without_user(name);
        self.canonical_host(name).unwrap_or_else(|_| name.into())
    }

    /// The one name by which the job knows the host that the user calls `name`.
    pub fn canonical_host(&self, name: &str) -> Result<String> {
        Ok(match &self.virtual_topology {
            Some(topology) => topology.name(site::usable_node(topology, name)?).to_owned(),
            None if self.here.is(name) => self.here.name.clone(),
            None => name.to_owned(),
        })
    }

    /// The host on which an agent runs for `node`.
    pub fn host_of(&self, topology: &Topology, node: NodeId) -> String {
        let node = topology.node(node);
        if self.is_virtual() { &node.name } else { &node.hostname }.clone()
    }

    /// The routes of the whole fabric. `None` if no topology describes the hosts.
    pub fn plan(&self) -> Result<Option<Plan>> {
        let without = &self.line.job.without;
        let topology = match &self.virtual_topology {
            Some(topology) => Some(topology.clone()),
            None => site::topology(&self.params)?.map(|it| it.without(without)).transpose()?,
        };
        Ok(topology.map(|it| Plan::cached(&it, &PlanOptions::default())).transpose()?)
    }
}
