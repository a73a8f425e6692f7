//! Waiting for hardware.
//!
//! A step that needs only the chip itself and ends within microseconds is waited for on the spot,
//! with the caller's [`DelayNs`]: see [`poll_until`].
//!
//! A sequence that waits for anything else is an `async fn`, so that one thread can drive both ends
//! of a link. There is no executor and no waker: whoever owns the future calls [`step`] now and
//! then, or [`block_on`] if it has nothing else to do.

use core::future::poll_fn;
use core::mem;
use core::pin::{Pin, pin};
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use embedded_hal::delay::DelayNs;

use crate::Bus;

/// A wait polls at least this often before it gives up, however late it is. It may be waiting for a
/// sequence that the same thread drives, and a stalled thread is not a hardware fault.
const MIN_POLLS: u32 = 64;

/// How long [`block_on`] and [`poll_until`] pause between polls.
const REST_MICROSECONDS: u32 = 10;

/// Hardware did not do something in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
// To print a `u128` would cost firmware 2 KiB of code.
#[error("waited {} ms in vain for {awaited}", u64::try_from(limit.as_millis()).unwrap_or(u64::MAX))]
pub struct Timeout {
    /// What should have happened.
    pub awaited: &'static str,
    /// The time allowed.
    pub limit: Duration,
}

/// The time limit of one wait, which runs from its first poll.
#[derive(Default)]
struct Deadline {
    limit: Duration,
    deadline: Option<Duration>,
    polls: u32,
}

impl Deadline {
    /// Counts a poll that is about to be made, and returns whether it is the last.
    // Out of line, so that firmware has one copy for all its waits.
    #[inline(never)]
    fn is_last_poll(&mut self, now: Duration) -> bool {
        let deadline = *self.deadline.get_or_insert(now.saturating_add(self.limit));
        self.polls = self.polls.saturating_add(1);
        now >= deadline && self.polls >= MIN_POLLS
    }
}

/// Waits until `poll` returns a value.
pub fn wait_for<T>(
    bus: &impl Bus,
    awaited: &'static str,
    limit: Duration,
    mut poll: impl FnMut() -> Option<T>,
) -> impl Future<Output = Result<T, Timeout>> {
    let mut wait = Deadline { limit, ..Deadline::default() };
    poll_fn(move |_| {
        // The clock is read first, so that the last poll always comes after the deadline.
        let last = wait.is_last_poll(bus.now());
        match poll() {
            Some(found) => Poll::Ready(Ok(found)),
            None if last => Poll::Ready(Err(Timeout { awaited, limit: wait.limit })),
            None => Poll::Pending,
        }
    })
}

/// Waits until `holds` is true.
pub fn wait_until(
    bus: &impl Bus,
    awaited: &'static str,
    limit: Duration,
    mut holds: impl FnMut() -> bool,
) -> impl Future<Output = Result<(), Timeout>> {
    wait_for(bus, awaited, limit, move || holds().then_some(()))
}

/// Blocks until `holds` is true. It counts its own delays and reads no clock, so time for which
/// the thread was not running is never held against the hardware.
pub fn poll_until(
    delay: &mut impl DelayNs,
    awaited: &'static str,
    limit: Duration,
    holds: &dyn Fn() -> bool,
) -> Result<(), Timeout> {
    let mut left = limit;
    while !holds() {
        let rest = Duration::from_micros(REST_MICROSECONDS.into());
        left = left.checked_sub(rest).ok_or(Timeout { awaited, limit })?;
        delay.delay_us(REST_MICROSECONDS);
    }
    Ok(())
}

/// Waits until `holds` has been true at every poll for `steady`.
pub async fn wait_until_steady(
    bus: &impl Bus,
    awaited: &'static str,
    limit: Duration,
    steady: Duration,
    mut holds: impl FnMut() -> bool,
) -> Result<(), Timeout> {
    let mut since = None;
    wait_until(bus, awaited, limit.saturating_add(steady), || {
        let now = bus.now();
        since = holds().then(|| since.unwrap_or(now));
        since.is_some_and(|since| now - since >= steady)
    })
    .await
}

/// Lets at least `time` pass, and at least one step.
pub async fn pause(bus: &impl Bus, time: Duration) {
    let (end, mut has_yielded) = (bus.now() + time, false);
    let mut is_over = || mem::replace(&mut has_yielded, true) && bus.now() >= end;
    poll_fn(|_| if is_over() { Poll::Ready(()) } else { Poll::Pending }).await;
}

/// Runs a sequence as far as it goes without waiting, and gives its result if it has ended.
pub fn step<F: Future + ?Sized>(sequence: Pin<&mut F>) -> Option<F::Output> {
    match sequence.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}

/// Runs a sequence to its end.
pub fn block_on<F: Future>(mut delay: impl DelayNs, sequence: F) -> F::Output {
    let mut sequence = pin!(sequence);
    loop {
        if let Some(result) = step(sequence.as_mut()) {
            return result;
        }
        delay.delay_us(REST_MICROSECONDS);
    }
}

/// A bus's clock as an `embedded-hal` delay.
pub struct Delay<'a, B>(pub &'a B);

impl<B: Bus> DelayNs for Delay<'_, B> {
    fn delay_ns(&mut self, nanoseconds: u32) {
        self.0.delay(Duration::from_nanos(nanoseconds.into()));
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use core::cell::Cell;
    use std::string::ToString;

    use super::*;

    /// How many polls a wait of `limit` takes, at one a second.
    fn polls(limit: Duration) -> Option<u32> {
        let mut wait = Deadline { limit, ..Deadline::default() };
        (1..1000).find(|&poll| wait.is_last_poll(Duration::from_secs(500 + u64::from(poll))))
    }

    #[test]
    fn a_wait_ends_once_both_its_time_and_its_polls_are_spent() {
        assert_eq!(polls(Duration::from_secs(100)), Some(101));
        assert_eq!(polls(Duration::ZERO), Some(MIN_POLLS));
        assert_eq!(polls(Duration::MAX), None);
    }

    #[test]
    fn a_blocking_wait_is_timed_by_the_delay_that_it_is_given() {
        struct Counter<'a>(&'a Cell<u32>);
        impl DelayNs for Counter<'_> {
            fn delay_ns(&mut self, nanoseconds: u32) {
                self.0.set(self.0.get() + nanoseconds);
            }
        }
        let wait = |until| {
            let (time, limit) = (Cell::new(0), Duration::from_millis(1));
            let outcome = poll_until(&mut Counter(&time), "it", limit, &|| time.get() >= until);
            (outcome.is_ok(), time.get())
        };
        let expected = [(true, 0), (true, 30_000), (true, 1_000_000), (false, 1_000_000)];
        assert_eq!([0, 25_000, 1_000_000, 1_000_001].map(wait), expected);
    }

    #[test]
    fn a_timeout_names_its_limit() {
        let timeout = Timeout { awaited: "the PLL", limit: Duration::from_micros(2_000_500) };
        assert_eq!(timeout.to_string(), "waited 2000 ms in vain for the PLL");
    }
}
