//! A rank's side of `mpirun --profile`: it counts MPI calls, and sends the counts to `mpirun`.
//!
//! The counters are process-wide, because the C library records calls from the moment it is loaded,
//! before `MPI_Init`, and the last batch is sent from an exit handler.

mod sites;
pub mod trace;
mod traffic;

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, Once};
use std::time::{Duration, Instant, SystemTime};
use std::{env, mem, process};

use k2mpi_core::Mpi;
use k2mpi_core::pending::Label;
use k2mpi_core::profile::{Call, Envelope};
use nix::libc;

use crate::control::{Flow, KernelRuns, KernelSpan, ProfileBatch, Request, Routine, Site, Span};
use crate::process::Process;
use sites::Sites;
pub use traffic::Traffic;

/// The environment variable that turns profiling on.
pub const VARIABLE: &str = "K2MPI_PROFILE";

/// The value of [`VARIABLE`] that asks for every call to be recorded, and not only the totals.
pub const TIMELINE: &str = "timeline";

/// How many calls of a timeline a rank keeps before it sends them.
const BATCH: usize = 8192;

#[derive(Default)]
struct Recorder {
    /// The index in `routines` of each function, by the address of its name.
    places: HashMap<usize, usize>,
    routines: Vec<Routine>,
    sites: Sites,
    traffic: Traffic,
    spans: Option<Vec<Span>>,
    /// The objects that `spans` refer to, each with its index.
    objects: HashMap<Label, usize>,
    kernels: Vec<KernelRuns>,
    kernel_spans: Vec<KernelSpan>,
    first_call: Option<Duration>,
    /// When `MPI_Pcontrol` turned profiling off, if it is off.
    paused_at: Option<Duration>,
    /// The length of the pauses that have ended.
    paused_for: Duration,
    sink: Option<Sink>,
}

/// Where batches go, once MPI has started.
struct Sink {
    mpi: Mpi,
    process: &'static Process,
    /// A forked child has a copy of the counters, and must not send them.
    pid: u32,
}

fn recorder() -> MutexGuard<'static, Recorder> {
    static RECORDER: LazyLock<Mutex<Recorder>> = LazyLock::new(|| {
        let spans = env::var_os(VARIABLE).is_some_and(|it| it == TIMELINE).then(Vec::new);
        Mutex::new(Recorder { spans, ..Recorder::default() })
    });
    crate::lock(&RECORDER)
}

/// Whether this process is to be profiled.
pub fn is_wanted() -> bool {
    static IS_WANTED: LazyLock<bool> = LazyLock::new(|| env::var_os(VARIABLE).is_some());
    *IS_WANTED
}

/// Whether the C library is to call [`time_call`] and [`record`].
pub fn needs_calls() -> bool {
    is_wanted() || trace::has_computing()
}

/// The time, at the start or the end of an MPI call.
pub fn time_call() -> Duration {
    trace::note_call();
    now()
}

/// A clock that never steps, and that agrees with other hosts' as far as their dates do.
fn now() -> Duration {
    static START: LazyLock<(Duration, Instant)> =
        LazyLock::new(|| (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now()));
    START.0 + START.1.elapsed()
}

/// Notes a call that is about to return to the program.
pub fn record(call: &Call) {
    if is_wanted() {
        count(call);
    }
    trace::note_return();
}

/// Counts a call, unless profiling is off.
fn count(call: &Call) {
    static THREADS: AtomicU32 = AtomicU32::new(0);
    thread_local!(static THREAD: u32 = THREADS.fetch_add(1, Relaxed));

    let Call { name, times, bytes, envelope: Envelope { peers, tags, root }, object } = *call;
    if recorder().paused_at.is_some() {
        return;
    }
    // Unwinding takes the loader's lock, which a thread in a constructor may hold as it calls MPI.
    let callers = sites::callers();
    let recorder = &mut *recorder();
    recorder.first_call = recorder.first_call.into_iter().chain([times[0]]).min();
    let routine = *recorder.places.entry(name.as_ptr().addr()).or_insert_with(|| {
        recorder.routines.push(Routine { name: name.into(), ..Routine::default() });
        recorder.routines.len() - 1
    });
    recorder.routines[routine].add(1, bytes, times[1] - times[0]);
    recorder.sites.totals(name, callers).add(1, bytes, times[1] - times[0]);
    if let Some(spans) = &mut recorder.spans {
        let (thread, next) = (THREAD.with(|&it| it), recorder.objects.len());
        let object = object().map(|label| *recorder.objects.entry(label).or_insert(next));
        spans.push(Span { routine, thread, times, bytes, peers, tags, root, object });
        if spans.len() >= BATCH {
            recorder.send(Vec::new(), Vec::new());
        }
    }
}

