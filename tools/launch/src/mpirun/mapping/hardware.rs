//! What `mpirun` takes a host's processors to be.
//!
//! Only `ppr` and its kin need this in order to map ranks. Each agent then checks the assumption.

use anyhow::Result;
use k2mpi_topology::Topology;

use super::Host;
use crate::binding::{Binding, Linux, Processors, Uniform};
use crate::hosts::MOST_CORES;
use crate::mpirun::JobConfig;
use crate::site;

/// A K2H's ARM cores.
pub const K2H_CORES: u32 = 4;

pub struct Hardware<'a> {
    config: &'a JobConfig,
    here: Linux,
    /// The boards' topology, whose nodes are K2Hs.
    topology: Option<Topology>,
}

impl<'a> Hardware<'a> {
    pub fn new(config: &'a JobConfig) -> Result<Self> {
        // A bad topology file is left for `fabric_needs` to report.
        let topology = site::topology_if_any(&config.params).ok().flatten();
        Ok(Self { config, here: Linux::new()?, topology })
    }

    /// Calls `look` with the processors of `host`: those that its hostfile gives, or a K2H's if a
    /// topology has it, or else this machine's.
    pub fn with<T>(&self, host: &Host, look: impl FnOnce(&dyn Processors) -> T) -> T {
        let is_board = |it: &Topology| site::node_of_host(it, &host.name).is_ok();
        if host.sockets.or(host.cores).is_some() {
            let sockets = host.sockets.unwrap_or(1);
            let cores = host.cores.unwrap_or(host.slots / sockets);
            look(&Uniform::new(sockets, cores.clamp(1, MOST_CORES / sockets)))
        } else if self.config.is_virtual()
            || host.name != self.config.here.name && self.topology.as_ref().is_some_and(is_board)
        {
            look(&Uniform::new(1, K2H_CORES))
        } else {
            look(&self.here)
        }
    }

    /// How many of the units that `binding` counts ranks by `host` has.
    pub fn count_units(&self, host: &Host, binding: &Binding) -> Result<Option<u32>> {
        self.with(host, |processors| binding.count_units(processors))
    }
}
