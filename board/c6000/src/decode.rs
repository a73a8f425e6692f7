//! From a word to an [`Instruction`].

use crate::Cause;
use crate::control::ControlRegister;
use crate::instruction::{
    Access, Action, Compute, Input, Instruction, Output, Register, Unit, Update,
};
use crate::table::{Form, OPERATIONS, Opcode, Operand, Operation, UNSUPPORTED};

// The fields that most formats share.
const CROSS: u32 = 1 << 12;
const SRC1: u32 = 31 << 13;
const SRC2: u32 = 31 << 18;
const DST: u32 = 31 << 23;
const CONDITION: u32 = 15 << 28;

/// A condition field that marks the instructions which can have no predicate.
const UNCONDITIONAL: u32 = 1;

/// The cycles in which a branch is under way.
pub const BRANCH_CYCLES: u8 = 6;

#[derive(Clone, Copy)]
struct Word {
    address: u32,
    bits: u32,
}

impl Instruction {
    /// Decodes the word at `address`. Its lowest bit, which joins it to the next, is ignored.
    pub fn decode(address: u32, bits: u32) -> Result<Self, Cause> {
        let word = Word { address, bits };
        let known = match word.field(CONDITION) {
            UNCONDITIONAL => word.unconditional().or_else(|| word.computation()),
            14.. => None,
            _ => word.access().or_else(|| word.flow()).or_else(|| word.computation()),
        };
        known.ok_or_else(|| {
            let is_it = |(_, opcodes): &&(_, &[Opcode])| opcodes.iter().any(|it| word.has(it));
            let named = UNSUPPORTED.iter().find(is_it);
            named.map_or(Cause::Undefined(bits), |(name, _)| Cause::Unsupported(name, bits))
        })
    }
}

impl Word {
    fn field(self, mask: u32) -> u32 {
        (self.bits & mask) >> mask.trailing_zeros()
    }

    fn signed(self, mask: u32) -> i32 {
        (self.bits << mask.leading_zeros()) as i32 >> mask.count_zeros()
    }

    fn bit(self, number: u32) -> bool {
        self.bits >> number & 1 == 1
    }

    fn is_b(self) -> bool {
        self.bit(1)
    }

    fn has(self, opcode: &Opcode) -> bool {
        let is_unconditional = self.field(CONDITION) == UNCONDITIONAL;
        self.bits & opcode.mask == opcode.bits
            && (!is_unconditional || opcode.mask & CONDITION != 0)
    }

    fn register(self, mask: u32) -> Register {
        Register::new(self.is_b(), self.field(mask))
    }

    fn crossing(self, mask: u32) -> Register {
        Register::new(self.is_b() != self.bit(12), self.field(mask))
    }

    /// A branch's target. Its displacement counts words from the start of the fetch packet.
    fn target(self, mask: u32) -> u32 {
        (self.address & !31).wrapping_add_signed(4 * self.signed(mask))
    }

    fn instruction(self, name: &'static str, action: Action) -> Instruction {
        let predicates = [32, 33, 34, 1, 2, 0].map(Register);
        let predicate = (self.field(7 << 29) as usize).checked_sub(1);
        let predicate = predicate.map(|number| (predicates[number], self.bit(28)));
        Instruction { address: self.address, name, unit: None, predicate, action, cycles: 1 }
    }

    fn on_unit(
        self,
        letter: char,
        crosses: bool,
        name: &'static str,
        action: Action,
    ) -> Instruction {
        let unit = Some(Unit { letter, is_b: self.is_b(), crosses });
        Instruction { unit, ..self.instruction(name, action) }
    }

    fn computation(self) -> Option<Instruction> {
        let forms = OPERATIONS.iter().flat_map(|it| it.forms.iter().map(move |form| (it, form)));
        forms.filter(|(_, form)| self.has(&form.0)).find_map(|(it, form)| self.compute(it, form))
    }

    fn compute(self, operation: &Operation, &(opcode, a, b): &Form) -> Option<Instruction> {
        let Operation { name, output, read_delay, function, .. } = *operation;
        let ((first, first_bits), (second, second_bits)) = (self.input(a), self.input(b));
        let unused = (CROSS | SRC1 | SRC2) & !(opcode.mask | first_bits | second_bits);
        let (inputs, destination) = ([first, second], self.register(DST));
        let is_odd = |input: &Input| matches!(input, Input::Pair(low) if low.high() == *low);
        let has_odd_output =
            !matches!(output, Output::Word(_)) && destination.high() == destination;
        if self.bits & unused != 0 || has_odd_output || inputs.iter().any(is_odd) {
            return None;
        }
        let named_inputs = if matches!(b, Operand::Old | Operand::Absent) { 1 } else { 2 };
        let compute = Compute { function, inputs, named_inputs, read_delay, output, destination };
        let may_cross = |it| matches!(it, Operand::X1 | Operand::X2 | Operand::Xp1 | Operand::Xp2);
        let crosses = self.bit(12) && (may_cross(a) || may_cross(b));
        Some(self.on_unit(opcode.unit, crosses, name, Action::Compute(compute)))
    }

