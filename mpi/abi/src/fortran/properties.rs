//! What a Fortran binding tells the library about its compiler, for other bindings to read.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ffi::c_void;
use core::{ptr, slice};

use k2mpi_core::{Result, ensure};

use crate::arg;
use crate::info::Hints;
use crate::sync::Lock;

static INFO: Lock<Option<Hints>> = Lock::new(None);
/// `.TRUE.` and `.FALSE.`, by the size of the `LOGICAL`.
static BOOLEANS: Lock<BTreeMap<usize, [Vec<u8>; 2]>> = Lock::new(BTreeMap::new());

pub fn info() -> Result<Option<Hints>> {
    Ok(INFO.lock().clone())
}

pub fn set_info(hints: Hints) -> Result<()> {
    let mut info = INFO.lock();
    ensure!(info.is_none(), Abi, "Fortran's properties can be set only once");
    *info = Some(hints);
    Ok(())
}

fn places(size: usize, truth: *mut c_void, falsity: *mut c_void) -> Result<[*mut u8; 2]> {
    ensure!(
        matches!(size, 1 | 2 | 4 | 8 | 16),
        Arg,
        "logical_size is {size}, but must be 1, 2, 4, 8 or 16"
    );
    let places =
        [arg::non_null(truth, &"logical_true")?, arg::non_null(falsity, &"logical_false")?];
    Ok(places.map(|place| place.as_ptr().cast()))
}

pub fn booleans(size: usize, truth: *mut c_void, falsity: *mut c_void) -> Result<bool> {
    let places = places(size, truth, falsity)?;
    let booleans = BOOLEANS.lock();
    let Some(values) = booleans.get(&size) else { return Ok(false) };
    for (value, place) in values.iter().zip(places) {
        // SAFETY: the caller has room for a `LOGICAL` of this size.
        unsafe { ptr::copy_nonoverlapping(value.as_ptr(), place, size) };
    }
    Ok(true)
}

pub fn set_booleans(size: usize, truth: *mut c_void, falsity: *mut c_void) -> Result<()> {
    // SAFETY: the caller passes two `LOGICAL`s of this size.
    let values =
        places(size, truth, falsity)?.map(|at| unsafe { slice::from_raw_parts(at, size) }.into());
    let mut booleans = BOOLEANS.lock();
    ensure!(!booleans.contains_key(&size), Abi, "the booleans of size {size} can be set only once");
    booleans.insert(size, values);
    Ok(())
}
