//! The [`Chip`] of a K2H under Linux.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use k2mpi_bus::{Bus, DmaMemory, DmaPool};
use k2mpi_core::{Error, Result, ensure, error};
use k2mpi_dsp::{Chip, SrioAccess};
use k2mpi_k2h::dsp::{self, Signal};
use k2mpi_k2h::dsp_edma::DspEdma;
use k2mpi_k2h::endpoint::Stream;
use k2mpi_k2h::{RANK_SHARES, SHARES};
use k2mpi_linux_k2h::{self as hardware, DspCore, MmioBlock, Msmc};
use k2mpi_node::{Assignment, DmaEngines, JobId, NodeSession, RankLease};

use super::ImageFile;
use crate::fabric::interrupts;
use crate::pool::RankPool;
use crate::process::Process;

struct LinuxChip {
    process: &'static Process,
    lease: &'static RankLease,
    cores: BTreeMap<u8, DspCore>,
    msmc: Option<Msmc>,
    /// On a virtual node, what ties each registered block to the model, by its address.
    adopted: BTreeMap<usize, Box<dyn Send>>,
}

/// The DSPs share the lease of the rank's BTLs. A rank that has none takes one now.
pub fn open(process: &'static Process) -> Result<Box<dyn Chip>> {
    let lease = match process.lease.get() {
        Some(lease) => lease,
        None => take_lease(process).map(|it| process.lease.get_or_init(|| it)).map_err(failure)?,
    };
    Ok(Box::new(LinuxChip {
        process,
        lease,
        cores: BTreeMap::new(),
        msmc: None,
        adopted: BTreeMap::new(),
    }))
}

/// No peer can write to this lease. So it is taken as a job of its own, which ends with this rank.
fn take_lease(Process { info, params, .. }: &Process) -> anyhow::Result<RankLease> {
    let job = JobId::of(&crate::control::new_secret()?);
    let session =
        NodeSession::of_rank(params, &info.node, job)?.context("this machine is no K2H")?;
    // The node's other ranks may lease earlier, later or never, so the free shares say little.
    let fair =
        (u32::from(SHARES) / info.local_size.next_power_of_two()).clamp(1, RANK_SHARES.into());
    Ok(session.lease(fair as u8, Vec::new(), DmaEngines::default())?)
}

impl LinuxChip {
    fn image(&self) -> Result<&PathBuf> {
        let absent = || error!(Other, "the job has no DSP image: give mpirun --dsp-image FILE");
        self.process.params.dsp_image.as_ref().ok_or_else(absent)
    }

    fn claim_core(&self, number: u8) -> Result<DspCore> {
        let image = self.image()?;
        let queues = (self.process.params.dsp_signal == Signal::Queue).then_some(MmioBlock::QUEUES);
        let blocks = [MmioBlock::DEVICE_STATE].into_iter().chain(queues);
        self.lease.bus.map_later(blocks).map_err(refusal)?;
        #[cfg(feature = "sim")]
        if self.process.info.universe.simulator.is_some() {
            return DspCore::claim_virtual(&self.lease.bus, number).map_err(refusal);
        }
        ImageFile::for_boards(image).map_err(failure)?;
        DspCore::claim(&self.lease.bus, number).map_err(refusal)
    }
}

fn failure(cause: impl Into<anyhow::Error>) -> Error {
    error!(Other, "cannot use the DSPs: {:#}", cause.into())
}

fn refusal(cause: hardware::Error) -> Error {
    error!(Other, "{cause}; {}", cause.remedy())
}

// SAFETY: the process keeps its lease until it exits, CMEM holds the SRAM, and a lock holds each
// core. The job's image is trusted.
unsafe impl Chip for LinuxChip {
    fn bus(&self) -> &dyn Bus {
        &self.lease.bus
    }

    fn lease(&self) -> Range<u32> {
        self.lease.resources.memory.clone()
    }

    unsafe fn pool(&self) -> Box<dyn DmaPool> {
        Box::new(RankPool::new(self.lease, &self.process.params))
    }

