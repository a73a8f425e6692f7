//! A rank's one way to wait: spin, then yield, then arm its doorbell, poll again and sleep.

use core::hint::spin_loop;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use crate::pml::{Demand, Engine, RequestId};
use crate::{Completion, Mpi, Result, Runtime};

/// Reading the clock or yielding costs as much as several polls, so a spin does it this rarely.
const POLLS_BETWEEN_LOOKS: u32 = 256;

/// A wake-up can be lost in the instant of arming, so the first sleep is short. Later ones double.
const FIRST_SLEEP: Duration = Duration::from_micros(250);
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

impl Mpi {
    /// Makes progress once. A program may call this in a loop, so an idle rank that shares its
    /// core gives way.
    pub fn poll(self) -> Result<()> {
        if !self.progress()? {
            self.runtime().answer_questions(self);
            if self.should_yield() {
                self.runtime().yield_now();
            }
        }
        Ok(())
    }

    /// Makes progress until `ready` gives a value. Whoever else makes it true must call
    /// [`Mpi::wake`]. It runs with no lock held.
    #[inline]
    pub fn wait_until<T>(self, ready: impl FnMut() -> Option<T>) -> Result<T> {
        self.wait_checking_every(LONGEST_SLEEP, ready)
    }

    /// Like [`Mpi::wait_until`], for a condition that looks at the engine, such as a task's.
    #[inline]
    pub fn wait_on_engine<T>(self, mut ready: impl FnMut(&mut Engine) -> Option<T>) -> Result<T> {
        self.wait_until(|| {
            let engine = &mut self.engine();
            ready(engine).inspect(|_| self.publish_demand(engine))
        })
    }

    /// Wakes the threads that sleep in a wait, so that they look at their conditions.
    #[inline]
    pub fn wake(self) {
        if self.is_threaded() {
            self.runtime().wake();
        }
    }

    pub(crate) fn wait_for(self, id: RequestId) -> Completion {
        self.wait_on_engine(|engine| engine.take(id)).unwrap_or_else(Completion::from)
    }

    #[inline]
    pub(crate) fn wait_checking_every<T>(
        self,
        longest_sleep: Duration,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let (mut idle, mut has_slept) = (Idle::Spinning { polls: 0, since: None }, false);
        loop {
            if let Some(value) = ready() {
                if has_slept {
                    self.publish_demand(&self.engine());
                }
                return Ok(value);
            }
            if self.progress()? {
                idle = Idle::Spinning { polls: 0, since: None };
            } else {
                if idle.has_lasted() {
                    self.runtime().answer_questions(self);
                }
                has_slept |= idle.pause(self, longest_sleep);
            }
        }
    }

    /// Makes progress once, without ever giving way, and says whether there was any to make.
    pub fn progress(self) -> Result<bool> {
        let mut engine = self.engine();
        let mut progress = engine.progress();
        if engine.has_waited_out_loss() {
            progress = progress.map(|busy| busy | engine.expire_wildcards(&self.contexts()));
        }
        self.async_progress().note_poll();
        if !matches!(progress, Ok(false)) {
            self.publish_demand(&engine);
            drop(engine);
            self.wake();
        }
        progress
    }
}

/// Yielding to a process that computes gives it a whole time slice, whereas a sleeper is woken ahead
/// of it. So after a slow yield, this counts the waits that are to sleep straight away.
#[derive(Default)]
pub(crate) struct Shyness(AtomicU32);

impl Shyness {
    const SLOW_YIELD: Duration = Duration::from_millis(1);
    const WAITS: u32 = 100;

    fn try_yield(&self, runtime: &dyn Runtime, now: Duration) -> bool {
        if let Some(left) = self.0.load(Relaxed).checked_sub(1) {
            self.0.store(left, Relaxed);
            return false;
        }
        runtime.yield_now();
        if runtime.now() - now > Self::SLOW_YIELD {
            self.0.store(Self::WAITS, Relaxed);
        }
        true
    }
}

/// How far a wait has got since anything last happened.
enum Idle {
    Spinning { polls: u32, since: Option<Duration> },
    Armed(Sleep),
}

impl Idle {
    #[inline]
    fn has_lasted(&self) -> bool {
        !matches!(self, Self::Spinning { polls, .. } if polls % POLLS_BETWEEN_LOOKS != 1)
    }

    /// Says whether it slept.
    fn pause(&mut self, mpi: Mpi, longest_sleep: Duration) -> bool {
        let runtime = mpi.runtime();
        match self {
            Self::Spinning { polls, since } => {
                *polls = polls.wrapping_add(1);
                if !mpi.should_yield() && *polls % POLLS_BETWEEN_LOOKS != 0 {
                    spin_loop();
                    return false;
                }
                let now = runtime.now();
                if now - *since.get_or_insert(now) < runtime.spin_time()
                    && mpi.shyness().try_yield(runtime, now)
                {
                    return false;
                }
                *self = Self::Armed(Sleep::arm(runtime));
                false
            }
            Self::Armed(sleep) => {
                let engine = mpi.engine();
                // A wait makes its own progress.
                mpi.set_demand(Demand::None);
                let limit = engine.sleep_limit().map_or(longest_sleep, |it| it.min(longest_sleep));
                drop(engine);
                sleep.take(runtime, Some(limit));
                true
            }
        }
    }
}

/// An armed doorbell. Its holder polls once before each sleep.
pub(crate) struct Sleep {
    ticket: u32,
    length: Duration,
}

impl Sleep {
    pub fn arm(runtime: &dyn Runtime) -> Self {
        Self { ticket: runtime.arm(), length: FIRST_SLEEP }
    }

    /// Sleeps until the doorbell rings, or for at most `limit`, and arms it again.
    pub fn take(&mut self, runtime: &dyn Runtime, limit: Option<Duration>) {
        runtime.sleep(self.ticket, limit.map_or(self.length, |it| it.min(self.length)));
        let (before, slept) = (self.ticket, self.length);
        *self = Self::arm(runtime);
        if self.ticket == before {
            self.length = LONGEST_SLEEP.min(slept * 2);
        }
    }
}
