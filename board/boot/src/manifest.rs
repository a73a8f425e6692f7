//! What a bare-metal node knows of itself and its job.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_k2h::plan::{NodeId, NodePlan, SrioMap};
use k2mpi_k2h::{Board, dsp};
use serde::{Deserialize, Serialize};

use crate::CRC;

/// Who a node is, and what job it is part of. A change here, or in any type within, needs a new
/// [`FORMAT`].
///
/// [`FORMAT`]: crate::image::FORMAT
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The name of every node in the topology.
    pub names: Vec<String>,
    /// This node's part of the fabric's plan.
    pub plan: NodePlan,
    /// The number of the module that holds the node.
    pub module: u32,
    /// The settings of the node's board.
    pub board: Board,
    /// The node of each rank. A node with no rank only forwards and relays for the others.
    pub ranks: Vec<NodeId>,
    /// The parameters of the hlink and srio BTLs.
    pub transports: k2mpi_fabric::Config,
    /// How long a rank may send no heartbeat, after the modex, before it counts as lost. `None` is
    /// for ever.
    pub patience: Option<Duration>,
    /// The program's name and arguments.
    pub arguments: Vec<String>,
    /// How the job uses the DSPs.
    pub dsp: dsp::Settings,
    /// The program for the DSPs.
    pub dsp_image: Option<dsp::Image>,
    /// In an image this follows the rest, unless the program is of format 2, which lacks it.
    #[serde(skip)]
    pub wiring: Wiring,
}

/// What a node needs in order to route SRIO round failures.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wiring {
    /// The whole fabric's links and routes.
    pub map: SrioMap,
    /// The name of every switch.
    pub switch_names: Vec<String>,
    /// The nodes that have an image of this job.
    pub nodes: Vec<NodeId>,
}

impl Manifest {
    /// The name of a node.
    pub fn name(&self, node: NodeId) -> &str {
        &self.names[usize::from(node.0)]
    }

    /// The node's rank, if it has one.
    pub fn rank(&self) -> Option<u32> {
        self.ranks.iter().position(|&node| node == self.plan.node).map(|rank| rank as u32)
    }

    /// A digest of what the nodes of a job must agree on.
    pub(crate) fn job(&self) -> u32 {
        let mut digest = CRC.digest();
        digest.update(&self.plan.fabric.to_le_bytes());
        digest.update(&[self.transports.hlink.into(), self.transports.srio.into()]);
        self.ranks.iter().for_each(|node| digest.update(&node.0.to_le_bytes()));
        digest.finalize()
    }
}
