//! A rank's side of `mpirun --profile`: it counts MPI calls, and sends the counts to `mpirun`.
//!
//! The counters are process-wide, because the C library records calls from the moment it is loaded,
//! before `MPI_Init`, and the last batch is sent from an exit handler.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};
use std::{env, mem, process};

use k2mpi_core::pml::PeerStats;
use k2mpi_core::{Mpi, Peer};
use nix::libc;

use crate::control::{Flow, ProfileBatch, Request, Routine, Span};
use crate::process::Process;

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
    spans: Option<Vec<Span>>,
    first_call: Option<Duration>,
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
    env::var_os(VARIABLE).is_some()
}

/// A clock that never steps, and that agrees with other hosts' as far as their dates do.
pub fn now() -> Duration {
    static START: LazyLock<(Duration, Instant)> =
        LazyLock::new(|| (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now()));
    START.0 + START.1.elapsed()
}

/// Counts a call of the function `name`, with its start and end `times` and its buffer's size.
pub fn record(name: &'static str, times: [Duration; 2], bytes: Option<u64>) {
    static THREADS: AtomicU32 = AtomicU32::new(0);
    thread_local!(static THREAD: u32 = THREADS.fetch_add(1, Relaxed));

    let recorder = &mut *recorder();
    recorder.first_call = recorder.first_call.into_iter().chain([times[0]]).min();
    let routine = *recorder.places.entry(name.as_ptr().addr()).or_insert_with(|| {
        recorder.routines.push(Routine { name: name.into(), ..Routine::default() });
        recorder.routines.len() - 1
    });
    recorder.routines[routine].add(1, bytes, times[1] - times[0]);
    if let Some(spans) = &mut recorder.spans {
        spans.push(Span { routine, thread: THREAD.with(|&it| it), times, bytes });
        if spans.len() >= BATCH {
            recorder.send(Vec::new());
        }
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
        recorder().send(Vec::new());
    }
    mpi.peer_stats();
    let mut recorder = recorder();
    recorder.first_call.get_or_insert_with(now);
    recorder.sink = Some(Sink { mpi, process, pid: process::id() });
    // SAFETY: the C library calls it no later than this library is unloaded.
    unsafe { libc::atexit(at_exit) };
}

/// Sends a batch that includes the traffic, if the rank is profiled. The PML must not be locked.
pub(crate) fn send() {
    let Some(mpi) = recorder().sink.as_ref().map(|sink| sink.mpi) else { return };
    let flow = |(peer, stats): (Peer, PeerStats)| {
        let (bytes, direct_bytes) = (stats.bytes_sent, stats.bytes_direct);
        let PeerStats { retries, resends, .. } = stats;
        let transport = mpi.route(peer).map_or("", |route| route.attr.name).into();
        Flow { from: mpi.me().0, to: peer.0, transport, bytes, direct_bytes, retries, resends }
    };
    let flows = mpi.peer_stats().into_iter().filter(|(_, it)| it.bytes_sent > 0).map(flow);
    recorder().send(flows.collect());
}

impl Recorder {
    fn send(&mut self, flows: Vec<Flow>) {
        let Some(sink) = self.sink.as_ref().filter(|it| it.pid == process::id()) else {
            return;
        };
        sink.process.launcher().report(&Request::Profile(ProfileBatch {
            elapsed: self.first_call.map_or(Duration::ZERO, |first| now() - first),
            routines: self.routines.clone(),
            flows,
            spans: self.spans.as_mut().map(mem::take).unwrap_or_default(),
        }));
    }
}
