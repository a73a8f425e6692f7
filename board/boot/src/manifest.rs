//! What a bare-metal node knows of itself and its job.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use k2mpi_k2h::plan::{NodeId, NodePlan, SrioMap};
use k2mpi_k2h::{Board, Error, Resources, dsp};
use serde::{Deserialize, Serialize};

use crate::{CRC, Settings};

/// The bootstrap's shares of a node. The ranks divide those before them.
const BOOTSTRAP_SHARES: Range<u8> = 62..63;

/// Who a node is, and what job it is part of. A change here, or in any type within, needs a new
/// [`FORMAT`].
///
/// [`FORMAT`]: crate::image::FORMAT
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The name of every node in the topology, and then of every endpoint.
    pub names: Vec<String>,
    /// This node's part of the fabric's plan.
    pub plan: NodePlan,
    /// The number of the module that holds the node.
    pub module: u32,
    /// The settings of the node's board.
    pub board: Board,
    /// The node of each rank. A node's ranks take its cores in order. One with no rank only forwards
    /// and relays for the others.
    pub ranks: Vec<NodeId>,
    /// The parameters of the hlink and srio BTLs.
    pub transports: k2mpi_fabric::Config,
    /// How long a rank may send no heartbeat, after the modex, before it counts as lost. `None` is
    /// for ever.
    pub patience: Option<Duration>,
    /// The first program's name and arguments.
    pub arguments: Vec<String>,
    /// How the job uses the DSPs.
    pub dsp: dsp::Settings,
    /// The program for the DSPs.
    pub dsp_image: Option<dsp::Image>,
    /// In an image this follows the rest, unless the program is of format 2, which lacks it.
    #[serde(skip)]
    pub wiring: Wiring,
    /// Each program after the first: its first rank, and its name and arguments. It is stored as
    /// `wiring` is.
    #[serde(skip)]
    pub later_programs: Vec<(u32, Vec<String>)>,
    /// Likewise.
    #[serde(skip)]
    pub settings: Settings,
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

    /// The rank on each core of `node` that has one.
    pub fn ranks_on(&self, node: NodeId) -> Vec<u32> {
        (0..).zip(&self.ranks).filter(|it| *it.1 == node).map(|(rank, _)| rank).collect()
    }

    /// The same for this node.
    pub fn local_ranks(&self) -> Vec<u32> {
        self.ranks_on(self.plan.node)
    }

    /// The number of the program that `rank` runs, and its name and arguments.
    pub fn program_of(&self, rank: u32) -> (usize, &[String]) {
        let index = self.later_programs.iter().take_while(|it| it.0 <= rank).count();
        (index, index.checked_sub(1).map_or(&self.arguments, |it| &self.later_programs[it].1))
    }

    /// The shares of this node that go to the rank on `core`.
    pub fn shares(&self, core: usize) -> Range<u8> {
        let each = BOOTSTRAP_SHARES.start / self.local_ranks().len() as u8;
        core as u8 * each..(core as u8 + 1) * each
    }

    /// What that rank leases.
    pub fn resources(&self, core: usize) -> Result<Resources, Error> {
        let resources = Resources::of(self.shares(core), &self.board)?;
        let taken = [self.board.owner_lsu, self.bootstrap_resources()?.lsu];
        let lsu = self.board.lsus.clone().filter(|lsu| !taken.contains(lsu)).cycle().nth(core);
        Ok(Resources { lsu: lsu.unwrap_or(resources.lsu), ..resources })
    }

    /// What the bootstrap leases. It has the last LSU to itself, for it runs in an interrupt and
    /// could not wait for a rank to free the LSU's lock.
    pub fn bootstrap_resources(&self) -> Result<Resources, Error> {
        let resources = Resources::of(BOOTSTRAP_SHARES, &self.board)?;
        Ok(Resources { lsu: self.board.lsus.end - 1, ..resources })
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
