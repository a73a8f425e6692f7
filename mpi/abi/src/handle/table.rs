//! The table that holds the objects of one kind while the program has their handles.
//!
//! A handle is a slot's index and a generation, in 31 bits, so it is also its own Fortran integer.
//! A slot's generation advances each time the slot is filled, which detects stale handles. Slots
//! never move, so a look-up takes no lock. Nor does it need a barrier: a handle reaches another
//! thread only through the program's own synchronisation.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use super::{Handle, Object};
use crate::sync::{self, Lock};

const INDEX_BITS: u32 = 22;
const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
const LAST_GENERATION: u32 = i32::MAX as u32 >> INDEX_BITS;

/// Chunk `n` holds the indices from `2^n` up to `2^(n+1)`; the chunks before this one are not used.
const FIRST_CHUNK: u32 = 4;

/// How many objects of one kind can exist at a time.
pub const CAPACITY: u32 = INDEX_MASK - (1 << FIRST_CHUNK);

pub struct Table<T> {
    chunks: [AtomicPtr<Slot<T>>; INDEX_BITS as usize],
    free_list: Lock<FreeList>,
}

struct FreeList {
    /// The last handle of each slot that has been emptied.
    freed: Vec<u32>,
    /// The lowest index that has never been used, with the generation that slots start from.
    fresh: u32,
}

pub struct Slot<T> {
    /// The handle of the object in it, or 0.
    handle: AtomicU32,
    /// The reference count, for the kinds that use [`SharedHandle`](super::SharedHandle).
    pub owners: AtomicU32,
    object: UnsafeCell<MaybeUninit<T>>,
}

impl<T: Object> Table<T> {
    pub const fn new() -> Self {
        Self::starting_at(0)
    }

    /// A table whose first handles follow `generation`.
    pub const fn starting_at(generation: u32) -> Self {
        Self {
            chunks: [const { AtomicPtr::new(ptr::null_mut()) }; _],
            free_list: Lock::new(FreeList {
                freed: Vec::new(),
                fresh: generation << INDEX_BITS | 1 << FIRST_CHUNK,
            }),
        }
    }

    /// The slot that holds the object of `handle`, if that is alive.
    #[inline]
    pub fn find(&self, handle: usize) -> Option<&Slot<T>> {
        self.slot(handle as u32).filter(|slot| slot.handle.load(Relaxed) as usize == handle)
    }

    /// Stores `object` and returns its handle, unless the table is full.
    #[inline]
    pub fn insert(&self, object: T) -> Option<usize> {
        let freed = self.with_free_list(|free_list| free_list.freed.pop());
        self.fill(freed.or_else(|| self.grow())?, || object)
    }

    /// The fast path's [`insert`](Self::insert). It calls `start` only if a slot is free and no
    /// other thread can take it.
    #[inline(always)]
    pub fn refill<S>(
        &self,
        start: impl FnOnce() -> Option<S>,
        make: impl FnOnce(S) -> T,
    ) -> Option<usize> {
        if sync::THREADED.load(Relaxed)
            || self.with_free_list(|free_list| free_list.freed.is_empty())
        {
            return None;
        }
        let started = start()?;
        self.fill(self.with_free_list(|free_list| free_list.freed.pop())?, || make(started))
    }

    /// Stores `object` in the empty slot whose `last` handle is given.
    #[inline(always)]
    fn fill(&self, last: u32, object: impl FnOnce() -> T) -> Option<usize> {
        let generation = last >> INDEX_BITS;
        let generation = if generation == LAST_GENERATION { 1 } else { generation + 1 };
        let handle = generation << INDEX_BITS | last & INDEX_MASK;
        let slot = self.slot(handle)?;
        // SAFETY: the slot is empty, and no one else can reach it until its handle is published.
        unsafe { (*slot.object.get()).write(object()) };
        slot.owners.store(1, Relaxed);
        // `for_each` finds an object without the program's synchronisation.
        slot.handle.store(handle, if T::FREQUENT { Relaxed } else { Release });
        Some(handle as usize)
    }

    /// Takes the object of `handle` out, if that is alive.
    #[inline(always)]
    pub fn remove(&self, handle: usize) -> Option<T> {
        self.with_free_list(|free_list| {
            let slot = self.find(handle)?;
            slot.handle.store(0, Relaxed);
            free_list.freed.push(handle as u32);
            // SAFETY: the slot was full, and the lock keeps others from emptying or refilling it.
            Some(unsafe { (*slot.object.get()).assume_init_read() })
        })
    }

    /// Visits every object of a kind that is not [frequent](Object::FREQUENT). `visit` must not
    /// create or free one.
    pub fn for_each(&self, mut visit: impl FnMut(Handle<T>, &T)) {
        let free_list = self.free_list.lock();
        for slot in (0..free_list.fresh & INDEX_MASK).filter_map(|index| self.slot(index)) {
            let handle = slot.handle.load(Acquire);
            if handle != 0 {
                // SAFETY: the slot is full, and the lock keeps others from emptying it.
                visit(Handle::from_value(handle as usize), unsafe { &*slot.object() });
            }
        }
    }

    #[inline(always)]
    fn with_free_list<R>(&self, work: impl FnOnce(&mut FreeList) -> R) -> R {
        match T::FREQUENT {
            // SAFETY: such objects exist only while the rank runs, and no `work` calls back.
            true => unsafe { sync::lock_if_threaded(&self.free_list, work) },
            false => work(&mut self.free_list.lock()),
        }
    }

    #[inline]
    fn slot(&self, handle: u32) -> Option<&Slot<T>> {
        let index = handle & INDEX_MASK;
        let chunk = index.checked_ilog2()?;
        let first = self.chunks[chunk as usize].load(Relaxed);
        // SAFETY: a chunk that has been published has `2^chunk` slots, and is never freed.
        (!first.is_null()).then(|| unsafe { &*first.add((index - (1 << chunk)) as usize) })
    }

    /// Allocates a slot that has never been used, and returns a "last handle" for
    /// [`fill`](Self::fill).
    #[cold]
    fn grow(&self) -> Option<u32> {
        let mut free_list = self.free_list.lock();
        let handle = free_list.fresh;
        let index = handle & INDEX_MASK;
        if index == INDEX_MASK {
            return None;
        }
        if index.is_power_of_two() {
            let chunk = &self.chunks[index.ilog2() as usize];
            let mut slots = Vec::new();
            slots.try_reserve_exact(index as usize).ok()?;
            slots.resize_with(index as usize, || Slot::<T> {
                handle: AtomicU32::new(0),
                owners: AtomicU32::new(0),
                object: UnsafeCell::new(MaybeUninit::uninit()),
            });
            chunk.store(Box::leak(slots.into_boxed_slice()).as_mut_ptr(), Relaxed);
        }
        free_list.fresh += 1;
        Some(handle)
    }
}

impl<T> Slot<T> {
    /// The object, in a slot that [`Table::find`] returned.
    #[inline]
    pub fn object(&self) -> *mut T {
        self.object.get().cast()
    }
}
