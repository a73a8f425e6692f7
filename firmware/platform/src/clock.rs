//! Time, from the core's virtual timer. The boot monitor has set its frequency.
//!
//! The timer has one comparator, which is set to the earlier of two alarms: that of [`program::tick`], and
//! that for switching to or from the [progress thread](crate::thread).

use core::cell::Cell;
use core::time::Duration;

use aarch32_cpu::generic_timer::{El1VirtualTimer, GenericTimer};
use critical_section::Mutex;

use crate::program;

/// A count of ticks that the timer does not reach.
pub const NEVER: u64 = u64::MAX;

const NANOSECONDS: u64 = 1_000_000_000;

static ALARMS: Mutex<[Cell<u64>; 2]> = Mutex::new([const { Cell::new(NEVER) }; 2]);

/// The time since the SoC was reset.
pub fn now() -> Duration {
    let (ticks, rate) = (ticks(), u64::from(timer().frequency_hz()));
    Duration::new(ticks / rate, (ticks % rate * NANOSECONDS / rate) as u32)
}

/// The step by which [`now`] advances.
pub fn tick() -> Duration {
    Duration::from_nanos(NANOSECONDS.div_ceil(timer().frequency_hz().into()))
}

/// Stops the core for at least `time`. Meanwhile interrupts are handled, and messages move.
pub fn sleep(time: Duration) {
    let end = now().saturating_add(time);
    while let Some(left) = end.checked_sub(now()) {
        program::sleep(left);
    }
}

/// The timer's count.
pub fn ticks() -> u64 {
    timer().counter()
}

/// The ticks that `time` takes, rounded up.
pub fn ticks_in(time: Duration) -> u64 {
    let rate = u64::from(timer().frequency_hz());
    let part = (u64::from(time.subsec_nanos()) * rate).div_ceil(NANOSECONDS);
    time.as_secs().saturating_mul(rate).saturating_add(part)
}

/// Has the timer interrupt from `time` on.
pub fn set_alarm(time: Duration) {
    set(0, ticks_in(time));
}

/// Has it also interrupt from the count `ticks` on.
pub fn set_switch_alarm(ticks: u64) {
    set(1, ticks);
}

pub fn is_switch_due() -> bool {
    critical_section::with(|section| ALARMS.borrow(section)[1].get()) <= ticks()
}

fn set(alarm: usize, ticks: u64) {
    critical_section::with(|section| {
        let (alarms, mut timer) = (ALARMS.borrow(section), timer());
        alarms[alarm].set(ticks);
        timer.counter_compare_set(alarms[0].get().min(alarms[1].get()));
        timer.interrupt_mask(false);
        timer.enable(true);
    });
}

fn timer() -> El1VirtualTimer {
    // SAFETY: the alarm is only set with interrupts masked, and reading changes nothing.
    unsafe { El1VirtualTimer::new() }
}