    /// An input, and the bits that encode it.
    fn input(self, operand: Operand) -> (Input, u32) {
        let (constant, bounds) = (0xFFFF << 7, 0x3FF << 8);
        match operand {
            Operand::R1 => (Input::Word(self.register(SRC1)), SRC1),
            Operand::R2 => (Input::Word(self.register(SRC2)), SRC2),
            Operand::X1 => (Input::Word(self.crossing(SRC1)), SRC1 | CROSS),
            Operand::X2 => (Input::Word(self.crossing(SRC2)), SRC2 | CROSS),
            Operand::P1 => (Input::Pair(self.register(SRC1)), SRC1),
            Operand::P2 => (Input::Pair(self.register(SRC2)), SRC2),
            Operand::Xp1 => (Input::Pair(self.crossing(SRC1)), SRC1 | CROSS),
            Operand::Xp2 => (Input::Pair(self.crossing(SRC2)), SRC2 | CROSS),
            Operand::Whole => (Input::Pair(Register(self.register(SRC2).0 & !1)), SRC1 | SRC2),
            Operand::S1 => (Input::Constant(self.signed(SRC1).into()), SRC1),
            Operand::S2 => (Input::Constant(self.signed(SRC2).into()), SRC2),
            Operand::U1 => (Input::Constant(self.field(SRC1).into()), SRC1),
            Operand::K16 => (Input::Constant(self.signed(constant).into()), constant),
            Operand::High16 => (Input::Constant((self.field(constant) << 16).into()), constant),
            Operand::Field => (Input::Field(self.field(bounds)), bounds),
            Operand::Old => (Input::Word(self.register(DST)), 0),
            Operand::Absent => (Input::Constant(0), 0),
        }
    }

    /// B14 or B15, and an offset of 15 bits.
    fn long_offset(self) -> (Register, Input) {
        let offset = Input::Constant(self.field(0x7FFF << 8).into());
        (Register::new(true, 14 + self.field(1 << 7)), offset)
    }

    /// A load or a store.
    fn access(self) -> Option<Instruction> {
        let is_long = self.bit(3);
        let (name, bytes) = match (self.bit(2), !is_long && self.bit(8), self.field(7 << 4)) {
            (true, false, 0) => ("ldhu", 2),
            (true, false, 1) => ("ldbu", 1),
            (true, false, 2) => ("ldb", 1),
            (true, false, 3) => ("stb", 1),
            (true, false, 4) => ("ldh", 2),
            (true, false, 5) => ("sth", 2),
            (true, false, 6) => ("ldw", 4),
            (true, false, 7) => ("stw", 4),
            (true, true, 2) => ("ldndw", 8),
            (true, true, 3) => ("ldnw", 4),
            (true, true, 4) => ("stdw", 8),
            (true, true, 5) => ("stnw", 4),
            (true, true, 6) => ("lddw", 8),
            (true, true, 7) => ("stndw", 8),
            _ => return None,
        };
        let (base, offset) = self.long_offset();
        let mut access = Access {
            data: self.register(DST),
            bytes,
            is_signed: !name.ends_with('u'),
            needs_alignment: !name.contains('n'),
            base,
            offset,
            is_scaled: true,
            subtracts: false,
            update: Update::Never,
        };
        let is_b = is_long || self.bit(7);
        if !is_long {
            access.base = Register::new(is_b, self.field(SRC2));
            access.offset = match self.bit(11) {
                true => Input::Word(Register::new(is_b, self.field(SRC1))),
                false => Input::Constant(self.field(SRC1).into()),
            };
            access.subtracts = !self.bit(9);
            access.update = match (self.bit(12), self.bit(10)) {
                (false, false) => Update::Never,
                (false, true) => return None,
                (true, false) => Update::Before,
                (true, true) => Update::After,
            };
        }
        // A pair's number leaves a bit free, in which LDNDW and STNDW choose whether to scale.
        match (bytes, access.needs_alignment) {
            (8, true) if self.bit(23) => return None,
            (8, false) => (access.is_scaled, access.data.0) = (self.bit(23), access.data.0 & !1),
            _ => {}
        }
        let action = if name.starts_with("ld") { Action::Load } else { Action::Store };
        let unit = Some(Unit { letter: 'D', is_b, crosses: false });
        Some(Instruction { unit, ..self.instruction(name, action(access)) })
    }

