//! The four-lane SerDes in front of each Hyperlink port and of SRIO.
//!
//! Only the documented wrapper has behaviour. The analogue registers that a vendor's table sets
//! keep what is written to them, and no table is needed for a link to train.

use std::ops::Range;

use zerocopy::FromZeros;

use crate::Device;
use crate::bits::{Access, bit, element, field, flag};
use crate::fault::{Checked, read_only, unknown_register};
use crate::machine::Machine;

const TEST_SELECT: u32 = 0x0008;
const TEST_LOW: u32 = 0x00EC;
const TEST_HIGH: u32 = 0x00FC;
const COMMON_STATUS: u32 = 0x0BF8;
const ANALOGUE_END: u32 = 0x0C00;
const IDENTITY: u32 = 0x1FC0;
const LANE_CONTROL: u32 = 0x1FE0;
const PLL_CONTROL: u32 = 0x1FF4;

/// In each lane's own block.
const SIGNAL_DETECT: u32 = 0x04;
const TX_OVERRIDE: u32 = 0xB8;

const PHY_A: u32 = 0x4EB9_0000;
const ON: u32 = 7;
const FORCED_IDLE: u32 = 3;
const FORCED_LOW: u32 = 2;
/// PLL_CONTROL: locked, lanes OK, lanes that see a signal.
const PLL_STATUS_BITS: u32 = 0x1000_0F0F;

/// The three SerDes, and so the three peripherals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phy {
    Hyperlink0,
    Hyperlink1,
    Srio,
}

impl Phy {
    pub const ALL: [Self; 3] = [Self::Hyperlink0, Self::Hyperlink1, Self::Srio];

    pub fn hyperlink(port: usize) -> Self {
        [Self::Hyperlink0, Self::Hyperlink1][port]
    }

    pub fn hyperlink_port(self) -> Option<usize> {
        (self != Self::Srio).then_some(self as usize)
    }
}

#[derive(FromZeros)]
#[repr(C)]
pub struct Serdes {
    pll: u32,
    lanes: [u32; 4],
    pub is_locked: bool,
    pub never_adapts: bool,
    analogue: [u32; ANALOGUE_END as usize / 4],
}

impl Serdes {
    pub fn is_settling(&self) -> bool {
        !self.is_locked && field(self.pll, 31, 29) == ON
    }

    pub fn settle(&mut self) {
        self.is_locked = field(self.pll, 31, 29) == ON;
    }

    fn lane_register(&self, lane: usize, offset: u32) -> u32 {
        self.analogue[(0x200 * (lane + 1) + offset as usize) / 4]
    }

    fn is_ok(&self, lane: usize) -> bool {
        let control = self.lanes[lane];
        self.is_locked && field(control, 31, 29) == ON && field(control, 15, 13) == ON
    }

    fn transmits(&self, lane: usize) -> bool {
        self.is_ok(lane)
            && field(self.lanes[lane], 25, 24) != FORCED_IDLE
            && field(self.lane_register(lane, TX_OVERRIDE), 17, 16) != FORCED_IDLE
    }

    fn listens(&self, lane: usize) -> bool {
        self.is_ok(lane) && field(self.lane_register(lane, SIGNAL_DETECT), 2, 1) != FORCED_LOW
    }

    /// Whether the receiver is still isolated from the peripheral behind it.
    fn is_held(&self, lane: usize) -> bool {
        let released = bit(self.pll, 12 + lane as u32) && bit(self.pll, 4 + lane as u32);
        field(self.pll, 17, 16) == 3 && !released
    }

    /// The rate divider of `lanes`, if they all work in both directions and agree on it.
    pub fn rate(&self, mut lanes: Range<usize>) -> Option<u32> {
        let rate = field(self.lanes[lanes.start], 28, 26);
        let works = |lane| {
            let rates = [field(self.lanes[lane], 28, 26), field(self.lanes[lane], 12, 10)];
            self.transmits(lane) && self.listens(lane) && !self.is_held(lane) && rates == [rate; 2]
        };
        lanes.all(works).then_some(rate)
    }

    /// What the test bus shows: for each lane, RX valid and a boost that needs no correction.
    fn test_bus(&self, signals: u32) -> u32 {
        let select = field(self.analogue[TEST_SELECT as usize / 4], 31, 24);
        match (select / 32, select % 32) {
            (block @ 1..=4, 0x02) => flag(bit(signals, block - 1) && !self.never_adapts, 5),
            (1..=4, 0x11) => 3 << 8,
            _ => 0,
        }
    }

    fn read(&self, offset: u32, signals: u32) -> Checked<u32> {
        Ok(match offset {
            TEST_LOW => field(self.test_bus(signals), 7, 0) << 24,
            TEST_HIGH => field(self.test_bus(signals), 11, 8) << 24,
            COMMON_STATUS => flag(self.is_locked, 16),
            ..ANALOGUE_END => self.analogue[offset as usize / 4],
            PLL_CONTROL => {
                let ok: u32 = (0..4).map(|lane| flag(self.is_ok(lane), 8 + lane as u32)).sum();
                self.pll | flag(self.is_locked, 28) | ok | signals
            }
            _ => self.lanes[lane_at(offset)?],
        })
    }

    fn write(&mut self, offset: u32, value: u32) -> Checked {
        match offset {
            ..ANALOGUE_END => self.analogue[offset as usize / 4] = value,
            PLL_CONTROL => {
                self.pll = value & !PLL_STATUS_BITS;
                self.is_locked &= field(value, 31, 29) == ON;
            }
            _ => self.lanes[lane_at(offset)?] = value,
        }
        Ok(())
    }
}

fn lane_at(offset: u32) -> Checked<usize> {
    element(offset, LANE_CONTROL, 4, 4).map_or_else(unknown_register, Ok)
}

impl Machine<'_> {
    pub fn serdes_access(
        &mut self,
        node: usize,
        phy: Phy,
        offset: u32,
        access: Access,
    ) -> Checked<u32> {
        match access {
            _ if offset == IDENTITY => read_only(access, PHY_A),
            Access::Read => {
                let signals =
                    (0..4).map(|lane| flag(self.sees_signal(node, phy, lane), lane as u32));
                self.nodes[node].serdes[phy as usize].read(offset, signals.sum())
            }
            Access::Write(value) => {
                self.nodes[node].serdes[phy as usize].write(offset, value)?;
                self.control_changed(node);
                Ok(0)
            }
        }
    }

    /// Whether `lane` has an uncut cable with a live transmitter at its far end.
    fn sees_signal(&self, node: usize, phy: Phy, lane: usize) -> bool {
        let here = &self.nodes[node];
        let (attachment, lane_in_port) = match phy.hyperlink_port() {
            Some(port) => (here.hyperlink_links[port], lane),
            None => {
                let port = here.srio.port_of_lane(lane);
                (here.srio_links[port], lane - port)
            }
        };
        let Some(side) = attachment.side().filter(|side| !self.links[side.link].is_cut) else {
            return false;
        };
        let far = self.far_end(side);
        here.serdes[phy as usize].listens(lane)
            && match (far.device(), phy) {
                (Device::Switch(_) | Device::Endpoint(_), _) => true,
                (Device::Node(peer), Phy::Srio) => {
                    let lane = far.port() + lane_in_port;
                    lane < 4 && self.nodes[peer].serdes[Phy::Srio as usize].transmits(lane)
                }
                (Device::Node(peer), _) => self.nodes[peer].serdes[far.port()].transmits(lane),
            }
    }
}
