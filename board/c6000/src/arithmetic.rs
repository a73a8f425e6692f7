//! The integer operations that take more than a line of [the table](crate::table).

pub fn unsigned(word: i64) -> i64 {
    word & 0xFFFF_FFFF
}

/// The low half of a word, signed. The next three are its high half, and both unsigned.
pub fn low(word: i64) -> i64 {
    (word as i16).into()
}

pub fn high(word: i64) -> i64 {
    word >> 16
}

pub fn ulow(word: i64) -> i64 {
    word & 0xFFFF
}

pub fn uhigh(word: i64) -> i64 {
    ulow(word >> 16)
}

/// A 40-bit result, which fills the low byte of a pair's high register.
pub fn long(value: i64) -> i64 {
    value & 0xFF_FFFF_FFFF
}

pub fn pair(high: i64, low: i64) -> i64 {
    high << 32 | unsigned(low)
}

/// A word from the low halves of two.
pub fn pack(high: i64, low: i64) -> i64 {
    high << 16 | ulow(low)
}

pub fn saturate(value: i64) -> i64 {
    value.clamp(i32::MIN.into(), i32::MAX.into())
}

pub fn saturate_half(value: i64) -> i64 {
    value.clamp(i16::MIN.into(), i16::MAX.into())
}

/// Applies `function` to each signed half.
pub fn halves(a: i64, b: i64, function: impl Fn(i64, i64) -> i64) -> i64 {
    pack(function(high(a), high(b)), function(low(a), low(b)))
}

/// Applies `function` to each unsigned byte, and keeps `bits` of each result.
pub fn bytes(a: i64, b: i64, bits: u32, function: impl Fn(i64, i64) -> i64) -> i64 {
    let lane = |n: u32| function(a >> (8 * n) & 0xFF, b >> (8 * n) & 0xFF) & ((1 << bits) - 1);
    (0..4).fold(0, |result, n| result | lane(n) << (bits * n))
}

/// The bits that SET and CLR change: from the first number of `field` to the second.
pub fn mask(field: i64) -> i64 {
    -1 << (field >> 5 & 31) & ((2 << (field & 31)) - 1)
}

/// EXT: shifts left by the first number of `field`, then right by the second.
pub fn extract(word: i64, field: i64) -> i64 {
    i64::from((word as i32) << (field >> 5 & 31)) >> (field & 31)
}

pub fn extract_unsigned(word: i64, field: i64) -> i64 {
    unsigned(word << (field >> 5 & 31)) >> (field & 31)
}

/// LMBD: how many bits lie left of the first that equals the low bit of `wanted`.
pub fn leftmost(wanted: i64, word: i64) -> i64 {
    (if wanted & 1 == 1 { word } else { !word } as u32).leading_zeros().into()
}

/// SUBC: one step of a division.
pub fn divide_step(a: i64, b: i64) -> i64 {
    if unsigned(a) >= unsigned(b) { (a - b) << 1 | 1 } else { a << 1 }
}
