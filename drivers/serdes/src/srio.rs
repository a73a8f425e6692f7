//! The outline of TI's `keystone_rio_serdes.c`, without its receiver calibration. On a board,
//! prefer to let the kernel or the boot loader start this SerDes.

use k2mpi_bus::Bus;

use crate::registers::*;
use crate::{Error, LANES, Serdes, Settings};

impl<B: Bus> Serdes<'_, B> {
    /// Starts the PLL and all four lanes for SRIO, whose ports then train by themselves.
    pub async fn start_srio(&self, settings: &Settings<'_>) -> Result<(), Error> {
        self.identify()?;
        self.stop();
        self.load(settings.table);
        let running = Lane::ZERO.with_tx_power(ON).with_rx_power(ON).with_rx_align(FORCED);
        for index in LANES {
            self.0.write(lane(index), running.with_rate(settings.divider));
        }
        self.start_pll().await?;
        self.await_lanes().await?;
        self.terminate();
        self.set_drive(&settings.tuning);
        Ok(())
    }
}
