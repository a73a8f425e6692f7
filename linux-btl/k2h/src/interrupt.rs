//! The interrupts of Hyperlink and SRIO, through UIO.

use std::io;

use k2mpi_fabric::InterruptLine;

use crate::kernel::DeviceFile;
use crate::{Error, System, uio};

/// One line's `/dev/uioN`. The line is masked each time that it fires, and every process that has
/// opened it is notified.
#[derive(Debug)]
pub struct Interrupt {
    /// Which it is.
    pub line: InterruptLine,
    file: DeviceFile,
}

impl Interrupt {
    /// Opens and unmasks `line`, if the kernel offers it. TI's device trees name the peripherals as
    /// they are, and ours with a prefix.
    pub fn open(system: &System, line: InterruptLine) -> Result<Option<Self>, Error> {
        let peripheral = match line {
            InterruptLine::Hyperlink(port) => format!("hyperlink{port}"),
            InterruptLine::Doorbells => "srio".into(),
        };
        let named = |name: &str| name.strip_prefix(uio::PREFIX).unwrap_or(name) == peripheral;
        for (number, _) in system.uio_devices().filter(|(_, name)| named(name)) {
            let file = system.kernel().open(&system.device(&format!("uio{number}")), true)?;
            // This fails if the device-tree node has no interrupt.
            if file.enable_interrupt().is_ok() {
                return Ok(Some(Self { line, file }));
            }
        }
        Ok(None)
    }

    /// Sleeps until one of `all`, which must not be empty, has fired. Unmasks it, and returns its
    /// index.
    pub fn wait(all: &[Self]) -> io::Result<usize> {
        let index = DeviceFile::await_interrupt(all.iter().map(|it| &it.file))?;
        all[index].file.enable_interrupt().map(|()| index)
    }
}
