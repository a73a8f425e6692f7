//! The nodes of a virtual cluster's folder, which stand in for boards.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use k2mpi_kernel::{Kernel, State};
use k2mpi_model::Cluster;
use k2mpi_topology::{NodeId, Topology};

/// In the folder of a cluster, the model's file.
pub const MODEL: &str = "cluster";

/// Beside it, the wiring.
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
    /// A process maps a folder's cluster once, however many of its nodes it opens. So they all have
    /// the same [watcher](Cluster::watch).
    pub fn open(folder: &Path) -> Result<Arc<Self>> {
        static LAST: Mutex<Option<Arc<ClusterDir>>> = Mutex::new(None);
        let folder = std::path::absolute(folder)?;
        let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = last.as_ref().filter(|known| known.folder == folder) {
            return Ok(known.clone());
        }
        let cluster = Cluster::open(&folder.join(MODEL))?;
        let topology = Topology::load(folder.join(TOPOLOGY))?;
        Ok(last.insert(Arc::new(Self { folder, cluster, topology })).clone())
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
