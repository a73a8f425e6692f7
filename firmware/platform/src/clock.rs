//! Time, from the core's virtual timer. The boot monitor has set its frequency.

use core::time::Duration;

use aarch32_cpu::generic_timer::{El1VirtualTimer, GenericTimer};

const NANOSECONDS: u64 = 1_000_000_000;

/// The time since the SoC was reset.
pub fn now() -> Duration {
    let (ticks, rate) = (timer().counter(), u64::from(timer().frequency_hz()));
    Duration::new(ticks / rate, (ticks % rate * NANOSECONDS / rate) as u32)
}

/// Has the timer interrupt from `time` on, and not before.
pub fn set_alarm(time: Duration) {
    let mut timer = timer();
    let rate = u64::from(timer.frequency_hz());
    let part = (u64::from(time.subsec_nanos()) * rate).div_ceil(NANOSECONDS);
    timer.counter_compare_set(time.as_secs() * rate + part);
    timer.interrupt_mask(false);
    timer.enable(true);
}

fn timer() -> El1VirtualTimer {
    // SAFETY: the alarm is only set with interrupts masked, and reading changes nothing.
    unsafe { El1VirtualTimer::new() }
}
