//! Where a [`DmaHeap`](super::DmaHeap) gets more memory.

use alloc::string::String;
use core::ptr::NonNull;

use crate::{BusAddress, DmaMemory};

/// A rank's access to its node's *pool*: the DMA memory beyond the arena, which the node's ranks
/// share by need.
///
/// # Safety
/// What is taken must be the taker's alone, and stay mapped until it is given back, even if this
/// value is dropped. The node's [`Bus`](crate::Bus) must maintain it, and each master must snoop it
/// if it snoops the arena.
pub unsafe trait DmaPool: Send {
    /// Takes at least `len` contiguous bytes, aligned to 128. Taking again what was just given
    /// back is cheap, and so is failing again.
    fn take(&mut self, len: u32) -> Option<DmaMemory<'static>>;

    /// Gives back all of something that was taken. Nothing may write to it any more.
    fn give_back(&mut self, memory: DmaMemory<'_>);

    /// What this process has taken, perhaps through an earlier value, that holds `byte`.
    fn taken_around(&self, _byte: NonNull<u8>) -> Option<DmaMemory<'static>> {
        None
    }

    /// Maps `len` bytes that another rank of the node has taken.
    fn map_foreign(&mut self, _start: BusAddress, _len: u32) -> Option<NonNull<u8>> {
        None
    }

    /// Undoes [`DmaPool::map_foreign`], if `start` came from that.
    fn unmap_foreign(&mut self, _start: NonNull<u8>) {}

    /// Why `len` bytes cannot be taken, for the user: what is free, who has the rest, and what to
    /// set.
    fn explain_shortage(&self, len: usize) -> String;
}
