//! A kernel that a rank has asked for: checked, and then waiting or running.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_core::pml::{Engine, RequestId};
use k2mpi_core::{Comm, Completion, Error, Result, ensure};
use zerocopy::FromZeros;

use crate::DmaMemory;
use crate::layout::{self, ARGUMENT_BYTES, LAUNCH, MAX_BUFFERS, NAME_BYTES, Order, Span};
use crate::store::{self, Store, extent};

/// One of a kernel's buffers.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    /// Its first byte.
    pub start: *const u8,
    /// Its size.
    pub bytes: usize,
    /// Whether the kernel may change it.
    pub is_written: bool,
}

// SAFETY: these are only numbers; whoever starts the kernel answers for the memory.
unsafe impl Send for Operand {}

/// What to run.
#[derive(Clone, Debug)]
pub struct Offload {
    /// The kernel's name in the image.
    pub kernel: String,
    /// Which of the rank's cores, counted from its first. `None` is all.
    pub cores: Option<Range<usize>>,
    /// Its buffers.
    pub operands: Vec<Operand>,
    /// Bytes for it to read as it likes.
    pub arguments: Vec<u8>,
}

pub struct Launch {
    pub kernel: String,
    /// Places among the rank's cores.
    pub cores: Range<usize>,
    pub comm: Comm,
    pub has_begun: bool,
    /// The first thing that went wrong.
    failure: Option<Error>,
    order: layout::Launch,
    buffers: Vec<(DmaMemory, bool)>,
    request: RequestId,
}

impl Launch {
    /// Checks `offload` for a rank that has `owned` cores, and opens its request.
    pub fn new(
        offload: &Offload,
        owned: usize,
        comm: &Comm,
        (store, engine): (&Store, &mut Engine),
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

        let mut order = layout::Launch {
            cores: cores.len() as u32,
            rank: comm.rank() as u32,
            ranks: comm.size() as u32,
            buffer_count: operands.len() as u32,
            argument_bytes: arguments.len() as u32,
            ..layout::Launch::new_zeroed()
        };
        order.name[..kernel.len()].copy_from_slice(kernel.as_bytes());
        order.arguments[..arguments.len()].copy_from_slice(arguments);
        let mut buffers = Vec::new();
        for (index, &Operand { start, bytes, is_written }) in operands.iter().enumerate() {
            if bytes == 0 {
                continue;
            }
            let name = || format!("buffer {index} of the kernel {kernel}");
            let part = store.find(start, bytes).ok_or_else(|| store::unseen(name(), bytes))?;
            if is_written {
                part.ensure_own_lines(name())?;
            }
            let BusAddress(address) = part.memory.bus();
            order.buffers[index] =
                Span { address, bytes: bytes as u32, is_written: is_written.into() };
            buffers.push((part.memory, is_written));
        }
        Ok(Self {
            kernel: kernel.clone(),
            cores,
            comm: comm.clone(),
            has_begun: false,
            failure: None,
            order,
            buffers,
            request: engine.begin_work(),
        })
    }

    pub fn request(&self) -> RequestId {
        self.request
    }

    pub fn uses(&self, block: DmaMemory) -> bool {
        self.buffers.iter().any(|(buffer, _)| extent(block).contains(&extent(*buffer).start))
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// Hands the buffers to the cores.
    pub fn begin(&mut self, bus: &dyn Bus) {
        self.buffers.iter().for_each(|&(buffer, _)| bus.clean(buffer));
        self.has_begun = true;
    }

    /// What the core at `place` is told.
    pub fn order(&self, place: usize) -> Order {
        let launch = layout::Launch { core: (place - self.cores.start) as u32, ..self.order };
        Order { kind: LAUNCH, launch, ..Order::new_zeroed() }
    }

    /// Takes the buffers back, and completes the request.
    pub fn end(&mut self, bus: &dyn Bus, engine: &mut Engine) {
        let written = self.buffers.iter().filter(|(_, is_written)| *is_written);
        written.for_each(|&(buffer, _)| bus.invalidate(buffer));
        let error = self.failure.take();
        engine.end_work(self.request, error.map_or_else(Completion::default, Completion::from));
    }
}
