//! The instructions that compute a register: their encodings, delay slots and meanings.

use Operand::*;

use crate::arithmetic::*;
use crate::float::*;
use crate::instruction::Function;
use crate::instruction::Output::{self, Double, Pair, Word};

/// The bits that select an instruction, and the unit that runs it.
#[derive(Clone, Copy)]
pub struct Opcode {
    pub unit: char,
    pub mask: u32,
    pub bits: u32,
}

/// An input's kind, and the field that holds it: 1 is `src1` and 2 is `src2`.
#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    /// A register of the unit's own side.
    R1,
    R2,
    /// A register that may come by the cross path.
    X1,
    X2,
    /// A pair of the unit's own side.
    P1,
    P2,
    /// A pair that may come by the cross path.
    Xp1,
    Xp2,
    /// A pair that is read in one cycle. `src2` names its high register.
    Whole,
    /// A signed constant.
    S1,
    S2,
    /// An unsigned constant.
    U1,
    /// A signed constant of 16 bits, and an unsigned one for a word's high half.
    K16,
    High16,
    /// Two constants that bound a bit field.
    Field,
    /// The destination's old value.
    Old,
    Absent,
}

/// One way to encode an operation, with its inputs in the order of assembly language.
pub type Form = (Opcode, Operand, Operand);

pub struct Operation {
    pub name: &'static str,
    pub output: Output,
    pub read_delay: u8,
    pub function: Function,
    pub forms: &'static [Form],
}

const fn op(
    name: &'static str,
    output: Output,
    function: Function,
    forms: &'static [Form],
) -> Operation {
    Operation { name, output, read_delay: 0, function, forms }
}

impl Operation {
    /// The same, with its inputs' high words read `read_delay` cycles after their low words.
    const fn reading(self, read_delay: u8) -> Self {
        Self { read_delay, ..self }
    }
}

macro_rules! formats {
    ($($name:ident: $unit:literal, $mask:literal, $bits:literal, $shift:literal;)+) => {$(
        const fn $name(op: u32) -> Opcode {
            Opcode { unit: $unit, mask: $mask, bits: $bits | op << $shift }
        }
    )+};
}

// Each format's unit, the bits that it fixes, their value, and where its opcode starts. A name
// with `x` is an extension of the C64x; with `1`, it has one input; with `n`, it has no predicate.
formats! {
    l: 'L', 0xFFC, 0x18, 5;
    l1: 'L', 0x3_EFFC, 0x358, 13;
    ln: 'L', 0xF000_0FFC, 0x1000_0018, 5;
    s: 'S', 0xFFC, 0x20, 6;
    s1: 'S', 0x3_EFFC, 0xF20, 13;
    sx: 'S', 0xFFC, 0xC30, 6;
    sn: 'S', 0xF000_0FFC, 0x1000_0C30, 6;
    s_float: 'S', 0xFFC, 0x18, 5;
    s_field: 'S', 0xFC, 0x8, 6;
    s_constant: 'S', 0x7C, 0, 0;
    d: 'D', 0x1FFC, 0x40, 7;
    dx: 'D', 0xFFC, 0x830, 6;
    m: 'M', 0xFFC, 0, 7;
    m1: 'M', 0x3_EFFC, 0xF0, 13;
    mx: 'M', 0xFFC, 0x30, 6;
    mn: 'M', 0xF000_0FFC, 0x1000_0030, 6;
}

