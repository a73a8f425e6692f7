//! A core that polls in vain sleeps for longer and longer, so that hundreds can share a host.

use std::thread;
use std::time::Duration;

const FIRST_SLEEP: Duration = Duration::from_micros(100);
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// The length of the last sleep.
#[derive(Clone, Copy, Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub fn sleep(&mut self) {
        self.0 = (self.0 * 3 / 2).clamp(FIRST_SLEEP, LONGEST_SLEEP);
        thread::sleep(self.0);
    }
}
