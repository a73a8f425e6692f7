//! Reads the guest's own page tables, which must have LPAE's long descriptors, as a K2H needs.

use k2mpi_model::{bit, field};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const OUTER_SHAREABLE: u32 = 2;
const ADDRESS: u64 = 0xFF_FFFF_F000;

/// The registers that govern translation, as the shim lays them out.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Translation {
    ttbcr: u32,
    /// TTBR0 and TTBR1, each with its low word first.
    ttbr: [[u32; 2]; 2],
    /// MAIR0 and MAIR1.
    attributes: [u8; 8],
}

/// Where a virtual address leads, and how it is mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub physical: u64,
    pub is_cached: bool,
    /// Whether both the descriptor and TTBCR say so.
    pub is_outer_shareable: bool,
}

impl Translation {
    /// Looks `address` up. `read` gives the descriptor at a physical address.
    pub fn walk(&self, address: u32, read: impl Fn(u64) -> Option<u64>) -> Option<Entry> {
        bit(self.ttbcr, 31).then_some(())?;
        // Each half of TTBCR says how many leading bits pick its table, and how that is shared.
        let halves = [field(self.ttbcr, 15, 0), field(self.ttbcr, 31, 16)];
        let is_upper = match halves.map(|half| field(half, 2, 0)) {
            [low, 0] => address.leading_zeros() < low,
            [_, high] => address.leading_ones() >= high,
        };
        let (control, [low, high]) =
            (halves[usize::from(is_upper)], self.ttbr[usize::from(is_upper)]);
        let size = field(control, 2, 0);
        let offset = u64::from(address << size >> size);
        let mut table = u64::from(high & 0xFF) << 32 | u64::from(low);
        for shift in [30, 21, 12].into_iter().skip((size > 1).into()) {
            let descriptor = read(table + 8 * (offset >> shift & 0x1FF))?;
            let low = descriptor as u32;
            match (low & 3, shift) {
                (3, 30 | 21) => table = descriptor & ADDRESS,
                (1, 30 | 21) | (3, _) => {
                    let within = (1 << shift) - 1;
                    let attribute = self.attributes[field(low, 4, 2) as usize];
                    return Some(Entry {
                        physical: descriptor & ADDRESS & !within | offset & within,
                        // Device memory has no outer policy, and 4 is the inner one of no caching.
                        is_cached: attribute >> 4 != 0 && attribute & 0xF != 4,
                        is_outer_shareable: [field(low, 9, 8), field(control, 13, 12)]
                            == [OUTER_SHAREABLE; 2],
                    });
                }
                _ => return None,
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Linux's split: TTBR1 has the top gigabyte, and starts at level 2.
    fn walk(ttbcr: u32, address: u32) -> Option<(u64, bool, bool)> {
        let (ttbr, attributes) = ([[0x1000, 8], [0x5000, 0]], [0x04, 0x44, 0xFF, 0, 0, 0, 0, 0]);
        let read = |at| {
            Some(match at {
                0x8_0000_1010 => 0x2003,
                0x2000 => 0x8_3000_0609,
                0x2008 => 0x8_3020_0709,
                0x2010 => 0x3003,
                0x3008 => 0x9800_5607,
                0x5008 => 0x0240_0401,
                _ => 0,
            })
        };
        let entry = Translation { ttbcr, ttbr, attributes }.walk(address, read)?;
        Some((entry.physical, entry.is_cached, entry.is_outer_shareable))
    }

    #[test]
    fn blocks_and_pages_are_found_in_both_tables() {
        for (address, expected) in [
            (0x8001_2345, Some((0x8_3001_2345, true, true))),
            (0x8020_0000, Some((0x8_3020_0000, true, false))),
            (0x8040_1ABC, Some((0x9800_5ABC, false, true))),
            (0xC021_0000, Some((0x0241_0000, false, false))),
            (0x8040_2000, None),
            (0x4000_0000, None),
        ] {
            assert_eq!(walk(0x8002_2000, address), expected, "{address:#X}");
        }
    }

    #[test]
    fn ttbcr_must_be_outer_shareable_too() {
        assert_eq!(walk(0x8002_3000, 0x8000_0000), Some((0x8_3000_0000, true, false)));
    }
}
