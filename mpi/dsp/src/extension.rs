//! The place for other work that uses DSP memory and completes requests: a rank's SRIO endpoints.
//!
//! The context knows it only as a trait object, so firmware that has none links none of its code.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::any::Any;
use core::ptr::NonNull;

use k2mpi_bus::BusAddress;
use k2mpi_core::pml::{Engine, RequestId};
use k2mpi_core::{Mpi, Result, Runtime};

use crate::context::{Core, ensure_no_kernel_uses};
use crate::heap::DspHeap;
use crate::launch::Launch;
use crate::{Chip, DmaMemory, DspContext, Memory};

/// Work that a [`DspContext`] polls with its own. A rank has at most one.
pub trait Extension: Any + Send {
    /// Does what can be done now, and says whether there was anything.
    fn poll(&mut self, services: &mut Services) -> bool;

    /// Whether it needs to be polled.
    fn has_work(&self) -> bool;

    /// Notes for the next poll that a request is to be cancelled, which may not be its own.
    fn cancel(&mut self, request: RequestId);

    /// Stops for good, so that nothing writes its memory afterwards, or else aborts the job.
    fn stop(&mut self, chip: &mut dyn Chip, runtime: &dyn Runtime);

    /// Its lines for the hang report, of which the rank is the subject.
    fn report(&self) -> Vec<String>;
}

/// What the context lends its [`Extension`].
pub struct Services<'a> {
    /// The rank's SoC.
    pub chip: &'a mut dyn Chip,
    /// The rank's PML.
    pub engine: &'a mut Engine,
    heap: &'a mut DspHeap,
    kernels: (&'a [Launch], &'a [Core]),
}

impl Services<'_> {
    /// Allocates a block of DSP memory. It is valid until it is freed, or the context is dropped.
    pub fn allocate(&mut self, bytes: usize, kind: Memory) -> Result<DmaMemory> {
        let memory = self.heap.take((self.chip, self.engine), bytes, kind)?;
        self.heap.add(memory);
        Ok(memory)
    }

    /// Frees such a block.
    pub fn free(&mut self, block: DmaMemory) {
        self.heap.free(self.engine, block);
    }

    /// The `bytes` at `start`, if they are all in DSP memory or in the BTLs' DMA memory. There must
    /// be at least one.
    pub fn dma_memory(&mut self, start: *mut u8, bytes: usize) -> Option<DmaMemory> {
        self.heap.find(start, bytes).map(|it| it.memory).or_else(|| {
            let (btl, first) = (self.engine.dma_btls().next()?, NonNull::new(start)?);
            let last = btl.bus_address(NonNull::new(start.wrapping_add(bytes - 1))?)?;
            let bus =
                btl.bus_address(first).filter(|it| last.wrapping_sub(*it) == bytes as u32 - 1)?;
            // SAFETY: the BTL has given their bus address.
            Some(unsafe { DmaMemory::new(first, BusAddress(bus), bytes as u32) })
        })
    }

    /// Fails if a kernel that has not ended names any of `memory`.
    pub fn ensure_no_kernel_uses(&self, memory: DmaMemory) -> Result<()> {
        ensure_no_kernel_uses(self.kernels, memory)
    }

    /// The rank's platform.
    pub fn runtime(&self) -> &'static dyn Runtime {
        self.engine.runtime()
    }
}

impl DspContext {
    /// Runs `work` on the rank's extension, which is created on first use.
    pub fn with_extension<E: Extension + Default, T>(
        mpi: Mpi,
        work: impl FnOnce(&mut E, &mut Services) -> Result<T>,
    ) -> Result<T> {
        mpi.with_engine(|engine| Self::with_extension_in(engine, work))
    }

    /// The same, for a caller that holds the engine.
    pub fn with_extension_in<E: Extension + Default, T>(
        engine: &mut Engine,
        work: impl FnOnce(&mut E, &mut Services) -> Result<T>,
    ) -> Result<T> {
        Self::with_context_in(engine, |this, engine| {
            this.extension.get_or_insert_with(|| (Box::new(E::default()), engine.runtime()));
            let (extension, mut services) = this.lend(engine).expect("it has been made");
            let extension = (extension as &mut dyn Any).downcast_mut();
            work(extension.expect("a rank has one kind of extension"), &mut services)
        })
    }

    pub(crate) fn lend<'a>(
        &'a mut self,
        engine: &'a mut Engine,
    ) -> Option<(&'a mut dyn Extension, Services<'a>)> {
        let Self { chip, heap, launches, cores, extension, .. } = self;
        let services = Services { chip: &mut **chip, engine, heap, kernels: (launches, cores) };
        Some((&mut *extension.as_mut()?.0, services))
    }
}
