//! The boot images of a bare-metal job, for `k2mpi image` and `mpirun --qemu`.
//!
//! Such a job has no agents. All that an agent would tell a rank goes into a [`Manifest`], which is
//! joined to the program to make one image for each node.

mod program;

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k2mpi_boot::{Manifest, Wiring, image};
use k2mpi_fabric::Config;
use k2mpi_k2h::{Board, dsp};
use k2mpi_params::Params;
use k2mpi_topology::{NodeId, Plan, PlanOptions, Topology};

use crate::site;
pub use program::Program;

/// The default time after which a rank without heartbeats counts as dead. It is a second longer
/// than a BTL waits for a link, so that the BTL's message, which names the link, comes first.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);

/// A bare-metal job, as the user asked for it.
pub struct Job<'a> {
    /// The boards' wiring.
    pub topology: &'a Topology,
    /// The number of ranks. The default is one on each node.
    pub ranks: Option<NonZeroU32>,
    /// The values of `--host`: lists of nodes with commas between them. The default is all nodes.
    pub hosts: &'a [String],
    /// The MCA parameters.
    pub params: &'a Params,
    /// The hardware settings of every node.
    pub board: Board,
    /// How long a rank may send no heartbeat. `None` is for ever.
    pub patience: Option<Duration>,
    /// The DSPs' program.
    pub dsp_image: Option<dsp::Image>,
}

impl Job<'_> {
    /// The manifest and boot image of each node: first the ranks' nodes, then those that only
    /// forward.
    pub fn images(&self, program: &Program) -> Result<Vec<(Manifest, Vec<u8>)>> {
        let transports = k2mpi_runtime::fabric::config(self.params);
        let (ranks, plan) = (self.place()?, Plan::cached(self.topology, &PlanOptions::default())?);
        self.check_reach(&plan, &ranks, &transports)?;
        ensure!(
            !transports.srio || self.board.lsus.len() > 1,
            "k2h_lsus names one LSU; on bare metal srio needs two, since heartbeats take one"
        );
        let wiring = Wiring {
            map: plan.srio_map(),
            switch_names: self.topology.switches().iter().map(|it| it.name.clone()).collect(),
            nodes: ranks.iter().copied().chain(plan.helpers(&ranks)).collect(),
        };
        let image = |&node: &NodeId| {
            let manifest = Manifest {
                names: self.topology.nodes().iter().map(|node| node.name.clone()).collect(),
                plan: plan.node(node).clone(),
                module: self.topology.module_number(node),
                board: self.board.clone(),
                ranks: ranks.clone(),
                transports: transports.clone(),
                patience: self.patience,
                arguments: program.arguments.clone(),
                dsp: k2mpi_runtime::dsp::settings(self.params),
                dsp_image: self.dsp_image.clone(),
                wiring: wiring.clone(),
            };
            let payload = image::payload(&program.bytes, &manifest);
            let payload = payload.with_context(|| program.error_context())?;
            Ok((manifest, image::for_u_boot(&payload, self.topology.name(node))))
        };
        wiring.nodes.iter().map(image).collect()
    }

    /// The node of each rank.
    fn place(&self) -> Result<Vec<NodeId>> {
        let topology = self.topology;
        let mut nodes = Vec::new();
        for name in self.hosts.iter().flat_map(|list| list.split(',')) {
            let node = site::usable_node(topology, name)?;
            ensure!(
                !nodes.contains(&node),
                "{name} is named twice; bare metal runs one rank a node"
            );
            nodes.push(node);
        }
        if nodes.is_empty() {
            nodes.extend(site::usable_nodes(topology));
        }
        let (ranks, room) = (self.ranks.map_or(nodes.len(), |it| it.get() as usize), nodes.len());
        ensure!(
            ranks <= room,
            "{ranks} ranks do not fit {room} nodes; bare metal runs one rank a node"
        );
        nodes.truncate(ranks);
        Ok(nodes)
    }

    /// Every rank sends heartbeats to every other, so an allowed BTL must join each pair.
    fn check_reach(&self, plan: &Plan, ranks: &[NodeId], transports: &Config) -> Result<()> {
        for &from in ranks {
            let own = plan.node(from);
            let srio = own.srio.iter().flat_map(|it| &it.routes).map(|route| route.to);
            let hlink = own.hyperlink.iter().flat_map(|it| &it.routes).map(|route| route.to);
            let reached: Vec<_> = srio
                .filter(|_| transports.srio)
                .chain(hlink.filter(|_| transports.hlink))
                .collect();
            if let Some(&to) = ranks.iter().find(|&to| *to != from && !reached.contains(to)) {
                let [from, to] = [from, to].map(|node| self.topology.name(node));
                bail!("{from} cannot reach {to} by whichever of hlink and srio are allowed");
            }
        }
        Ok(())
    }
}
