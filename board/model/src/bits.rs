//! Register fields, written as the manuals write them.

/// Bits `high:low` of `word`.
pub const fn field(word: u32, high: u32, low: u32) -> u32 {
    (word >> low) & (u32::MAX >> (31 - (high - low)))
}

/// Whether bit `n` of `word` is set.
pub const fn bit(word: u32, n: u32) -> bool {
    word >> n & 1 != 0
}

/// A word with bit `n` set if `condition` holds.
pub const fn flag(condition: bool, n: u32) -> u32 {
    (condition as u32) << n
}

/// Which of `count` registers, `stride` bytes apart from `first`, lies at `offset`.
pub fn element(offset: u32, first: u32, count: u32, stride: u32) -> Option<usize> {
    let distance = offset.checked_sub(first)?;
    (distance % stride == 0 && distance / stride < count).then_some((distance / stride) as usize)
}

/// A register access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write(u32),
}

impl Access {
    /// Applies the access to a register that only holds a value.
    pub fn plain(self, register: &mut u32) -> u32 {
        if let Self::Write(value) = self {
            *register = value;
        }
        *register
    }
}
