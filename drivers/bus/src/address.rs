use core::fmt;
use core::ops::{Add, Range};

/// A 32-bit address on the SoC's interconnect, as EDMA, Hyperlink and SRIO issue it.
///
/// Registers and windows have the same address for the A15. DDR does not: its physical addresses
/// have 36 bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BusAddress(pub u32);

impl Add<u32> for BusAddress {
    type Output = Self;

    fn add(self, offset: u32) -> Self {
        Self(self.0 + offset)
    }
}

impl fmt::Display for BusAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{:04X}_{:04X}", self.0 >> 16, self.0 & 0xFFFF)
    }
}

impl fmt::Debug for BusAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The part of DDR that other masters reach, and the alias at which they reach it.
const DDR: Range<u64> = 0x8_0000_0000..0x8_8000_0000;
const DDR_ALIAS: Range<u64> = 0x8000_0000..0x1_0000_0000;

/// A 36-bit address, as the A15's MMU issues it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PhysicalAddress(pub u64);

impl PhysicalAddress {
    /// Where other masters find this byte of DDR, if they reach it at all.
    pub fn in_ddr(self) -> Option<BusAddress> {
        let offset = self.without_alias().0.checked_sub(DDR.start)?;
        u32::try_from(DDR_ALIAS.start + offset).ok().map(BusAddress)
    }

    /// Whether this is DDR's 32-bit alias, through which the A15 is never coherent.
    pub fn is_alias(self) -> bool {
        DDR_ALIAS.contains(&self.0)
    }

    /// The same byte at its true address.
    pub fn without_alias(self) -> Self {
        if self.is_alias() { self + (DDR.start - DDR_ALIAS.start) } else { self }
    }
}

impl Add<u64> for PhysicalAddress {
    type Output = Self;

    fn add(self, offset: u64) -> Self {
        Self(self.0.saturating_add(offset))
    }
}

impl fmt::Display for PhysicalAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{:X}_{:04X}_{:04X}", self.0 >> 32, (self.0 >> 16) as u16, self.0 as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_two_gibibytes_of_ddr_are_on_the_bus() {
        let bus = |physical| PhysicalAddress(physical).in_ddr().map(|bus| bus.0);
        assert_eq!(bus(0x8_3000_0000), Some(0xB000_0000));
        assert_eq!(bus(0xB000_0000), Some(0xB000_0000));
        assert_eq!(bus(0x8_7FFF_FFFF), Some(0xFFFF_FFFF));
        assert_eq!([bus(0x8_8000_0000), bus(0x1_0000_0000), bus(0x0C00_0000)], [None; 3]);
    }
}