    /// Branches, loops, waits, and moves of control registers.
    fn flow(self) -> Option<Instruction> {
        let is = |mask: u32, bits: u32| self.bits & mask == bits;
        let on_s = |crosses, name, action| self.on_unit('S', crosses, name, action);
        let with_nops =
            |instruction| Instruction { cycles: 1 + self.field(7 << 13) as u8, ..instruction };
        let to = |mask| Action::Branch(Input::Constant(self.target(mask).into()));
        let (source, crosses) = (self.crossing(SRC2), self.bit(12));
        let count = |mask| 1 + self.field(mask) as u8;
        Some(if is(0x7C, 0x10) {
            on_s(false, "b", to(0x1F_FFFF << 7))
        } else if is(0x1FFC, 0x120) {
            with_nops(on_s(false, "bnop", to(0xFFF << 16)))
        } else if is(0xF83_EFFE, 0x362) {
            on_s(crosses, "b", Action::Branch(Input::Word(source)))
        } else if is(0xF83_0FFE, 0x80_0362) {
            with_nops(on_s(crosses, "bnop", Action::Branch(Input::Word(source))))
        } else if is(0xFFF_FFFE, 0x18_00E2) {
            on_s(false, "b", Action::ReturnFromInterrupt)
        } else if is(0x1FFE, 0x162) {
            with_nops(on_s(
                false,
                "addkpc",
                Action::Link(self.target(0x7F << 16), self.register(DST)),
            ))
        } else if is(0x3_FFFE, 0x3E2) {
            let from = ControlRegister::readable(self.field(SRC2))?;
            on_s(false, "mvc", Action::ReadControl(from, self.register(DST)))
        } else if is(0x3_EFFE, 0x3A2) {
            let to = ControlRegister::writable(self.field(DST))?;
            on_s(crosses, "mvc", Action::WriteControl(source, to))
        } else if is(!1, 0x1_E000) {
            self.instruction("idle", Action::Idle)
        } else if is(0xFFFE_1FFE, 0) && count(15 << 13) <= 9 {
            Instruction { cycles: count(15 << 13), ..self.instruction("nop", Action::Nop) }
        } else if is(0xF07F_DFFE, 0x3_8000) && count(DST) <= 14 {
            let (interval, is_delayed) = (count(DST), self.bit(13));
            let name = if is_delayed { "sploopd" } else { "sploop" };
            self.instruction(name, Action::BeginLoop { interval, is_delayed })
        } else if is(0xF03F_FFFE, 0x3_4000) {
            self.instruction("spkernel", Action::EndLoop(self.field(63 << 22) as u8))
        } else {
            return None;
        })
    }

    /// The instructions that can have no predicate, apart from those in the table.
    fn unconditional(self) -> Option<Instruction> {
        let add_to_base = |name, opcode: u32| {
            let Operation { function, output, .. } =
                *OPERATIONS.iter().find(|it| it.name == name)?;
            let ((base, offset), destination) = (self.long_offset(), self.register(DST));
            let inputs = [Input::Word(base), offset];
            let compute =
                Compute { function, inputs, named_inputs: 2, read_delay: 0, output, destination };
            (self.bits & 0x7C == opcode)
                .then(|| self.on_unit('D', !self.is_b(), name, Action::Compute(compute)))
        };
        match self.bits & !(CONDITION | 1) {
            0x4000 => Some(self.instruction("dint", Action::DisableInterrupts)),
            0x6000 => Some(self.instruction("rint", Action::RestoreInterrupts)),
            0x8000 => Some(self.instruction("mfence", Action::Fence)),
            bits if bits & 0x7C == 0x10 => {
                let call = Action::Call(self.target(0x1F_FFFF << 7), Register::new(self.is_b(), 3));
                Some(Instruction {
                    cycles: BRANCH_CYCLES,
                    ..self.on_unit('S', false, "callp", call)
                })
            }
            _ => [("addab", 0x3C), ("addah", 0x5C), ("addaw", 0x7C)]
                .into_iter()
                .find_map(|(name, opcode)| add_to_base(name, opcode)),
        }
    }
}
