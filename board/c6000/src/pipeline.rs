//! The registers, and what instructions do to them and when.

use crate::control::{Control, ControlRegister};
use crate::decode::BRANCH_CYCLES;
use crate::instruction::{Access, Action, Compute, Input, Instruction, Output, Register, Update};
use crate::{Cause, Fault, Memory};

/// More cycles than any instruction takes.
pub const DEPTH: usize = 16;
const LOAD_DELAY: u8 = 4;

/// What lands at the end of one cycle.
#[derive(Clone)]
struct Results {
    /// A bit for each register that is written.
    written: u64,
    values: [u32; 64],
    branch: Option<u32>,
}

const NO_RESULTS: Results = Results { written: 0, values: [0; 64], branch: None };

/// An instruction that has read its inputs' low words, and reads their high words in `cycle`.
struct Reading {
    address: u32,
    cycle: u64,
    compute: Compute,
    early: [i64; 2],
}

/// A store waits for the end of its cycle, since a load in the same cycle sees the old bytes.
struct Store {
    instruction: u32,
    address: u32,
    bytes: usize,
    value: u64,
}

pub struct Pipeline {
    pub registers: [u32; 64],
    pub control: Control,
    pub cycle: u64,
    /// Set by IDLE.
    pub is_idle: bool,
    /// A ring, by cycle.
    results: [Results; DEPTH],
    readings: Vec<Reading>,
    stores: Vec<Store>,
}

impl Pipeline {
    pub fn new(control: Control) -> Self {
        Self {
            // A reset leaves the registers undefined, so nothing may rely on zeros.
            registers: [0xDEAD_BEEF; 64],
            control,
            cycle: 0,
            is_idle: false,
            results: [NO_RESULTS; DEPTH],
            readings: Vec::new(),
            stores: Vec::new(),
        }
    }

    /// Abandons all that is under way.
    pub fn flush(&mut self) {
        self.results.fill(NO_RESULTS);
        self.readings.clear();
        self.stores.clear();
    }

    /// `next` is the address that follows the instruction's packet.
    #[inline]
    pub fn issue(
        &mut self,
        instruction: &Instruction,
        next: u32,
        memory: &mut dyn Memory,
    ) -> Result<(), Fault> {
        match instruction.predicate {
            Some((register, is_zero)) if (self.registers[register.index()] == 0) != is_zero => {
                Ok(())
            }
            _ => self.execute(instruction, next, memory).map_err(|it| it.at(instruction.address)),
        }
    }

    #[inline]
    fn execute(
        &mut self,
        instruction: &Instruction,
        next: u32,
        memory: &mut dyn Memory,
    ) -> Result<(), Cause> {
        match instruction.action {
            Action::Compute(ref compute) => {
                let inputs = [self.read(compute.inputs[0]), self.read(compute.inputs[1])];
                if compute.read_delay == 0 {
                    return self.finish(compute, inputs);
                }
                let (address, cycle) =
                    (instruction.address, self.cycle + u64::from(compute.read_delay));
                self.readings.push(Reading { address, cycle, compute: *compute, early: inputs });
            }
            Action::Load(ref access) => {
                let value = memory.load(self.address(access)?, access.bytes.into())?;
                let spare = 64 - 8 * u32::from(access.bytes);
                let value =
                    if access.is_signed { (value << spare) as i64 >> spare } else { value as i64 };
                self.write(access.data, value as u32, LOAD_DELAY)?;
                if access.bytes == 8 {
                    self.write(access.data.high(), (value >> 32) as u32, LOAD_DELAY)?;
                }
            }
            Action::Store(ref access) => {
                let stack = self.registers[Register::STACK_POINTER.index()];
                if stack < memory.stack_limit() {
                    return Err(Cause::StackOverflow(stack));
                }
                let (address, value) = (self.address(access)?, self.read(access.operand()) as u64);
                let (instruction, bytes) = (instruction.address, access.bytes.into());
                self.stores.push(Store { instruction, address, bytes, value });
            }
            Action::Branch(target) => self.branch(self.read(target) as u32)?,
            Action::Call(target, link) => self.branch(target).and(self.write(link, next, 0))?,
            Action::Link(address, link) => self.write(link, address, 0)?,
            Action::ReturnFromInterrupt => {
                self.control.restore_gie(ControlRegister::Csr);
                self.branch(self.control.get(ControlRegister::Irp))?;
            }
            Action::ReadControl(from, to) => {
                let value = self.control.read(from, self.cycle);
                self.write(to, value, 0)?;
            }
            Action::WriteControl(from, to) => {
                self.control.write(to, self.registers[from.index()], self.cycle)
            }
            Action::DisableInterrupts => self.control.save_gie(ControlRegister::Tsr),
            Action::RestoreInterrupts => self.control.restore_gie(ControlRegister::Tsr),
            Action::Fence => memory.fence(),
            Action::Idle => self.is_idle = true,
            Action::Nop | Action::BeginLoop { .. } | Action::EndLoop(_) => {}
        }
        Ok(())
    }