#[rustfmt::skip]
pub static OPERATIONS: &[Operation] = &[
    // Constants and moves. MV is an OR with 0.
    op("mvk", Word(0), |a, _| a, &[(s_constant(0x28), K16, Absent), (l1(5), S2, Absent), (d(0), S1, Absent)]),
    op("mvkh", Word(0), |a, b| a | ulow(b), &[(s_constant(0x68), High16, Old)]),
    op("dmv", Pair(0), pair, &[(sx(0xB), R1, X2)]),

    // Addition
    op("add", Word(0), |a, b| a + b, &[
        (l(0x03), R1, X2), (l(0x02), S1, X2), (s(0x07), R1, X2), (s(0x06), S1, X2),
        (d(0x10), R2, R1), (d(0x12), R2, U1), (dx(0xA), R1, X2), (dx(0xB), X2, S1),
    ]),
    op("sub", Word(0), |a, b| a - b, &[
        (l(0x07), R1, X2), (l(0x17), X1, R2), (l(0x06), S1, X2), (s(0x17), R1, X2), (s(0x16), S1, X2),
        (sx(0x5), X2, R1), (d(0x11), R2, R1), (d(0x13), R2, U1), (dx(0xC), R1, X2),
    ]),
    op("addk", Word(0), |a, b| a + b, &[(s_constant(0x50), K16, Old)]),
    op("addu", Pair(0), |a, b| unsigned(a) + unsigned(b), &[(l(0x2B), R1, X2)]),
    op("subu", Pair(0), |a, b| long(unsigned(a) - unsigned(b)), &[(l(0x2F), R1, X2), (l(0x3F), X1, R2)]),
    op("addab", Word(0), |a, b| a + b, &[(d(0x30), R2, R1), (d(0x32), R2, U1)]),
    op("addah", Word(0), |a, b| a + 2 * b, &[(d(0x34), R2, R1), (d(0x36), R2, U1)]),
    op("addaw", Word(0), |a, b| a + 4 * b, &[(d(0x38), R2, R1), (d(0x3A), R2, U1)]),
    op("addad", Word(0), |a, b| a + 8 * b, &[(d(0x3C), R2, R1), (d(0x3D), R2, U1)]),
    op("subab", Word(0), |a, b| a - b, &[(d(0x31), R2, R1), (d(0x33), R2, U1)]),
    op("subah", Word(0), |a, b| a - 2 * b, &[(d(0x35), R2, R1), (d(0x37), R2, U1)]),
    op("subaw", Word(0), |a, b| a - 4 * b, &[(d(0x39), R2, R1), (d(0x3B), R2, U1)]),
    op("subc", Word(0), divide_step, &[(l(0x4B), R1, X2)]),
    op("sadd", Word(0), |a, b| saturate(a + b), &[(l(0x13), R1, X2), (l(0x12), S1, X2), (s(0x20), R1, X2)]),
    op("ssub", Word(0), |a, b| saturate(a - b), &[(l(0x0F), R1, X2), (l(0x1F), X1, R2), (l(0x0E), S1, X2)]),
    op("abs", Word(0), |a, _| saturate(a.abs()), &[(l1(0), X2, Absent)]),

    // Comparisons
    op("cmpeq", Word(0), |a, b| (a == b).into(), &[(l(0x53), R1, X2), (l(0x52), S1, X2)]),
    op("cmpgt", Word(0), |a, b| (a > b).into(), &[(l(0x47), R1, X2), (l(0x46), S1, X2)]),
    op("cmplt", Word(0), |a, b| (a < b).into(), &[(l(0x57), R1, X2), (l(0x56), S1, X2)]),
    op("cmpgtu", Word(0), |a, b| (unsigned(a) > unsigned(b)).into(), &[(l(0x4F), R1, X2), (l(0x4E), U1, X2)]),
    op("cmpltu", Word(0), |a, b| (unsigned(a) < unsigned(b)).into(), &[(l(0x5F), R1, X2), (l(0x5E), U1, X2)]),

    // Bits
    op("and", Word(0), |a, b| a & b, &[
        (l(0x7B), R1, X2), (l(0x7A), S1, X2), (s(0x1F), R1, X2), (s(0x1E), S1, X2), (dx(0x6), R1, X2), (dx(0x7), S1, X2),
    ]),
    op("or", Word(0), |a, b| a | b, &[
        (l(0x7F), R1, X2), (l(0x7E), S1, X2), (s(0x1B), R1, X2), (s(0x1A), S1, X2), (dx(0x2), R1, X2), (dx(0x3), S1, X2),
    ]),
    op("xor", Word(0), |a, b| a ^ b, &[
        (l(0x6F), R1, X2), (l(0x6E), S1, X2), (s(0x0B), R1, X2), (s(0x0A), S1, X2), (dx(0xE), R1, X2), (dx(0xF), S1, X2),
    ]),
    op("andn", Word(0), |a, b| a & !b, &[(l(0x7C), R1, X2), (sx(0x6), R1, X2), (dx(0x0), R1, X2)]),
    op("shl", Word(0), |a, b| a << (b & 63), &[(s(0x33), X2, R1), (s(0x32), X2, U1)]),
    op("shr", Word(0), |a, b| a >> (b & 63), &[(s(0x37), X2, R1), (s(0x36), X2, U1)]),
    op("shru", Word(0), |a, b| unsigned(a) >> (b & 63), &[(s(0x27), X2, R1), (s(0x26), X2, U1)]),
    op("sshl", Word(0), |a, b| saturate(a << (b & 63).min(32)), &[(s(0x23), X2, R1), (s(0x22), X2, U1)]),
    op("rotl", Word(1), |a, b| (a as u32).rotate_left(b as u32).into(), &[(mx(0x1D), X2, R1), (mx(0x1E), X2, U1)]),
    op("shlmb", Word(0), |a, b| b << 8 | unsigned(a) >> 24, &[(l(0x61), R1, X2), (sx(0x9), R1, X2)]),
    op("ext", Word(0), extract, &[(s_field(1), R2, Field), (s(0x2F), X2, R1)]),
    op("extu", Word(0), extract_unsigned, &[(s_field(0), R2, Field), (s(0x2B), X2, R1)]),
    op("set", Word(0), |a, b| a | mask(b), &[(s_field(2), R2, Field), (s(0x3B), X2, R1)]),
    op("clr", Word(0), |a, b| a & !mask(b), &[(s_field(3), R2, Field), (s(0x3F), X2, R1)]),
    op("lmbd", Word(0), leftmost, &[(l(0x6B), R1, X2), (l(0x6A), S1, X2)]),
    op("norm", Word(0), |a, _| leftmost((a >= 0).into(), a) - 1, &[(l(0x63), X2, Absent)]),
    op("bitr", Word(1), |a, _| (a as u32).reverse_bits().into(), &[(m1(0x1F), X2, Absent)]),

    // Multiplication
    op("mpy", Word(1), |a, b| low(a) * low(b), &[(m(0x19), R1, X2), (m(0x18), S1, X2)]),
    op("mpyu", Word(1), |a, b| ulow(a) * ulow(b), &[(m(0x1F), R1, X2)]),
    op("mpyus", Word(1), |a, b| ulow(a) * low(b), &[(m(0x1D), R1, X2)]),
    op("mpysu", Word(1), |a, b| low(a) * ulow(b), &[(m(0x1B), R1, X2), (m(0x1E), S1, X2)]),
    op("mpyh", Word(1), |a, b| high(a) * high(b), &[(m(0x01), R1, X2)]),
    op("mpyhu", Word(1), |a, b| uhigh(a) * uhigh(b), &[(m(0x07), R1, X2)]),
    op("mpyhus", Word(1), |a, b| uhigh(a) * high(b), &[(m(0x05), R1, X2)]),
    op("mpyhsu", Word(1), |a, b| high(a) * uhigh(b), &[(m(0x03), R1, X2)]),
    op("mpyhl", Word(1), |a, b| high(a) * low(b), &[(m(0x09), R1, X2)]),
    op("mpyhlu", Word(1), |a, b| uhigh(a) * ulow(b), &[(m(0x0F), R1, X2)]),
    op("mpyhuls", Word(1), |a, b| uhigh(a) * low(b), &[(m(0x0D), R1, X2)]),
    op("mpyhslu", Word(1), |a, b| high(a) * ulow(b), &[(m(0x0B), R1, X2)]),
    op("mpylh", Word(1), |a, b| low(a) * high(b), &[(m(0x11), R1, X2)]),
    op("mpylhu", Word(1), |a, b| ulow(a) * uhigh(b), &[(m(0x17), R1, X2)]),
    op("mpyluhs", Word(1), |a, b| ulow(a) * high(b), &[(m(0x15), R1, X2)]),
    op("mpylshu", Word(1), |a, b| low(a) * uhigh(b), &[(m(0x13), R1, X2)]),
    op("smpy", Word(1), |a, b| saturate(2 * low(a) * low(b)), &[(m(0x1A), R1, X2)]),
    op("smpyh", Word(1), |a, b| saturate(2 * high(a) * high(b)), &[(m(0x02), R1, X2)]),
    op("smpyhl", Word(1), |a, b| saturate(2 * high(a) * low(b)), &[(m(0x0A), R1, X2)]),
    op("smpylh", Word(1), |a, b| saturate(2 * low(a) * high(b)), &[(m(0x12), R1, X2)]),
    op("mpy32", Word(3), |a, b| a * b, &[(m(0x10), R1, X2)]),
    op("mpy32", Pair(3), |a, b| a * b, &[(m(0x14), R1, X2)]),
    op("mpy32u", Pair(3), |a, b| unsigned(a).wrapping_mul(unsigned(b)), &[(mx(0x18), R1, X2)]),
    op("mpy32us", Pair(3), |a, b| unsigned(a) * b, &[(mx(0x19), R1, X2)]),
    op("mpy32su", Pair(3), |a, b| a * unsigned(b), &[(m(0x16), R1, X2)]),

    // Two halves at once
    op("add2", Word(0), |a, b| halves(a, b, |a, b| a + b), &[(l(0x05), R1, X2), (s(0x01), R1, X2), (dx(0x4), R1, X2)]),
    op("sub2", Word(0), |a, b| halves(a, b, |a, b| a - b), &[(l(0x04), R1, X2), (s(0x11), R1, X2), (dx(0x5), R1, X2)]),
    op("sadd2", Word(0), |a, b| halves(a, b, |a, b| saturate_half(a + b)), &[(sx(0x0), R1, X2)]),
    op("ssub2", Word(0), |a, b| halves(a, b, |a, b| saturate_half(a - b)), &[(l(0x64), R1, X2)]),
    op("abs2", Word(0), |a, b| halves(a, b, |a, _| saturate_half(a.abs())), &[(l1(4), X2, Absent)]),
    op("min2", Word(0), |a, b| halves(a, b, i64::min), &[(l(0x41), R1, X2), (sx(0xC), R1, X2)]),
    op("max2", Word(0), |a, b| halves(a, b, i64::max), &[(l(0x42), R1, X2), (sx(0xD), R1, X2)]),
    op("avg2", Word(1), |a, b| halves(a, b, |a, b| (a + b + 1) >> 1), &[(mx(0x13), R1, X2)]),
    op("shr2", Word(0), |a, b| halves(a, 0, |a, _| a >> (b & 31)), &[(sx(0x7), X2, R1), (s(0x18), X2, U1)]),
    op("shru2", Word(0), |a, b| halves(a, 0, |a, _| ulow(a) >> (b & 31)), &[(sx(0x8), X2, R1), (s(0x19), X2, U1)]),
    op("mpy2", Pair(3), |a, b| pair(high(a) * high(b), low(a) * low(b)), &[(mx(0x00), R1, X2)]),
    op("smpy2", Pair(3), |a, b| pair(saturate(2 * high(a) * high(b)), saturate(2 * low(a) * low(b))), &[(mx(0x01), R1, X2)]),
    op("dotp2", Word(3), |a, b| high(a) * high(b) + low(a) * low(b), &[(mx(0x0C), R1, X2)]),
    op("pack2", Word(0), pack, &[(l(0x00), R1, X2), (sx(0xF), R1, X2)]),
    op("packhl2", Word(0), |a, b| pack(high(a), b), &[(l(0x1C), R1, X2), (s(0x08), R1, X2)]),
    op("packlh2", Word(0), |a, b| pack(a, high(b)), &[(l(0x1B), R1, X2), (s(0x10), R1, X2)]),
    op("dpackx2", Pair(0), |a, b| pair(a, b).rotate_right(16), &[(ln(0x33), R1, X2)]),

    // Four bytes at once
    op("add4", Word(0), |a, b| bytes(a, b, 8, |a, b| a + b), &[(l(0x65), R1, X2)]),
    op("sub4", Word(0), |a, b| bytes(a, b, 8, |a, b| a - b), &[(l(0x66), R1, X2)]),
    op("saddu4", Word(0), |a, b| bytes(a, b, 8, |a, b| (a + b).min(255)), &[(sx(0x3), R1, X2)]),
    op("minu4", Word(0), |a, b| bytes(a, b, 8, i64::min), &[(l(0x48), R1, X2)]),
    op("maxu4", Word(0), |a, b| bytes(a, b, 8, i64::max), &[(l(0x43), R1, X2)]),
    op("avgu4", Word(1), |a, b| bytes(a, b, 8, |a, b| (a + b + 1) >> 1), &[(mx(0x12), R1, X2)]),
    op("mpyu4", Pair(3), |a, b| bytes(a, b, 16, |a, b| a * b), &[(mx(0x04), R1, X2)]),
    op("mpysu4", Pair(3), |a, b| bytes(a, b, 16, |a, b| i64::from(a as i8) * b), &[(mx(0x05), R1, X2)]),
    op("swap4", Word(0), |a, _| (a as u32).swap_bytes().rotate_left(16).into(), &[(l1(1), X2, Absent)]),

    // Single precision
    op("addsp", Word(3), |a, b| sp(single(a) + single(b)), &[(l(0x10), R1, X2), (s_float(0x70), R1, X2)]),
    op("subsp", Word(3), |a, b| sp(single(a) - single(b)), &[
        (l(0x11), R1, X2), (l(0x15), X1, R2), (s_float(0x71), R1, X2), (s_float(0x75), X2, R1),
    ]),
    op("mpysp", Word(3), |a, b| sp(single(a) * single(b)), &[(m(0x1C), R1, X2)]),
    op("abssp", Word(0), |a, _| sp(single(a).abs()), &[(s1(0), X2, Absent)]),
    op("rcpsp", Word(0), |a, _| sp(estimate(widen(a).recip()) as f32), &[(s(0x3D), X2, Absent)]),
    op("rsqrsp", Word(0), |a, _| sp(estimate(widen(a).sqrt().recip()) as f32), &[(s(0x3E), X2, Absent)]),
    op("cmpeqsp", Word(0), |a, b| (single(a) == single(b)).into(), &[(s(0x38), R1, X2)]),
    op("cmpgtsp", Word(0), |a, b| (single(a) > single(b)).into(), &[(s(0x39), R1, X2)]),
    op("cmpltsp", Word(0), |a, b| (single(a) < single(b)).into(), &[(s(0x3A), R1, X2)]),
    op("intsp", Word(3), |a, _| sp(a as f32), &[(l(0x4A), X2, Absent)]),
    op("intspu", Word(3), |a, _| sp(unsigned(a) as f32), &[(l(0x49), X2, Absent)]),
    op("sptrunc", Word(3), |a, _| integer(widen(a)), &[(l(0x0B), X2, Absent)]),

    // Double precision
    op("adddp", Double(6), |a, b| dp(double(a) + double(b)), &[(l(0x18), P1, Xp2), (s_float(0x72), P1, Xp2)]).reading(1),
    op("subdp", Double(6), |a, b| dp(double(a) - double(b)), &[
        (l(0x19), P1, Xp2), (l(0x1D), Xp1, P2), (s_float(0x73), P1, Xp2), (s_float(0x77), Xp2, P1),
    ]).reading(1),
    op("mpydp", Double(9), |a, b| dp(double(a) * double(b)), &[(m(0x0E), P1, Xp2)]).reading(3),
    op("mpyspdp", Double(6), |a, b| dp(widen(a) * double(b)), &[(mx(0x16), R1, Xp2)]).reading(1),
    op("mpysp2dp", Double(4), |a, b| dp(widen(a) * widen(b)), &[(mx(0x17), R1, X2)]),
    op("absdp", Double(1), |a, _| dp(double(a).abs()), &[(s(0x2C), Whole, Absent)]),
    op("rcpdp", Double(1), |a, _| dp(estimate(double(a).recip())), &[(s(0x2D), Whole, Absent)]),
    op("rsqrdp", Double(1), |a, _| dp(estimate(double(a).sqrt().recip())), &[(s(0x2E), Whole, Absent)]),
    op("cmpeqdp", Word(1), |a, b| (double(a) == double(b)).into(), &[(s(0x28), P1, Xp2)]).reading(1),
    op("cmpgtdp", Word(1), |a, b| (double(a) > double(b)).into(), &[(s(0x29), P1, Xp2)]).reading(1),
    op("cmpltdp", Word(1), |a, b| (double(a) < double(b)).into(), &[(s(0x2A), P1, Xp2)]).reading(1),
    op("intdp", Double(4), |a, _| dp(a as f64), &[(l(0x39), X2, Absent)]),
    op("intdpu", Double(4), |a, _| dp(unsigned(a) as f64), &[(l(0x3B), X2, Absent)]),
    op("dptrunc", Word(3), |a, _| integer(double(a)), &[(l(0x01), Whole, Absent)]),
    op("spdp", Double(1), |a, _| dp(widen(a)), &[(s(0x02), X2, Absent)]),
    op("dpsp", Word(3), |a, _| sp(double(a) as f32), &[(l(0x09), Whole, Absent)]),
];

