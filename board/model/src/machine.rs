//! The state of the whole cluster, under its lock: the register address map, and the event loop.

use std::fmt;

use k2mpi_bus::BusAddress;
use zerocopy::FromZeros;

use crate::bits::Access;
use crate::dsp::{self, DdrReads, Dsps, L2Memories};
use crate::edma::Edma;
use crate::event_queue::{EventQueue, NODE_UNITS, Task, Unit};
use crate::failure::Failure;
use crate::fault::{Checked, Context, Violation, unknown_register};
use crate::flow::{FLOWS, Flow};
use crate::gic::Gic;
use crate::hyperlink::Hyperlink;
use crate::kernel::Linux;
use crate::link::{Attachment, Link, NodePort};
use crate::memory::Arenas;
use crate::psc::Psc;
use crate::serdes::{Phy, Serdes};
use crate::srio::{Endpoint, History, Srio, Switch};
use crate::text::{Name, Text};
use crate::{Behaviours, Device, Fault};

#[derive(FromZeros)]
#[repr(C)]
pub struct Counts {
    pub register_accesses: u64,
    pub edma_bytes: u64,
    pub forwarded_packets: u64,
    pub lsu_commands: u64,
    pub dsp_bytes: [u64; dsp::CORES],
}

/// One K2H.
#[derive(FromZeros)]
#[repr(C)]
pub struct Node {
    pub name: Name,
    /// The cause of its first fault, until [`Cluster::take_fault`](crate::Cluster::take_fault).
    pub fault: Text<512>,
    pub counts: Counts,
    pub srio_links: [Attachment; 4],
    pub hyperlink_links: [Attachment; 2],
    pub psc: Psc,
    pub hyperlink: [Hyperlink; 2],
    pub srio: Srio,
    /// By [`Phy`].
    pub serdes: [Serdes; 3],
    pub edma: Edma,
    pub dsps: Dsps,
    pub flows: [Flow; FLOWS],
    pub linux: Linux,
}

pub struct Machine<'a> {
    pub nodes: &'a mut [Node],
    pub switches: &'a mut [Switch],
    pub endpoints: &'a mut [Endpoint],
    pub links: &'a mut [Link],
    pub gics: &'a [Gic],
    pub failures: &'a [Failure],
    pub history: &'a mut History,
    pub events: EventQueue<'a>,
    pub arenas: Arenas,
    pub l2: &'a L2Memories,
    pub dsp_reads: &'a [DdrReads],
    /// That of the core whose register accesses these are.
    pub privilege_id: u32,
    pub behaviours: Behaviours,
    /// The time in nanoseconds. While an event runs, it is the time at which that fell due.
    pub now: u64,
    /// The nodes whose waiters for an interrupt are to be woken once the lock is free.
    pub interrupted: Vec<usize>,
    /// The first fault since the lock was taken.
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy)]
enum Peripheral {
    Serdes(Phy),
    Psc,
    Msmc,
    Edma,
    Srio,
    Hyperlink(usize),
    DeviceState,
    Queues,
    DspMemory,
}

/// Each block's base, size and name.
const ADDRESS_MAP: [(u32, u32, Peripheral, &str); 12] = [
    (0x0290_0000, 0x4_0000, Peripheral::Srio, "SRIO"),
    (0x0270_0000, 0xC_0000, Peripheral::Edma, "EDMA"),
    (0x2140_0000, 0x100, Peripheral::Hyperlink(0), "Hyperlink 0"),
    (0x2140_0100, 0x100, Peripheral::Hyperlink(1), "Hyperlink 1"),
    (0x0235_0000, 0x1000, Peripheral::Psc, "PSC"),
    (0x0BC0_0000, 0x1000, Peripheral::Msmc, "MSMC"),
    (0x0231_A000, 0x2000, Peripheral::Serdes(Phy::Hyperlink0), "Hyperlink 0 SerDes"),
    (0x0231_C000, 0x2000, Peripheral::Serdes(Phy::Hyperlink1), "Hyperlink 1 SerDes"),
    (0x0232_C000, 0x2000, Peripheral::Serdes(Phy::Srio), "SRIO SerDes"),
    (0x0262_0000, 0x1000, Peripheral::DeviceState, "device state"),
    (0x02A0_0000, 0xA_0000, Peripheral::Queues, "queue manager"),
    (0x1080_0000, 0x710_0000, Peripheral::DspMemory, "DSP memory"),
];

