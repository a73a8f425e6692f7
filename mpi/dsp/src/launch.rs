//! One kernel on all its cores: checks the arguments, maintains the caches for the buffers, and
//! completes the request.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_core::pml::{Engine, RequestId};
use k2mpi_core::{Comm, Completion, Error, Result, ensure};
use zerocopy::FromZeros;

use crate::DmaMemory;
use crate::dependencies::Dependencies;
use crate::heap::{self, DspHeap, extent, overlaps};
use crate::layout::{self, ARGUMENT_BYTES, Command, LAUNCH, MAX_BUFFERS, NAME_BYTES, Span};

/// One of a kernel's buffers.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    /// The first byte.
    pub start: *const u8,
    /// The size in bytes.
    pub bytes: usize,
    /// Whether the kernel may change it.
    pub is_written: bool,
}

// SAFETY: the pointer is never dereferenced; whoever starts the kernel vouches for the memory.
unsafe impl Send for Operand {}

/// A kernel to run, and its arguments.
#[derive(Clone, Debug)]
pub struct Offload {
    /// The kernel's name in the image.
    pub kernel: String,
    /// Which of the rank's cores, counted from its first. `None` is all.
    pub cores: Option<Range<usize>>,
    /// The kernel's buffers, each within one block of DSP memory.
    pub operands: Vec<Operand>,
    /// Scalar arguments, of which the kernel gets a copy.
    pub arguments: Vec<u8>,
}

/// A checked [`Offload`], which is queued or running.
pub struct Launch {
    pub kernel: String,
    /// Indices into the rank's cores.
    pub cores: Range<usize>,
    pub comm: Comm,
    pub dependencies: Dependencies,
    pub has_begun: bool,
    /// How often its first core had been started, when the launch was posted to its cores.
    pub posted_in: Option<u32>,
    /// The first error, with which the request will complete.
    failure: Option<Error>,
    command: layout::Launch,
    /// Each buffer, and whether the kernel writes it.
    buffers: Vec<(DmaMemory, bool)>,
    pub request: RequestId,
}

impl Launch {
    /// Checks `offload` for a rank that has `owned` cores, and opens its request.
    pub fn new(
        offload: &Offload,
        owned: usize,
        comm: &Comm,
        (heap, engine): (&DspHeap, &mut Engine),
    ) -> Result<Self> {
        let Offload { kernel, operands, arguments, .. } = offload;
        let cores = offload.cores.clone().unwrap_or(0..owned);
        let fits = |what: &str, count: usize, most: usize| {
            ensure!(
                count <= most,
                Arg,
                "the kernel {kernel} has {count} {what}; the most is {most}"
            );
            Ok(())
        };
        fits("bytes in its name", kernel.len(), NAME_BYTES - 1)?;
        fits("bytes of arguments", arguments.len(), ARGUMENT_BYTES)?;
        fits("buffers", operands.len(), MAX_BUFFERS)?;
        ensure!(!kernel.contains('\0'), Arg, "a kernel's name cannot hold a NUL");
        ensure!(
            !cores.is_empty() && cores.end <= owned,
            Arg,
            "the kernel {kernel} is to run on {} DSP cores from number {}, but this rank has {owned}",
            cores.len(),
            cores.start
        );

        let mut command = layout::Launch {
            cores: cores.len() as u32,
            rank: comm.rank() as u32,
            ranks: comm.size() as u32,
            buffer_count: operands.len() as u32,
            argument_bytes: arguments.len() as u32,
            ..layout::Launch::new_zeroed()
        };
        command.name[..kernel.len()].copy_from_slice(kernel.as_bytes());
        command.arguments[..arguments.len()].copy_from_slice(arguments);
        let mut buffers = Vec::new();
        for (index, &Operand { start, bytes, is_written }) in operands.iter().enumerate() {
            if bytes == 0 {
                continue;
            }
            let name = || format!("buffer {index} of the kernel {kernel}");
            let slice = heap.find(start, bytes).ok_or_else(|| heap::not_visible(name(), bytes))?;
            if is_written {
                slice.ensure_own_lines(name())?;
            }
            let BusAddress(address) = slice.memory.bus();
            command.buffers[index] =
                Span { address, bytes: bytes as u32, is_written: is_written.into() };
            buffers.push((slice.memory, is_written));
        }
        Ok(Self {
            kernel: kernel.clone(),
            cores,
            comm: comm.clone(),
            dependencies: Dependencies::default(),
            has_begun: false,
            posted_in: None,
            failure: None,
            command,
            buffers,
            request: engine.begin_device_work(),
        })
    }

    /// Whether one of the kernel's buffers overlaps `block`.
    pub fn uses(&self, block: DmaMemory) -> bool {
        self.buffers.iter().any(|&(buffer, _)| overlaps(buffer, block))
    }

    /// What errors call the kernel's run on one core.
    pub fn name_on(&self, core: u8) -> String {
        format!("the kernel {} on DSP {core}", self.kernel)
    }

    /// Ends the job because a core could not be stopped, and so may go on writing anywhere.
    pub fn abort(&self, cause: &Error) -> ! {
        self.comm.mpi().runtime().abort(1, &format!("{cause}"))
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// Cleans the buffers, so that the cores see what the rank wrote. It leaves out what the `earlier`
    /// kernels may be writing, which was cleaned for them.
    pub fn clean(&self, bus: &dyn Bus, earlier: &[&Self]) {
        let written =
            earlier.iter().flat_map(|it| &it.buffers).filter(|it| it.1).map(|it| extent(it.0));
        for &(buffer, _) in &self.buffers {
            let Range { start: mut at, end } = extent(buffer);
            while at < end {
                if let Some(skipped) = written.clone().find(|it| it.contains(&at)) {
                    at = skipped.end;
                    continue;
                }
                let next =
                    written.clone().map(|it| it.start).filter(|&it| it > at).fold(end, u64::min);
                bus.clean(
                    buffer.at(BusAddress(at as u32), (next - at) as u32).expect("it is a part"),
                );
                at = next;
            }
        }
    }

    /// Its number, once it has been [introduced](Self::introduce).
    pub fn serial(&self) -> u32 {
        self.command.serial
    }

    /// Gives the cores what their barriers need: a number for the launch, that of any launch which it
    /// `follows` in their rings, and each other's channels.
    pub fn introduce(
        &mut self,
        (serial, follows): (u32, u32),
        channels: impl Iterator<Item = BusAddress>,
    ) {
        (self.command.serial, self.command.follows) = (serial, follows);
        self.command.channels.iter_mut().zip(channels).for_each(|(slot, it)| *slot = it.0);
    }

    /// The command for the rank's core number `index`.
    pub fn command(&self, index: usize) -> Command {
        let launch = layout::Launch { core: (index - self.cores.start) as u32, ..self.command };
        Command { kind: LAUNCH, launch, ..Command::new_zeroed() }
    }

    /// Invalidates the buffers that the kernel wrote, and completes the request.
    pub fn end(&mut self, bus: &dyn Bus, engine: &mut Engine) {
        let written = self.buffers.iter().filter(|(_, is_written)| *is_written);
        written.for_each(|&(buffer, _)| bus.invalidate(buffer));
        let error = self.failure.take();
        engine.end_device_work(
            self.request,
            error.map_or_else(Completion::default, Completion::from),
        );
    }
}
