use core::ops::Deref;

/// A DMA descriptor whose addresses the caller has declared safe.
///
/// A driver asks for one wherever it tells a bus master where to read or write. So the drivers need
/// no `unsafe`, and safe code still cannot aim DMA.
///
/// ```compile_fail,E0133
/// k2mpi_bus::Trusted::new(k2mpi_bus::BusAddress(0x8000_0000));
/// ```
#[derive(Debug)]
pub struct Trusted<T>(T);

impl<T> Trusted<T> {
    /// Declares `descriptor` safe.
    ///
    /// # Safety
    /// Until the master has finished, which may be after the call that starts it has failed, the
    /// memory that `descriptor` lets it write must be set aside for it, and under no reference.
    #[inline(always)]
    pub const unsafe fn new(descriptor: T) -> Self {
        Self(descriptor)
    }
}

impl<T> Deref for Trusted<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}
