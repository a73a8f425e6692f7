//! Passes the times of the C functions to the platform's profile, with their call sites.

use alloc::vec::Vec;
use core::cell::RefCell;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use critical_section::Mutex;
use k2mpi_abi::{Profiler, RETURN_ADDRESS};
use k2mpi_firmware::profile;

/// The sites of the calls that have not returned. A callback can make a call inside another.
static SITES: Mutex<RefCell<Option<Vec<usize>>>> = Mutex::new(RefCell::new(None));

pub fn start() {
    if profile::wanted().is_some() {
        let profiler = Profiler {
            now,
            record: |call| profile::record_call(call, with_sites(Vec::pop).unwrap_or(0)),
            set_level: profile::set_level,
        };
        // SAFETY: the program has not begun.
        unsafe { k2mpi_abi::enable_timing(profiler) };
    }
}

fn with_sites<T>(work: impl FnOnce(&mut Vec<usize>) -> T) -> T {
    critical_section::with(|section| {
        work(SITES.borrow_ref_mut(section).get_or_insert_with(|| {
            profile::begin();
            Vec::new()
        }))
    })
}

/// The time at the start or the end of a call. Only at the start is there a new return address.
fn now() -> Duration {
    if let site @ 1.. = RETURN_ADDRESS.swap(0, Relaxed) {
        with_sites(|sites| sites.push(site));
    }
    k2mpi_firmware::now()
}
