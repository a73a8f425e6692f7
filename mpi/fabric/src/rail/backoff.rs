//! Exponential back-off for requests to a peer, which answers late if it is computing.

use core::time::Duration;

/// Several link checks. A peer that is polling would have answered at any of them.
const FIRST_WAIT: Duration = Duration::from_millis(40);
const LONGEST_WAIT: Duration = Duration::from_millis(640);

/// A time-out that starts at the first call of [`Self::expires`], and doubles each time that it
/// expires.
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
