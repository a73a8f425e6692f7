//! What a node's cores share. Each has its own statics, so this lies at a fixed address.
//!
//! The cores may run programs that were built apart. So all of this has C's layout, and a change to
//! it needs a new [`FORMAT`](k2mpi_boot::image::FORMAT).

use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicUsize};
use core::{ptr, slice};

use k2mpi_boot::image::{LOAD_ADDRESS, MAX_BYTES};
use k2mpi_boot::layout::CORES;

use crate::mmu::Tables;
use crate::{cores, ddr};

/// The block that holds every core's page tables, and then [`Shared`].
pub const NODE_BLOCK: u32 = LOAD_ADDRESS + MAX_BYTES as u32;

const ADDRESS: usize = NODE_BLOCK as usize + CORES * size_of::<Tables>();

/// It starts as zeros.
#[repr(C)]
pub struct Shared {
    /// Held while a line goes out on UART 0. It alone may be held with interrupts unmasked, so
    /// nothing waits for it while it holds another.
    pub console: Lock,
    /// Held while a frame goes out on UART 1.
    pub log: Lock,
    /// Held while the Hyperlink ports' tables are in use.
    pub segments: Lock,
    /// Held while `ddr_runs` is in use.
    pub ddr: Lock,
    /// Held while an interrupt is being claimed.
    pub interrupts: Lock,

    /// The number of the last core that has reached its program.
    pub last_started: AtomicU8,
    /// How many cores have been powered on, less those that have halted.
    pub running: AtomicU8,
    /// The first exit status of those that is not 0.
    pub status: AtomicU8,

    // From the ranks to the owner.
    /// How many ranks have started MPI, and have neither finalised it nor halted.
    pub in_mpi: AtomicU8,
    /// How many have called `MPI_Finalize`.
    pub finalizing: AtomicU8,
    /// Of the first rank that halted without finalising: its status, its core and 1, from the low
    /// byte up.
    pub failure: AtomicU32,
    /// Each core's modex blob.
    pub blobs: [Published<u8>; CORES],

    // From the owner to the ranks.
    /// Whether each port has come up, with its snoop tests done, or has timed out.
    pub are_ports_settled: AtomicBool,
    /// Whether every rank of the job has called `MPI_Finalize`.
    pub all_finalizing: AtomicBool,
    /// If the job has failed, the status with which the ranks that are in MPI must halt.
    pub job_status: AtomicU8,
    /// Every rank's blob.
    pub modex: Published<Published<u8>>,

    /// The end of DDR.
    pub ddr_end: AtomicU32,
    /// For each granule of DDR that starts something that is taken, the granules in that.
    pub ddr_runs: [AtomicU16; ddr::GRANULES],
}

/// # Safety
/// Core 0 must call this once, before anything calls [`node`].
pub unsafe fn start() {
    // SAFETY: the block is mapped, and has room.
    unsafe { ptr::with_exposed_provenance_mut::<Shared>(ADDRESS).write_bytes(0, 1) };
    node().running.store(1, Relaxed);
}

pub fn node() -> &'static Shared {
    // SAFETY: every core maps it for good, and it is all atomics.
    unsafe { &*ptr::with_exposed_provenance(ADDRESS) }
}

/// Frees the locks of a core that will not return to the code that took them.
pub fn abandon_locks() {
    let Shared { console, log, segments, ddr, interrupts, .. } = node();
    [console, log, segments, ddr, interrupts].into_iter().for_each(Lock::release);
}

/// A spin lock among the cores. It does not exclude the holder's own interrupt handlers.
#[repr(transparent)]
pub struct Lock(AtomicU8);

impl Lock {
    /// Runs `work` with the lock held.
    pub fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        let is_outermost = self.acquire();
        let result = work();
        if is_outermost {
            self.release();
        }
        result
    }

    /// Waits for the lock. Returns false if this core had it already.
    #[inline(never)]
    pub fn acquire(&self) -> bool {
        while !self.try_acquire() {
            if self.0.load(Relaxed) == Self::own() {
                return false;
            }
            spin_loop();
        }
        true
    }

    /// Takes the lock if it is free.
    pub fn try_acquire(&self) -> bool {
        self.0.compare_exchange(0, Self::own(), Acquire, Relaxed).is_ok()
    }

    /// Frees the lock, if this core has it.
    #[inline(never)]
    pub fn release(&self) {
        if self.0.load(Relaxed) == Self::own() {
            self.0.store(0, Release);
        }
    }

    fn own() -> u8 {
        cores::number() as u8 + 1
    }
}

/// A slice that one core hands to the others, once. It is empty until then.
#[derive(Default)]
#[repr(C)]
pub struct Published<T> {
    start: AtomicPtr<T>,
    len: AtomicUsize,
}

impl<T: Sync> Published<T> {
    /// # Safety
    /// It must be the first call. `items` must be on the heap, which all cores see at the same
    /// addresses, and must never change or be freed.
    pub unsafe fn set(&self, items: &[T]) {
        self.start.store(items.as_ptr().cast_mut(), Relaxed);
        self.len.store(items.len(), Release);
    }

    pub fn get(&self) -> &[T] {
        match self.len.load(Acquire) {
            0 => &[],
            // SAFETY: the promise to `set`.
            len => unsafe { slice::from_raw_parts(self.start.load(Relaxed), len) },
        }
    }
}