/// Counts a kernel that has just ended on a DSP core after running for `time`, unless profiling is
/// off.
pub(crate) fn record_kernel(name: &str, core: u8, time: Duration, cycles: u64) {
    let Some(mut recorder) = is_wanted().then(recorder).filter(|it| it.paused_at.is_none()) else {
        return;
    };
    let known = recorder.kernels.iter().position(|it| it.core == core && it.totals.name == name);
    let kernel = known.unwrap_or_else(|| {
        let totals = Routine { name: name.into(), ..Routine::default() };
        recorder.kernels.push(KernelRuns { core, totals, cycles: 0 });
        recorder.kernels.len() - 1
    });
    recorder.kernels[kernel].totals.add(1, None, time);
    recorder.kernels[kernel].cycles += cycles;
    if recorder.spans.is_some() {
        let end = now();
        recorder.kernel_spans.push(KernelSpan {
            kernel,
            cycles,
            times: [end.saturating_sub(time), end],
        });
        if recorder.kernel_spans.len() >= BATCH {
            recorder.send(Vec::new(), Vec::new());
        }
    }
}

/// `MPI_Pcontrol`: level 0 turns profiling off, 1 turns it on, and 2 sends the profile so far.
pub fn set_level(level: i32) {
    let (flows, now) = (all_flows(), now());
    let mut recorder = recorder();
    match (level, recorder.paused_at) {
        (0, None) => {
            recorder.first_call.get_or_insert(now);
            recorder.paused_at = Some(now);
            recorder.traffic.pause(&flows);
        }
        (1, Some(since)) => {
            recorder.paused_at = None;
            recorder.paused_for += now.saturating_sub(since);
            recorder.traffic.resume(&flows);
        }
        (2, _) => {
            drop(recorder);
            send_with_sites();
        }
        _ => {}
    }
}

impl Routine {
    /// Adds to the totals.
    pub fn add(&mut self, calls: u64, bytes: Option<u64>, time: Duration) {
        self.calls += calls;
        self.bytes = self.bytes.into_iter().chain(bytes).reduce(u64::saturating_add);
        self.time += time;
    }
}

/// Starts to count a rank's traffic, and arranges for the last batch to be sent at exit.
pub(crate) fn attach(mpi: Mpi, process: &'static Process) {
    extern "C" fn at_exit() {
        let sites = resolve_sites();
        recorder().send(Vec::new(), sites);
    }
    mpi.peer_stats();
    let mut recorder = recorder();
    recorder.first_call.get_or_insert_with(now);
    recorder.sink = Some(Sink { mpi, process, pid: process::id() });
    static REGISTERED: Once = Once::new();
    // SAFETY: the C library calls it no later than this library is unloaded.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(at_exit) });
}

/// Sends the last batch of a rank that has ended, and counts from zero for the next, as `mpirun`
/// expects.
pub(crate) fn restart() {
    let sites = resolve_sites();
    let mut recorder = recorder();
    recorder.send(Vec::new(), sites);
    let (spans, paused_at) = (recorder.spans.take(), recorder.paused_at.map(|_| now()));
    *recorder = Recorder { spans, paused_at, first_call: paused_at, ..Recorder::default() };
    if paused_at.is_some() {
        recorder.traffic.pause(&[]);
    }
}

/// Sends a batch that includes the traffic, if the rank is profiled. The PML must not be locked.
pub(crate) fn send() {
    send_traffic_and(Vec::new());
}

/// Like [`send`], and includes the call sites, which take time to look up.
pub(crate) fn send_with_sites() {
    send_traffic_and(resolve_sites());
}

fn send_traffic_and(sites: Vec<Site>) {
    let flows = all_flows();
    let mut recorder = recorder();
    let flows = recorder.traffic.counted(&flows);
    recorder.send(flows, sites);
}

/// The rank's traffic since it started, with profiling on or off.
fn all_flows() -> Vec<Flow> {
    let mpi = recorder().sink().map(|sink| sink.mpi);
    mpi.map(traffic::flows).unwrap_or_default()
}

fn resolve_sites() -> Vec<Site> {
    let recorder = recorder();
    let sites = recorder.sink().map(|_| recorder.sites.clone());
    drop(recorder);
    sites.map(Sites::resolve).unwrap_or_default()
}

impl Recorder {
    fn sink(&self) -> Option<&Sink> {
        self.sink.as_ref().filter(|it| it.pid == process::id())
    }

    fn send(&mut self, flows: Vec<Flow>, sites: Vec<Site>) {
        let Some(&Sink { process, .. }) = self.sink() else { return };
        let end = self.paused_at.unwrap_or_else(now);
        let elapsed = end.saturating_sub(self.first_call.unwrap_or(end) + self.paused_for);
        let mut objects = vec![Default::default(); self.objects.len()];
        for (Label { kind, name, number }, index) in self.objects.drain() {
            objects[index] =
                (kind.into(), if name.is_empty() { format!("#{number}") } else { name });
        }
        process.launcher().report(&Request::Profile(ProfileBatch {
            elapsed,
            routines: self.routines.clone(),
            flows,
            sites,
            objects,
            spans: self.spans.as_mut().map(mem::take).unwrap_or_default(),
            kernels: self.kernels.clone(),
            kernel_spans: mem::take(&mut self.kernel_spans),
        }));
    }
}
