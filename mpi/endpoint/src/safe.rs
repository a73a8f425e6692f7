//! An endpoint is trusted to keep to its contract, as the other ranks' programs are.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use k2mpi_core::safe::{Call, Element, Process};
use k2mpi_core::{Mpi, Result, ensure};
use k2mpi_dsp::Memory;
use k2mpi_k2h::dsp::LINE_BYTES;

pub use crate::Counts as RingCounts;
use crate::{Action, EndpointId, Endpoints, RingId, RingShape};

/// One of the topology's endpoints, such as an FPGA (`MPIX_Endpoint`).
///
/// Its writes, reads and doorbells are [`Call`]s, which any communicator can run or start. They are
/// sent in the order in which they start.
///
/// ```
/// # use k2mpi_core::{Result, safe::*};
/// # use k2mpi_dsp::safe::*;
/// # use k2mpi_endpoint::safe::*;
/// /// Sets the gain, and adds up the samples until they end.
/// fn total(process: &Process) -> Result<i64> {
///     let fpga = Endpoint::open(process, "fpga")?;
///     process.world().run(fpga.write(0x1000, &[3u32]))?;
///     let ring = fpga.ring::<i16>(0, 4, 8192, Memory::Ddr)?;
///     let mut total = 0;
///     while let Some(block) = ring.wait()? {
///         total += block.iter().map(|&sample| i64::from(sample)).sum::<i64>();
///     }
///     ring.close().map(|()| total)
/// }
/// ```
#[doc(alias = "MPIX_Endpoint")]
pub struct Endpoint<'p, M> {
    mpi: Mpi,
    id: EndpointId,
    process: PhantomData<&'p Process<M>>,
}

impl<'p, M> Endpoint<'p, M> {
    /// The endpoint that the topology calls `name` (`MPIX_Endpoint_open`).
    #[doc(alias = "MPIX_Endpoint_open")]
    pub fn open(process: &'p Process<M>, name: &str) -> Result<Self> {
        // SAFETY: it and its rings can reach no thread that the borrow of `process` cannot.
        let mpi = unsafe { process.rank() };
        Ok(Self { mpi, id: Endpoints::open(mpi, name)?, process: PhantomData })
    }

    /// Writes `data` at the endpoint's `address`, by NWRITE_R (`MPIX_Endpoint_write`). The call
    /// completes when the endpoint has answered.
    #[doc(alias = "MPIX_Endpoint_write")]
    pub fn write<'a, T: Element>(&self, address: u32, data: &'a [T]) -> Call<'a> {
        self.call(Action::Write { address, data: data.as_ptr().cast(), bytes: size_of_val(data) })
    }

    /// The same by SWRITE, which is not answered (`MPIX_Endpoint_swrite`). The address and the size
    /// must be multiples of 8.
    #[doc(alias = "MPIX_Endpoint_swrite")]
    pub fn streaming_write<'a, T: Element>(&self, address: u32, data: &'a [T]) -> Call<'a> {
        let (bytes, data) = (size_of_val(data), data.as_ptr().cast());
        self.call(Action::StreamingWrite { address, data, bytes })
    }

    /// Fills `room` from the endpoint's `address`, by NREAD (`MPIX_Endpoint_read`).
    #[doc(alias = "MPIX_Endpoint_read")]
    pub fn read<'a, T: Element>(&self, address: u32, room: &'a mut [T]) -> Call<'a> {
        let (bytes, room) = (size_of_val(room), room.as_mut_ptr().cast());
        self.call(Action::Read { address, room, bytes })
    }

    /// Sends a doorbell (`MPIX_Endpoint_doorbell`).
    #[doc(alias = "MPIX_Endpoint_doorbell")]
    pub fn doorbell(&self, info: u16) -> Call<'static> {
        self.call(Action::Doorbell { info })
    }

    fn call<'a>(&self, action: Action) -> Call<'a> {
        let id = self.id;
        // SAFETY: each caller borrows the action's bytes for `'a`, exclusively if they are written.
        unsafe { Call::other(move |comm| Endpoints::start(comm.mpi(), id, action)) }
    }

    /// Has the channel whose registers are at the endpoint's address `channel` fill a new ring of
    /// `buffers`, each of `len` elements and a multiple of 128 bytes (`MPIX_Ring_open`).
    #[doc(alias = "MPIX_Ring_open")]
    pub fn ring<T: Element>(
        &self,
        channel: u32,
        buffers: usize,
        len: usize,
        memory: Memory,
    ) -> Result<Ring<'p, T, M>> {
        ensure!(align_of::<T>() <= LINE_BYTES as usize, Type, "a ring is aligned to 128");
        let shape =
            RingShape { channel, buffers, bytes: len.saturating_mul(size_of::<T>()), memory };
        let id = Endpoints::open_ring(self.mpi, self.id, &shape)?;
        Ok(Ring { mpi: self.mpi, id, borrows: PhantomData })
    }
}

