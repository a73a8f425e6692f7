//! What a platform supplies.

use alloc::boxed::Box;
use core::any::Any;
use core::ops::Range;
use core::time::Duration;

use k2mpi_bus::{Bus, DmaMemory};
use k2mpi_core::pml::{Device, Engine};
use k2mpi_core::{Mpi, Result};
use k2mpi_k2h::dsp::Settings;

use crate::Station;

/// A rank's SoC, and its way of starting and stopping cores.
///
/// # Safety
/// The lease and the SRAM must be the rank's alone and stay in place: the lease for good, and the
/// SRAM until the chip is dropped. A core must be its alone once claimed.
/// The image must write only what it is given.
pub unsafe trait Chip: Send {
    /// Its bus. The DSPs' registers need only work once a core has been claimed.
    fn bus(&self) -> &dyn Bus;

    /// The rank's part of the arena, which it shares with its transports.
    fn lease(&self) -> Range<u32>;

    /// Takes the rank's part of the MSMC SRAM.
    fn take_msmc(&mut self) -> Result<DmaMemory<'_>>;

    /// Leaves the SRAM in place for good, since the program has not freed all that it was given.
    fn keep_msmc(&mut self) {}

    /// Checks that the bus can maintain the caches for memory that the program has mapped.
    fn check_maintains(&self, _memory: DmaMemory<'_>) -> Result<()> {
        Ok(())
    }

    /// Makes a core this rank's, and leaves it stopped. Fails if another program is using it.
    fn claim(&mut self, core: u8) -> Result<()>;

    /// Runs the job's image, from its start, on a core that has just been claimed.
    ///
    /// # Safety
    /// The core must have been left the address of a channel that is its alone.
    unsafe fn start(&mut self, core: u8) -> Result<()>;

    /// Stops a core that was started. Unless this fails, the core writes nothing afterwards.
    fn stop(&mut self, core: u8) -> Result<()>;
}

/// A rank's place among those of its node.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    /// Its place.
    pub local_rank: usize,
    /// How many they are.
    pub local_size: usize,
}

impl Seat {
    /// Its equal part of the node's cores; none if the ranks are too many.
    pub(crate) fn share_of(self, cores: &Range<u8>) -> Range<u8> {
        let bound =
            |rank: usize| cores.start + (cores.len() * rank).div_ceil(self.local_size) as u8;
        bound(self.local_rank)..bound(self.local_rank + 1)
    }
}

/// Stands in for the [`Station`] until the program first needs one.
pub(crate) struct Dormant {
    pub settings: Settings,
    pub seat: Seat,
    pub open: Box<dyn FnMut() -> Result<Box<dyn Chip>> + Send>,
}

impl Device for Dormant {
    fn poll(&mut self, _: &mut Engine) -> bool {
        false
    }

    fn sleep_limit(&self) -> Option<Duration> {
        None
    }

    fn stop(&mut self) {}
}

/// Gives a rank DSPs. `open` is not called until they are needed, and then until it succeeds.
pub fn install(
    mpi: Mpi,
    settings: Settings,
    seat: Seat,
    open: impl FnMut() -> Result<Box<dyn Chip>> + Send + 'static,
) -> Result<()> {
    let dormant = Box::new(Dormant { settings, seat, open: Box::new(open) });
    mpi.with_engine(|engine| {
        engine.with_device(|device, _| {
            *device = Some(dormant);
            Ok(())
        })
    })
}

/// Whether a rank has been given DSPs.
pub fn is_installed(mpi: Mpi) -> bool {
    let is_ours = |device: &dyn Any| device.is::<Dormant>() || device.is::<Station>();
    let look = |engine: &mut Engine| {
        engine.with_device(|device, _| Ok(device.as_deref().is_some_and(|it| is_ours(it))))
    };
    mpi.with_engine(look) == Ok(true)
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn every_core_goes_to_one_rank_and_the_first_rank_always_has_one() {
        for (cores, local_size) in [0..8, 2..7]
            .into_iter()
            .flat_map(|cores| (1..=12).map(move |local_size| (cores.clone(), local_size)))
        {
            let share = |local_rank| Seat { local_rank, local_size }.share_of(&cores);
            let shares: Vec<_> = (0..local_size).map(share).collect();
            assert!(shares.iter().cloned().flatten().eq(cores.clone()), "{shares:?}");
            assert!(shares.iter().all(|it| it.len().abs_diff(cores.len() / local_size) <= 1));
            assert!(!shares[0].is_empty());
        }
    }
}
