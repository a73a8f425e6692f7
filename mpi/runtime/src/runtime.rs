//! The core's [`Runtime`] on Linux.

use std::io::{self, Write};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use k2mpi_core::network::Network;
use k2mpi_core::pending::Pending;
use k2mpi_core::{Identity, NodeMemory, ProgressThread, Result, Runtime, error};
use k2mpi_linux::{Doorbell, SharedMemory};
use nix::libc;

use crate::fabric::Networks;
use crate::process::{Process, launcher_lost};
use crate::progress_thread::Thread;
use crate::{Introspection, control, fatal_error, hang_report, launcher, profile};

pub struct LinuxRuntime {
    pub process: &'static Process,
    /// Set once the fabric is open.
    pub networks: Option<Networks>,
    /// How many processes the core sees.
    size: u32,
    /// The process's own doorbell, kept here so that waiting need not look it up.
    doorbell: Doorbell,
    yields: bool,
    spin_time: Duration,
    progress_thread: Option<Thread>,
    epoch: Instant,
    introspection: Introspection,
}

impl LinuxRuntime {
    pub fn new(process: &'static Process, introspection: Introspection) -> Self {
        let Process { info, params, .. } = process;
        let yields = params.mpi_yield_when_idle.unwrap_or(info.oversubscribed);
        let usual_spin = Duration::from_micros(if yields { 50 } else { 1000 });
        let delay = match params.progress_thread {
            true => Some(Duration::ZERO),
            false => Some(params.osc_deputy_period).filter(|it| !it.is_zero()),
        };
        Self {
            process,
            networks: None,
            size: info.size,
            doorbell: process.doorbell().clone(),
            yields,
            spin_time: params.mpi_spin_time.unwrap_or(usual_spin),
            progress_thread: delay.map(|delay| Thread::new(delay, process)),
            epoch: Instant::now(),
            introspection,
        }
    }

    /// Makes the job seem to consist of its ranks alone, from now on.
    pub fn hide_gateways(&mut self) {
        self.size = self.process.info.ranks();
        if let Some(networks) = &mut self.networks {
            networks.truncate(self.size as usize);
        }
    }
}

impl Runtime for LinuxRuntime {
    fn identity(&self) -> Identity {
        let Process { info, params, .. } = self.process;
        let (node, module) = (info.node.clone(), params.msa_module_id.unwrap_or(info.module));
        Identity { rank: info.rank, size: self.size, program: info.program, node, module }
    }

    fn modex(&self, blob: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut blobs = self.process.launcher().modex(blob).map_err(launcher_lost)?;
        blobs.truncate(self.size as usize);
        Ok(blobs)
    }

    fn network(&self) -> Option<&Network> {
        self.networks.as_ref().map(Networks::planned)
    }

    fn network_at_launch(&self) -> Option<&Network> {
        self.networks.as_ref()?.at_launch()
    }

    fn latest_network(&self) -> Option<(u32, &Network)> {
        self.networks.as_ref()?.latest()
    }

    fn begin_finalize(&self) -> Result<()> {
        profile::send();
        self.process.launcher().begin_finalize().map_err(launcher_lost)
    }

    fn all_finalizing(&self) -> Result<bool> {
        self.process.launcher().all_finalizing().map_err(launcher_lost)
    }

    fn end_finalize(&self) -> Result<()> {
        self.process.launcher().end_finalize(self.process.lease.get()).map_err(launcher_lost)
    }

    fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    fn is_oversubscribed(&self) -> bool {
        self.yields
    }

    fn spin_time(&self) -> Duration {
        self.spin_time
    }

    fn yield_now(&self) {
        std::thread::yield_now();
    }

    fn arm(&self) -> u32 {
        self.doorbell.arm()
    }

    fn sleep(&self, ticket: u32, limit: Duration) {
        self.doorbell.sleep(ticket, limit);
    }

    fn wake(&self) {
        self.doorbell.ring();
    }

    fn create_memory(&self, len: usize) -> Result<Box<dyn NodeMemory>> {
        Mapping::boxed(SharedMemory::create(len, None))
    }

    fn open_memory(&self, name: [u32; 2]) -> Result<Box<dyn NodeMemory>> {
        Mapping::boxed(SharedMemory::find(name).and_then(SharedMemory::open))
    }

    fn progress_thread(&self) -> Option<&dyn ProgressThread> {
        self.progress_thread.as_ref().map(|thread| thread as _)
    }

    fn report_pending(&self, is_polling: bool, pending: &dyn Fn() -> Vec<Pending>) {
        if self.doorbell.take_report_request() {
            hang_report::send(self.process, self.introspection, is_polling, &pending());
        }
    }

    fn job_id(&self) -> u64 {
        crate::dpm::job_id(&self.process.info.secret)
    }

    fn warn(&self, message: &str) {
        self.process.launcher().warn(message);
    }

    fn inform(&self, message: &str) {
        launcher::print_diagnostic(message);
    }

    fn abort(&self, code: i32, cause: &str) -> ! {
        let _ = io::stdout().flush();
        launcher::flush_stdout();
        self.process.launcher().abort(code, cause);
        // SAFETY: exit handlers are skipped on purpose, since they may call MPI.
        unsafe { libc::_exit(control::abort_status(code).into()) }
    }

    fn fatal_error(&self, code: i32, cause: &str) -> ! {
        launcher::flush_stdout();
        self.process.launcher().report(&control::Request::FatalError { code, cause: cause.into() });
        self.abort(code, &fatal_error::explain(cause))
    }
}

/// Memory that the ranks of a node share, for collectives and windows.
struct Mapping(SharedMemory);

impl Mapping {
    fn boxed(memory: io::Result<SharedMemory>) -> Result<Box<dyn NodeMemory>> {
        Ok(Box::new(Self(memory.map_err(|cause| error!(NoMem, "{cause}"))?)))
    }
}

// SAFETY: it owns its mapping, which starts a page.
unsafe impl NodeMemory for Mapping {
    fn start(&self) -> NonNull<u8> {
        self.0.start()
    }

    fn name(&self) -> [u32; 2] {
        self.0.name()
    }

    fn release_name(&mut self) {
        self.0.close();
    }
}
