//! Waiting for hardware.
//!
//! A sequence that waits is an `async fn`, which reads like the manual and compiles to a state
//! machine. There is no executor and no waker: whoever owns the future calls [`step`] now and
//! then, or [`block_on`] if it has nothing else to do.

use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use embedded_hal::delay::DelayNs;

use crate::Bus;

/// A wait looks this often before it gives up, however late it is. What it waits for may be a
/// sequence that the same thread drives, and a stalled thread is not a hardware fault.
const LEAST_LOOKS: u32 = 64;

/// How long [`block_on`] rests between steps.
const REST_MICROSECONDS: u32 = 10;

/// Hardware did not do something in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("waited {} ms in vain for {awaited}", limit.as_millis())]
pub struct Timeout {
    /// What should have happened.
    pub awaited: &'static str,
    /// The time allowed.
    pub limit: Duration,
}

/// Waits until `look` finds something.
pub async fn wait_for<T>(
    bus: &impl Bus,
    awaited: &'static str,
    limit: Duration,
    mut look: impl FnMut() -> Option<T>,
) -> Result<T, Timeout> {
    let deadline = bus.now().saturating_add(limit);
    let mut looks = 0_u32;
    poll_fn(|_| {
        // The clock is read first, so that the last look is always one taken after the deadline.
        let late = bus.now() >= deadline;
        looks = looks.saturating_add(1);
        match look() {
            Some(found) => Poll::Ready(Ok(found)),
            None if late && looks >= LEAST_LOOKS => Poll::Ready(Err(Timeout { awaited, limit })),
            None => Poll::Pending,
        }
    })
    .await
}

/// Waits until `holds` is true.
pub async fn wait_until(
    bus: &impl Bus,
    awaited: &'static str,
    limit: Duration,
    mut holds: impl FnMut() -> bool,
) -> Result<(), Timeout> {
    wait_for(bus, awaited, limit, || holds().then_some(())).await
}

/// Waits until `holds` has been true at every look for `steady`.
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
    let mut end = None;
    poll_fn(|_| match end {
        Some(end) if bus.now() >= end => Poll::Ready(()),
        Some(_) => Poll::Pending,
        None => {
            end = Some(bus.now() + time);
            Poll::Pending
        }
    })
    .await;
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
