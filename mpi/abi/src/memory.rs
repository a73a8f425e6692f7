//! `MPI_Alloc_mem` and `MPI_Free_mem`.

use alloc::alloc::{Layout, alloc, dealloc};
use alloc::collections::BTreeMap;
use core::ffi::c_void;

use k2mpi_core::{Result, ensure, error};

use crate::info::Hints;
use crate::sync::Lock;

/// A cache line, so that no block shares one with another.
const ALIGNMENT: usize = 64;

static BLOCKS: Lock<BTreeMap<usize, Layout>> = Lock::new(BTreeMap::new());

pub fn allocate(size: isize, hints: Hints) -> Result<*mut c_void> {
    ensure!(size >= 0, Arg, "size is {size}, but must not be negative");
    let alignment = hints.get("mpi_minimum_memory_alignment").map_or(Ok(1), alignment)?;
    let exhausted = || error!(NoMem, "there is no room for {size} bytes");
    let layout = Layout::from_size_align(size.max(1) as usize, alignment.max(ALIGNMENT));
    let layout = layout.map_err(|_| exhausted())?;
    // SAFETY: the size is not zero.
    let block = unsafe { alloc(layout) };
    if block.is_null() {
        return Err(exhausted());
    }
    BLOCKS.lock().insert(block.addr(), layout);
    Ok(block.cast())
}

fn alignment(text: &[u8]) -> Result<usize> {
    let number = str::from_utf8(text).ok().and_then(|text| text.trim().parse().ok());
    number.filter(|number: &usize| number.is_power_of_two()).ok_or_else(|| {
        let text = text.escape_ascii();
        error!(InfoValue, "mpi_minimum_memory_alignment is \"{text}\", but must be a power of two")
    })
}

pub fn free(base: *mut c_void) -> Result<()> {
    if base.is_null() {
        return Ok(());
    }
    let foreign =
        || error!(Base, "base is {base:p}, which has been freed or is not from MPI_Alloc_mem");
    let layout = BLOCKS.lock().remove(&base.addr()).ok_or_else(foreign)?;
    // SAFETY: the block was allocated with this layout, and has not been freed.
    unsafe { dealloc(base.cast(), layout) };
    Ok(())
}
