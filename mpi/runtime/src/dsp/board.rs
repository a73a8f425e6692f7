//! The DSPs of the board that this process runs on.

use std::collections::BTreeMap;
use std::ops::Range;

use k2mpi_bus::{Bus, DmaMemory};
use k2mpi_core::{Error, Result, error};
use k2mpi_dsp::{Chip, RankOnNode};
use k2mpi_k2h::Resources;
use k2mpi_k2h::dsp::{self, Signal};
use k2mpi_linux_k2h::{self as hardware, DspCore, MmioBlock, Msmc, System};

use super::{ImageFile, Opener, failure, image_of, offer};
use crate::control::Simulator;
use k2mpi_node::Soc;
use k2mpi_params::Params;

struct BoardChip {
    bus: Soc,
    lease: Range<u32>,
    msmc_bytes: u32,
    params: Params,
    system: System,
    /// Present if its cores are virtual.
    simulator: Option<Simulator>,
    cores: BTreeMap<u8, DspCore>,
    msmc: Option<Msmc>,
}

impl BoardChip {
    fn boxed(
        (bus, lease, shares): Leased,
        params: &Params,
        simulator: Option<Simulator>,
    ) -> Box<dyn Chip> {
        Box::new(Self {
            system: bus.system().clone(),
            bus,
            lease: lease.memory,
            msmc_bytes: dsp::msmc_of(&shares).len() as u32,
            params: params.clone(),
            simulator,
            cores: BTreeMap::new(),
            msmc: None,
        })
    }

    fn claim_core(&self, number: u8) -> Result<DspCore> {
        let image = image_of(&self.params)?;
        let queues = (self.params.dsp_signal == Signal::Queue).then_some(MmioBlock::QUEUES);
        let blocks = [MmioBlock::DEVICE_STATE].into_iter().chain(queues);
        self.bus.map_later(blocks).map_err(refusal)?;
        #[cfg(feature = "sim")]
        if self.simulator.is_some() {
            return DspCore::claim_virtual(&self.system, number).map_err(refusal);
        }
        ImageFile::for_boards(image).map_err(failure)?;
        DspCore::claim(&self.system, number).map_err(refusal)
    }
}

/// A rank's bus, and its lease with the shares that make it up.
type Leased = (Soc, Resources, Range<u8>);

/// Lets the DSPs share the lease that the rank has taken for its transports.
pub fn offer_board(leased: Leased, params: &Params, simulator: Option<Simulator>) {
    let params = params.clone();
    offer(Some(Box::new(move || Ok(BoardChip::boxed(leased.clone(), &params, simulator)))));
}

/// The way to the DSPs of a rank that has no lease yet, if this machine is a K2H.
pub(super) fn opener(
    params: &Params,
    host: &str,
    on_node: RankOnNode,
    simulator: Option<Simulator>,
) -> Option<Opener> {
    k2mpi_node::open_system(params, host).is_ok_and(|system| system.is_k2h()).then(|| {
        let (params, host) = (params.clone(), host.to_owned());
        Box::new(move || {
            let leased =
                crate::lease::lodge(&params, &host, on_node.local_size).map_err(failure)?;
            Ok(BoardChip::boxed(leased, &params, simulator))
        }) as Opener
    })
}

fn refusal(cause: hardware::Error) -> Error {
    error!(Other, "{cause}; {}", cause.remedy())
}

// SAFETY: the process keeps its lease for good, CMEM holds the SRAM and a lock each core. The job's image is trusted.
unsafe impl Chip for BoardChip {
    fn bus(&self) -> &dyn Bus {
        &self.bus
    }

    fn lease(&self) -> Range<u32> {
        self.lease.clone()
    }

    fn take_msmc(&mut self) -> Result<DmaMemory<'_>> {
        // CMEM took a dead rank's SRAM back at once, although its cores may be writing there.
        DspCore::stop_orphans(&self.system).map_err(refusal)?;
        let msmc = Msmc::take(&self.system, self.params.dsp_msmc_block, self.msmc_bytes)
            .map_err(|cause| error!(NoMem, "there is no MSMC SRAM for this rank: {cause}"))?;
        Ok(self.msmc.insert(msmc).memory())
    }

    fn keep_msmc(&mut self) {
        self.msmc.take().into_iter().for_each(Msmc::keep_until_exit);
    }

    fn check_maintains(&self, memory: DmaMemory<'_>) -> Result<()> {
        self.bus.check_maintains(memory).map_err(refusal)
    }

    fn claim(&mut self, core: u8) -> Result<()> {
        self.cores.remove(&core);
        self.cores.insert(core, self.claim_core(core)?);
        Ok(())
    }

    unsafe fn start(&mut self, core: u8) -> Result<()> {
        let image = std::path::absolute(image_of(&self.params)?).map_err(failure)?;
        let claimed = &self.cores[&core];
        // SAFETY: the job's image is trusted, and the caller has given the core its channel.
        let started = unsafe {
            match self.simulator {
                #[cfg(feature = "sim")]
                Some(simulator) => claimed.start_virtual(&super::stand_in(simulator.process)),
                _ => claimed.start(&image),
            }
        };
        // The first failure is the one to report.
        started.map_err(refusal).inspect_err(|_| _ = self.stop(core))
    }

    fn stop(&mut self, core: u8) -> Result<()> {
        self.cores.remove(&core).map_or(Ok(()), |core| core.stop().map_err(refusal))
    }
}
