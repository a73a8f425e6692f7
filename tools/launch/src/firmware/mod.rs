//! The boot images of a bare-metal job, for `k2mpi image` and `mpirun --qemu`.
//!
//! Such a job has no agents. All that an agent would tell a rank goes into a [`Manifest`], which is
//! joined to the programs to make one image for each node.

pub mod parameters;
mod placement;
mod program;

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k2mpi_boot::{Manifest, Profiling, Wiring, image};
use k2mpi_fabric::Config;
use k2mpi_k2h::{Board, dsp};
use k2mpi_params::Params;
use k2mpi_topology::{NodeId, Plan, PlanOptions, Topology};

pub use program::Program;

/// The default time after which a rank without heartbeats counts as dead. It is a second longer
/// than a BTL waits for a link, so that the BTL's message, which names the link, comes first.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);

/// A bare-metal job, as the user asked for it.
pub struct Job<'a> {
    /// The boards' wiring.
    pub topology: &'a Topology,
    /// The MCA parameters.
    pub params: &'a Params,
    /// The hardware settings of every node.
    pub board: Board,
    /// How long a rank may send no heartbeat. `None` is for ever.
    pub patience: Option<Duration>,
    /// The DSPs' program.
    pub dsp_image: Option<dsp::Image>,
    /// What the ranks are to record.
    pub profiling: Option<Profiling>,
}

/// One of a job's programs, and where it is to run.
pub struct Request<'a> {
    /// The program.
    pub program: Program,
    /// Its number of ranks. The default is one for each slot of `hosts`.
    pub ranks: Option<NonZeroU32>,
    /// The values of `--host`. The default is all nodes, with one slot each.
    pub hosts: &'a [String],
}

impl Job<'_> {
    /// The manifest and boot image of each node: first the ranks' nodes, then those that only
    /// forward.
    pub fn images(&self, requests: &[Request<'_>]) -> Result<Vec<(Manifest, Vec<u8>)>> {
        let transports = k2mpi_runtime::fabric::config(self.params);
        let wishes = requests.iter().map(|it| (it.ranks.map(NonZeroU32::get), it.hosts));
        let placed = placement::place(self.topology, &Vec::from_iter(wishes))?;
        let (mut ranks, mut programs, mut nodes) = (Vec::new(), Vec::new(), Vec::new());
        for (request, own) in requests.iter().zip(placed) {
            programs.push((ranks.len() as u32, request.program.arguments.clone()));
            for node in own {
                ranks.push(node);
                nodes.extend((!nodes.contains(&node)).then_some(node));
            }
        }
        let plan = Plan::cached(self.topology, &PlanOptions::default())?;
        self.check_reach(&plan, &nodes, &transports)?;
        ensure!(
            !transports.srio || self.board.lsus.len() > 1,
            "k2h_lsus names one LSU; on bare metal srio needs two, since heartbeats take one"
        );
        let wiring = Wiring {
            map: plan.srio_map(),
            switch_names: self.topology.switches().iter().map(|it| it.name.clone()).collect(),
            nodes: nodes.iter().copied().chain(plan.helpers(&nodes)).collect(),
        };
        let image = |&node: &NodeId| {
            let manifest = Manifest {
                names: self.topology.names_by_number(),
                plan: plan.node(node).clone(),
                module: self.params.msa_module_id.unwrap_or(self.topology.module_number(node)),
                board: self.board.clone(),
                ranks: ranks.clone(),
                transports: transports.clone(),
                patience: self.patience,
                arguments: programs[0].1.clone(),
                dsp: k2mpi_runtime::dsp::settings(self.params),
                dsp_image: self.dsp_image.clone(),
                wiring: wiring.clone(),
                later_programs: programs[1..].to_vec(),
                settings: parameters::for_rank(self.params, self.profiling)?,
            };
            let payload = payload(&programs_of(&manifest, requests), &manifest)?;
            Ok((manifest, image::for_u_boot(&payload, self.topology.name(node))))
        };
        wiring.nodes.iter().map(image).collect()
    }

    /// Every node with ranks sends heartbeats to every other, so an allowed BTL must join each pair.
    fn check_reach(&self, plan: &Plan, nodes: &[NodeId], transports: &Config) -> Result<()> {
        for &from in nodes {
            let own = plan.node(from);
            let srio = own.srio.iter().flat_map(|it| &it.routes).map(|route| route.to);
            let hlink = own.hyperlink.iter().flat_map(|it| &it.routes).map(|route| route.to);
            let reached: Vec<_> = srio
                .filter(|_| transports.srio)
                .chain(hlink.filter(|_| transports.hlink))
                .collect();
            if let Some(&to) = nodes.iter().find(|&to| *to != from && !reached.contains(to)) {
                let [from, to] = [from, to].map(|node| self.topology.name(node));
                bail!("{from} cannot reach {to} by whichever of hlink and srio are allowed");
            }
        }
        Ok(())
    }
}

/// The program of each core of a node. One with no rank has the first, for the platform in it.
pub fn programs_of<'a>(manifest: &Manifest, requests: &'a [Request<'_>]) -> Vec<&'a Program> {
    let mut ranks = manifest.local_ranks();
    ranks.extend(ranks.is_empty().then_some(0));
    ranks.into_iter().map(|rank| &requests[manifest.program_of(rank).0].program).collect()
}

/// The bytes that a node loads. An error names the first program that cannot join those before it.
fn payload(programs: &[&Program], manifest: &Manifest) -> Result<Vec<u8>> {
    let bytes = Vec::from_iter(programs.iter().map(|program| &*program.bytes));
    image::payload(&bytes, manifest).or_else(|cause| {
        let is_at_fault = |&core: &usize| image::payload(&bytes[..=core], manifest).is_err();
        let core = (0..bytes.len()).find(is_at_fault).unwrap_or(0);
        Err(cause).with_context(|| programs[core].error_context())
    })
}
