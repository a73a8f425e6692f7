//! Sharing the node's pool of DMA memory among ranks, by need.
//!
//! A rank takes *extents* of the pool, which the lease table lists with its lease. So they outlive
//! a rank that dies, exactly as long as its lease does.
//!
//! Changing that table takes a file lock, which is too slow for a buffer that is allocated and
//! freed in a loop. So a rank keeps the extents that it has just freed mapped, and only marks them
//! *idle* in shared memory (`idle.rs`). It can have one again for an atomic operation, unless
//! another rank has needed it meanwhile.

mod idle;
mod placement;
mod shortage;
mod table;

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, MutexGuard, PoisonError};

use k2mpi_linux_k2h::PoolMemory;

pub(crate) use self::idle::IdleMarks;
use crate::RankLease;

/// An extent is a whole number of these, since a Hyperlink segment can start at any.
const GRANULE_BYTES: u32 = 64 << 10;
const LEAST_BYTES: u32 = 1 << 20;

/// A rank keeps at most this many bytes and extents idle, and none that is larger than the first.
const LARGEST_IDLE: u32 = 64 << 20;
const MOST_IDLE_BYTES: u32 = 128 << 20;
const MOST_IDLE_EXTENTS: usize = 16;

/// What a rank has of the pool.
#[derive(Default)]
pub(crate) struct Holdings {
    /// Present once the rank has needed the pool.
    marks: Option<Arc<IdleMarks>>,
    in_use: Vec<Extent>,
    /// Oldest first.
    idle: VecDeque<Extent>,
    /// The pool's [generation](IdleMarks::generation) when it last had no room, and for what size.
    refusal: Option<(u32, u32)>,
    /// Why the latest attempt failed, if not for want of room.
    failure: Option<String>,
}

struct Extent {
    memory: Arc<PoolMemory>,
    /// Tells this extent from any later one at the same place.
    serial: u32,
}

impl Extent {
    fn bytes(&self) -> u32 {
        self.memory.memory().size()
    }
}

impl Holdings {
    fn bytes_in_use(&self) -> u32 {
        self.in_use.iter().map(Extent::bytes).sum()
    }

    /// Takes back the smallest idle extent that has one of these sizes.
    fn reuse(&mut self, sizes: Range<u32>) -> Option<Extent> {
        loop {
            let suitable = self.idle.iter().enumerate().filter(|it| sizes.contains(&it.1.bytes()));
            let extent = self.idle.remove(suitable.min_by_key(|it| it.1.bytes())?.0)?;
            if self.marks.as_ref()?.unmark(&extent.memory.bus(), extent.serial) {
                return Some(extent);
            }
        }
    }
}

impl RankLease {
    /// Takes at least `len` bytes of the pool, unless the rank would then have more than `limit`.
    pub fn take_from_pool(&self, len: u32, limit: usize) -> Option<Arc<PoolMemory>> {
        let mut own = self.holdings();
        let (len, room) = (extent_bytes(len)?, self.room(&own, limit));
        own.failure = None;
        if len > room {
            return None;
        }
        let extent = match own.reuse(len..room.min(len.saturating_mul(2) - 1) + 1) {
            Some(extent) => extent,
            None => self.take_new(&mut own, len).unwrap_or_else(|cause| {
                own.failure = Some(format!("{cause:#}"));
                None
            })?,
        };
        let memory = extent.memory.clone();
        own.in_use.push(extent);
        Some(memory)
    }

    /// The most that the rank could take, if the whole pool were free.
    fn room(&self, own: &Holdings, limit: usize) -> u32 {
        limit.min(self.pool.len()).saturating_sub(own.bytes_in_use() as usize) as u32
    }

    fn take_new(&self, own: &mut Holdings, len: u32) -> anyhow::Result<Option<Extent>> {
        let marks = match &own.marks {
            Some(marks) => marks.clone(),
            None => own.marks.insert(self.session().idle_marks()?).clone(),
        };
        let generation = marks.generation();
        if own.refusal.is_some_and(|(then, refused)| then == generation && refused <= len) {
            return Ok(None);
        }
        let Some(range) = self.session().grant_extent(self.shares(), len)? else {
            own.refusal = Some((generation, len));
            return Ok(None);
        };
        // A 32-bit process may need the addresses of its idle extents.
        let memory = self.bus.map_pool(range.clone()).or_else(|_| {
            std::mem::take(&mut own.idle).into_iter().for_each(|it| self.drop_idle(&marks, it));
            self.bus.map_pool(range.clone())
        });
        match memory {
            Ok(memory) => Ok(Some(Extent { memory: memory.into(), serial: marks.new_serial() })),
            Err(cause) => {
                self.session().release_extent(self.shares(), &range);
                Err(cause.into())
            }
        }
    }

    /// Gives back the extent that starts at `start`. Nothing may write to it any more.
    pub fn give_to_pool(&self, start: NonNull<u8>) {
        let mut own = self.holdings();
        let index = own.in_use.iter().position(|it| it.memory.memory().cpu() == start);
        let (Some(index), Some(marks)) = (index, own.marks.clone()) else { return };
        let extent = own.in_use.swap_remove(index);
        if extent.bytes() > LARGEST_IDLE {
            return self.release(extent);
        }
        marks.mark(&extent.memory.bus(), extent.serial);
        own.idle.push_back(extent);
        while own.idle.len() > MOST_IDLE_EXTENTS
            || own.idle.iter().map(Extent::bytes).sum::<u32>() > MOST_IDLE_BYTES
        {
            own.idle.pop_front().into_iter().for_each(|oldest| self.drop_idle(&marks, oldest));
        }
    }

    /// The extent in use that holds `byte`.
    pub fn extent_around(&self, byte: NonNull<u8>) -> Option<Arc<PoolMemory>> {
        let holds = |it: &&Extent| it.memory.memory().offset_of(byte.as_ptr()).is_some();
        Some(self.holdings().in_use.iter().find(holds)?.memory.clone())
    }

    fn drop_idle(&self, marks: &IdleMarks, extent: Extent) {
        if marks.unmark(&extent.memory.bus(), extent.serial) {
            self.release(extent);
        }
    }

    fn release(&self, Extent { memory, .. }: Extent) {
        let range = memory.bus();
        drop(memory);
        self.session().release_extent(self.shares(), &range);
    }

    fn holdings(&self) -> MutexGuard<'_, Holdings> {
        self.holdings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The size of an extent that holds `len` bytes.
fn extent_bytes(len: u32) -> Option<u32> {
    len.max(LEAST_BYTES).checked_next_multiple_of(GRANULE_BYTES)
}
