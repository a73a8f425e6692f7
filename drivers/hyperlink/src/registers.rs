//! From TI's `cslr_vusr.h`; the widths of the fields agree with its driver's documentation.

use arbitrary_int::{u3, u4, u5, u12};
use bitbybit::bitfield;
use k2mpi_bus::{Register, values};

pub const REV: Register<Revision> = Register::at(0x00);
pub const CTL: Register<Control> = Register::at(0x04);
pub const STS: Register<Status> = Register::at(0x08);
pub const TX_SEL_CTL: Register<Egress> = Register::at(0x1C);
pub const RX_SEL_CTL: Register<Ingress> = Register::at(0x2C);
pub const RX_PRIV_IDX: Register = Register::at(0x30);
pub const RX_PRIV_VAL: Register = Register::at(0x34);
pub const RX_SEG_IDX: Register = Register::at(0x38);
pub const RX_SEG_VAL: Register<SegmentEntry> = Register::at(0x3C);

/// From here on, the peer's registers appear.
pub const REMOTE: u32 = 0x80;
pub const PWR: Register<PowerManagement> = Register::at(0x44);
/// Any write clears it.
pub const ECC_CNTR: Register<EccCounters> = Register::at(0x4C);
pub const SERDES_CTL_STS1: Register = Register::at(0x70);

/// The names and offsets of the registers for a diagnostic dump. Reading them has no side effect.
pub const DUMPED_REGISTERS: [(&str, u32); 7] = [
    ("REV", REV.offset()),
    ("CTL", CTL.offset()),
    ("STS", STS.offset()),
    ("TX_SEL_CTL", TX_SEL_CTL.offset()),
    ("RX_SEL_CTL", RX_SEL_CTL.offset()),
    ("PWR", PWR.offset()),
    ("SERDES_CTL_STS1", SERDES_CTL_STS1.offset()),
];

pub const MODULE: u12 = u12::new(0xE90);
pub const FOUR_LANES_ONLY: u3 = u3::new(0b100);
/// Ignores a lane that has just woken for as long as can be.
pub const LONGEST_LANE_MASKS: u32 = 0xFFFF_0000;

#[bitfield(u32)]
pub struct Revision {
    #[bits(16..=27, r)]
    module: u12,
}

#[bitfield(u32)]
pub struct Control {
    #[bit(0, rw)]
    reset: bool,
    #[bit(1, w)]
    loopback: bool,
    #[bit(2, rw)]
    serial_stop: bool,
    /// Has interrupt packets set this port's own pending bits.
    #[bit(7, w)]
    take_interrupts: bool,
    /// Keeps this port's interrupts from being sent to the peer.
    #[bit(14, w)]
    interrupt_locally: bool,
}

#[bitfield(u32)]
pub struct Status {
    #[bit(0, r)]
    link: bool,
    /// Write 1 to clear.
    #[bit(7, rw)]
    local_error: bool,
    /// Write 1 to clear.
    #[bit(8, rw)]
    remote_error: bool,
    #[bit(11, r)]
    remote_pending: bool,
    #[bit(12, r)]
    pll_unlocked: bool,
}

#[bitfield(u32)]
pub struct Egress {
    /// Addresses keep their low 17 + n bits.
    #[bits(0..=3, w)]
    mask: u4,
    /// The requester's privilege ID travels from bit 16 + n up.
    #[bits(8..=11, w)]
    privilege_overlay: u4,
}

#[bitfield(u32)]
pub struct Ingress {
    /// The segment's index starts at bit 16 + n.
    #[bits(0..=3, w)]
    segment_select: u4,
    /// The index into the privilege table starts at bit 16 + n.
    #[bits(8..=11, w)]
    privilege_select: u4,
}

#[bitfield(u32)]
pub struct SegmentEntry {
    /// Bits 31:16 of the bus address.
    #[bits(16..=31, rw)]
    base: u16,
    /// The segment has 2^(n + 1) bytes.
    #[bits(0..=4, rw)]
    length: u5,
}

#[bitfield(u32)]
pub struct PowerManagement {
    /// Bits 0, 1 and 2 allow no lanes, one and four.
    #[bits(0..=2, w)]
    lanes_allowed: u3,
}

#[bitfield(u32)]
pub struct EccCounters {
    #[bits(16..=31, r)]
    corrected: u16,
    #[bits(0..=7, r)]
    uncorrectable: u8,
}

values!(Revision, Control, Status, Egress, Ingress, SegmentEntry, PowerManagement, EccCounters);
