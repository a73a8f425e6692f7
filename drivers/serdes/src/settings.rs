use k2mpi_bus::Register;
use serde::{Deserialize, Serialize};

/// The size of a SerDes's register block.
const BLOCK_BYTES: u16 = 0x2000;

/// What depends on the board.
#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    /// TI's writes for the reference clock and the rate, in order.
    pub table: &'a [(Field, u32)],
    /// The lanes' rate, as a part of the table's.
    pub divider: Divider,
    /// The analogue settings.
    pub tuning: Tuning,
}

/// The lanes' rate, as a part of the rate that the table sets up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Divider {
    /// The same.
    Full = 4,
    /// Half of it.
    Half = 5,
    /// A quarter of it.
    Quarter = 6,
}

/// Drive and equaliser values, which suit a board's traces. The defaults are those of TI's EVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tuning {
    /// The transmitter's swing, 0 to 15.
    pub tx_attenuation: u8,
    /// Its regulator, 0 to 7.
    pub tx_vreg: u8,
    /// Its pre-cursor tap, 0 to 15.
    pub tx_cm: u8,
    /// Its first post-cursor tap, 0 to 31.
    pub tx_c1: u8,
    /// Its second post-cursor tap, 0 to 15.
    pub tx_c2: u8,
    /// The receiver's starting attenuation, 0 to 15.
    pub rx_attenuation: u8,
    /// Its starting boost, 0 to 15.
    pub rx_boost: u8,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            tx_attenuation: 12,
            tx_vreg: 4,
            tx_cm: 0,
            tx_c1: 4,
            tx_c2: 0,
            rx_attenuation: 7,
            rx_boost: 5,
        }
    }
}

/// A run of bits in a SerDes register, as TI's tables name one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    offset: u16,
    high: u8,
    low: u8,
}

impl Field {
    /// Bits `high` down to `low` of the register at `offset`, if there are such.
    pub const fn new(offset: u16, high: u8, low: u8) -> Option<Self> {
        if offset.is_multiple_of(4) && offset < BLOCK_BYTES && low <= high && high < 32 {
            Some(Self { offset, high, low })
        } else {
            None
        }
    }

    /// The same field in the registers of `lane`.
    pub(crate) const fn of_lane(self, lane: u8) -> Self {
        Self { offset: self.offset + 0x200 * (lane as u16 + 1), ..self }
    }

    pub(crate) const fn register(self) -> Register {
        Register::at(self.offset as u32)
    }

    pub(crate) const fn insert(self, word: u32, value: u32) -> u32 {
        (word & !self.mask()) | ((value << self.low) & self.mask())
    }

    pub(crate) const fn extract(self, word: u32) -> u32 {
        (word & self.mask()) >> self.low
    }

    const fn mask(self) -> u32 {
        (u32::MAX >> (31 - self.high)) & (u32::MAX << self.low)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_changes_only_its_own_bits() {
        let field = Field::new(0x28, 29, 15).unwrap();
        assert_eq!(field.insert(u32::MAX, 0), 0xC000_7FFF);
        assert_eq!(field.insert(0, u32::MAX), 0x3FFF_8000);
        assert_eq!(field.extract(0xE000_8001), 0x4001);
        assert_eq!(Field::new(0, 31, 0).unwrap().insert(5, 0x8000_0002), 0x8000_0002);
    }

    #[test]
    fn a_table_cannot_reach_outside_the_block() {
        for (offset, high, low) in [(0x2000, 0, 0), (2, 0, 0), (0, 32, 0), (0, 3, 4)] {
            assert_eq!(Field::new(offset, high, low), None);
        }
    }
}
