//! The sequence of TI's `csl_serdes2_hyperlink.h`, its only public source.

use core::time::Duration;

use arbitrary_int::u4;
use embedded_hal::delay::DelayNs;
use k2mpi_bus::{Bus, Timeout, wait_until};

use crate::registers::*;
use crate::{Divider, Error, LANES, Serdes, Settings};

/// How long a receiver gets to show that it has adapted.
const ADAPTING: Duration = Duration::from_millis(100);

const NO_SIGNAL: u32 = 2;

impl<B: Bus> Serdes<'_, B> {
    /// Starts the PLL and the transmitters for Hyperlink.
    pub async fn start_hyperlink(
        &self,
        settings: &Settings<'_>,
        delay: &mut impl DelayNs,
    ) -> Result<(), Error> {
        self.identify()?;
        self.0.modify(PLL, |pll| {
            pll.with_hold(FORCED).with_release_enable(u4::new(0)).with_release(u4::new(0))
        });
        self.stop();
        self.load(settings.table);

        self.idle_transmitters(true);
        self.set_in_lanes(&RX_ATTENUATION.map(|at| (at, settings.tuning.rx_attenuation.into())));
        self.set_in_lanes(&RX_BOOST.map(|at| (at, settings.tuning.rx_boost.into())));
        self.set(TRAINING_PATTERN, 0x0F);
        self.set_drive(&settings.tuning);
        self.set_in_lanes(&[(SIGNAL_DETECT, NO_SIGNAL), (STATE_OVERRIDE_ENABLE, 0)]);
        self.modify_lanes(|lane| lane.with_rate(settings.divider));
        self.set_in_lanes(&[(RATE_OVERRIDE_ENABLE, 1), (RATE_OVERRIDE, 0)]);

        self.power_up(delay).await?;
        self.idle_transmitters(false);
        Ok(())
    }

    /// Waits for the far end's transmitters, and hands the receivers to the Hyperlink block.
    /// After a timeout it may be called again.
    pub async fn join_hyperlink(&self, divider: Divider, limit: Duration) -> Result<(), Timeout> {
        let bus = self.0.bus();
        for lane in LANES {
            self.set(SIGNAL_DETECT.of_lane(lane), 0);
            let has_signal = || self.0.read(PLL).signal(lane.into());
            wait_until(bus, "a signal from the far end", limit, has_signal).await?;
        }
        for lane in LANES.filter(|_| divider == Divider::Full) {
            let valid = || self.probe(lane, PROBE_RECEIVER) & RECEIVER_VALID != 0;
            // TI's code carries on regardless, and the link may train all the same.
            wait_until(bus, "the receivers to adapt", ADAPTING, valid).await.ok();
            if self.probe(lane, PROBE_EQUALISER) & EQUALISER_BOOST == 0 {
                self.raise_boost(lane);
            }
        }
        let all = u4::new(0xF);
        self.0.modify(PLL, |pll| pll.with_release_enable(all).with_release(all));
        Ok(())
    }

    /// Moves an equaliser that has adapted to no boost at all up by one.
    fn raise_boost(&self, lane: u8) {
        let poke = [(POKE_ENABLE, 1), (POKE_ADDRESS, 2), (POKE_VALUE, 1), (POKE_STROBE, 1)];
        let tidy = [(POKE_STROBE, 0), (POKE_ENABLE, 0), (POKE_ADDRESS, 0), (POKE_VALUE, 0)];
        for (field, value) in poke.into_iter().chain(tidy) {
            self.set(field.of_lane(lane), value);
        }
    }
}
