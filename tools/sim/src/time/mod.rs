//! Modelled time: how long a job's transfers would take on K2Hs.
//!
//! While the job runs, each rank sends its [trace](k2mpi_core::pml::trace). Afterwards a
//! discrete-event simulation replays the traces with the table of [`Costs`]. It runs the PML's
//! protocols again, fragment by fragment, so the replay and not the host decides what overlaps, what
//! arrives unexpectedly and what waits for a link.
//!
//! | File | Job |
//! |---|---|
//! | `spool.rs` | Keeps the traces in a temporary file, and reads them back thread by thread |
//! | `replay.rs` | The event loop, and what each event of a trace does |
//! | `matching.rs` | Pairs messages with receives |
//! | `protocol.rs` | Eager, rendezvous and RDMA transfers through the rings, and the cores' work for them |
//! | `routes.rs` | The links that the plan gives each pair of nodes |
//! | `network.rs` | Links, which share their time equally among the flows that wait |
//! | `event_queue.rs` | The clock |

mod event_queue;
mod matching;
mod network;
mod protocol;
mod replay;
mod routes;
mod spool;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use k2mpi_core::costs::Costs;
use k2mpi_k2h::plan::{Forward, Routing};
use k2mpi_launch::mpirun::{LinkLoad, ModelledTime, RankLoad};
use k2mpi_model::Report;
use k2mpi_params::Params;
use k2mpi_topology::{Plan, Topology};

use event_queue::{Time, seconds};
use protocol::Core;
use replay::Replay;
use routes::Routes;
pub use spool::Spool;

/// What a replay depends on, besides the traces and the plan.
pub struct Model {
    costs: Costs,
    /// An A15's time for the program's computing, as a multiple of this host's.
    compute_scale: f64,
    /// Whether long messages use every rail.
    stripes: bool,
    /// With more peers than this, a rank may have only one SRIO rail to each.
    full_rings: u32,
    /// The routes that have replaced the plan's, with each device's table.
    repaired: Option<(Routing, Vec<Vec<Forward>>)>,
}

/// The outcome of a replay.
pub struct Timing {
    time: Time,
    routes: Routes,
    /// By rank.
    cores: Vec<Core>,
    unmatched_waits: u64,
}

impl Model {
    pub fn new(params: &Params) -> Result<Self> {
        let (compute_scale, stripes) = (params.sim_compute_scale, params.btl_fabric_stripe);
        Ok(Self {
            costs: params.costs()?,
            compute_scale,
            stripes,
            full_rings: params.btl_fabric_full_rings,
            repaired: None,
        })
    }

    /// Replays over the `routing` that the owners of `topology` have made, if they have.
    pub fn with_routing(self, routing: Option<Routing>, topology: &Topology) -> Self {
        let with_tables = |routing: Routing| {
            let devices = (0..).zip(topology.devices());
            let tables = devices.map(|(device, _)| routing.table(device).collect()).collect();
            (routing, tables)
        };
        Self { repaired: routing.map(with_tables), ..self }
    }

    /// Replays the job's MPI programs, one after another. `None` if it had none, or if some rank did
    /// not complete `MPI_Finalize`.
    pub fn replay(
        &self,
        spool: Spool,
        plan: &Plan,
        check_interrupt: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<Timing>> {
        let programs = spool.into_programs().context("cannot keep the job's trace")?;
        let Some(programs) = programs else { return Ok(None) };
        let routes = Routes::new(plan.topology(), &self.costs);
        let mut timing = Timing { time: 0, routes, cores: Vec::new(), unmatched_waits: 0 };
        for traces in programs {
            timing = Replay::new(self, plan, traces, timing)?.run(check_interrupt)?;
        }
        Ok(Some(timing))
    }
}

impl Timing {
    /// Adds the times to the `report` of a cluster that is wired as `topology`.
    pub fn add_to(&self, report: &mut Report, topology: &Topology) {
        report.modelled_seconds = Some(seconds(self.time));
        let directions =
            topology.links().iter().flat_map(|link| link.ends.map(|from| (link.kind, from)));
        for (row, direction) in report.links.iter_mut().zip(directions) {
            row.busy_seconds = Some(seconds(self.routes.busy_time(direction)));
        }
    }

    /// The part that `--profile` shows.
    pub fn summary(&self) -> ModelledTime {
        let link = self.routes.network.links.iter().rev().max_by_key(|it| it.busy);
        let link = link.filter(|it| it.busy > 0);
        let cores = self.cores.iter().enumerate().rev();
        let busiest = cores.max_by_key(|(_, it)| it.busy.iter().sum::<Time>());
        let (rank, busy) =
            busiest.map_or_else(Default::default, |(rank, it)| (rank as u32, it.busy));
        let [copying_seconds, reducing_seconds, overhead_seconds, computing_seconds] =
            busy.map(seconds);
        ModelledTime {
            seconds: seconds(self.time),
            busiest_link: link
                .map(|it| LinkLoad { name: it.name.clone(), busy_seconds: seconds(it.busy) }),
            busiest_rank: RankLoad {
                rank,
                copying_seconds,
                reducing_seconds,
                overhead_seconds,
                computing_seconds,
            },
            unmatched_waits: self.unmatched_waits,
        }
    }
}
