//! A Hyperlink port.
//!
//! A port joins two SoCs. An access to its window crosses the link, and the *receiver's* tables
//! say where it lands: see [`Segments`]. Nothing is forwarded from one port to the other.
//!
//! Using the window while the link is down may hang the SoC, unless the port is stopped, when it
//! is a bus error. So a port is kept stopped whenever its link is not known to be good.
//!
//! Bring-up is [`Hyperlink::hold`], the SerDes, [`Hyperlink::map`], [`Hyperlink::train`]. Mapping
//! before training means that a link which is up has its tables at both ends. The remote
//! registers are not used.

#![no_std]
#![forbid(unsafe_code)]

mod interrupt;
mod registers;
mod translation;

use core::time::Duration;

use k2mpi_bus::{Block, Bus, Timeout, wait_until, wait_until_steady};

pub use interrupt::INTERRUPT_COMMAND;
pub use registers::DUMPED_REGISTERS;
use registers::*;
pub use translation::{SEGMENT_BYTES, SEGMENTS, Segment, Segments};

/// Time for the accesses in flight to end.
const DRAIN: Duration = Duration::from_millis(100);

/// Why a port cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Something else answered at the address.
    #[error("no Hyperlink port answers (its revision reads {0:#010x})")]
    Absent(u32),
    /// The SerDes has stopped.
    #[error("the SerDes PLL is not locked")]
    Unlocked,
    /// The far end is off or in reset, or the cable is out.
    #[error("the link is down")]
    NoLink,
    /// A transaction was lost on its way in. Only a reset restarts the receiver.
    #[error("an uncorrectable ECC error stopped the receiver")]
    LocalEcc,
    /// A transaction was lost on its way out.
    #[error("the far end had an uncorrectable ECC error")]
    RemoteEcc,
    /// A wait ran out.
    #[error(transparent)]
    Timeout(#[from] Timeout),
}

/// Bit errors since the port was last held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BitErrors {
    /// Single errors, which ECC corrected.
    pub corrected: u16,
    /// Double errors.
    pub uncorrectable: u8,
}

/// One port. It must be powered.
pub struct Hyperlink<'a, B>(Block<'a, B>);

impl<'a, B: Bus> Hyperlink<'a, B> {
    /// The driver of those `registers`.
    pub fn new(registers: Block<'a, B>) -> Self {
        Self(registers)
    }

    /// Checks that there is a port at the address.
    pub fn identify(&self) -> Result<(), Error> {
        let revision = self.0.read(REV);
        if revision.module() == MODULE { Ok(()) } else { Err(Error::Absent(revision.raw_value())) }
    }

    /// Checks that the link is up and has lost nothing.
    pub fn check(&self) -> Result<(), Error> {
        match self.0.read(STS) {
            status if status.pll_unlocked() => Err(Error::Unlocked),
            status if status.local_error() => Err(Error::LocalEcc),
            status if status.remote_error() => Err(Error::RemoteEcc),
            status if !status.link() => Err(Error::NoLink),
            _ => Ok(()),
        }
    }

    /// Whether an access through the window is still in flight.
    pub fn is_pending(&self) -> bool {
        self.0.read(STS).remote_pending()
    }

    /// The ECC counters.
    pub fn bit_errors(&self) -> BitErrors {
        let counters = self.0.read(ECC_CNTR);
        BitErrors { corrected: counters.corrected(), uncorrectable: counters.uncorrectable() }
    }

    /// Makes accesses to the window fail at once.
    pub fn stop(&self) {
        self.0.modify(CTL, |control| control.with_serial_stop(true));
    }

    /// Stops the port, drops the link and forgets its errors.
    pub async fn hold(&self) {
        self.stop();
        let drained = || !self.is_pending();
        // An access that never ends is itself cured only by the reset.
        wait_until(self.0.bus(), "accesses in flight", DRAIN, drained).await.ok();
        self.0.modify(CTL, |control| control.with_reset(true).with_loopback(false));
        self.0.write(STS, Status::ZERO.with_local_error(true).with_remote_error(true));
        self.0.write(ECC_CNTR, EccCounters::ZERO);
        self.0.modify(PWR, |power| power.with_lanes_allowed(FOUR_LANES_ONLY));
        self.0.ensure(SERDES_CTL_STS1, LONGEST_LANE_MASKS);
    }

    /// Lets the link come up, waits until it has been good for `steady`, and opens the window.
    /// After a timeout it may be called again.
    pub async fn train(&self, steady: Duration, limit: Duration) -> Result<(), Error> {
        self.0.modify(CTL, |control| control.with_reset(false));
        self.allow_interrupts();
        let mut health = Ok(());
        wait_until_steady(self.0.bus(), "the link to come up", limit, steady, || {
            health = self.check();
            if health == Err(Error::RemoteEcc) {
                // It is for the far end to reset; this end only has to notice when it has.
                self.0.write(STS, Status::ZERO.with_remote_error(true));
            }
            // Only a reset cures this end's error, so it is no use waiting.
            matches!(health, Ok(()) | Err(Error::LocalEcc))
        })
        .await
        .map_err(|timeout| match health {
            Ok(()) | Err(Error::NoLink) => timeout.into(),
            Err(cause) => cause,
        })?;
        health?;
        self.0.modify(CTL, |control| control.with_serial_stop(false));
        Ok(())
    }
}
