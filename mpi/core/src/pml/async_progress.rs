//! The progress thread, which moves messages and serves windows while the program computes.
//!
//! When the program leaves work in the engine, it raises the [`Demand`]: how soon the engine needs
//! polling. The thread starts at the first demand, and is parked while there is none. The demand
//! stays up when the work is done, until the thread finds that out or the program sleeps in a wait.
//! So a loop of short calls only reads it.
//!
//! ```text
//! program                                     thread
//!   leaves a send in flight |--- demand ------->|  parks for `ProgressThread::delay`
//!   computes                |                   |  no MPI call meanwhile? borrows the engine's lock
//!                           |                   |  polls until the demand is met ...
//!   calls MPI               |--- takes lock --->|  ... or the program is back; parks again
//! ```
//!
//! It advances only the [tasks](super::task::TaskKind) that allow it, and drops none. So no user's
//! function runs on it, and below `MPI_THREAD_MULTIPLE` the program's other [locks](crate::lock) can
//! stay plain flags.
//!
//! With a delay of zero at `MPI_THREAD_MULTIPLE`, the thread is *concurrent* instead: it polls all the
//! time, beside the program, and advances every task.

use alloc::boxed::Box;
use core::mem;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8};
use core::time::Duration;

use super::progress::Demand;
use super::{Engine, Mpi};
use crate::idle::Sleep;
use crate::{ProgressThread, Result};

/// How often lossy BTLs get to retransmit, if there is nothing else to do.
const RETRANSMIT_PERIOD: Duration = Duration::from_millis(100);

/// Calls that take the fast path make no progress. After this many periods of only such calls, the
/// thread takes over although the program is still calling MPI.
const PERIODS_WITHOUT_POLL: u32 = 4;

/// Waking the thread costs the program a system call, so the thread keeps checking for losses until
/// the program has made no call for this many periods.
const PERIODS_BEFORE_PARKING: u32 = 10;

/// How long the thread polls before it sleeps. It may share a core with the program, and would then
/// wait for that core after each sleep, as often as a long message fills the ring.
const SPIN_TIME: Duration = Duration::from_micros(200);

/// What the program and the thread tell each other.
#[derive(Default)]
pub(super) struct AsyncProgress {
    thread: Option<&'static dyn ProgressThread>,
    /// A [`Demand`], at first none. It is written only with the engine locked.
    demand: AtomicU8,
    /// The demand by which the thread timed its present park. A higher one must wake it.
    seen_demand: AtomicU8,
    /// Whether the program has made progress during that park.
    has_polled: AtomicBool,
    is_stopping: AtomicBool,
    /// Whether the thread polls all the time, beside the program.
    is_concurrent: bool,
}

impl AsyncProgress {
    pub fn new(thread: Option<&'static dyn ProgressThread>, is_threaded: bool) -> Self {
        let is_concurrent = is_threaded && thread.is_some_and(|it| it.delay().is_zero());
        Self { thread, is_concurrent, ..Self::default() }
    }

    #[inline]
    pub fn note_poll(&self) {
        self.has_polled.store(true, Relaxed);
    }

    fn demand(&self) -> Demand {
        Demand::ALL[usize::from(self.demand.load(SeqCst))]
    }

    /// The caller must have the engine locked.
    pub fn lower_demand(&self, demand: Demand) {
        self.demand.fetch_min(demand as u8, SeqCst);
    }

    /// The demand by which to time the park that follows one timed by `last`. Records it as seen.
    fn adopt_demand(&self, last: Demand) -> Demand {
        // A demand that has woken the thread counts even if it has gone, since it often comes back.
        let seen = Demand::ALL[usize::from(self.seen_demand.load(SeqCst))];
        if seen > last {
            return seen;
        }
        loop {
            let demand = self.demand();
            self.seen_demand.store(demand as u8, SeqCst);
            // Either this sees a new demand, or the program sees that it must wake the thread.
            if self.demand() == demand {
                return demand;
            }
        }
    }
}

impl Mpi {
    /// Tells the thread of the [demand](Engine::demand) of `engine`.
    #[inline]
    pub(crate) fn publish_demand(self, engine: &Engine) {
        if self.0.async_progress.demand.load(Relaxed) != Demand::Prompt as u8 {
            self.raise_demand(engine.demand());
        }
    }

    /// The same, for a call that may return with a receive in flight.
    #[inline]
    pub(crate) fn publish_full_demand(self, engine: &Engine) {
        self.raise_demand(engine.full_demand());
    }

    /// The same, for the fast path, which knows that it has just posted a receive.
    #[inline(always)]
    pub(crate) fn publish_receive(self) {
        self.raise_demand(Demand::Prompt);
    }

    #[inline(always)]
    fn raise_demand(self, demand: Demand) {
        if self.0.async_progress.demand.load(Relaxed) < demand as u8 {
            self.change_demand(demand);
        }
    }

    #[cold]
    #[inline(never)]
    fn change_demand(self, demand: Demand) {
        let shared = &self.0.async_progress;
        shared.demand.store(demand as u8, SeqCst);
        if demand as u8 > shared.seen_demand.load(SeqCst) {
            shared.seen_demand.store(demand as u8, SeqCst);
            self.wake_progress_thread();
        }
    }

    /// Starts the thread now if it is concurrent, or if there is a demand already.
    pub(crate) fn start_progress_thread(self) {
        self.publish_full_demand(&self.engine());
        if self.0.async_progress.is_concurrent {
            self.wake_progress_thread();
        }
    }

