//! The functions of C11 and POSIX that newlib declares but leaves to the system.

use core::ffi::{c_int, c_long, c_uint, c_void};
use core::time::Duration;
use core::{ptr, slice};

use crate::newlib::{EINVAL, ENOMEM, refuse};

const ENAMETOOLONG: c_int = 91;

/// newlib's clocks. All count from the SoC's reset, since all the time is the program's own.
const CLOCKS: core::ops::RangeInclusive<c_uint> = 0..=9;

const TIMER_ABSTIME: c_int = 4;

unsafe extern "C" {
    safe fn memalign(alignment: usize, bytes: usize) -> *mut c_void;
}

/// Exports each function weakly, so that a program's own of that name replaces it.
macro_rules! weak {
    ($($name:ident),+) => {$(
        core::arch::global_asm!(
            concat!(".pushsection .text.", stringify!($name), ", \"ax\""),
            ".balign 4",
            concat!(".weak ", stringify!($name)),
            concat!(".type ", stringify!($name), ", %function"),
            concat!(stringify!($name), ": b {}"),
            ".popsection",
            sym $name,
        );
    )+};
}

weak!(aligned_alloc, posix_memalign, gethostname);
weak!(clock_gettime, clock_getres, clock_nanosleep, nanosleep, usleep, sleep);

extern "C" fn aligned_alloc(alignment: usize, bytes: usize) -> *mut c_void {
    if !alignment.is_power_of_two() {
        refuse(EINVAL);
        return ptr::null_mut();
    }
    memalign(alignment, bytes)
}

unsafe extern "C" fn posix_memalign(to: *mut *mut c_void, alignment: usize, bytes: usize) -> c_int {
    if !alignment.is_power_of_two() || alignment < size_of::<usize>() {
        return EINVAL;
    }
    let block = aligned_alloc(alignment, bytes);
    if block.is_null() {
        return ENOMEM;
    }
    // SAFETY: the caller gives room for a pointer.
    unsafe { to.write(block) };
    0
}

/// A name that does not fit is cut short, as by glibc.
unsafe extern "C" fn gethostname(room: *mut u8, len: usize) -> c_int {
    let name = k2mpi_firmware::node_name();
    // SAFETY: the caller gives that many bytes.
    let room = unsafe { slice::from_raw_parts_mut(room, len.min(name.len() + 1)) };
    room.iter_mut().zip(name.bytes().chain([0])).for_each(|(place, byte)| *place = byte);
    if len > name.len() { 0 } else { refuse(ENAMETOOLONG) }
}

/// `struct timespec`.
#[repr(C)]
struct Time {
    seconds: i64,
    nanoseconds: c_long,
}

impl Time {
    fn duration(&self) -> Option<Duration> {
        let part = u32::try_from(self.nanoseconds).ok().filter(|&it| it < 1_000_000_000)?;
        Some(Duration::new(self.seconds.try_into().ok()?, part))
    }
}

fn answer(clock: c_uint, place: Option<&mut Time>, time: Duration) -> c_int {
    if !CLOCKS.contains(&clock) {
        return refuse(EINVAL);
    }
    if let Some(place) = place {
        *place =
            Time { seconds: time.as_secs() as i64, nanoseconds: time.subsec_nanos() as c_long };
    }
    0
}

extern "C" fn clock_gettime(clock: c_uint, time: Option<&mut Time>) -> c_int {
    answer(clock, time, k2mpi_firmware::now())
}

extern "C" fn clock_getres(clock: c_uint, time: Option<&mut Time>) -> c_int {
    answer(clock, time, k2mpi_firmware::tick())
}

/// No signal ends a sleep early, so none has time left.
extern "C" fn clock_nanosleep(clock: c_uint, flags: c_int, time: &Time, _: *mut Time) -> c_int {
    let Some(time) = time.duration().filter(|_| CLOCKS.contains(&clock)) else { return EINVAL };
    let past = if flags & TIMER_ABSTIME == 0 { Duration::ZERO } else { k2mpi_firmware::now() };
    k2mpi_firmware::sleep(time.saturating_sub(past));
    0
}

extern "C" fn nanosleep(time: &Time, _: *mut Time) -> c_int {
    time.duration().map(k2mpi_firmware::sleep).map_or_else(|| refuse(EINVAL), |()| 0)
}

extern "C" fn usleep(microseconds: c_uint) -> c_int {
    k2mpi_firmware::sleep(Duration::from_micros(microseconds.into()));
    0
}

extern "C" fn sleep(seconds: c_uint) -> c_uint {
    k2mpi_firmware::sleep(Duration::from_secs(seconds.into()));
    0
}