    fn take_msmc(&mut self) -> Result<DmaMemory<'_>> {
        // CMEM frees a dead rank's SRAM at once, although that rank's cores may still write there.
        DspCore::stop_orphans(&self.lease.bus).map_err(refusal)?;
        let bytes = dsp::msmc_of(self.lease.shares()).len() as u32;
        let msmc =
            Msmc::take(self.lease.bus.system(), self.process.params.dsp_msmc_block, bytes)
                .map_err(|cause| error!(NoMem, "there is no MSMC SRAM for this rank: {cause}"))?;
        Ok(self.msmc.insert(msmc).memory())
    }

    fn keep_msmc(&mut self) {
        self.msmc.take().into_iter().for_each(Msmc::keep_until_exit);
    }

    unsafe fn register(&mut self, memory: DmaMemory<'_>) -> Result<()> {
        self.lease.bus.check_maintains(memory).map_err(refusal)?;
        #[cfg(feature = "sim")]
        if let Some(kernel) = self.lease.bus.system().stand_in() {
            let pool = self.lease.session().config.arena.pool().map_or(0..0, |it| it.bus());
            // SAFETY: the caller's promise.
            let adopted = unsafe { kernel.adopt(memory, pool) };
            let adopted = adopted.map_err(|cause| error!(Buffer, "{cause}"))?;
            self.adopted.insert(memory.cpu().addr().get(), Box::new(adopted));
        }
        Ok(())
    }

    fn deregister(&mut self, memory: DmaMemory<'_>) {
        self.adopted.remove(&memory.cpu().addr().get());
    }

    fn claim(&mut self, core: u8) -> Result<()> {
        self.cores.remove(&core);
        self.cores.insert(core, self.claim_core(core)?);
        Ok(())
    }

    fn edma(&self, core: u8) -> Option<DspEdma> {
        self.cores[&core].has_edma().then(|| DspEdma::of(core, &self.lease.session().config.board))
    }

    fn print(&self, lines: &[u8]) {
        // Not through Rust's lock, which the program may hold while it waits for this very kernel. As
        // with printf, output that nobody reads is no error.
        let output = std::io::stdout().as_fd().try_clone_to_owned();
        _ = output.and_then(|it| File::from(it).write_all(lines));
    }

    unsafe fn start(&mut self, core: u8) -> Result<()> {
        let image = std::path::absolute(self.image()?).map_err(failure)?;
        let claimed = &self.cores[&core];
        // SAFETY: the job's image is trusted, and the caller has given the core its channel.
        let started = unsafe {
            match self.process.info.universe.simulator {
                #[cfg(feature = "sim")]
                Some(simulator) => claimed.start_virtual(
                    &ImageFile::for_model(&image, simulator.process).map_err(failure)?,
                ),
                _ => claimed.start(&image),
            }
        };
        // The first failure is the one to report.
        started.map_err(refusal).inspect_err(|_| _ = self.stop(core))
    }

    fn stop(&mut self, core: u8) -> Result<()> {
        self.cores.remove(&core).map_or(Ok(()), |core| core.stop().map_err(refusal))
    }

    fn locate(&self, address: u32) -> String {
        self.image().map(|image| ImageFile::locate(image, address)).unwrap_or_default()
    }

    fn record_kernel(&self, kernel: &str, core: u8, time: Duration, cycles: u64) {
        crate::profile::record_kernel(kernel, core, time, cycles);
    }

    fn srio(&mut self) -> Result<SrioAccess> {
        let (params, lease) = (&self.process.params, self.lease);
        ensure!(
            params.btl.allows("srio") && !params.btl_srio_mport,
            UnsupportedOperation,
            "endpoints need an LSU: allow srio in the parameter btl, and leave btl_srio_mport off"
        );
        let Assignment { plan, names, srio_map, .. } = lease.session().config.assignment.clone();
        let (names, patience) = ((&names[..], srio_map.endpoints), params.btl_fabric_patience);
        let access = SrioAccess::new(plan.srio.as_ref(), names, lease.resources.lsu, patience)?;
        lease.note_lsu().map_err(failure)?;
        interrupts::Handler::start(self.process, &lease.bus, &plan);
        Ok(access)
    }

    fn note_stream(&mut self, stream: Stream, is_running: bool) -> Result<()> {
        let noted = self.lease.note_stream(stream, is_running);
        noted.map_err(|cause| error!(Other, "cannot update the node's lease table: {cause}"))
    }
}
