//! The model's event queue, and the seeded random delays that order it.
//!
//! A *task* is a hardware queue or state machine. When its event falls due it takes one step, and
//! if work remains it is scheduled again. Events hold no state of their own, so the queue can
//! always be rebuilt from the devices.

use zerocopy::FromZeros;

use crate::state_file::Dimensions;
use crate::{edma, flow, random, srio};

/// The kinds of hardware that run as tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
#[repr(u8)]
pub enum Unit {
    /// A node's power domains, PLLs and block enables, which follow their controls late.
    Power,
    /// A link that is training.
    Link,
    /// A flow of posted writes.
    Flow,
    /// An EDMA event queue, with its transfer controller.
    Edma,
    /// An LSU.
    Lsu,
    /// The kernel's handler for an SRIO port's error.
    Interrupt,
    /// The end of a timed cut.
    Cut,
    /// The death of a node or a switch.
    Failure,
}

/// The units in each node, and how many of each.
pub const NODE_UNITS: [(Unit, usize); 5] = [
    (Unit::Power, 1),
    (Unit::Flow, flow::FLOWS),
    (Unit::Edma, edma::TRANSFER_CONTROLLERS),
    (Unit::Lsu, srio::LSUS),
    (Unit::Interrupt, 1),
];

/// One unit of one node, switch or link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
#[repr(C)]
pub struct Task {
    pub owner: u32,
    pub unit: Unit,
    pub index: u8,
}

impl Task {
    pub fn new(unit: Unit, owner: usize, index: usize) -> Self {
        Self { owner: owner as u32, unit, index: index as u8 }
    }
}

#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
pub struct Event {
    pub due: u64,
    pub task: Task,
}

/// The queue's capacity: one event for every task.
pub fn capacity(dims: Dimensions) -> u32 {
    let per_node: usize = NODE_UNITS.iter().map(|(_, count)| count).sum();
    dims.nodes * per_node as u32 + 2 * dims.links + dims.devices()
}

#[derive(FromZeros)]
#[repr(C)]
pub struct State {
    pub rng: u64,
    pub len: u32,
}

/// The pending events, sorted with the latest first. There are few, since most fall due within
/// microseconds.
pub struct EventQueue<'a> {
    pub state: &'a mut State,
    pub slots: &'a mut [Event],
}

impl EventQueue<'_> {
    fn pending(&self) -> &[Event] {
        &self.slots[..self.state.len as usize]
    }

    /// A random number below `bound`.
    pub fn random(&mut self, bound: u32) -> u32 {
        random::below(&mut self.state.rng, bound)
    }

    /// A random delay before a unit's next step, in nanoseconds: mostly short, and rarely very
    /// long.
    fn delay(&mut self, unit: Unit) -> u64 {
        let (least, spread) = match (unit, self.random(256)) {
            (Unit::Power, _) => (1_000, 4_000),
            (Unit::Interrupt, _) => (2_000, 30_000),
            (Unit::Link, _) => (10_000, 40_000),
            (_, 0) => (100, 100_000),
            (_, 1..16) => (100, 8_000),
            _ => (100, 600),
        };
        u64::from(least + self.random(spread))
    }

    /// Schedules `task` at a random time after `now`, unless it is already scheduled.
    pub fn add(&mut self, task: Task, now: u64) {
        if self.pending().iter().any(|event| event.task == task) {
            return;
        }
        let due = now + self.delay(task.unit);
        self.insert(task, due);
    }

    /// Cancels the event of `task`, if it has one.
    pub fn remove(&mut self, task: Task) {
        if let Some(place) = self.pending().iter().rposition(|it| it.task == task) {
            self.slots.copy_within(place + 1..self.state.len as usize, place);
            self.state.len -= 1;
        }
    }

    /// Schedules at `due` a task that is not yet scheduled.
    pub fn insert(&mut self, task: Task, due: u64) {
        let place = self.pending().partition_point(|event| event.due > due);
        self.slots.copy_within(place..self.state.len as usize, place + 1);
        self.slots[place] = Event { due, task };
        self.state.len += 1;
    }

    /// Pops the earliest event that is due by `time`. A caller may run ahead of the clock's `now`,
    /// but no cut ends early, and no device dies early.
    pub fn take_due(&mut self, time: u64, now: u64) -> Option<Event> {
        let mut due = self.pending().iter().rev().take_while(|it| it.due <= time);
        let earliest =
            *due.find(|it| !matches!(it.task.unit, Unit::Cut | Unit::Failure) || it.due <= now)?;
        self.remove(earliest.task);
        Some(earliest)
    }

    /// When the earliest event is due; `u64::MAX` if there is none.
    pub fn next_due(&self) -> u64 {
        self.pending().last().map_or(u64::MAX, |earliest| earliest.due)
    }
}
