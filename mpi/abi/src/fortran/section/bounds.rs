//! The sizes of the sections' copies. Only the C function works out how much of a buffer a
//! collective uses on this rank, and all that it gets is an address. So it looks the address up here.

use alloc::collections::BTreeMap;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_core::{Datatype, Result, ensure};

use crate::arg::Name;
use crate::sync::Lock;

/// The size of each copy, by its address.
static SIZES: Lock<BTreeMap<usize, usize>> = Lock::new(BTreeMap::new());

/// Whether there has been a copy. Other programs need not take the lock.
static IS_USED: AtomicBool = AtomicBool::new(false);

/// A copy's entry, which is removed on drop.
pub(super) struct Bounds(usize);

impl Bounds {
    pub fn of(copy: &[u8]) -> Self {
        IS_USED.store(true, Relaxed);
        SIZES.lock().insert(copy.as_ptr().addr(), copy.len());
        Self(copy.as_ptr().addr())
    }
}

impl Drop for Bounds {
    fn drop(&mut self) {
        SIZES.lock().remove(&self.0);
    }
}

/// Fails if `base` is a section's copy, and `count` items at `offset` do not lie within it.
#[inline]
pub fn check_copy(
    base: *const u8,
    offset: i64,
    count: usize,
    of: &Datatype,
    name: Name,
) -> Result<()> {
    if IS_USED.load(Relaxed) { look_up(base, offset, count, of, name) } else { Ok(()) }
}

#[cold]
fn look_up(base: *const u8, offset: i64, count: usize, of: &Datatype, name: Name) -> Result<()> {
    let size = SIZES.lock().get(&base.addr()).copied();
    match size.filter(|_| count > 0 && of.size() > 0) {
        Some(size) => end_within(size as i64, offset, count, of, name).map(drop),
        None => Ok(()),
    }
}

/// Where `count` items at `offset` end. They must lie within a section of `size` bytes.
pub(super) fn end_within(
    size: i64,
    offset: i64,
    count: usize,
    of: &Datatype,
    name: Name,
) -> Result<i64> {
    let (start, len) = of.span(count).unwrap_or((0, usize::MAX));
    let start = start.saturating_add(offset);
    let end = start.saturating_add_unsigned(len as u64);
    ensure!(
        start >= 0 && end <= size,
        Buffer,
        "{name} is an array section of {size} bytes, but {count} items of {of} lie from byte {start} to {end}"
    );
    Ok(end)
}
