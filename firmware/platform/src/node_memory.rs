//! Memory that a node's ranks share, for their windows. Every core has it at the same address.

use alloc::boxed::Box;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU32, Ordering};

use k2mpi_core::NodeMemory;

use crate::ddr;

/// The room in front of the memory, for the count of the ranks that have it open.
const HEADER_BYTES: usize = 128;

/// The address of the header.
struct Mapping(u32);

/// Creates `len` bytes of zeros.
pub fn create(len: usize) -> Option<Box<dyn NodeMemory>> {
    let len = len.checked_add(HEADER_BYTES)?;
    let start = ddr::take(ddr::START, len, 1)?;
    // SAFETY: the memory has just been taken, and so is what `name` needs.
    unsafe {
        start.write_bytes(0, len);
        Some(open([start.addr().get() as u32, 0]))
    }
}

/// # Safety
/// `name` must be that of memory which a rank of this node has open.
pub unsafe fn open([address, _]: [u32; 2]) -> Box<dyn NodeMemory> {
    let mapping = Mapping(address);
    mapping.users().fetch_add(1, Ordering::Relaxed);
    Box::new(mapping)
}

impl Mapping {
    fn header(&self) -> NonNull<u8> {
        NonNull::new(ptr::with_exposed_provenance_mut(self.0 as usize)).expect("it is in DDR")
    }

    fn users(&self) -> &AtomicU32 {
        // SAFETY: the header lasts until its count is 0.
        unsafe { self.header().cast().as_ref() }
    }
}

// SAFETY: the memory goes back only when the last rank has dropped it.
unsafe impl NodeMemory for Mapping {
    fn start(&self) -> NonNull<u8> {
        // SAFETY: `create` took the header too.
        unsafe { self.header().add(HEADER_BYTES) }
    }

    fn name(&self) -> [u32; 2] {
        [self.0, 0]
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.users().fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: no rank has it open.
            unsafe { ddr::give_back(self.header()) };
        }
    }
}
