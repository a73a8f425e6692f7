//! A core: which packet issues in each cycle.

use crate::control::{Control, ControlRegister};
use crate::packet::PacketCache;
use crate::pipeline::{DEPTH, Pipeline};
use crate::sploop::Loop;
use crate::{Fault, Memory, Register};

/// Why [`Core::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It has run all the cycles that it was given.
    OutOfCycles,
    /// It is in an IDLE, which only [`Core::interrupt`] ends.
    Idle,
}

/// One DSP core.
pub struct Core {
    pipeline: Pipeline,
    packets: PacketCache,
    /// The address of the next packet.
    pc: u32,
    /// The cycles until that issues.
    stall: u64,
    looping: Option<Loop>,
}

impl Core {
    /// Core `number`, as it leaves reset with `entry` for its boot address.
    pub fn new(number: u32, entry: u32) -> Self {
        let pipeline = Pipeline::new(Control::new(number, entry));
        Self { pipeline, packets: PacketCache::new(), pc: entry, stall: 0, looping: None }
    }

    /// The address of the next packet.
    pub fn pc(&self) -> u32 {
        self.pc
    }

    /// The cycles that it has run.
    pub fn cycles(&self) -> u64 {
        self.pipeline.cycle
    }

    /// Register `number` of side A, or of side B.
    pub fn register(&self, is_b: bool, number: u32) -> u32 {
        self.pipeline.registers[Register::new(is_b, number).index()]
    }

    /// Runs for at most `cycles`. After a fault, only [`Core::raise_exception`] lets it go on.
    pub fn run(&mut self, memory: &mut dyn Memory, cycles: u64) -> Result<Stop, Fault> {
        for _ in 0..cycles {
            if self.stall == 0 && self.pipeline.is_idle {
                return Ok(Stop::Idle);
            }
            self.step(memory)?;
        }
        Ok(Stop::OutOfCycles)
    }

    #[inline]
    fn step(&mut self, memory: &mut dyn Memory) -> Result<(), Fault> {
        if let Some(looping) = &mut self.looping {
            looping.instructions().try_for_each(|it| self.pipeline.issue(it, self.pc, memory))?;
            if looping.advance() {
                self.looping = None;
            }
        }
        if self.stall == 0 {
            let packet = self.packets.get(memory, self.pc)?;
            for instruction in &packet.instructions {
                self.pipeline.issue(instruction, packet.next, memory)?;
            }
            // An IDLE lets the pipeline empty before the core stops.
            self.stall = if self.pipeline.is_idle { DEPTH as u64 } else { packet.cycles.into() };
            self.pc = packet.next;
            if let Some(body) = &packet.body {
                let looping =
                    Loop::new(body.clone(), self.pipeline.control.get(ControlRegister::Ilc));
                self.pipeline.control.write(ControlRegister::Ilc, 0, 0);
                (self.pc, self.stall) = (body.next, 1 + looping.stall());
                self.looping = Some(looping);
            }
        }
        self.stall -= 1;
        if let Some(target) = self.pipeline.end_cycle(memory)? {
            self.jump(target);
        }
        Ok(())
    }

    /// A branch ends any NOP, IDLE or loop that is under way.
    fn jump(&mut self, target: u32) {
        (self.pc, self.stall, self.looping, self.pipeline.is_idle) = (target, 0, None, false);
    }

    /// Wakes an [idle](Stop::Idle) core with interrupt `number`, from 4 to 15. Returns false if
    /// that is not enabled.
    pub fn interrupt(&mut self, number: u32) -> bool {
        self.pipeline.control.interrupt(number, self.pc).map(|vector| self.jump(vector)).is_some()
    }

    /// Enters the exception vector, as when the memory system refuses the instruction at `address`.
    /// Returns false if such exceptions are not enabled.
    pub fn raise_exception(&mut self, address: u32) -> bool {
        self.pipeline.flush();
        self.pipeline.control.exception(address).map(|vector| self.jump(vector)).is_some()
    }
}