impl Machine<'_> {
    pub fn name(&self, device: Device) -> &Name {
        match device {
            Device::Node(node) => &self.nodes[node].name,
            Device::Switch(switch) => &self.switches[switch].name,
            Device::Endpoint(endpoint) => &self.endpoints[endpoint].name,
        }
    }

    pub fn seed(&mut self, seed: u64) {
        self.events.state.rng = seed;
        (0..self.nodes.len()).for_each(|node| self.arenas.cache(node).seed(!seed ^ node as u64));
    }

    /// An access to a register by the node's own software. One that faults reads as 0.
    pub fn access(&mut self, node: usize, register: BusAddress, access: Access) -> u32 {
        self.nodes[node].counts.register_accesses += 1;
        let place =
            ADDRESS_MAP.iter().find(|(base, size, ..)| register.0.wrapping_sub(*base) < *size);
        let offset = place.map_or(0, |(base, ..)| register.0 - base);
        let result = match place.map(|it| it.2) {
            None => unknown_register(),
            _ if !offset.is_multiple_of(4) => Err(Violation("the address is not aligned".into())),
            Some(Peripheral::Serdes(phy)) => self.serdes_access(node, phy, offset, access),
            Some(Peripheral::Psc) => self.psc_access(node, offset, access),
            Some(Peripheral::Msmc) => self.msmc_access(node, offset, access),
            Some(Peripheral::Edma) => self.edma_access(node, offset, access),
            Some(Peripheral::Srio) => self.srio_access(node, offset, access),
            Some(Peripheral::Hyperlink(port)) => {
                self.hyperlink_access(NodePort { node, port }, offset, access)
            }
            Some(Peripheral::DeviceState) => {
                self.nodes[node].dsps.device_state_access(offset, access)
            }
            Some(Peripheral::Queues) => self.nodes[node].dsps.queues.access(offset, access),
            Some(Peripheral::DspMemory) => self.dsp_memory_access(node, register, access),
        };
        let action = fmt::from_fn(|f| {
            let block = place.map_or(String::new(), |(.., name)| format!("{name} "));
            match access {
                Access::Read => write!(f, "read of {block}register {register}"),
                Access::Write(value) => {
                    write!(f, "write of {value:#X} to {block}register {register}")
                }
            }
        });
        self.check(node, result.during(action)).unwrap_or(0)
    }

    /// Unwraps `result`, or records its violation as a fault of `node`'s software.
    pub fn check<T>(&mut self, node: usize, result: Checked<T>) -> Option<T> {
        result.map_err(|violation| self.raise(node, violation)).ok()
    }

    /// Records a fault of `node`'s software.
    #[cold]
    pub fn raise(&mut self, node: usize, Violation(cause): Violation) {
        let node = &mut self.nodes[node];
        if node.fault.is_empty() {
            node.fault.set(&cause);
        }
        self.fault.get_or_insert(Fault { node: node.name.to_string(), cause });
    }

    /// Schedules `task` if it has work.
    pub fn schedule(&mut self, task: Task) {
        if self.has_work(task) {
            self.events.add(task, self.now);
        }
    }

    fn has_work(&self, task: Task) -> bool {
        let (owner, index) = (task.owner as usize, usize::from(task.index));
        match task.unit {
            Unit::Power => self.nodes[owner].is_settling(),
            Unit::Link => !self.links[owner].is_up && self.can_train(owner),
            Unit::Flow => !self.nodes[owner].flows[index].is_empty(),
            Unit::Edma => self.nodes[owner].edma.has_event(index),
            Unit::Lsu => self.nodes[owner].srio.lsus[index].has_work(),
            Unit::Interrupt => self.interrupting_port(owner).is_some(),
            Unit::Cut => self.links[owner].is_cut,
            Unit::Failure => self.failures[owner].due().is_some(),
        }
    }

    /// Runs every event that is due by `time`.
    pub fn run_until(&mut self, time: u64) {
        let now = self.now;
        while let Some(event) = self.events.take_due(time, now) {
            let task = event.task;
            if !self.has_work(task) {
                continue;
            }
            self.now = event.due;
            let (owner, index) = (task.owner as usize, usize::from(task.index));
            match task.unit {
                Unit::Power => self.settle_power(owner),
                Unit::Link => self.finish_training(owner),
                Unit::Flow => self.step_flow(owner, index),
                Unit::Edma => self.step_edma(owner, index),
                Unit::Lsu => self.step_lsu(owner, index),
                Unit::Interrupt => self.handle_port_interrupt(owner),
                Unit::Cut => self.end_cut(owner),
                Unit::Failure => self.fail(owner),
            }
            self.schedule(task);
        }
        self.now = now;
    }

    /// Rebuilds the event queue, which a killed process may have left half changed.
    #[cold]
    pub fn rebuild_events(&mut self) {
        self.events.state.len = 0;
        for node in 0..self.nodes.len() {
            for (unit, count) in NODE_UNITS {
                (0..count).for_each(|index| self.schedule(Task::new(unit, node, index)));
            }
        }
        for link in 0..self.links.len() {
            self.retrain(link);
            self.schedule_end_of_cut(link);
        }
        (0..self.failures.len()).for_each(|position| self.schedule_failure(position));
    }

    pub fn settle_power(&mut self, node: usize) {
        self.finish_power_transitions(node);
        self.follow_dsp_resets(node);
        self.nodes[node].serdes.iter_mut().for_each(Serdes::settle);
        self.nodes[node].srio.settle();
        self.retrain_node(node);
    }

    /// Called after a write to a control that takes effect late, or that links depend on.
    pub fn control_changed(&mut self, node: usize) {
        self.schedule(Task::new(Unit::Power, node, 0));
        self.retrain_node(node);
    }
}

impl Node {
    fn is_settling(&self) -> bool {
        self.psc.is_settling()
            || self.serdes.iter().any(Serdes::is_settling)
            || self.srio.is_settling()
    }
}
