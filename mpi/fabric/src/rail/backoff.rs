//! When to ask again. A peer that is computing answers late, so the questions grow rarer.

use core::time::Duration;

/// Several reviews, at each of which a peer that is polling would have answered.
const FIRST_WAIT: Duration = Duration::from_millis(40);
const LONGEST_WAIT: Duration = Duration::from_millis(640);

/// A time-out that starts when it is first looked at, and doubles each time that it expires.
#[derive(Clone, Copy, Default)]
pub struct Backoff {
    since: Option<Duration>,
    expiries: u8,
}

impl Backoff {
    pub fn expires(&mut self, now: Duration) -> bool {
        let expires = now - *self.since.get_or_insert(now) >= self.wait();
        if expires {
            (self.since, self.expiries) = (Some(now), self.expiries.saturating_add(1));
        }
        expires
    }

    fn wait(&self) -> Duration {
        FIRST_WAIT.saturating_mul(1 << self.expiries.min(8)).min(LONGEST_WAIT)
    }

    pub fn has_expired(&self) -> bool {
        self.expiries > 0
    }
}
