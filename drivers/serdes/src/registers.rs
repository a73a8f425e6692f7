//! The wrapper's registers are in TI's CSL and kernel drivers, which agree. The fields inside the
//! PHY are known only from what `csl_serdes2.h` does to them; their names here are ours.

use arbitrary_int::{u2, u3, u4};
use bitbybit::bitfield;
use k2mpi_bus::{Register, values};

use crate::{Divider, Field};

pub const REVISION: Register<Revision> = Register::at(0x1FC0);
pub const PLL: Register<Pll> = Register::at(0x1FF4);

pub const fn lane(index: u8) -> Register<Lane> {
    Register::nth(0x1FE0, 4, index)
}

pub type Power = u3;
pub const ON: Power = u3::new(7);
pub const OFF: Power = u3::new(4);

pub const TWENTY_BITS: u3 = u3::new(6);

/// Two-bit overrides are an enable and a value.
pub const FORCED: u2 = u2::new(3);
pub const RELEASED: u2 = u2::new(0);

#[bitfield(u32)]
pub struct Revision {
    #[bits(16..=31, r)]
    kind: u16,
}

#[bitfield(u32)]
pub struct Lane {
    #[bits(29..=31, w)]
    tx_power: u3,
    #[bits(26..=28, w)]
    tx_rate: u3,
    #[bits(24..=25, w)]
    tx_idle: u2,
    #[bits(21..=23, w)]
    tx_width: u3,
    #[bits(13..=15, w)]
    rx_power: u3,
    #[bits(10..=12, w)]
    rx_rate: u3,
    /// Set in SRIO's lane words, and not in Hyperlink's.
    #[bits(6..=7, w)]
    rx_align: u2,
    #[bits(3..=5, w)]
    rx_width: u3,
}

impl Lane {
    pub fn with_rate(self, divider: Divider) -> Self {
        let rate = u3::new(divider as u8);
        self.with_tx_rate(rate)
            .with_rx_rate(rate)
            .with_tx_width(TWENTY_BITS)
            .with_rx_width(TWENTY_BITS)
    }
}

#[bitfield(u32)]
pub struct Pll {
    #[bits(29..=31, w)]
    power: u3,
    #[bit(28, r)]
    locked: bool,
    /// Keeps the Hyperlink block off the receivers.
    #[bits(16..=17, w)]
    hold: u2,
    /// A lane leaves the hold when its bit is set in both of these.
    #[bits(12..=15, w)]
    release_enable: u4,
    #[bits(4..=7, w)]
    release: u4,
    #[bits(8..=11, r)]
    lanes_ok: u4,
    #[bit(0, r)]
    signal: [bool; 4],
}

values!(Revision, Lane, Pll);

const fn field(offset: u16, high: u8, low: u8) -> Field {
    Field::new(offset, high, low).unwrap()
}

pub const PROBE_ADDRESS: Field = field(0x008, 31, 24);
pub const PROBE_LOW: Field = field(0x0EC, 31, 24);
pub const PROBE_HIGH: Field = field(0x0FC, 27, 24);
pub const TRAINING_PATTERN: Field = field(0xAC8, 5, 0);

// In each lane's block.
pub const SIGNAL_DETECT: Field = field(0x04, 2, 1);
pub const TX_ATTENUATION: Field = field(0x04, 28, 25);
pub const TX_C1: Field = field(0x08, 4, 0);
pub const TX_C2: Field = field(0x08, 11, 8);
pub const TX_CM: Field = field(0x08, 15, 12);
pub const TX_DRIVER: Field = field(0x28, 21, 20);
pub const STATE_OVERRIDE: Field = field(0x28, 29, 15);
pub const STATE_OVERRIDE_ENABLE: Field = field(0x28, 29, 29);
pub const POKE_ENABLE: Field = field(0x2C, 2, 2);
pub const POKE_VALUE: Field = field(0x2C, 9, 3);
pub const POKE_STROBE: Field = field(0x2C, 10, 10);
pub const POKE_ADDRESS: Field = field(0x2C, 18, 12);
pub const RATE_OVERRIDE_ENABLE: Field = field(0x30, 11, 11);
pub const RATE_OVERRIDE: Field = field(0x30, 13, 12);
pub const TERMINATION_OVERRIDE: Field = field(0x7C, 20, 20);
pub const TERMINATION: Field = field(0x7C, 31, 24);
pub const TX_VREG: Field = field(0x84, 7, 5);
pub const RX_ATTENUATION: [Field; 3] =
    [field(0x8C, 11, 8), field(0x84, 27, 24), field(0x84, 19, 16)];
pub const RX_BOOST: [Field; 3] = [field(0x8C, 15, 12), field(0x84, 31, 28), field(0x84, 23, 20)];
pub const TX_IDLE: Field = field(0xB8, 17, 16);

// Addresses on a lane's test bus.
pub const PROBE_STATE: [u32; 2] = [0x00, 0x01];
pub const PROBE_RECEIVER: u32 = 0x02;
pub const PROBE_EQUALISER: u32 = 0x11;
pub const PROBE_TERMINATION: u32 = 0x1B;

pub const RECEIVER_VALID: u32 = 1 << 5;
pub const EQUALISER_BOOST: u32 = 0xF << 8;
