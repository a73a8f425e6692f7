//! The power and sleep controller (PSC).
//!
//! Each peripheral is a module in a power domain. Software writes the state it wants for both,
//! then starts one transition for the whole domain. Touching a module that is off may hang the
//! SoC, so every other driver needs its module enabled first.

#![no_std]
#![forbid(unsafe_code)]

mod registers;

use core::time::Duration;

use arbitrary_int::u5;
use embedded_hal::delay::DelayNs;
use k2mpi_bus::{Block, Bus, Timeout, poll_until};

use registers::*;

/// What U-Boot allows a transition.
const TRANSITION: Duration = Duration::from_millis(100);

/// A peripheral, as the PSC numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Module {
    /// Its power domain, which no other module may share: [`Psc::disable`] turns it off.
    pub domain: u8,
    /// Its local controller.
    pub lpsc: u8,
}

impl Module {
    /// The offset of its `MDSTAT` register, for a diagnostic dump.
    pub const fn status_offset(self) -> u32 {
        mdstat(self.lpsc).offset()
    }
}

/// The controller.
pub struct Psc<'a, B>(Block<'a, B>);

impl<'a, B: Bus> Psc<'a, B> {
    /// The driver of those `registers`.
    pub fn new(registers: Block<'a, B>) -> Self {
        Self(registers)
    }

    /// Whether `module` is powered, clocked and out of reset.
    pub fn is_enabled(&self, module: Module) -> bool {
        self.0.read(mdstat(module.lpsc)).state().value() == ENABLED
    }

    /// Turns `module` on, unless it is.
    pub fn enable(&self, module: Module, delay: &mut impl DelayNs) -> Result<(), Timeout> {
        self.await_transition(module, delay)?;
        if self.is_enabled(module) {
            return Ok(());
        }
        self.0.modify(pdctl(module.domain), |domain| domain.with_on(true));
        self.request(module, ENABLED, delay)?;
        poll_until(delay, "power", TRANSITION, &|| self.is_enabled(module))
    }

    /// Turns `module` and its domain off. Its registers lose their contents.
    pub fn disable(&self, module: Module, delay: &mut impl DelayNs) -> Result<(), Timeout> {
        self.await_transition(module, delay)?;
        self.request(module, RESET_AND_UNCLOCKED, delay)?;
        self.0.modify(pdctl(module.domain), |domain| domain.with_on(false));
        self.transition(module, delay)
    }

    /// Holds the core of a DSP's module in reset, or lets it run. Its memories work either way.
    pub fn hold(&self, module: Module, held: bool) {
        self.0.modify(mdctl(module.lpsc), |control| control.with_core_runs(!held));
    }

    /// Whether the core of a DSP's module is in reset.
    pub fn is_held(&self, module: Module) -> bool {
        !self.0.read(mdstat(module.lpsc)).core_runs()
    }

    fn request(&self, module: Module, state: u8, delay: &mut impl DelayNs) -> Result<(), Timeout> {
        self.0.modify(mdctl(module.lpsc), |control| control.with_next(u5::new(state)));
        self.transition(module, delay)
    }

    fn transition(&self, module: Module, delay: &mut impl DelayNs) -> Result<(), Timeout> {
        self.0.write(PTCMD, 1 << module.domain);
        self.await_transition(module, delay)
    }

    fn await_transition(&self, module: Module, delay: &mut impl DelayNs) -> Result<(), Timeout> {
        let idle = || self.0.read(PTSTAT) & (1 << module.domain) == 0;
        poll_until(delay, "the end of a power transition", TRANSITION, &idle)
    }
}
