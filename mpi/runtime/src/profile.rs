//! A rank's side of `mpirun --profile`: it counts, and sends `mpirun` what it has counted.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};
use std::{env, mem, process};

use k2mpi_core::Mpi;
use k2mpi_core::pml::PeerStats;
use nix::libc;

use crate::control::{Flow, ProfileBatch, Request, Routine, Span};

/// Is set if the job is profiled: to [`TIMELINE`] if every call is to be kept.
pub const VARIABLE: &str = "K2MPI_PROFILE";

/// See [`VARIABLE`].
pub const TIMELINE: &str = "timeline";

/// How many calls of a timeline a rank keeps before it sends them.
const BATCH: usize = 8192;

#[derive(Default)]
struct Recorder {
    /// The place of each name in `routines`, by its address.
    places: HashMap<usize, usize>,
    routines: Vec<Routine>,
    spans: Option<Vec<Span>>,
    first_call: Option<Duration>,
    outlet: Option<Outlet>,
}

struct Outlet {
    mpi: Mpi,
    report: Box<dyn Fn(&Request) + Send>,
    /// A forked child has a copy of all this, and must not send it.
    process: u32,
}

fn recorder() -> MutexGuard<'static, Recorder> {
    static RECORDER: LazyLock<Mutex<Recorder>> = LazyLock::new(|| {
        let spans = env::var_os(VARIABLE).is_some_and(|it| it == TIMELINE).then(Vec::new);
        Mutex::new(Recorder { spans, ..Recorder::default() })
    });
    RECORDER.lock().unwrap_or_else(PoisonError::into_inner)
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

/// Counts a call.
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
    /// Takes in more calls.
    pub fn add(&mut self, calls: u64, bytes: Option<u64>, time: Duration) {
        self.calls += calls;
        self.bytes = self.bytes.into_iter().chain(bytes).reduce(u64::saturating_add);
        self.time += time;
    }
}

/// Starts to count a rank's traffic, and has the last instalment sent when it exits.
pub(super) fn attach(mpi: Mpi, report: impl Fn(&Request) + Send + 'static) {
    extern "C" fn at_exit() {
        recorder().send(Vec::new());
    }
    mpi.peer_stats();
    let mut recorder = recorder();
    recorder.first_call.get_or_insert_with(now);
    recorder.outlet = Some(Outlet { mpi, report: Box::new(report), process: process::id() });
    // SAFETY: the C library calls it no later than this library is unloaded.
    unsafe { libc::atexit(at_exit) };
}

/// Sends an instalment with the traffic, if the rank is profiled. The engine must not be locked.
pub(super) fn send() {
    let Some(mpi) = recorder().outlet.as_ref().map(|outlet| outlet.mpi) else { return };
    let flows =
        mpi.peer_stats().into_iter().filter(|(_, it)| it.bytes_sent > 0).map(|(peer, it)| {
            let PeerStats {
                bytes_sent: bytes, bytes_direct: direct_bytes, retries, resends, ..
            } = it;
            let transport = mpi.route(peer).map_or("", |route| route.btl).into();
            Flow { from: mpi.me().0, to: peer.0, transport, bytes, direct_bytes, retries, resends }
        });
    recorder().send(flows.collect());
}

impl Recorder {
    fn send(&mut self, flows: Vec<Flow>) {
        let Some(outlet) = self.outlet.as_ref().filter(|it| it.process == process::id()) else {
            return;
        };
        (outlet.report)(&Request::Profile(ProfileBatch {
            elapsed: self.first_call.map_or(Duration::ZERO, |first| now() - first),
            routines: self.routines.clone(),
            flows,
            spans: self.spans.as_mut().map(mem::take).unwrap_or_default(),
        }));
    }
}
