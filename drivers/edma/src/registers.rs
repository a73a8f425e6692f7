//! From TI's `cslr_tpcc.h` and `cslr_tptc.h`, and Linux's `edma.c`.

use arbitrary_int::{u3, u5, u6, u9};
use bitbybit::bitfield;
use k2mpi_bus::{Register, values};

/// A bit for each of 64 channels or completion codes, in two words. These registers are either
/// read-only or act on the ones written, so ranks can share them without a lock.
#[derive(Clone, Copy)]
pub struct Bits(u32);

impl Bits {
    /// The word that holds bit `index`, and the bit.
    pub const fn locate(self, index: u8) -> (Register, u32) {
        (Register::nth(self.0, 4, index / 32), 1 << (index % 32))
    }
}

pub const EMCR: Bits = Bits(0x0308);
pub const ECR: Bits = Bits(0x1008);
pub const ESR: Bits = Bits(0x1010);
pub const EECR: Bits = Bits(0x1028);
pub const SECR: Bits = Bits(0x1040);
pub const IECR: Bits = Bits(0x1058);
pub const IPR: Bits = Bits(0x1068);
pub const ICR: Bits = Bits(0x1070);

pub const QUICK_CHANNELS: u8 = 8;
pub const QEECR: Register = Register::at(0x1088);

pub const fn qchmap(channel: u8) -> Register<ChannelMap> {
    Register::nth(0x200, 4, channel)
}

pub const fn dchmap(channel: u8) -> Register<ChannelMap> {
    Register::nth(0x100, 4, channel)
}

pub const fn dmaqnum(channel: u8) -> Register<QueueNumbers> {
    Register::nth(0x240, 4, channel / 8)
}

/// The channels that a shadow region shows.
pub const fn drae(region: u8) -> Bits {
    Bits(0x340 + 8 * region as u32)
}

pub const fn qstat(queue: u8) -> Register<QueueStatus> {
    Register::nth(0x600, 4, queue)
}

/// The offset of a PaRAM set, which is also what links to it.
pub const fn param(set: u16) -> u16 {
    0x4000 + 32 * set
}

pub const END_OF_LIST: u16 = 0xFFFF;

pub const CCSTAT: Register = Register::at(0x640);
/// Its bits for any work in hand, for completions that are awaited, and for each queue that is busy.
pub const CC_BUSY: u32 = 1 << 4 | 0x3F << 8 | 0xFF << 16;
/// Its bit for queue 0.
pub const QUEUE_BUSY: u32 = 1 << 16;

// In a transfer controller.
pub const TCSTAT: Register = Register::at(0x100);
/// Its bits for a request in each stage.
pub const TC_BUSY: u32 = 0b111_0111;
pub const ERRSTAT: Register = Register::at(0x120);
pub const ERRCLR: Register = Register::at(0x128);

#[bitfield(u32)]
pub struct ChannelMap {
    #[bits(5..=13, rw)]
    set: u9,
}

#[bitfield(u32)]
pub struct QueueNumbers {
    #[bits(0..=2, w, stride = 4)]
    queue: [u3; 8],
}

#[bitfield(u32)]
pub struct QueueStatus {
    #[bits(8..=12, r)]
    events: u5,
}

/// The first word of a PaRAM set.
#[bitfield(u32)]
pub struct Options {
    /// One trigger moves a frame of arrays, not one array.
    #[bit(2, w)]
    frame_sync: bool,
    /// The bit to set in IPR, and the channel to chain to.
    #[bits(12..=17, w)]
    completion_code: u6,
    #[bit(20, w)]
    report: bool,
    #[bit(22, w)]
    chain: bool,
}

values!(ChannelMap, QueueNumbers, QueueStatus);
