//! Kernels are written in C, and nothing checks their accesses. Like the other ranks' programs,
//! they are trusted.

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

use crate::{DspContext, Offload, Operand};

/// A rank's share of its node's DSP cores, and of the memory that they can see. Nothing is claimed
/// from the node until it is first used.
///
/// ```
/// # use k2mpi_core::{Result, safe::*};
/// # use k2mpi_dsp::safe::*;
/// fn usable_cores(process: &Process) -> Result<usize> {
///     let dsps = Dsps::of(process);
///     if dsps.exist() { dsps.cores() } else { Ok(0) }
/// }
/// ```
pub struct Dsps<'p, M> {
    mpi: Mpi,
    process: PhantomData<&'p Process<M>>,
}

impl<'p, M> Dsps<'p, M> {
    /// The DSPs of this process.
    pub fn of(process: &'p Process<M>) -> Self {
        // SAFETY: `Dsps` and its buffers can reach no thread that the borrow of `process` cannot.
        Self { mpi: unsafe { process.rank() }, process: PhantomData }
    }

    /// Whether this rank runs on a K2H, real or virtual, and so has DSPs
    /// (`MPIX_Query_dsp_support`).
    #[doc(alias = "MPIX_Query_dsp_support")]
    pub fn exist(&self) -> bool {
        crate::is_installed(self.mpi)
    }

    /// The number of DSP cores that this rank may use (`MPIX_Dsp_get_cores`). The ranks of a node
    /// get equal shares.
    #[doc(alias = "MPIX_Dsp_get_cores")]
    pub fn cores(&self) -> Result<usize> {
        DspContext::cores(self.mpi)
    }

    /// Allocates `len` zeroed elements in DDR or MSMC SRAM, where kernels can use them and the
    /// links can send them without a copy (`MPI_Alloc_mem` with the info key `k2mpi_dsp_memory`).
    pub fn allocate<T: Element>(&self, len: usize, memory: Memory) -> Result<Shared<'p, T, M>> {
        let bytes = len.checked_mul(size_of::<T>());
        let bytes = bytes.ok_or_else(|| error!(NoMem, "there is no room for {len} elements"))?;
        ensure!(align_of::<T>() <= LINE_BYTES as usize, Type, "DSP memory is aligned to 128");
        let start = DspContext::allocate(self.mpi, bytes, memory)?.cast::<T>();
        // SAFETY: the block has room for them, and every bit pattern is a valid element.
        unsafe { start.write_bytes(0, len) };
        Ok(Shared { items: NonNull::slice_from_raw_parts(start, len), dsps: Self { ..*self } })
    }

    /// The bytes that this rank has moved over hlink and srio, with and without a copy
    /// (`MPIX_Dsp_get_traffic`).
    pub fn traffic(&self) -> Traffic {
        DspContext::traffic(self.mpi)
    }
}

/// A slice in DSP memory, from [`Dsps::allocate`]. It dereferences to `[T]`, so it is also an
/// ordinary message buffer, and it is freed when dropped.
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
        let _ = DspContext::free(self.dsps.mpi, self.items.as_ptr().cast());
    }
}

/// A DSP kernel with its buffers and arguments (`MPIX_Dsp_offload`). Convert it into a [`Call`],
/// which a communicator can run or start. The kernel's own messages use that communicator.
///
/// ```
/// # use k2mpi_core::{Result, safe::*};
/// # use k2mpi_dsp::safe::*;
/// /// Overlaps a kernel on two cores with a barrier.
/// fn step(world: &Communicator, input: &[f32], output: &mut [f32]) -> Result<()> {
///     let kernel = Kernel::named("filter").on(0..2).reads(input).writes(output);
///     scope(|scope| {
///         let request = world.start(scope, kernel.into())?;
///         world.barrier()?;
///         request.wait().map(drop)
///     })
/// }
/// ```
#[doc(alias = "MPIX_Dsp_offload")]
#[must_use]
pub struct Kernel<'a>(Offload, PhantomData<&'a ()>);

impl<'a> Kernel<'a> {
    /// The kernel that the job's DSP image lists under `name`. By default it runs on all the rank's
    /// cores.
    pub fn named(name: &str) -> Self {
        let (operands, arguments) = (Vec::new(), Vec::new());
        Self(Offload { kernel: name.into(), cores: None, operands, arguments }, PhantomData)
    }

    /// Runs the kernel on only these cores, numbered from the rank's first.
    pub fn on(mut self, cores: Range<usize>) -> Self {
        self.0.cores = Some(cores);
        self
    }

    /// Appends a buffer that the kernel only reads: all or part of a [`Shared`].
    pub fn reads<T: Element>(self, items: &'a [T]) -> Self {
        self.using(items, false)
    }

    /// Appends a buffer that the kernel may read and write. It must start on a 128-byte cache line,
    /// and end on one or at the end of its [`Shared`].
    pub fn writes<T: Element>(self, items: &'a mut [T]) -> Self {
        self.using(&raw mut *items, true)
    }

    /// Passes the kernel a copy of `arguments`, which may have up to 192 bytes.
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
        unsafe { Self::other(move |comm| DspContext::offload(comm, &offload)) }
    }
}