/// An instruction that has no unit, or whose operands leave it no usual format.
const fn other(mask: u32, bits: u32) -> Opcode {
    Opcode { unit: ' ', mask, bits }
}

/// The rest of the C674x's instructions, so that a fault can name them. Those that are also in
/// [`OPERATIONS`] are here for their 40-bit or 64-bit forms.
#[rustfmt::skip]
pub static UNSUPPORTED: &[(&str, &[Opcode])] = &[
    ("abs", &[l(0x38)]), ("add", &[l(0x20), l(0x21), l(0x23)]), ("addsub", &[ln(0x0C)]), ("addsub2", &[ln(0x0D)]),
    ("addu", &[l(0x29)]), ("b", &[other(0x7F_EFFC, 0x1C_00E0)]), ("bdec", &[other(0x1FFC, 0x1020)]), ("bitc4", &[m1(0x1E)]),
    ("bpos", &[other(0x1FFC, 0x20)]), ("cmpeq", &[l(0x50), l(0x51)]), ("cmpeq2", &[s(0x1D)]), ("cmpeq4", &[s(0x1C)]),
    ("cmpgt", &[l(0x44), l(0x45)]), ("cmpgt2", &[s(0x14)]), ("cmpgtu", &[l(0x4C), l(0x4D)]), ("cmpgtu4", &[s(0x15)]),
    ("cmplt", &[l(0x54), l(0x55)]), ("cmpltu", &[l(0x5C), l(0x5D)]), ("cmpy", &[mn(0x0A)]), ("cmpyr", &[mn(0x0B)]),
    ("cmpyr1", &[mn(0x0C)]), ("cmtl", &[d(0x0E)]), ("ddotp4", &[mn(0x18)]), ("ddotph2", &[mn(0x17)]), ("ddotph2r", &[mn(0x15)]),
    ("ddotpl2", &[mn(0x16)]), ("ddotpl2r", &[mn(0x14)]), ("deal", &[m1(0x1D)]), ("dotp2", &[mx(0x0B)]), ("dotpn2", &[mx(0x09)]),
    ("dotpnrsu2", &[mx(0x07)]), ("dotprsu2", &[mx(0x0D)]), ("dotpsu4", &[mx(0x02)]), ("dotpu4", &[mx(0x06)]),
    ("dpack2", &[ln(0x34)]), ("dpint", &[l(0x08)]), ("gmpy", &[mn(0x1F)]), ("gmpy4", &[mx(0x11)]), ("ll", &[d(0x0C)]),
    ("mpy2ir", &[mn(0x0F)]), ("mpyhi", &[mx(0x14)]), ("mpyhir", &[mx(0x10)]), ("mpyi", &[m(0x04), m(0x06)]),
    ("mpyid", &[m(0x08), m(0x0C)]), ("mpyli", &[mx(0x15)]), ("mpylir", &[mx(0x0E)]), ("mvc", &[s(0x0E), s(0x0F)]),
    ("mvd", &[m1(0x1A)]), ("norm", &[l(0x60)]), ("packh2", &[l(0x1E), s(0x09)]), ("packh4", &[l(0x69)]), ("packl4", &[l(0x68)]),
    ("rpack2", &[sn(0xB)]), ("sadd", &[l(0x30), l(0x31)]), ("saddsub", &[ln(0x0E)]), ("saddsub2", &[ln(0x0F)]),
    ("saddus2", &[sx(0x1)]), ("sat", &[l(0x40)]), ("shfl", &[m1(0x1C)]), ("shfl3", &[ln(0x36)]),
    ("shl", &[s(0x12), s(0x13), s(0x30), s(0x31)]), ("shr", &[s(0x34), s(0x35)]), ("shrmb", &[l(0x62), sx(0xA)]),
    ("shru", &[s(0x24), s(0x25)]), ("sl", &[d(0x0D)]), ("smpy32", &[mn(0x19)]), ("spack2", &[sx(0x2)]), ("spacku4", &[sx(0x4)]),
    ("spint", &[l(0x0A)]), ("spkernelr", &[other(!3, 0x3_6000)]), ("sploop", &[other(0x3_FFFC, 0x3_8000)]),
    ("sploopd", &[other(0x3_FFFC, 0x3_A000)]), ("sploopw", &[other(0x3_FFFC, 0x3_E000)]), ("spmask", &[other(0x3_FFFC, 0x3_0000)]),
    ("spmaskr", &[other(0x3_FFFC, 0x3_2000)]), ("sshvl", &[mx(0x1C)]), ("sshvr", &[mx(0x1A)]), ("ssub", &[l(0x2C)]),
    ("sub", &[l(0x24), l(0x27), l(0x37)]), ("subabs4", &[l(0x5A)]), ("swe", &[other(!3, 0x1000_0000)]),
    ("swenr", &[other(!3, 0x1000_2000)]), ("unpkhu4", &[l1(3), s1(3)]), ("unpklu4", &[l1(2), s1(2)]), ("xormpy", &[mn(0x1B)]),
    ("xpnd2", &[m1(0x19)]), ("xpnd4", &[m1(0x18)]),
];
