//! The DSPs for Rust programs.
//!
//! ```
//! # use k2mpi_core::{Result, safe::*};
//! # use k2mpi_dsp::safe::*;
//! fn doubled(process: &Process, values: &[f32]) -> Result<Vec<f32>> {
//!     let mut shared = Dsps::of(process).allocate(values.len(), Memory::Ddr)?;
//!     shared.copy_from_slice(values);
//!     process.world().run(Kernel::named("scale").writes(&mut shared).with(&2.0_f32).into())?;
//!     Ok(shared.to_vec())
//! }
//! ```
//!
//! Kernels are C, and can do anything at all. Like the other ranks' programs, they are trusted.

use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut, Range};
use core::ptr::NonNull;

pub use k2mpi_btl::RdmaCounters as Traffic;
use k2mpi_core::safe::{Call, Element, Process};
use k2mpi_core::{Mpi, Result, ensure, error};
use k2mpi_k2h::dsp::LINE_BYTES;
pub use k2mpi_k2h::dsp::Memory;
use zerocopy::{Immutable, IntoBytes};

use crate::{Offload, Operand, Station};

/// A rank's DSPs. It claims nothing until it is used.
pub struct Dsps<'p, M> {
    mpi: Mpi,
    process: PhantomData<&'p Process<M>>,
}

impl<'p, M> Dsps<'p, M> {
    /// Those of this process.
    pub fn of(process: &'p Process<M>) -> Self {
        // SAFETY: this and its buffers can reach no thread that the borrow cannot.
        Self { mpi: unsafe { process.rank() }, process: PhantomData }
    }

    /// Whether it has any: it is on a K2H, real or virtual.
    pub fn exist(&self) -> bool {
        crate::is_installed(self.mpi)
    }

    /// How many of its node's cores are this rank's.
    pub fn cores(&self) -> Result<usize> {
        Station::cores(self.mpi)
    }

    /// `len` zeros, in memory that kernels and messages can both use.
    pub fn allocate<T: Element>(&self, len: usize, memory: Memory) -> Result<Shared<'p, T, M>> {
        let bytes = len.checked_mul(size_of::<T>());
        let bytes = bytes.ok_or_else(|| error!(NoMem, "there is no room for {len} elements"))?;
        ensure!(align_of::<T>() <= LINE_BYTES as usize, Type, "DSP memory is aligned to 128");
        let start = Station::allocate(self.mpi, bytes, memory)?.cast::<T>();
        // SAFETY: the block has room for them, and every bit pattern is a valid element.
        unsafe { start.write_bytes(0, len) };
        Ok(Shared { items: NonNull::slice_from_raw_parts(start, len), dsps: Self { ..*self } })
    }

    /// What the rank's hlink and srio have carried.
    pub fn traffic(&self) -> Traffic {
        Station::traffic(self.mpi)
    }
}

/// A slice in DSP memory.
pub struct Shared<'p, T, M> {
    items: NonNull<[T]>,
    dsps: Dsps<'p, M>,
}

impl<T, M> Deref for Shared<'_, T, M> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the block is ours, and mapped until the process, which is borrowed, finalises.
        unsafe { self.items.as_ref() }
    }
}

impl<T, M> DerefMut for Shared<'_, T, M> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { self.items.as_mut() }
    }
}

impl<T, M> Drop for Shared<'_, T, M> {
    fn drop(&mut self) {
        // If this fails, the block merely lasts as long as the rank.
        let _ = Station::free(self.dsps.mpi, self.items.as_ptr().cast());
    }
}

/// A kernel and what it works on. It becomes a [`Call`], for a communicator to run or start.
#[must_use]
pub struct Kernel<'a>(Offload, PhantomData<&'a ()>);

impl<'a> Kernel<'a> {
    /// The image's kernel of that name, on all the rank's cores.
    pub fn named(name: &str) -> Self {
        let (operands, arguments) = (Vec::new(), Vec::new());
        Self(Offload { kernel: name.into(), cores: None, operands, arguments }, PhantomData)
    }

    /// Runs it on only these, counted from the rank's first.
    pub fn on(mut self, cores: Range<usize>) -> Self {
        self.0.cores = Some(cores);
        self
    }

    /// Adds a buffer that it reads: all or part of a [`Shared`].
    pub fn reads<T: Element>(self, items: &'a [T]) -> Self {
        self.using(items, false)
    }

    /// Adds one that it may also write, and which shares no cache line with other data.
    pub fn writes<T: Element>(self, items: &'a mut [T]) -> Self {
        self.using(&raw mut *items, true)
    }

    /// Gives it a copy of `arguments`.
    pub fn with(mut self, arguments: &(impl IntoBytes + Immutable + ?Sized)) -> Self {
        self.0.arguments = arguments.as_bytes().into();
        self
    }

    fn using<T>(mut self, items: *const [T], is_written: bool) -> Self {
        let (start, bytes) = (items.cast(), items.len() * size_of::<T>());
        self.0.operands.push(Operand { start, bytes, is_written });
        self
    }
}

impl<'a> From<Kernel<'a>> for Call<'a> {
    fn from(Kernel(offload, _): Kernel<'a>) -> Self {
        // SAFETY: the operands are borrowed for `'a`, and exclusively if they are written.
        unsafe { Self::other(move |comm| Station::offload(comm, &offload)) }
    }
}
