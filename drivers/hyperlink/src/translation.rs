//! Address translation, in the one format that TI's software also uses: the low 27 bits of an
//! address cross the link, the top five of them choose a segment, and the requester's privilege
//! ID rides in bits 31:28. A wider mask would let in bit 27 of port 1's window address.

use core::ops::Range;

use arbitrary_int::{u4, u5};
use k2mpi_bus::{Bus, BusAddress, Trusted};

use crate::Hyperlink;
use crate::registers::*;

/// The segments that a peer can reach.
pub const SEGMENTS: usize = 32;

/// The distance between segments in the window, and so the most that one can hold.
pub const SEGMENT_BYTES: u32 = 4 << 20;

const EGRESS: Egress = Egress::ZERO.with_mask(u4::new(10)).with_privilege_overlay(u4::new(12));
const INGRESS: Ingress =
    Ingress::ZERO.with_segment_select(u4::new(6)).with_privilege_select(u4::new(12));

/// Hyperlink's own privilege ID on the K2H, for which U-Boot makes DDR coherent.
const PRIVILEGE: u32 = 14;
const PRIVILEGE_ENTRIES: u32 = 16;

/// TI's sources disagree on what smaller length codes mean.
const LEAST_LENGTH_CODE: u8 = 8;

/// A port's receive table: what the peer sees at each 4 MiB of its window.
pub type Segments = [Option<Segment>; SEGMENTS];

/// Memory that the peer may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    base: BusAddress,
    length_code: u8,
}

impl Segment {
    /// The `size` bytes at `base`. The size must be a power of two from 64 KiB to
    /// [`SEGMENT_BYTES`], and the base a multiple of it: then it does not matter whether the port
    /// adds offsets to the base or ORs them in.
    pub fn new(base: BusAddress, size: u32) -> Option<Self> {
        let fits = size.is_power_of_two() && (1 << 16..=SEGMENT_BYTES).contains(&size);
        (fits && base.0.is_multiple_of(size))
            .then(|| Self { base, length_code: size.ilog2() as u8 - 1 })
    }

    /// Where it starts.
    pub fn base(self) -> BusAddress {
        self.base
    }

    /// Its size in bytes.
    pub fn size(self) -> u64 {
        2 << self.length_code
    }

    fn encode(self) -> SegmentEntry {
        SegmentEntry::ZERO
            .with_base((self.base.0 >> 16) as u16)
            .with_length(u5::new(self.length_code))
    }

    fn decode(entry: SegmentEntry) -> Option<Self> {
        let (base, length_code) =
            (BusAddress(u32::from(entry.base()) << 16), entry.length().value());
        (length_code >= LEAST_LENGTH_CODE).then_some(Self { base, length_code })
    }
}

impl<B: Bus> Hyperlink<'_, B> {
    /// Sets up translation, and shows the peer `segments` and nothing else. Entries that are
    /// already right are left alone.
    pub fn map(&self, segments: Trusted<&Segments>) {
        self.map_except(segments, 0..0);
    }

    /// As [`Self::map`], but the entries in `kept` stay as they are.
    pub fn map_except(&self, segments: Trusted<&Segments>, kept: Range<u8>) {
        self.0.ensure(TX_SEL_CTL, EGRESS);
        self.0.ensure(RX_SEL_CTL, INGRESS);
        for index in 0..PRIVILEGE_ENTRIES {
            self.0.write(RX_PRIV_IDX, index);
            self.0.ensure(RX_PRIV_VAL, PRIVILEGE);
        }
        for (index, segment) in (0..).zip(*segments).filter(|(index, _)| !kept.contains(index)) {
            self.0.write(RX_SEG_IDX, index.into());
            self.0.ensure(RX_SEG_VAL, segment.map_or(SegmentEntry::ZERO, Segment::encode));
        }
    }

    /// Changes one entry, through which nothing may be on its way. It is in effect on return.
    pub fn map_one(&self, index: u8, segment: Trusted<Segment>) {
        self.0.write(RX_SEG_IDX, index.into());
        self.0.write(RX_SEG_VAL, segment.encode());
        // See `last_segment_of_peer`. The read waits for the writes before it.
        self.0.write(RX_SEG_IDX, SEGMENTS as u32 - 1);
        self.0.read(RX_SEG_IDX);
    }

    /// The live receive table, or `None` if addresses are not translated as [`Self::map`] sets.
    pub fn segments(&self) -> Option<Segments> {
        let translates = self.0.read(TX_SEL_CTL).raw_value() == EGRESS.raw_value()
            && self.0.read(RX_SEL_CTL).raw_value() == INGRESS.raw_value();
        translates.then(|| {
            core::array::from_fn(|index| {
                self.0.write(RX_SEG_IDX, index as u32);
                Segment::decode(self.0.read(RX_SEG_VAL))
            })
        })
    }

    /// The last entry of the peer's table, read over the link, which must be up. Every use of the
    /// table leaves the index there, so this is `None` while the peer is using it.
    pub fn last_segment_of_peer(&self) -> Option<Segment> {
        let peer = self.0.part(REMOTE);
        let is_at_last = || peer.read(RX_SEG_IDX) == SEGMENTS as u32 - 1;
        let is_open = !self.0.read(CTL).serial_stop();
        (is_open && is_at_last())
            .then(|| Segment::decode(peer.read(RX_SEG_VAL)))?
            .filter(|_| is_at_last())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_those_of_tis_example() {
        assert_eq!(EGRESS.raw_value(), 0x0000_0C0A);
        assert_eq!(INGRESS.raw_value(), 0x0000_0C06);
        let segment = Segment::new(BusAddress(0xB000_0000), SEGMENT_BYTES).unwrap();
        assert_eq!(segment.encode().raw_value(), 0xB000_0015);
        assert_eq!(Segment::decode(segment.encode()), Some(segment));
    }

    #[test]
    fn a_segment_must_be_aligned_to_its_size() {
        assert_eq!(Segment::new(BusAddress(0xB001_0000), SEGMENT_BYTES), None);
        assert_eq!(Segment::new(BusAddress(0xB000_0000), 3 << 16), None);
        assert_eq!(Segment::new(BusAddress(0xB000_0000), 0), None);
        assert!(Segment::new(BusAddress(0xB001_0000), 1 << 16).is_some());
    }
}
