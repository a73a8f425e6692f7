//! Kernels are written in C, and nothing checks their accesses. Like the other ranks' programs,
//! they are trusted.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut, Range};
use core::ptr::NonNull;

pub use k2mpi_btl::RdmaCounters as Traffic;
use k2mpi_core::safe::{self, Call, Destination, Element, Process, Source, Tag};
use k2mpi_core::{Buffer, Comm, Mpi, Request, Result, ensure, error};
use k2mpi_k2h::dsp::LINE_BYTES;
pub use k2mpi_k2h::dsp::Memory;
use zerocopy::{Immutable, IntoBytes};

use crate::{Action, DspContext, Offload, Operand};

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
///
/// /// Receives a row, runs two kernels on it and passes it on, with no further call by the rank.
/// fn stage<'a>(row: &'a mut [f32], rank: usize) -> Call<'a> {
///     let all = 0..row.len();
///     (Kernel::named("window").writes(row).after_receiving(0, all.clone(), rank - 1, 0))
///         .then("transform")
///         .then_sending(0, all, rank + 1, 0)
///         .into()
/// }
/// ```
#[doc(alias = "MPIX_Dsp_offload")]
#[must_use]
pub struct Kernel<'a>(Steps, PhantomData<&'a ()>);

/// What a [`Kernel`] starts: the receives, then each kernel in turn, then the sends.
#[derive(Default)]
struct Steps {
    /// The first start takes these.
    after: Cell<Vec<Request>>,
    receives: Vec<Message>,
    /// Each name, with its arguments.
    kernels: Vec<(String, Vec<u8>)>,
    sends: Vec<Message>,
    cores: Option<Range<usize>>,
    /// Each buffer, with the size of its elements.
    operands: Vec<(Operand, usize)>,
}

/// Some elements of one of a kernel's buffers, with a rank and a tag.
struct Message {
    buffer: usize,
    items: Range<usize>,
    peer: (i32, i32),
}

impl<'a> Kernel<'a> {
    /// The kernel that the job's DSP image lists under `name`. By default it runs on all the rank's
    /// cores.
    pub fn named(name: &str) -> Self {
        Self(Steps::default(), PhantomData).then(name)
    }

    /// Queues another kernel behind it, on the same cores and buffers. It does not run if the one
    /// before it fails.
    pub fn then(mut self, name: &str) -> Self {
        self.0.kernels.push((name.into(), Vec::new()));
        self
    }

    /// Starts nothing until `request` has completed, and fails if that does
    /// (`MPIX_Dsp_offload_after`).
    #[doc(alias = "MPIX_Dsp_offload_after")]
    pub fn after<D>(mut self, request: &safe::Request<'_, D>) -> Self {
        self.0.after.get_mut().push(request.follower());
        self
    }

