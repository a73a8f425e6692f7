use arbitrary_int::u6;
use k2mpi_bus::BusAddress;

use crate::registers::{END_OF_LIST, Options, param};

/// What one PaRAM set moves: `rows` runs of `row_bytes`, which must not overlap their copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// The first byte read.
    pub from: BusAddress,
    /// The first byte written.
    pub to: BusAddress,
    /// The length of each run.
    pub row_bytes: u16,
    /// The number of runs.
    pub rows: u16,
    /// From the start of one run to the next, where they are read.
    pub from_stride: i16,
    /// The same, where they are written.
    pub to_stride: i16,
}

impl Transfer {
    /// A plain copy.
    pub const fn contiguous(from: BusAddress, to: BusAddress, bytes: u16) -> Self {
        Self { from, to, row_bytes: bytes, rows: 1, from_stride: 0, to_stride: 0 }
    }

    /// The set's eight words. It either links to `next` and triggers `channel` again, or ends
    /// the list and reports. It must never do neither: a trigger on an empty set jams the channel.
    pub(crate) fn encode(&self, channel: u8, next: Option<u16>) -> [u32; 8] {
        let halves = |high: u16, low: u16| (u32::from(high) << 16) | u32::from(low);
        let options = Options::ZERO
            .with_frame_sync(true)
            .with_completion_code(u6::new(channel))
            .with_chain(next.is_some())
            .with_report(next.is_none());
        [
            options.raw_value(),
            self.from.0,
            halves(self.rows, self.row_bytes),
            self.to.0,
            halves(self.to_stride.cast_unsigned(), self.from_stride.cast_unsigned()),
            halves(0, next.map_or(END_OF_LIST, param)),
            0,
            halves(0, 1),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_set_reports_and_only_the_others_chain() {
        let copy = Transfer::contiguous(BusAddress(0x8000_0000), BusAddress(0x4000_0000), 0x100);
        let words = |options, link| [options, 0x8000_0000, 0x1_0100, 0x4000_0000, 0, link, 0, 1];
        assert_eq!(copy.encode(5, Some(3)), words(0x0040_5004, 0x4060));
        assert_eq!(copy.encode(5, None), words(0x0010_5004, 0xFFFF));
    }

    #[test]
    fn a_backward_stride_stays_in_its_half() {
        let copy = Transfer::contiguous(BusAddress(0), BusAddress(0), 8);
        assert_eq!(
            Transfer { from_stride: -8, to_stride: 16, ..copy }.encode(0, None)[4],
            0x0010_FFF8
        );
    }
}
