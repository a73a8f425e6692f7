//! The thread that takes the node's interrupts for a rank, and rings the rank's doorbell.
//!
//! Every rank has its own, so it needs no agent. Each clears the line itself before it rings: then a
//! cause that came before the clearing is found by the rank's next poll, and a later one fires again.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use k2mpi_fabric::{InterruptLine, Interrupts};
use k2mpi_k2h::plan::NodePlan;
use k2mpi_k2h::{Port, Status};
use k2mpi_linux::spawn_masked;
use k2mpi_linux_k2h::{Interrupt, Soc};

use crate::process::Process;

/// Like the lease, it lasts as long as the process.
static HANDLER: OnceLock<Handler> = OnceLock::new();

pub(crate) struct Handler {
    process: &'static Process,
    counts: &'static [(InterruptLine, AtomicU32)],
}

impl Handler {
    /// The process's handler, for those lines of `plan` that the job uses and the kernel offers.
    pub fn start(process: &'static Process, bus: &Soc, plan: &NodePlan) -> &'static Self {
        HANDLER.get_or_init(|| {
            let interrupts = open(process, bus, plan);
            let counts = interrupts.iter().map(|it| (it.line, AtomicU32::new(0)));
            let (counts, bus) = (&*Vec::from_iter(counts).leak(), bus.clone());
            let serve = move || {
                while let Ok(index) = Interrupt::wait(&interrupts) {
                    let (line, count) = &counts[index];
                    line.clear(&bus);
                    count.fetch_add(1, Ordering::Relaxed);
                    process.doorbell().ring_fenced();
                }
            };
            let is_served = !counts.is_empty() && spawn_masked("k2mpi-interrupt", serve).is_ok();
            Self { process, counts: if is_served { counts } else { &[] } }
        })
    }
}

/// A line that cannot be opened only makes the rank poll. `k2mpi doctor` gives the reason.
fn open(Process { params, .. }: &Process, bus: &Soc, plan: &NodePlan) -> Vec<Interrupt> {
    let line_of = |port| match port {
        Port::Hyperlink(port) => (params.btl.allows("hlink") && params.btl_hlink_interrupts)
            .then_some(InterruptLine::Hyperlink(port)),
        Port::Srio(_) => {
            (params.btl.allows("srio") && params.btl_srio_doorbells && !params.btl_srio_mport)
                .then_some(InterruptLine::Doorbells)
        }
    };
    let mut lines = Vec::from_iter(plan.ports().filter_map(line_of));
    lines.dedup();
    let open = |line| {
        let interrupt = Interrupt::open(bus.system(), line).ok()??;
        // A cause that nobody cleared would keep the line from ever firing.
        let is_up = |port| line_of(port) == Some(line) && Status::new(bus).port(port).is_up();
        if plan.ports().any(is_up) {
            line.clear(bus);
        }
        Some(interrupt)
    };
    lines.into_iter().filter_map(open).collect()
}

impl Interrupts for Handler {
    fn count(&self, line: InterruptLine) -> Option<&AtomicU32> {
        self.counts.iter().find(|it| it.0 == line).map(|it| &it.1)
    }

    fn takes_forwarded_doorbells(&self) -> bool {
        self.process.info.universe.simulator.is_some() && self.process.params.sim_wake_ranks
    }

    fn wake_on_node(&self, index: u32) {
        self.process.doorbells.get(index as usize).inspect(|it| it.ring_fenced());
    }
}
