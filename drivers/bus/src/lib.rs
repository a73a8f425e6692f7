//! The hardware abstraction under all the drivers.
//!
//! A driver touches hardware only through a [`Bus`], so the same driver runs over UIO mappings, on
//! bare metal and against the model.
//!
//! A register write can start DMA, so a bus alone does not let safe code write registers or touch
//! DMA memory. Writing a register takes a [`Block`], touching DMA memory takes a [`DmaMemory`], and
//! giving DMA an address takes a [`Trusted`] descriptor. Making any of the three is `unsafe`, so
//! the drivers themselves need no `unsafe`.

#![no_std]

extern crate alloc;

mod address;
mod heap;
mod memory;
pub mod mmio;
mod register;
mod trusted;
mod wait;

use core::ptr::NonNull;
use core::time::Duration;

pub use address::{BusAddress, PhysicalAddress};
pub use heap::{DmaHeap, DmaPool};
pub use memory::DmaMemory;
pub use register::{Block, Register, Value};
pub use trusted::Trusted;
pub use wait::{
    Delay, Timeout, block_on, pause, poll_until, step, wait_for, wait_until, wait_until_steady,
};

/// An access through a Hyperlink window was answered with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bus error at {0}")]
pub struct BusError(pub BusAddress);

/// One SoC, as its Cortex-A15 cores see it.
///
/// Register accesses keep their order among themselves. Only [`Bus::barrier`] and [`Bus::order`]
/// order them against accesses to memory.
///
/// # Safety
/// The arena's bytes must stay mapped in one place until the bus is dropped, even if it is moved.
/// The methods for windows must reach nothing else.
pub unsafe trait Bus {
    /// Reads a 32-bit register.
    fn read(&self, register: BusAddress) -> u32;

    /// Writes a 32-bit register.
    ///
    /// # Safety
    /// The caller is responsible for any DMA that this starts or redirects, as for
    /// [`Trusted::new`].
    unsafe fn write(&self, register: BusAddress, value: u32);

    /// Writes consecutive registers, from `first` upwards.
    ///
    /// # Safety
    /// As for [`Bus::write`].
    #[inline]
    unsafe fn write_run(&self, first: BusAddress, values: &[u32]) {
        for (index, &value) in (0..).zip(values) {
            // SAFETY: the caller's promise.
            unsafe { self.write(first + 4 * index, value) };
        }
    }

    /// Copies into a Hyperlink window. The write is posted: success does not mean that it arrived.
    fn write_window(&self, to: BusAddress, bytes: &[u8]) -> Result<(), BusError>;

    /// Copies out of a Hyperlink window.
    fn read_window(&self, from: BusAddress, bytes: &mut [u8]) -> Result<(), BusError>;

    /// The node's arena: the DMA memory that every rank maps, and that holds the rings.
    ///
    /// # Safety
    /// Parts of it are leased to others, who hold references into them. The caller must read, write
    /// and invalidate only its own part, and those that are shared by design.
    unsafe fn arena(&self) -> DmaMemory<'_>;

    /// Reads the word at `offset` in the arena, which only the node's own A15s write. This need not
    /// be ordered against other accesses.
    ///
    /// # Safety
    /// As for [`Bus::arena`].
    #[inline]
    unsafe fn load_relaxed(&self, offset: u32) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.arena() }.load_unmaintained(offset)
    }

    /// Completes earlier accesses to memory, windows and registers before any later one starts.
    /// One must come between the CPU's stores and the start of a master that reads them.
    fn barrier(&self);

    /// Orders earlier accesses before later ones, as every master sees them. For a master that
    /// snoops the caches, this takes the place of [`Bus::clean`] and [`Bus::invalidate`].
    fn order(&self);

    /// Writes back the 64-byte cache lines that hold `memory`, each of them whole, so that masters
    /// which do not snoop see what the CPU wrote.
    fn clean(&self, memory: DmaMemory<'_>);

    /// Discards the lines that hold `memory`, so that the CPU sees what those masters wrote. A dirty
    /// line may be written back first, and is if it holds other bytes too.
    fn invalidate(&self, memory: DmaMemory<'_>);

    /// Whether the CPU works on a private copy of the arena, which only [`Bus::clean`] and
    /// [`Bus::invalidate`] synchronise. Even the node's other processes then need those calls to
    /// see each other's stores.
    fn has_arena_copy(&self) -> bool {
        false
    }

    /// The start of `memory`, a part of the arena, in a mapping that is not cached, if there is one. A
    /// load from there needs no [`Bus::invalidate`].
    fn uncached_view(&self, _memory: DmaMemory<'_>) -> Option<NonNull<u8>> {
        None
    }

    /// The time since some fixed moment, for deadlines.
    fn now(&self) -> Duration;

    /// Waits for at least `time`.
    fn delay(&self, time: Duration);
}
