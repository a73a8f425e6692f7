//! The loop buffer, which GCC uses under `-fmodulo-sched`.
//!
//! The code between SPLOOP and SPKERNEL is one iteration. The buffer starts a new one every
//! *interval* cycles, so several overlap. The code after the loop waits until the last has begun,
//! and then for as long as SPKERNEL says.

use std::rc::Rc;

use crate::instruction::{Action, Instruction};
use crate::packet::Packet;
use crate::{Cause, Fault, Memory};

const MOST_CYCLES: usize = 48;

/// SPLOOPD does not look at the count for this many cycles.
const DELAYED_CYCLES: u64 = 4;

/// One iteration.
pub struct Body {
    /// The instructions of each cycle.
    cycles: Vec<Vec<Instruction>>,
    interval: u64,
    is_delayed: bool,
    /// The cycles from the end of the last interval until the code after the loop may issue.
    delay: u64,
    /// The address of that code.
    pub next: u32,
}

impl Body {
    /// Reads the loop that `first` begins, if it begins one.
    pub fn after(first: &Packet, memory: &mut dyn Memory) -> Result<Option<Self>, Fault> {
        let action = |packet: &Packet| packet.instructions.first().map(|it| it.action);
        let Some(Action::BeginLoop { interval, is_delayed }) = action(first) else {
            return Ok(None);
        };
        let (interval, mut cycles, mut next) = (u64::from(interval), Vec::new(), first.next);
        while cycles.len() < MOST_CYCLES {
            let packet = Packet::read(memory, next)?;
            let (action, end) = (action(&packet), cycles.len() + usize::from(packet.cycles));
            next = packet.next;
            cycles.push(packet.instructions);
            cycles.resize(end, Vec::new());
            if let Some(Action::EndLoop(field)) = action {
                let delay = delay(field, interval);
                return Ok(Some(Self { cycles, interval, is_delayed, delay, next }));
            }
        }
        Err(Cause::Other("no SPKERNEL follows an SPLOOP").at(first.address))
    }
}

/// SPKERNEL's six bits hold cycles at the bottom, in as few bits as the interval needs, and above
/// them whole intervals, with the bits reversed.
fn delay(field: u8, interval: u64) -> u64 {
    let cycle_mask = interval.next_power_of_two() as u8 - 1;
    let stages = (field & !cycle_mask).reverse_bits() >> 2;
    u64::from(stages) * interval + u64::from(field & cycle_mask)
}

/// A loop under way.
pub struct Loop {
    body: Rc<Body>,
    iterations: u64,
    cycle: u64,
}

impl Loop {
    /// `count` is the value of ILC.
    pub fn new(body: Rc<Body>, count: u32) -> Self {
        let more = if body.is_delayed { DELAYED_CYCLES.div_ceil(body.interval) } else { 0 };
        Self { iterations: u64::from(count) + more, body, cycle: 0 }
    }

    /// The cycles from its start until the last iteration has left its last interval.
    fn length(&self) -> u64 {
        let stages = (self.body.cycles.len() as u64).div_ceil(self.body.interval);
        (self.iterations + stages - 1) * self.body.interval
    }

    /// The cycles from its start until the code after it issues.
    pub fn stall(&self) -> u64 {
        let asked = self.iterations * self.body.interval + self.body.delay;
        asked.min(self.length()).max(self.body.cycles.len() as u64)
    }

    /// What the overlapping iterations do in this cycle.
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        let Body { ref cycles, interval, .. } = *self.body;
        let begun = self.iterations.min(self.cycle / interval + 1);
        let offsets = (0..begun).rev().map(move |iteration| self.cycle - iteration * interval);
        offsets.map_while(|offset| cycles.get(offset as usize)).flatten()
    }

    /// Moves on a cycle. Returns whether the loop is over.
    pub fn advance(&mut self) -> bool {
        self.cycle += 1;
        self.cycle >= self.length()
    }
}
