//! The four-lane SerDes ("PHY-A") under each Hyperlink port and under SRIO.
//!
//! Most of its registers are undocumented. TI supplies a table of writes for each reference clock
//! and rate, which the user passes in as [`Settings`]; this driver does what surrounds the table.
//! The transmitters start first and need nobody. The receivers then wait for the far end's
//! transmitters, so the two halves are separate calls.
//!
//! Rates above 6.25 Gbaud need equaliser steps that are not public, and work only if the table
//! carries them.

#![no_std]

mod hyperlink;
mod registers;
mod settings;
mod srio;

use core::time::Duration;

use k2mpi_bus::{Block, Bus, BusAddress, Timeout, wait_until};

use registers::*;
pub use settings::{Divider, Field, Settings, Tuning};

const LANES: core::ops::Range<u8> = 0..4;

/// TI's code waits for the PLL and the lanes without limit.
const LOCK: Duration = Duration::from_millis(500);

/// Why a SerDes did not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Something else answered at the address.
    #[error("no four-lane SerDes answers (its type reads {0:#06x})")]
    Absent(u16),
    /// The PLL or a lane did not come up.
    #[error("{0}; check the SerDes table against the reference clock and the rate")]
    Start(#[from] Timeout),
}

/// One SerDes. Its peripheral must be powered.
pub struct Serdes<'a, B>(Block<'a, B>);

impl<'a, B: Bus> Serdes<'a, B> {
    /// The SerDes at `base`.
    pub fn new(bus: &'a B, base: BusAddress) -> Self {
        Self(Block::new(bus, base))
    }

    /// Whether someone has started it.
    pub fn is_locked(&self) -> bool {
        self.0.read(PLL).locked()
    }

    /// Turns the PLL and the lanes off.
    pub fn stop(&self) {
        self.0.modify(PLL, |pll| pll.with_power(OFF));
        self.power_lanes(OFF);
    }

    fn identify(&self) -> Result<(), Error> {
        match self.0.read(REVISION).kind() {
            0x4EB9 | 0x4EBD => Ok(()),
            other => Err(Error::Absent(other)),
        }
    }

    fn load(&self, table: &[(Field, u32)]) {
        for &(field, value) in table {
            // Some of these are strobes, so each is written even if it changes nothing.
            let register = field.register();
            self.0.write(register, field.insert(self.0.read(register), value));
        }
    }

    fn set(&self, field: Field, value: u32) {
        self.load(&[(field, value)]);
    }

    fn set_in_lanes(&self, fields: &[(Field, u32)]) {
        for lane in LANES {
            for &(field, value) in fields {
                self.set(field.of_lane(lane), value);
            }
        }
    }

    fn modify_lanes(&self, change: impl Fn(Lane) -> Lane) {
        for index in LANES {
            self.0.modify(lane(index), &change);
        }
    }

    fn power_lanes(&self, power: Power) {
        self.modify_lanes(|lane| lane.with_tx_power(power).with_rx_power(power));
    }

    async fn start_pll(&self) -> Result<(), Timeout> {
        self.0.modify(PLL, |pll| pll.with_power(ON));
        wait_until(self.0.bus(), "the SerDes PLL to lock", LOCK, || self.is_locked()).await
    }

    async fn await_lanes(&self) -> Result<(), Timeout> {
        let ready = || self.0.read(PLL).lanes_ok().value() == 0xF;
        wait_until(self.0.bus(), "the SerDes lanes to start", LOCK, ready).await
    }

    fn set_drive(&self, tuning: &Tuning) {
        self.set_in_lanes(&[
            (TX_ATTENUATION, tuning.tx_attenuation.into()),
            (TX_VREG, tuning.tx_vreg.into()),
            (TX_CM, tuning.tx_cm.into()),
            (TX_C2, tuning.tx_c2.into()),
            (TX_C1, tuning.tx_c1.into()),
        ]);
    }

    /// Gives every lane the termination that lane 0 measured.
    fn terminate(&self) {
        let measured = self.probe(0, PROBE_TERMINATION) & 0xFF;
        self.set_in_lanes(&[(TERMINATION, measured), (TERMINATION_OVERRIDE, 1)]);
    }

    /// Reads 12 bits of a lane's inner state over the test bus.
    fn probe(&self, lane: u8, address: u32) -> u32 {
        self.set(PROBE_ADDRESS, 32 * (u32::from(lane) + 1) + address);
        let get = |field: Field| field.extract(self.0.read(field.register()));
        (get(PROBE_HIGH) << 8) | get(PROBE_LOW)
    }
}
