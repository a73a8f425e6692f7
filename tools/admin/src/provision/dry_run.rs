//! `--dry-run`: provisions a private virtual cluster, and lists the register writes.
//!
//! The drivers decide what to write from what they read, so the list can only come from running
//! them against the model.

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use k2mpi_bus::{Bus, BusAddress, BusError, DmaMemory};
use k2mpi_k2h::{Board, map};
use k2mpi_model::{Config, Kernel, OnFault, Soc};
use k2mpi_node::LockFile;
use k2mpi_params::Params;
use k2mpi_topology::{NodeId, Plan, Topology};

use k2mpi_sim::Boards;
use k2mpi_sim::Simulation;

type Writes = Arc<Mutex<Vec<(NodeId, BusAddress, u32)>>>;

pub fn print(
    topology: &Topology,
    plan: &Plan,
    nodes: &[NodeId],
    params: &Params,
) -> Result<ExitCode> {
    // On a virtual clock, the list is the same every time.
    let config = Config { on_fault: OnFault::Record, ..Config::stepped(0) };
    let cluster = RecordingCluster {
        simulation: Simulation::new(topology.clone(), config, Kernel::None, params)?,
        writes: Writes::default(),
    };
    super::cluster::apply(&cluster, plan, plan.members())?;
    cluster.simulation.check(plan.members())?;
    let writes = cluster.writes.lock().expect("one thread records");
    for &node in nodes {
        writeln!(stdout(), "{}:", topology.name(node))?;
        for (_, register, value) in writes.iter().filter(|(writer, ..)| *writer == node) {
            writeln!(stdout(), "  {register} <- {value:#010X}  {}", describe_register(*register))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Names a register by its block and offset.
fn describe_register(register: BusAddress) -> String {
    let [first, second] = map::HYPERLINK;
    let blocks = [
        (map::PSC, "PSC"),
        (map::SRIO.registers, "SRIO"),
        (map::SRIO.serdes, "SRIO SerDes"),
        (first.registers, "Hyperlink 0"),
        (first.serdes, "Hyperlink 0 SerDes"),
        (second.registers, "Hyperlink 1"),
        (second.serdes, "Hyperlink 1 SerDes"),
    ];
    let edma = (0..).map_while(|number| Some((map::edma_queue(number, 0)?.controller, "EDMA")));
    let nearest = blocks.into_iter().chain(edma).filter(|(base, _)| *base <= register).max();
    nearest.map_or(String::new(), |(base, name)| format!("{name} + {:#X}", register.0 - base.0))
}

struct RecordingCluster {
    simulation: Simulation,
    writes: Writes,
}

impl Boards for RecordingCluster {
    type Bus = RecordingBus;

    fn bus(&self, node: NodeId) -> RecordingBus {
        RecordingBus { soc: self.simulation.bus(node), node, writes: self.writes.clone() }
    }

    fn settings(&self) -> Board {
        self.simulation.settings()
    }

    fn lock_file(&self, node: NodeId) -> LockFile {
        self.simulation.lock_file(node)
    }
}

/// A bus that records its register writes.
#[derive(Clone)]
struct RecordingBus {
    soc: Soc,
    node: NodeId,
    writes: Writes,
}

// SAFETY: every method forwards to `soc`.
unsafe impl Bus for RecordingBus {
    fn read(&self, register: BusAddress) -> u32 {
        self.soc.read(register)
    }

    unsafe fn write(&self, register: BusAddress, value: u32) {
        self.writes.lock().expect("one thread records").push((self.node, register, value));
        self.soc.write(register, value);
    }

    fn write_window(&self, to: BusAddress, bytes: &[u8]) -> Result<(), BusError> {
        self.soc.write_window(to, bytes)
    }

    fn read_window(&self, from: BusAddress, bytes: &mut [u8]) -> Result<(), BusError> {
        self.soc.read_window(from, bytes)
    }

    unsafe fn arena(&self) -> DmaMemory<'_> {
        self.soc.arena()
    }

    fn barrier(&self) {
        self.soc.barrier();
    }

    fn order(&self) {
        self.soc.order();
    }

    fn clean(&self, memory: DmaMemory) {
        self.soc.clean(memory);
    }

    fn invalidate(&self, memory: DmaMemory) {
        self.soc.invalidate(memory);
    }

    fn now(&self) -> Duration {
        self.soc.now()
    }

    fn delay(&self, time: Duration) {
        self.soc.delay(time);
    }
}
