//! The system calls that newlib expects. There is a console and a clock, and there are no files.

use core::ffi::{c_char, c_int, c_long, c_void};
use core::slice;

use k2mpi_firmware::Console;

const ENOENT: c_int = 2;
const EBADF: c_int = 9;
pub const ENOMEM: c_int = 12;
pub const EINVAL: c_int = 22;
const ESPIPE: c_int = 29;

/// `S_IFCHR`, by which stdio knows to flush at each line.
const CHARACTER_DEVICE: u32 = 0o20000;

unsafe extern "C" {
    pub safe fn __errno() -> *mut c_int;
}

/// The start of `struct stat`.
#[repr(C)]
struct Stat {
    device: i16,
    inode: u16,
    mode: u32,
}

/// `struct timeval`.
#[repr(C)]
struct Time {
    seconds: i64,
    microseconds: c_long,
}

pub fn refuse(error: c_int) -> c_int {
    // SAFETY: this is where newlib keeps `errno`.
    unsafe { __errno().write(error) };
    -1
}

/// Gives `answer` for standard input, output and error, which are all the console.
fn on_console(file: c_int, answer: impl FnOnce() -> c_int) -> c_int {
    if (0..=2).contains(&file) { answer() } else { refuse(EBADF) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _write(file: c_int, bytes: *const u8, len: usize) -> c_int {
    on_console(file, || {
        // SAFETY: the caller gives that many bytes.
        Console.write_bytes(unsafe { slice::from_raw_parts(bytes, len) });
        len as c_int
    })
}

/// Standard input is always at its end.
#[unsafe(no_mangle)]
extern "C" fn _read(file: c_int, _: *mut c_void, _: usize) -> c_int {
    on_console(file, || 0)
}

#[unsafe(no_mangle)]
extern "C" fn _fstat(file: c_int, stat: &mut Stat) -> c_int {
    *stat = Stat { device: 0, inode: 0, mode: CHARACTER_DEVICE };
    on_console(file, || 0)
}

#[unsafe(no_mangle)]
extern "C" fn _isatty(file: c_int) -> c_int {
    on_console(file, || 1).max(0)
}

#[unsafe(no_mangle)]
extern "C" fn _close(file: c_int) -> c_int {
    on_console(file, || 0)
}

#[unsafe(no_mangle)]
extern "C" fn _lseek(file: c_int, _: c_long, _: c_int) -> c_long {
    on_console(file, || refuse(ESPIPE))
}

#[unsafe(no_mangle)]
extern "C" fn _open(_: *const c_char, _: c_int, _: c_int) -> c_int {
    refuse(ENOENT)
}

/// The epoch is the SoC's reset.
#[unsafe(no_mangle)]
extern "C" fn _gettimeofday(time: Option<&mut Time>, _: *mut c_void) -> c_int {
    let now = k2mpi_firmware::now();
    if let Some(time) = time {
        *time = Time { seconds: now.as_secs() as i64, microseconds: now.subsec_micros() as c_long };
    }
    0
}

/// `struct tms` is four counts of hundredths of a second. All the time is the program's own.
#[unsafe(no_mangle)]
extern "C" fn _times(times: &mut [c_long; 4]) -> c_long {
    *times = [(k2mpi_firmware::now().as_millis() / 10) as c_long, 0, 0, 0];
    times[0]
}

#[unsafe(no_mangle)]
extern "C" fn _getpid() -> c_int {
    1
}

/// What `abort` and `raise` come to.
#[unsafe(no_mangle)]
extern "C" fn _kill(_: c_int, signal: c_int) -> ! {
    k2mpi_firmware::fail(128 + signal, format_args!("the program raised signal {signal}"))
}

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    k2mpi_firmware::exit(status)
}

// These two would come from the start-up files, where they do nothing either.
#[unsafe(no_mangle)]
extern "C" fn _init() {}

#[unsafe(no_mangle)]
extern "C" fn _fini() {}
