//! Stops a crashed rank's other threads, without allocating.
//!
//! With no handler, a crash would end them at once. A report takes a while, in which they could
//! write wrong results, or exit with status 0.

use std::ffi::{CStr, c_int};
use std::mem::offset_of;
use std::os::fd::AsRawFd;

use nix::fcntl::{OFlag, open};
use nix::libc::{self, dirent64};
use nix::sys::signal::{SigHandler, Signal};
use nix::sys::stat::Mode;

/// Debuggers pass this one on in silence.
const STOP: Signal = Signal::SIGVTALRM;

/// In any thread but the one that reports the crash, waits for that to end the process.
pub extern "C" fn stay(_: c_int) {
    while !super::CRASH.is_in_this_thread() {
        nix::unistd::pause();
    }
}

pub fn stop_others() {
    super::set_handler(STOP, SigHandler::Handler(stay));
    let Ok(folder) = open(c"/proc/self/task", OFlag::O_CLOEXEC, Mode::empty()) else { return };
    let mut room = [0_u8; 1024];
    // SAFETY: the call writes only within `room`. `readdir` would allocate.
    while let length @ 1.. = unsafe {
        libc::syscall(libc::SYS_getdents64, folder.as_raw_fd(), room.as_mut_ptr(), room.len())
    } {
        let mut entries = &room[..length as usize];
        while let Some(&[low, high, ..]) = entries.get(offset_of!(dirent64, d_reclen)..) {
            let (entry, rest) = entries.split_at(u16::from_ne_bytes([low, high]).into());
            if let Some(thread) = thread_of(entry) {
                // SAFETY: the calls take only numbers.
                unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, STOP as c_int) };
            }
            entries = rest;
        }
    }
}

fn thread_of(entry: &[u8]) -> Option<libc::pid_t> {
    let name = CStr::from_bytes_until_nul(entry.get(offset_of!(dirent64, d_name)..)?).ok()?;
    name.to_str().ok()?.parse().ok()
}
