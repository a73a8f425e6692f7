//! An interpreter of the C6000 instructions that GCC emits for the C674x, and of the C66x's MFENCE.
//!
//! A [`Core`] runs little-endian code from a [`Memory`]. An instruction that it does not know is a
//! [`Fault`] that names it.
//!
//! # The pipeline is visible
//! A C6000 has no interlocks, so its compilers schedule for these rules, and the interpreter keeps
//! them cycle by cycle:
//!
//! - An *execute packet* of up to eight instructions issues in one cycle. All read the old registers.
//! - A result lands after its instruction's *delay slots*: one to nine for multiplications and
//!   floating point, and four for a load. Until then the register has its old value.
//! - A branch is taken after five more cycles, in which other packets issue.
//! - Double precision reads and writes the low word of a pair before the high one.
//!
//! Stalls, for a cache or a cross path, change no result and are not counted.
//!
//! # Strict
//! What a core would silently get wrong is a fault: a misaligned access, or two results for one
//! register in one cycle. A packet is decoded once, as if the instruction cache never forgot.

#![forbid(unsafe_code)]

mod arithmetic;
mod control;
mod cpu;
mod decode;
mod float;
mod instruction;
mod packet;
mod pipeline;
mod sploop;
mod table;

pub use cpu::{Core, Stop};
pub use instruction::{Instruction, Register};

/// All that lies outside a core. Values are little-endian.
pub trait Memory {
    /// Reads a word of code.
    fn fetch(&mut self, address: u32) -> Result<u32, Cause>;

    /// Reads 1, 2, 4 or 8 bytes. Only LDNW and LDNDW give an address that is not aligned.
    fn load(&mut self, address: u32, bytes: usize) -> Result<u64, Cause>;

    /// Writes the low `bytes` of `value`, likewise.
    fn store(&mut self, address: u32, bytes: usize, value: u64) -> Result<(), Cause>;

    /// MFENCE: completes the accesses and cache operations that are under way.
    fn fence(&mut self) {}

    /// It is a fault to store anything while the stack pointer, B15, is below this.
    fn stack_limit(&self) -> u32 {
        0
    }
}

/// Why a core cannot go on, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}, at {address:#x}")]
pub struct Fault {
    /// The address of the instruction.
    pub address: u32,
    /// What went wrong.
    pub cause: Cause,
}

/// The kinds of [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    /// A C674x instruction that GCC never emits, with its encoding.
    #[error("the interpreter lacks the instruction {0} ({1:#010x})")]
    Unsupported(&'static str, u32),
    /// A word that is no instruction of the C674x.
    #[error("the interpreter lacks the instruction {0:#010x}, which is not one of the C674x's")]
    Undefined(u32),
    /// The address of a load or store, and its size.
    #[error("{0:#x} is not aligned for an access of {1} bytes")]
    Misaligned(u32, usize),
    /// Two results for one register.
    #[error("two instructions write {0} in the same cycle")]
    Conflict(Register),
    /// The stack pointer, which is below [`Memory::stack_limit`].
    #[error("the stack has overflowed, to {0:#x}")]
    StackOverflow(u32),
    /// An address that the memory system refuses. A real core takes an exception.
    #[error("no memory is at {0:#x}")]
    NoMemory(u32),
    /// Another mistake that the [`Memory`] has found, in its own words.
    #[error("{0}")]
    Memory(String),
    /// Code that is wrong, or that the interpreter cannot run, in some other way.
    #[error("{0}")]
    Other(&'static str),
}

impl Cause {
    fn at(self, address: u32) -> Fault {
        Fault { address, cause: self }
    }
}
