//! What a thread does between polls that find nothing: spin, then yield, then sleep.
//!
//! Every blocking wait goes through these stages: a rank's, the progress thread's and a gateway's.
//!
//! 1. It polls for [`Runtime::spin_time`], and yields now and then.
//! 2. It *arms* the process's doorbell, which asks senders to wake it.
//! 3. It polls once more, for what arrived before the senders could see that.
//! 4. It sleeps, and arms the doorbell again.
//!
//! So a sender makes a system call only for a receiver that has armed.

use core::hint::spin_loop;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use crate::Runtime;

/// Reading the clock or yielding costs as much as several polls, so a spin does it this rarely.
const POLLS_BETWEEN_CLOCK_READS: u32 = 256;

/// A wake-up can be lost in the instant of arming, so the first sleep is short. Later ones double.
const FIRST_SLEEP: Duration = Duration::from_micros(250);
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// How far a wait has got since it last made progress. The default is its start.
#[derive(Default)]
pub struct Idle {
    polls: u32,
    since: Option<Duration>,
    sleep: Option<Sleep>,
}

impl Idle {
    /// Whether the spinning is over, so that the next pause sleeps.
    pub fn is_armed(&self) -> bool {
        self.sleep.is_some()
    }

    /// True at the second idle poll, now and then while spinning, and before every sleep.
    #[inline]
    pub(crate) fn is_time_for_checks(&self) -> bool {
        self.is_armed() || self.polls % POLLS_BETWEEN_CLOCK_READS == 1
    }

    /// Pauses after a poll that found nothing, and says whether it slept. With `should_yield`, every
    /// pause before the first sleep yields. `sleep_limit` is asked just before each sleep.
    pub fn pause(
        &mut self,
        runtime: &dyn Runtime,
        should_yield: bool,
        backoff: &YieldBackoff,
        sleep_limit: impl FnOnce() -> Option<Duration>,
    ) -> bool {
        if let Some(sleep) = &mut self.sleep {
            sleep.take(runtime, sleep_limit());
            return true;
        }
        self.polls = self.polls.wrapping_add(1);
        if !should_yield && !self.polls.is_multiple_of(POLLS_BETWEEN_CLOCK_READS) {
            spin_loop();
            return false;
        }
        let now = runtime.now();
        let has_spun = now - *self.since.get_or_insert(now) >= runtime.spin_time();
        if has_spun || !backoff.try_yield(runtime, now) {
            self.sleep = Some(Sleep::arm(runtime));
        }
        false
    }
}

/// Back-off after a slow yield. Yielding to a process that computes gives it a whole time slice,
/// whereas a sleeper is woken ahead of it. So after a slow yield, the next waits sleep instead.
#[derive(Default)]
pub struct YieldBackoff {
    waits_left: AtomicU32,
}

impl YieldBackoff {
    const SLOW_YIELD: Duration = Duration::from_millis(1);
    const WAITS: u32 = 100;

    /// Yields, unless it is backing off, and says whether it did.
    fn try_yield(&self, runtime: &dyn Runtime, now: Duration) -> bool {
        if let Some(left) = self.waits_left.load(Relaxed).checked_sub(1) {
            self.waits_left.store(left, Relaxed);
            return false;
        }
        runtime.yield_now();
        if runtime.now() - now > Self::SLOW_YIELD {
            self.waits_left.store(Self::WAITS, Relaxed);
        }
        true
    }
}

/// An armed doorbell. Its holder must poll once before each sleep.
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
        // An unchanged ticket means that nobody rang.
        if self.ticket == before {
            self.length = LONGEST_SLEEP.min(slept * 2);
        }
    }
}