    /// First receives a message, as bytes, into these `items` of a buffer that the kernel writes.
    /// Buffers are numbered from 0. No two such messages may overlap.
    #[doc(alias = "MPIX_Dsp_irecv_after")]
    pub fn after_receiving(
        mut self,
        buffer: usize,
        items: Range<usize>,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Self {
        let peer = (from.into().into(), tag.into().into());
        self.0.receives.push(Message { buffer, items, peer });
        self
    }

    /// Sends these `items` of a buffer, as bytes, once the last kernel has ended. The call completes
    /// when the send does.
    #[doc(alias = "MPIX_Dsp_isend_after")]
    pub fn then_sending(
        mut self,
        buffer: usize,
        items: Range<usize>,
        to: impl Into<Destination>,
        tag: i32,
    ) -> Self {
        self.0.sends.push(Message { buffer, items, peer: (to.into().into(), tag) });
        self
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

    /// Passes the kernel that was named last a copy of `arguments`, which may have up to 192 bytes.
    pub fn with(mut self, arguments: &(impl IntoBytes + Immutable + ?Sized)) -> Self {
        self.0.kernels.last_mut().expect("one was named").1 = arguments.as_bytes().into();
        self
    }

    fn using<T>(mut self, items: *const [T], is_written: bool) -> Self {
        let (start, bytes) = (items.cast(), items.len() * size_of::<T>());
        self.0.operands.push((Operand { start, bytes, is_written }, size_of::<T>()));
        self
    }
}

impl<'a> From<Kernel<'a>> for Call<'a> {
    fn from(Kernel(steps, _): Kernel<'a>) -> Self {
        // SAFETY: the operands are borrowed for `'a`, and the request ends after every step.
        unsafe { Self::other(move |comm| steps.start(comm)) }
    }
}

impl Steps {
    fn start(&self, comm: &Comm) -> Result<Request> {
        let mut started = Vec::new();
        if let Err(error) = self.start_each(comm, &mut started) {
            // The buffers are the caller's again once this returns.
            started.iter().for_each(|it| _ = it.cancel());
            started.into_iter().for_each(|it| _ = it.wait());
            return Err(error);
        }
        match <[_; 1]>::try_from(started) {
            Ok([only]) => Ok(only),
            Err(all) => DspContext::queue(comm, Action::Join, all),
        }
    }

    fn start_each(&self, comm: &Comm, started: &mut Vec<Request>) -> Result<()> {
        let follow = |requests: &[Request]| Vec::from_iter(requests.iter().map(Request::follower));
        let (rooms, data) =
            (self.buffers(&self.receives, true)?, self.buffers(&self.sends, false)?);
        let offloads = self.kernels.iter().cloned().map(|(kernel, arguments)| {
            let operands = self.operands.iter().map(|it| it.0).collect();
            Offload { kernel, cores: self.cores.clone(), operands, arguments }
        });
        // Check every step first, since a receive takes its message for good.
        rooms.iter().try_for_each(|&(_, from)| comm.check_receive(from))?;
        offloads.clone().try_for_each(|offload| DspContext::check(comm, &offload))?;
        data.iter().try_for_each(|&(_, to)| comm.check_send(to))?;
        let mut before = self.after.take();
        for (room, from) in rooms {
            started.push(DspContext::queue(comm, Action::Receive(room, from), follow(&before))?);
        }
        before.extend(follow(started));
        for offload in offloads {
            // SAFETY: the written operands are borrowed exclusively, and the steps take turns.
            let request = unsafe { DspContext::offload(comm, &offload, before) }?;
            before = vec![request.follower()];
            started.push(request);
        }
        for (data, to) in data {
            started.push(DspContext::queue(comm, Action::Send(data, to), follow(&before))?);
        }
        Ok(())
    }

    /// Checks `messages`, and returns the bytes and the peer of each.
    fn buffers(
        &self,
        messages: &[Message],
        are_received: bool,
    ) -> Result<Vec<(Buffer, (i32, i32))>> {
        let check = |(index, Message { buffer, items, peer }): (usize, &Message)| {
            let absent = || error!(Arg, "a message names buffer {buffer}, which the kernel lacks");
            let &(Operand { start, bytes, is_written }, size) =
                self.operands.get(*buffer).ok_or_else(absent)?;
            ensure!(
                items.start <= items.end && items.end.saturating_mul(size) <= bytes,
                Arg,
                "a message names the elements {items:?}, which buffer {buffer} does not have"
            );
            let overlaps = |it: &Message| {
                it.buffer == *buffer && it.items.start < items.end && items.start < it.items.end
            };
            ensure!(
                !are_received || is_written && !messages[..index].iter().any(overlaps),
                Buffer,
                "the elements {items:?} of buffer {buffer} are read-only, or are received twice"
            );
            let start = start.wrapping_add(items.start * size).cast_mut();
            // SAFETY: the bytes are borrowed, and exclusively if they are received.
            Ok((unsafe { Buffer::bytes(start, items.len() * size) }, *peer))
        };
        messages.iter().enumerate().map(check).collect()
    }
}