    fn wake_progress_thread(self) {
        let shared = &self.0.async_progress;
        if let Some(thread) = shared.thread.filter(|_| !shared.is_stopping.load(SeqCst)) {
            thread.wake(&|| Box::new(move || self.run_progress_thread(thread)));
        }
    }

    /// Ends the thread for good. The engine must not be locked.
    pub(crate) fn stop_progress_thread(self) {
        let shared = &self.0.async_progress;
        shared.is_stopping.store(true, SeqCst);
        self.runtime().wake();
        shared.thread.inspect(|thread| thread.join());
    }

    fn run_progress_thread(self, thread: &dyn ProgressThread) {
        let (shared, lock) = (&self.0.async_progress, &self.0.engine);
        if shared.is_concurrent {
            shared.seen_demand.store(Demand::Prompt as u8, SeqCst);
            return self.serve(|may_sleep| {
                let engine = &mut self.engine();
                let progress = engine.progress();
                Some(Step::after(progress, engine, may_sleep))
            });
        }
        // For how many periods the program has made no call, and no progress.
        let (mut without_call, mut without_poll) = (0u32, 0u32);
        let mut demand = Demand::None;
        while !shared.is_stopping.load(SeqCst) {
            demand = shared.adopt_demand(demand);
            shared.has_polled.store(false, Relaxed);
            lock.watch();
            thread.park(match demand {
                Demand::None => None,
                Demand::Occasional => Some(RETRANSMIT_PERIOD),
                Demand::Prompt => Some(thread.delay()),
            });
            let is_needed = demand != Demand::None && shared.demand() == demand;
            let count = |periods: u32, holds| if holds { periods.saturating_add(1) } else { 0 };
            without_call = count(without_call, is_needed && lock.is_program_away());
            without_poll = count(without_poll, is_needed && !shared.has_polled.load(Relaxed));
            if without_call > 0 || without_poll >= PERIODS_WITHOUT_POLL {
                let is_quiet =
                    demand == Demand::Occasional && without_call >= PERIODS_BEFORE_PARKING;
                self.take_over(thread, is_quiet);
            }
        }
    }

    /// Borrows the engine, and polls it until the demand is met or the program is back.
    fn take_over(self, thread: &dyn ProgressThread, may_park: bool) {
        let (shared, lock) = (&self.0.async_progress, &self.0.engine);
        let step = |engine: &mut Engine, may_sleep| {
            engine.note_relaying();
            shared.lower_demand(engine.full_demand());
            if engine.is_relaying {
                self.raise_demand(Demand::Prompt);
            }
            // The engine keeps a failure for the program's next call.
            if shared.demand() == Demand::Prompt {
                let progress = engine.progress_in_background();
                let stop = |_: &_| shared.lower_demand(Demand::None);
                return Step::after(progress.inspect_err(stop), engine, may_sleep);
            }
            if engine.retransmit().unwrap_or(true) && may_park {
                shared.lower_demand(Demand::None);
            }
            Step::Done
        };
        let (fence, mut is_first) = (|| thread.fence_program(), true);
        self.serve(|may_sleep| match mem::take(&mut is_first) {
            // SAFETY: this is the only such thread, and the fence is the one that is needed.
            true => unsafe { lock.borrow(fence, |it| step(it, may_sleep)) },
            false => lock.borrow_again(|it| step(it, may_sleep)),
        });
        // With no demand the lock stays unbiased. So the program's next call leaves the fast path, and
        // publishes a demand again.
        if shared.demand() != Demand::None {
            // SAFETY: as above.
            unsafe { lock.give_back(fence) };
        }
    }

    /// Repeats `step` until it is done, or returns `None` because the engine is taken. Sleeps when idle,
    /// and tells `step` whether it is about to.
    fn serve(self, mut step: impl FnMut(bool) -> Option<Step>) {
        let runtime = self.runtime();
        let spin_time = SPIN_TIME.min(runtime.spin_time());
        let (mut sleep, mut last_busy) = (None::<Sleep>, None);
        while !self.0.async_progress.is_stopping.load(SeqCst) {
            match step(sleep.is_some()) {
                Some(Step::Idle { sleep_limit }) => match &mut sleep {
                    Some(sleep) => sleep.take(runtime, sleep_limit),
                    None if last_busy.is_some_and(|it| runtime.now() - it < spin_time) => {}
                    None => sleep = Some(Sleep::arm(runtime)),
                },
                // The program may be asleep in a wait for what has just happened.
                Some(Step::Busy) => {
                    runtime.wake();
                    (sleep, last_busy) = (None, Some(runtime.now()));
                }
                Some(Step::Done) => return runtime.wake(),
                None => return,
            }
        }
    }
}

/// The outcome of one poll by the thread.
enum Step {
    Busy,
    Idle { sleep_limit: Option<Duration> },
    Done,
}

impl Step {
    fn after(progress: Result<bool>, engine: &mut Engine, may_sleep: bool) -> Self {
        match progress {
            Ok(true) => Self::Busy,
            Ok(false) => {
                Self::Idle { sleep_limit: may_sleep.then(|| engine.sleep_limit()).flatten() }
            }
            Err(_) => Self::Done,
        }
    }
}

/// While this lives, the demand stays prompt, since other ranks may lock a window at any time.
pub(crate) struct PassiveTarget(Mpi);

impl PassiveTarget {
    pub fn new(mpi: Mpi) -> Self {
        mpi.with_engine(|engine| engine.passive_targets += 1);
        Self(mpi)
    }
}

impl Drop for PassiveTarget {
    fn drop(&mut self) {
        self.0.with_engine(|engine| engine.passive_targets -= 1);
    }
}