    /// Ends a cycle: its results land. Returns the target of a branch that is now taken.
    #[inline]
    pub fn end_cycle(&mut self, memory: &mut dyn Memory) -> Result<Option<u32>, Fault> {
        if !self.readings.is_empty() {
            self.read_high_words()?;
        }
        for Store { instruction, address, bytes, value } in &self.stores {
            memory.store(*address, *bytes, *value).map_err(|cause| cause.at(*instruction))?;
        }
        self.stores.clear();
        let results = &mut self.results[self.cycle as usize % DEPTH];
        while results.written != 0 {
            let index = results.written.trailing_zeros() as usize;
            self.registers[index] = results.values[index];
            results.written &= results.written - 1;
        }
        self.cycle += 1;
        Ok(results.branch.take())
    }

    fn read_high_words(&mut self) -> Result<(), Fault> {
        while let Some(due) = self.readings.iter().position(|it| it.cycle == self.cycle) {
            let Reading { address, compute, early, .. } = self.readings.swap_remove(due);
            let low = i64::from(u32::MAX);
            let inputs = [0, 1].map(|n| self.read(compute.inputs[n]) & !low | early[n] & low);
            self.finish(&compute, inputs).map_err(|cause| cause.at(address))?;
        }
        Ok(())
    }

    #[inline]
    fn read(&self, input: Input) -> i64 {
        let word = |register: Register| self.registers[register.index()];
        match input {
            Input::Word(register) => (word(register) as i32).into(),
            Input::Pair(low) => i64::from(word(low.high())) << 32 | i64::from(word(low)),
            Input::Constant(value) => value,
            Input::Field(bits) => bits.into(),
        }
    }

    /// Computes a result, in the cycle in which the last of its inputs is read.
    #[inline]
    fn finish(&mut self, compute: &Compute, [a, b]: [i64; 2]) -> Result<(), Cause> {
        let (result, to, spent) =
            ((compute.function)(a, b), compute.destination, compute.read_delay);
        let (low_delay, high_delay) = match compute.output {
            Output::Word(delay) => return self.write(to, result as u32, delay - spent),
            Output::Pair(delay) => (delay, delay),
            Output::Double(delay) => (delay - 1, delay),
        };
        self.write(to, result as u32, low_delay - spent)?;
        self.write(to.high(), (result >> 32) as u32, high_delay - spent)
    }

    /// The address of a load or store. The base register moves, if it is to.
    #[inline]
    fn address(&mut self, access: &Access) -> Result<u32, Cause> {
        let (base, bytes) = (self.registers[access.base.index()], u32::from(access.bytes));
        let offset = (self.read(access.offset) as u32).wrapping_mul(if access.is_scaled {
            bytes
        } else {
            1
        });
        let moved =
            if access.subtracts { base.wrapping_sub(offset) } else { base.wrapping_add(offset) };
        if access.update != Update::Never {
            self.write(access.base, moved, 0)?;
        }
        let address = if access.update == Update::After { base } else { moved };
        if access.needs_alignment && address & (bytes - 1) != 0 {
            return Err(Cause::Misaligned(address, bytes as usize));
        }
        Ok(address)
    }

    fn results_after(&mut self, delay: u8) -> &mut Results {
        &mut self.results[(self.cycle + u64::from(delay)) as usize % DEPTH]
    }

    #[inline]
    fn write(&mut self, register: Register, value: u32, delay: u8) -> Result<(), Cause> {
        let (results, bit) = (self.results_after(delay), 1 << register.index());
        if results.written & bit != 0 {
            return Err(Cause::Conflict(register));
        }
        results.written |= bit;
        results.values[register.index()] = value;
        Ok(())
    }

    fn branch(&mut self, target: u32) -> Result<(), Cause> {
        match self.results_after(BRANCH_CYCLES - 1).branch.replace(target) {
            Some(_) => Err(Cause::Other("two branches are taken in the same cycle")),
            None => Ok(()),
        }
    }
}
