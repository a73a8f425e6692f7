//! Hyperlink interrupts, through UIO.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use ::uio::UioDevice;

use crate::{Error, System, uio};

/// A peripheral's interrupt. Its descriptor is readable once it has fired, and it stays masked
/// from then until it is [rearmed](Self::rearm). Every process that has opened it is notified.
#[derive(Debug)]
pub struct Interrupt(UioDevice);

impl Interrupt {
    /// Opens and arms the interrupt of `hyperlink0` or `hyperlink1`, if the kernel offers it.
    /// TI's device trees use those names as they are, and ours with a prefix.
    pub fn open(system: &System, peripheral: &str) -> Result<Option<Self>, Error> {
        let named = |name: &str| name.strip_prefix(uio::PREFIX).unwrap_or(name) == peripheral;
        let found = system.uio_devices().find(|(_, name)| named(name));
        let Some((number, _)) = found.filter(|_| system.is_this_machine()) else {
            return Ok(None);
        };
        let path = system.device(&format!("uio{number}"));
        let mut device = uio::open(number).map_err(Error::file("open", &path))?;
        // Enabling fails if the device-tree node has no interrupt.
        Ok(device.irq_enable().is_ok().then_some(Self(device)))
    }

    /// Takes the event that made the descriptor readable, and unmasks the interrupt.
    pub fn rearm(&mut self) -> io::Result<()> {
        self.0.irq_wait()?;
        self.0.irq_enable()
    }
}

impl AsFd for Interrupt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
