//! The DSPs of a program that has the SoC to itself.

use alloc::boxed::Box;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::time::Duration;

use k2mpi_boot::Manifest;
use k2mpi_bus::{Bus, BusAddress, DmaMemory, DmaPool};
use k2mpi_core::{Mpi, Result, ThreadLevel, error};
use k2mpi_dsp::{Chip, RankOnNode, SrioAccess};
use k2mpi_k2h::Board;
use k2mpi_k2h::dsp::{self, Image, MSMC};
use k2mpi_k2h::dsp_edma::{self, DspEdma};

use crate::pool::Pool;
use crate::{Console, Soc, cores, profile, program, start_rank};

struct BareChip {
    manifest: &'static Manifest,
    lsu: u8,
    lease: Range<u32>,
    board: &'static Board,
    image: Option<&'static Image>,
}

/// As [`start_rank`], and gives the rank its DSPs. Programs that use none are spared their code.
///
/// # Safety
/// That of [`start_rank`].
pub unsafe fn start_rank_with_dsps(threads: ThreadLevel) -> Result<Mpi> {
    crate::rdma::link();
    // SAFETY: the caller's promise.
    let mpi = unsafe { start_rank(threads) }?;
    let manifest = program::manifest();
    let on_node = RankOnNode { local_rank: cores::number(), local_size: cores::count() };
    k2mpi_dsp::install(mpi, manifest.dsp.clone(), on_node, || {
        let lease =
            manifest.resources(cores::number()).map_err(|cause| error!(Other, "{cause}"))?;
        let (board, image) = (&manifest.board, manifest.dsp_image.as_ref());
        Ok(Box::new(BareChip { manifest, lsu: lease.lsu, lease: lease.memory, board, image }))
    })?;
    Ok(mpi)
}

impl BareChip {
    fn image(&self) -> Result<&'static Image> {
        self.image.ok_or_else(|| error!(Other, "the job has no DSP image: give --dsp-image FILE"))
    }
}

// SAFETY: each rank starts once, and has its own shares and DSPs. The job's image is trusted.
unsafe impl Chip for BareChip {
    fn bus(&self) -> &dyn Bus {
        &Soc
    }

    fn lease(&self) -> Range<u32> {
        self.lease.clone()
    }

    unsafe fn pool(&self) -> Box<dyn DmaPool> {
        Box::new(Pool::new())
    }

    fn take_msmc(&mut self) -> Result<DmaMemory<'_>> {
        let part = dsp::msmc_of(&program::manifest().shares(cores::number()));
        let start = MSMC.start + part.start;
        let cpu = NonNull::new(ptr::with_exposed_provenance_mut(start as usize));
        // SAFETY: the SRAM is mapped at its bus address for good.
        Ok(unsafe {
            DmaMemory::new(cpu.expect("it is not at 0"), BusAddress(start), part.len() as u32)
        })
    }

    fn claim(&mut self, core: u8) -> Result<()> {
        self.image().and_then(|_| self.stop(core))
    }

    fn edma(&self, core: u8) -> Option<DspEdma> {
        Some(DspEdma::of(core, self.board))
    }

    fn srio(&mut self) -> Result<SrioAccess> {
        let Manifest { plan, names, wiring, transports, .. } = self.manifest;
        let endpoints = wiring.map.endpoints;
        let access =
            SrioAccess::new(plan.srio.as_ref(), (names, endpoints), self.lsu, transports.patience)?;
        Ok(SrioAccess { awaits_boot: true, ..access })
    }

    fn print(&self, lines: &[u8]) {
        Console.write_bytes(lines);
    }

    fn record_kernel(&self, kernel: &str, core: u8, time: Duration, cycles: u64) {
        profile::record_kernel(kernel, core, time, cycles);
    }

    unsafe fn start(&mut self, core: u8) -> Result<()> {
        // SAFETY: the core is the rank's, and `k2mpi image` checked where the image lies.
        unsafe { dsp::boot(&Soc, core, self.image()?) }
            .map_err(|cause| error!(Other, "DSP {core}: {cause}"))
    }

    fn stop(&mut self, core: u8) -> Result<()> {
        dsp::halt(&Soc, core);
        // SAFETY: the core is the rank's, and is now in reset.
        unsafe { dsp_edma::stop(&Soc, core) }.map_err(|cause| error!(Other, "DSP {core}: {cause}"))
    }
}
