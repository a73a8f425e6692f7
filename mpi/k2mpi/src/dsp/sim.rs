//! The DSPs of a virtual SoC. They boot as on bare metal, and `mpirun` then runs their program.

use std::ops::Range;

use k2mpi_bus::{Bus, DmaMemory};
use k2mpi_core::{Result, ensure};
use k2mpi_dsp::Chip;
use k2mpi_k2h::dsp::{self, Image};
use k2mpi_k2h::{Board, Lease};
use k2mpi_model::{Dsp, Soc};

use super::{failure, image_of, offer};
use crate::mca::Params;

/// What a virtual core boots, so that the `mpirun` with this process ID runs it.
pub fn stand_in(launcher: u32) -> Image {
    let (entry, words) = Dsp::stand_in(launcher);
    Image { entry, segments: vec![(entry, words.into())] }
}

/// A rank's part of a virtual SoC.
#[derive(Clone)]
pub struct VirtualChip {
    soc: Soc,
    shares: Range<u8>,
    lease: Range<u32>,
    image: Result<Image>,
}

impl VirtualChip {
    pub fn new(
        soc: Soc,
        shares: Range<u8>,
        launcher: u32,
        params: &Params,
    ) -> anyhow::Result<Self> {
        let lease = Lease::new(shares.clone(), &Board::default())?.memory;
        Ok(Self { soc, shares, lease, image: image_of(params).map(|_| stand_in(launcher)) })
    }
}

/// Has `open` called, once, if the rank comes to need its DSPs.
pub fn offer_virtual(open: impl FnOnce() -> anyhow::Result<VirtualChip> + Send + 'static) {
    let chip = std::cell::LazyCell::new(|| open().map_err(failure));
    offer(Some(Box::new(move || Ok(Box::new((*chip).clone()?)))));
}

impl Chip for VirtualChip {
    fn bus(&self) -> &dyn Bus {
        &self.soc
    }

    fn lease(&self) -> Range<u32> {
        self.lease.clone()
    }

    fn take_msmc(&mut self) -> Result<DmaMemory> {
        let part = dsp::msmc_of(&self.shares);
        Ok(self.soc.msmc().slice(part.start, part.len() as u32).expect("every share has its part"))
    }

    fn claim(&mut self, core: u8) -> Result<()> {
        self.image.as_ref().map_err(Clone::clone)?;
        let is_free = !dsp::is_running(&self.soc, core);
        ensure!(is_free, Other, "another job is using DSP {core}; dsp_cores chooses others");
        Ok(())
    }

    fn start(&mut self, core: u8) -> Result<()> {
        dsp::boot(&self.soc, core, &self.image.clone()?).map_err(failure)
    }

    fn stop(&mut self, core: u8) -> Result<()> {
        dsp::halt(&self.soc, core);
        Ok(())
    }
}
