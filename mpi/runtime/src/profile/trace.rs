//! Sends `mpirun` the rank's [trace](k2mpi_core::pml::trace), from which it models the job's time.

use std::cell::Cell;
use std::env;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use k2mpi_core::Mpi;
use k2mpi_core::pml::trace::{Batch, Sink};
use nix::time::ClockId;
use serde_bytes::ByteBuf;

use crate::control::{self, Request, TraceBatch};
use crate::process::Process;

/// The environment variable that turns the trace on.
pub const VARIABLE: &str = "K2MPI_TRACE";

/// The value of [`VARIABLE`] that asks for the program's computing too.
pub const COMPUTING: &str = "computing";

/// The nanoseconds of computing that are not yet in the trace.
static COMPUTED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The thread's CPU time when it returned from MPI, unless it is in a call.
    static RETURNED_AT: Cell<Option<Duration>> = const { Cell::new(None) };
}

pub(super) fn has_computing() -> bool {
    static HAS: LazyLock<bool> =
        LazyLock::new(|| env::var_os(VARIABLE).is_some_and(|it| it == COMPUTING));
    *HAS
}

/// CPU time, since the wall clock would count other processes' turns.
fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

/// Notes that the thread is in an MPI call.
///
/// A gap between calls that is hardly longer than reading the clock counts as nothing. Otherwise a loop
/// that only polls would seem to compute for as long as the host kept it waiting.
pub(super) fn note_call() {
    static SHORTEST_GAP: LazyLock<Duration> = LazyLock::new(|| {
        let reading = |_| cpu_time().abs_diff(cpu_time());
        Duration::from_micros(1) + 4 * (0..16).map(reading).min().unwrap_or_default()
    });
    let gap = RETURNED_AT.take().map(|since| cpu_time().saturating_sub(since));
    if let Some(gap) = gap.filter(|gap| *gap >= *SHORTEST_GAP) {
        COMPUTED.fetch_add(gap.as_nanos() as u64, Relaxed);
    }
}

/// Notes that the thread returns to the program.
pub(super) fn note_return() {
    RETURNED_AT.set(has_computing().then(cpu_time));
}

/// Starts the trace, if `mpirun` has asked for one.
pub(crate) fn attach(mpi: Mpi, process: &'static Process) {
    if env::var_os(VARIABLE).is_some() {
        COMPUTED.store(0, Relaxed);
        mpi.start_trace(Box::new(ToLauncher(process)));
    }
}

struct ToLauncher(&'static Process);

impl Sink for ToLauncher {
    fn write(&mut self, Batch { events, amendments, end }: Batch) {
        let events = ByteBuf::from(control::encode(&events));
        self.0.launcher().report(&Request::Trace(TraceBatch { events, amendments, end }));
    }

    fn take_computing(&mut self) -> u64 {
        COMPUTED.swap(0, Relaxed)
    }
}