/// Buffers in DSP memory that an endpoint fills in turn (`MPIX_Ring`). Dropping it closes it.
#[doc(alias = "MPIX_Ring")]
pub struct Ring<'p, T, M> {
    mpi: Mpi,
    id: RingId,
    borrows: PhantomData<(&'p Process<M>, T)>,
}

impl<T: Element, M> Ring<'_, T, M> {
    /// Waits for the next block; `None` once the stream has ended.
    ///
    /// After an overrun, this fails once with `Class::Truncate`, and then gives the block that
    /// follows those that were dropped.
    pub fn wait(&self) -> Result<Option<Block<'_, T, M>>> {
        loop {
            if let Some(block) = self.take()? {
                return Ok(Some(block));
            }
            if Endpoints::next(self.mpi, self.id)?.1.wait().into_result()?.size == 0 {
                return Ok(None);
            }
        }
    }

    /// A call that completes when one more block has come, for [`Ring::take`] (`MPIX_Ring_next`).
    /// Its status has the block's size, which is 0 once the stream has ended. It then counts as
    /// cancelled, and so does whatever is queued behind it.
    #[doc(alias = "MPIX_Ring_next")]
    pub fn receive(&self) -> Call<'_> {
        let id = self.id;
        // SAFETY: the request uses only the ring.
        unsafe { Call::other(move |comm| Ok(Endpoints::next(comm.mpi(), id)?.1)) }
    }

    /// The oldest block that has been [received](Self::receive) and not yet taken.
    pub fn take(&self) -> Result<Option<Block<'_, T, M>>> {
        let block = |(start, bytes): (NonNull<u8>, usize)| {
            let items = NonNull::slice_from_raw_parts(start.cast(), bytes / size_of::<T>());
            Block { items, ring: self }
        };
        Ok(Endpoints::take(self.mpi, self.id)?.map(block))
    }

    /// How many blocks have been received, and how many lost (`MPIX_Ring_get_counts`).
    #[doc(alias = "MPIX_Ring_get_counts")]
    pub fn counts(&self) -> Result<RingCounts> {
        Endpoints::counts(self.mpi, self.id)
    }

    /// Stops the stream, and frees the buffers once the endpoint has confirmed that
    /// (`MPIX_Ring_close`). Otherwise they are kept, and finalising tries again.
    #[doc(alias = "MPIX_Ring_close")]
    pub fn close(self) -> Result<()> {
        let this = ManuallyDrop::new(self);
        Endpoints::close_ring(this.mpi, this.id)
    }
}

impl<T, M> Drop for Ring<'_, T, M> {
    fn drop(&mut self) {
        // If this fails, finalising tries again, and reports it.
        let _ = Endpoints::close_ring(self.mpi, self.id);
    }
}

/// A filled buffer of a [`Ring`]. It dereferences to `[T]`, which a kernel or a message can use in
/// place. Dropping it gives the buffer back to the endpoint (`MPIX_Ring_release`).
#[doc(alias = "MPIX_Ring_release")]
pub struct Block<'r, T, M> {
    items: NonNull<[T]>,
    ring: &'r Ring<'r, T, M>,
}

impl<T, M> Deref for Block<'_, T, M> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it is taken once, the endpoint has no credit for it, and any bits are elements.
        unsafe { self.items.as_ref() }
    }
}

impl<T, M> DerefMut for Block<'_, T, M> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { self.items.as_mut() }
    }
}

impl<T, M> Drop for Block<'_, T, M> {
    fn drop(&mut self) {
        // No kernel can be using it, so this fails only if the rank has failed.
        let _ = Endpoints::release(self.ring.mpi, self.ring.id, self.items.as_ptr().cast());
    }
}
