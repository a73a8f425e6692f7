//! The memory behind a window: its allocation, and the ranges that active messages may touch.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering};

use super::shm_lock::{ShmLock, ShmLocks};
use super::{Flavor, Part, all_gather, local_ranks};
use crate::{Comm, Lock, Mpi, NodeMemory, Result, ensure, error};

/// The memory that a node's ranks share for one window: a [`ShmLock`] for each rank, and then their
/// parts.
pub type Segment = Box<dyn NodeMemory>;

/// Allocates the parts of this node's ranks, and fills in their bases. Collective over all nodes.
pub fn allocate_segment(comm: &Comm, parts: &mut [Part], flavor: Flavor) -> Result<Segment> {
    let (mpi, me, here) = (comm.mpi(), comm.rank() as usize, local_ranks(comm));
    ensure!(
        flavor != Flavor::Shared || here.len() == parts.len(),
        RmaShared,
        "the ranks of a shared window must be on one node"
    );
    let alignment = if flavor == Flavor::Shared { 1 } else { align_of::<ShmLock>() as u128 };
    let mut end = ShmLocks::bytes(here.len()) as u128;
    let mut place = |&rank: &usize| {
        let start = end.next_multiple_of(alignment);
        end = start + u128::from(parts[rank].size);
        start as usize
    };
    let offsets: Vec<_> = here.iter().map(&mut place).collect();

    let created = (here[0] == me).then(|| {
        let len = isize::try_from(end).map_err(|_| no_memory(end))? as usize;
        if here.len() == 1 { HeapMemory::allocate(len) } else { mpi.runtime().create_memory(len) }
    });
    let name = created.as_ref().and_then(|it| it.as_ref().ok()).map(|memory| memory.name());
    let name = all_gather(comm, name.unwrap_or_default())?[here[0]];
    let memory = created.unwrap_or_else(|| mpi.runtime().open_memory(name));
    // This allgather makes all ranks fail together. It also keeps the creator from releasing
    // the segment's name before the others have opened it.
    let failed = all_gather(comm, u8::from(memory.is_err()))?.iter().position(|&it| it != 0);
    let mut memory = match failed {
        Some(rank) if rank != me => {
            return Err(error!(NoMem, "rank {rank} could not get the window's memory"));
        }
        _ => memory?,
    };
    memory.release_name();
    for (rank, offset) in here.into_iter().zip(offsets) {
        parts[rank].base = Some(memory.start().as_ptr().wrapping_add(offset));
    }
    Ok(memory)
}

fn no_memory(bytes: u128) -> crate::Error {
    error!(NoMem, "there is no memory for a window of {bytes} bytes")
}

/// The segment of a rank that is alone on its node, and so needs no shared memory. The vector's
/// length covers only the lock, which must start as zero. The part lies in its spare capacity.
struct HeapMemory(Vec<AtomicU8>);

impl HeapMemory {
    fn allocate(len: usize) -> Result<Segment> {
        let (mut bytes, slack) = (Vec::new(), align_of::<ShmLock>());
        bytes.try_reserve_exact(slack + len).map_err(|_| no_memory(len as u128))?;
        bytes.resize_with(slack + ShmLocks::bytes(1), AtomicU8::default);
        Ok(Box::new(Self(bytes)))
    }
}

// SAFETY: the vector owns `len` bytes from the aligned start on, and atomics may be written through
// a shared pointer.
unsafe impl NodeMemory for HeapMemory {
    fn start(&self) -> NonNull<u8> {
        let aligned = self.0.as_ptr().map_addr(|it| it.next_multiple_of(align_of::<ShmLock>()));
        NonNull::new(aligned.cast_mut().cast()).expect("an allocation is not at address 0")
    }

    fn name(&self) -> [u32; 2] {
        [0; 2]
    }
}

/// The memory that this rank exposes to active messages. The window and its target task share this.
pub struct Exposure {
    /// The address that the offsets in an active message count from: 0 in a dynamic window.
    base: usize,
    /// The exposed ranges, as a map from start address to end address.
    attached: Lock<BTreeMap<usize, usize>>,
    /// Set once every rank has freed the window. The target task then ends.
    pub closed: AtomicBool,
    /// Set by [`Exposure::revoke`].
    pub revoked: AtomicBool,
    /// Whether a message is moving data into or out of the memory. Used only with the engine
    /// locked.
    pub in_use: AtomicBool,
    /// The [drain](super::drain) requests that have come as active messages.
    pub drain_word: AtomicU32,
    _segment: Option<Segment>,
}

impl Exposure {
    pub fn new(mpi: Mpi, own: Part, segment: Option<Segment>) -> Self {
        let base = own.base.map(<*mut u8>::expose_provenance);
        let attached = base.map(|base| (base, base + own.size as usize)).into_iter().collect();
        let attached = mpi.new_shared_lock(attached);
        let [closed, revoked, in_use] = [false; 3].map(AtomicBool::new);
        let (base, drain_word) = (base.unwrap_or(0), AtomicU32::new(0));
        Self { base, attached, closed, revoked, in_use, drain_word, _segment: segment }
    }

    pub fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        let (start, mut attached) = (base.expose_provenance(), self.attached.lock());
        let end = start.saturating_add(size);
        let overlaps = attached.range(..end).next_back().is_some_and(|(_, &it)| it > start);
        ensure!(
            !overlaps,
            RmaAttach,
            "the {size} bytes at {base:p} overlap memory that is attached"
        );
        let longest = attached.entry(start).or_insert(end);
        *longest = end.max(*longest);
        Ok(())
    }

    pub fn detach(&self, base: *const u8) -> Result<()> {
        let removed = self.attached.lock().remove(&base.addr());
        removed.map(drop).ok_or_else(|| error!(Base, "no memory is attached at {base:p}"))
    }

    /// The address of the `len` bytes at `offset`, if they are all exposed.
    pub fn locate(&self, offset: i64, len: u64) -> Option<usize> {
        // An address is signed in C, so on 32 bits a high one arrives below zero.
        let start = self.base.wrapping_add_signed(offset.try_into().ok()?);
        let end = start.checked_add(len.try_into().ok()?)?;
        let attached = self.attached.lock();
        let mut open = *attached.range(..=start).next_back()?.1;
        // Adjacent ranges count as one.
        while open < end {
            open = *attached.get(&open).filter(|&&next| next > open)?;
        }
        Some(start)
    }

    /// Stops exposing all memory. Active messages are still answered, but as out of range.
    pub fn revoke(&self) {
        self.attached.lock().clear();
        self.revoked.store(true, Ordering::Relaxed);
    }
}
