//! The folder that holds a virtual cluster: the model's state, and a root folder for each node.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k2mpi_kernel::{Kernel, State};
use k2mpi_model::Cluster;
use k2mpi_topology::{NodeId, Topology};

/// The name of the model's file in the folder.
pub const MODEL: &str = "cluster";

/// The name of the topology file in the folder.
pub const TOPOLOGY: &str = "topology.json";

/// A virtual cluster in a folder, as `k2h_sim_state` and `--sim-state` name one.
pub struct ClusterDir {
    folder: PathBuf,
    /// Its hardware.
    pub cluster: Cluster,
    /// Its wiring.
    pub topology: Topology,
}

impl ClusterDir {
    /// Maps the cluster in `folder`.
    pub fn open(folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(folder)?;
        let cluster = Cluster::open(&folder.join(MODEL))?;
        let topology = Topology::load(folder.join(TOPOLOGY))?;
        Ok(Self { folder, cluster, topology })
    }

    /// The kernel of the node that has this name or host name.
    pub fn kernel_of_host(&self, host: &str) -> Result<Kernel> {
        self.kernel(self.topology.find_node(host)?, State::SetUp)
    }

    /// The kernel of `node`. If the node has no root folder yet, it gets one in `state`.
    pub fn kernel(&self, node: NodeId, state: State) -> Result<Kernel> {
        let name = self.topology.name(node);
        Kernel::open_or_install(&self.folder, &self.cluster, node.0.into(), name, state)
            .with_context(|| {
                format!("cannot make a root folder for {name} in {}", self.folder.display())
            })
    }
}
