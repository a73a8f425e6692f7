//! A decoded instruction, and its text as binutils' disassembler writes it.

use std::fmt::{self, Display, Formatter};

use crate::control::ControlRegister;

/// One of the 64 general registers: A0 to A31, then B0 to B31.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub(crate) u8);

impl Register {
    pub(crate) const STACK_POINTER: Self = Self::new(true, 15);

    pub(crate) const fn new(is_b: bool, number: u32) -> Self {
        Self(32 * is_b as u8 + number as u8)
    }

    pub(crate) fn index(self) -> usize {
        usize::from(self.0 % 64)
    }

    /// The register that holds the high word, if this holds the low word of a pair.
    pub(crate) fn high(self) -> Self {
        Self(self.0 | 1)
    }
}

/// A source operand. Pairs are named by their low register.
#[derive(Clone, Copy)]
pub enum Input {
    Word(Register),
    Pair(Register),
    Constant(i64),
    /// Two numbers of five bits, packed as the register forms of EXT and SET take them.
    Field(u32),
}

/// What a result fills, after how many delay slots.
#[derive(Clone, Copy)]
pub enum Output {
    Word(u8),
    Pair(u8),
    /// A pair whose low word lands a cycle sooner.
    Double(u8),
}

/// Words come sign-extended, and a result is cut to the size of its [`Output`].
pub type Function = fn(i64, i64) -> i64;

/// An instruction that computes a register from other registers.
#[derive(Clone, Copy)]
pub struct Compute {
    pub function: Function,
    pub inputs: [Input; 2],
    /// How many of the inputs are written in assembly language.
    pub named_inputs: u8,
    /// The cycles until the inputs' high words have been read.
    pub read_delay: u8,
    pub output: Output,
    pub destination: Register,
}

/// Whether an access moves its base register by the offset, and when.
#[derive(Clone, Copy, PartialEq)]
pub enum Update {
    Never,
    Before,
    After,
}

/// A load or a store.
#[derive(Clone, Copy)]
pub struct Access {
    pub data: Register,
    pub bytes: u8,
    pub is_signed: bool,
    pub needs_alignment: bool,
    pub base: Register,
    pub offset: Input,
    /// Whether the offset counts in units of `bytes`.
    pub is_scaled: bool,
    pub subtracts: bool,
    pub update: Update,
}

#[derive(Clone, Copy)]
pub enum Action {
    Compute(Compute),
    Load(Access),
    Store(Access),
    Branch(Input),
    /// CALLP: a branch, and the register for the next packet's address.
    Call(u32, Register),
    /// ADDKPC: a return address, and its register.
    Link(u32, Register),
    ReturnFromInterrupt,
    ReadControl(ControlRegister, Register),
    WriteControl(Register, ControlRegister),
    DisableInterrupts,
    RestoreInterrupts,
    Nop,
    Idle,
    Fence,
    /// SPLOOP or SPLOOPD.
    BeginLoop {
        interval: u8,
        is_delayed: bool,
    },
    /// SPKERNEL, with its field of stages and cycles.
    EndLoop(u8),
}

/// A functional unit.
#[derive(Clone, Copy)]
pub struct Unit {
    pub letter: char,
    pub is_b: bool,
    /// Whether an operand comes from the other side's registers.
    pub crosses: bool,
}

/// One instruction.
#[derive(Clone, Copy)]
pub struct Instruction {
    pub(crate) address: u32,
    pub(crate) name: &'static str,
    pub(crate) unit: Option<Unit>,
    /// A register, and whether it must be zero for the instruction to act.
    pub(crate) predicate: Option<(Register, bool)>,
    pub(crate) action: Action,
    /// The cycles until the next packet issues, whatever the predicate.
    pub(crate) cycles: u8,
}

impl Display for Register {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.0 < 32 { 'a' } else { 'b' }, self.0 % 32)
    }
}

impl Display for Input {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Word(register) => write!(f, "{register}"),
            Self::Pair(low) => write!(f, "{}:{low}", low.high()),
            Self::Constant(value) => write!(f, "{value}"),
            Self::Field(bits) => write!(f, "{},{}", bits >> 5, bits % 32),
        }
    }
}

impl Access {
    pub fn operand(&self) -> Input {
        if self.bytes == 8 { Input::Pair(self.data) } else { Input::Word(self.data) }
    }
}

/// The address operand.
impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (base, sign) = (self.base, if self.subtracts { '-' } else { '+' });
        match self.update {
            Update::Never => write!(f, "*{sign}{base}"),
            Update::Before => write!(f, "*{sign}{sign}{base}"),
            Update::After => write!(f, "*{base}{sign}{sign}"),
        }?;
        match self.offset {
            Input::Constant(units) if self.needs_alignment || self.bytes < 8 => {
                write!(f, "({})", units * i64::from(self.bytes))
            }
            offset if self.is_scaled => write!(f, "[{offset}]"),
            offset => write!(f, "({offset})"),
        }
    }
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some((register, is_zero)) = self.predicate {
            write!(f, "[{}{register}] ", if is_zero { "!" } else { "" })?;
        }
        f.write_str(self.name)?;
        if let Some(Unit { letter, is_b, crosses }) = self.unit {
            write!(f, " .{letter}{}{}", 1 + u8::from(is_b), if crosses { "X" } else { "" })?;
        }
        let (nops, path) = (self.cycles - 1, |access: Access| 1 + access.data.0 / 32);
        match self.action {
            Action::Compute(Compute { inputs, named_inputs, output, destination, .. }) => {
                f.write_str(" ")?;
                inputs[..named_inputs.into()].iter().try_for_each(|it| write!(f, "{it},"))?;
                match output {
                    Output::Word(_) => destination.fmt(f),
                    Output::Pair(_) | Output::Double(_) => Input::Pair(destination).fmt(f),
                }
            }
            Action::Load(access) => write!(f, "T{} {access},{}", path(access), access.operand()),
            Action::Store(access) => write!(f, "T{} {},{access}", path(access), access.operand()),
            Action::Branch(target) => {
                match target {
                    Input::Constant(address) => write!(f, " {address:#x}"),
                    register => write!(f, " {register}"),
                }?;
                if self.name == "bnop" { write!(f, ",{nops}") } else { Ok(()) }
            }
            Action::Call(target, link) => write!(f, " {target:#x},{link}"),
            Action::Link(address, link) => write!(f, " {address:#x},{link},{nops}"),
            Action::ReturnFromInterrupt => f.write_str(" irp"),
            Action::ReadControl(from, to) => write!(f, " {from},{to}"),
            Action::WriteControl(from, to) => write!(f, " {from},{to}"),
            Action::Nop => write!(f, " {}", self.cycles),
            Action::BeginLoop { interval, .. } => write!(f, " {interval}"),
            // SPKERNEL's operands cannot be told without its SPLOOP.
            _ => Ok(()),
        }
    }
}
