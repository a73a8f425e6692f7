//! The core's [`Runtime`] on Linux.

use std::io::{self, Write};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use k2mpi_core::pending::Pending;
use k2mpi_core::{Error, Identity, NodeMemory, ProgressThread, Result, Runtime, error};
use k2mpi_linux::{Doorbell, SharedMapping, SharedMemory};
use nix::libc;

use super::progress_thread::Thread;
use super::{hang_report, profile};
use crate::control::{self, Request};
use crate::dpm::{Errands, LinuxDpm, NameService};
use crate::launcher::{Launcher, Seat, SharedLauncher};
use k2mpi_params::Params;

pub struct Linux {
    launcher: SharedLauncher,
    pub dpm: Arc<LinuxDpm>,
    identity: Identity,
    doorbell: Doorbell,
    yields: bool,
    spin_time: Duration,
    progress_thread: Option<Thread>,
    epoch: Instant,
    all_finalizing: AtomicBool,
}

impl Linux {
    pub fn new(launcher: Box<dyn Launcher>, seat: &Seat, params: &Params) -> Self {
        let yields = params.mpi_yield_when_idle.unwrap_or(seat.oversubscribed);
        let usual_spin = Duration::from_micros(if yields { 50 } else { 1000 });
        let (launcher, doorbell) =
            (Arc::new(Mutex::new(launcher)), &seat.doorbells[seat.local_rank]);
        let errands = Errands::new(launcher.clone(), NameService::new(params), doorbell.clone());
        let delay = match params.progress_thread {
            true => Some(Duration::ZERO),
            false => Some(params.osc_deputy_period).filter(|it| !it.is_zero()),
        };
        let progress_thread = delay.map(|delay| Thread::new(delay, warner(launcher.clone())));
        Self {
            launcher,
            dpm: Arc::new(LinuxDpm::new(seat, params, doorbell.clone(), errands)),
            identity: seat.identity.clone(),
            doorbell: doorbell.clone(),
            yields,
            spin_time: params.mpi_spin_time.unwrap_or(usual_spin),
            progress_thread,
            epoch: Instant::now(),
            all_finalizing: AtomicBool::new(false),
        }
    }

    /// Hides the processes after the first `ranks`, which are gateways.
    pub fn shrink_to(&mut self, ranks: u32) {
        self.identity.size = ranks;
    }

    /// [`Runtime::warn`], for those who cannot borrow the runtime.
    pub fn warner(&self) -> crate::site::Warn {
        warner(self.launcher.clone())
    }

    /// [`Launcher::report`], likewise.
    pub fn reporter(&self) -> impl Fn(&Request) + Send + use<> {
        let launcher = self.launcher.clone();
        move |news| launcher.lock().unwrap_or_else(PoisonError::into_inner).report(news)
    }

    fn launcher(&self) -> MutexGuard<'_, Box<dyn Launcher>> {
        self.launcher.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn warner(launcher: SharedLauncher) -> crate::site::Warn {
    Arc::new(move |text| launcher.lock().unwrap_or_else(PoisonError::into_inner).warn(text))
}

fn lost(cause: io::Error) -> Error {
    error!(Other, "lost touch with the launcher: {cause}")
}

impl Runtime for Linux {
    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn modex(&self, blob: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut blobs = self.launcher().exchange(blob).map_err(lost)?;
        blobs.truncate(self.identity.size as usize);
        Ok(blobs)
    }

    fn begin_finalize(&self) -> Result<()> {
        profile::send();
        self.launcher().begin_finalize().map_err(lost)
    }

    fn all_finalizing(&self) -> Result<bool> {
        let mut launcher = self.launcher();
        let all = self.all_finalizing.load(Ordering::Relaxed)
            || launcher.all_finalizing().map_err(lost)?;
        self.all_finalizing.store(all, Ordering::Relaxed);
        Ok(all)
    }

    fn end_finalize(&self) -> Result<()> {
        self.launcher().end_finalize().map_err(lost)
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

    fn report_pending(&self, pending: &dyn Fn() -> Vec<Pending>) {
        if self.doorbell.take_report_request() {
            // The job may be about to be ended.
            profile::send();
            let answer = hang_report::answer(&pending(), self.identity.size);
            self.launcher().report(&answer);
        }
    }

    fn job_id(&self) -> u64 {
        self.dpm.job
    }

    fn warn(&self, message: &str) {
        self.launcher().warn(message);
    }

    fn abort(&self, code: i32, cause: &str) -> ! {
        let _ = io::stdout().flush();
        // SAFETY: `stdout` is always a stream.
        unsafe { libc::fflush(stdout) };
        self.launcher().abort(code, cause);
        // SAFETY: exit handlers are skipped on purpose, since they may call MPI.
        unsafe { libc::_exit(control::abort_status(code).into()) }
    }
}

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Makes C's standard output leave line by line, as on a terminal, although a launcher has made it
/// a pipe. Otherwise progress would show late, and be lost when the job is killed.
pub fn flush_by_line() {
    // SAFETY: `stdout` is always a stream, and glibc allows the change at any time.
    unsafe {
        libc::fflush(stdout);
        libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
    }
}

struct Mapping(SharedMapping);

impl Mapping {
    fn boxed(memory: io::Result<SharedMemory>) -> Result<Box<dyn NodeMemory>> {
        Ok(Box::new(Self(memory.map_err(|cause| error!(NoMem, "{cause}"))?.into())))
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
