//! `MPI_Alloc_mem` and `MPI_Free_mem`: memory that a DMA engine can reach, while there is some,
//! or on request memory that the DSPs share.

use alloc::alloc::{Layout, alloc, dealloc};
use alloc::collections::BTreeMap;
use core::ffi::c_void;
use core::ptr::NonNull;

use k2mpi_core::{Result, ensure, error};
use k2mpi_dsp::Station;

use crate::info::Hints;
use crate::sync::Lock;
use crate::{dsp, world};

/// That of the transports' memory, and enough that no two blocks share a cache line.
const ALIGNMENT: usize = 128;

#[derive(Clone, Copy)]
enum Source {
    Dsp,
    Transport,
    Heap(Layout),
}

static BLOCKS: Lock<BTreeMap<usize, Source>> = Lock::new(BTreeMap::new());

pub fn allocate(size: isize, hints: Hints) -> Result<*mut c_void> {
    ensure!(size >= 0, Arg, "size is {size}, but must not be negative");
    let alignment = hints.get("mpi_minimum_memory_alignment").map_or(Ok(1), alignment)?;
    let layout = Layout::from_size_align(size.max(1) as usize, alignment.max(ALIGNMENT)).ok();
    let found = match dsp::memory(&hints)? {
        Some(memory) => {
            ensure!(alignment <= ALIGNMENT, InfoValue, "DSP memory is aligned only to {ALIGNMENT}");
            Some((Station::allocate(world::mpi()?, size as usize, memory)?, Source::Dsp))
        }
        None => layout.and_then(|layout| from_transport(layout).or_else(|| from_heap(layout))),
    };
    let (block, source) =
        found.ok_or_else(|| error!(NoMem, "there is no room for {size} bytes"))?;
    BLOCKS.lock().insert(block.addr().get(), source);
    Ok(block.as_ptr().cast())
}

fn from_transport(layout: Layout) -> Option<(NonNull<u8>, Source)> {
    let mpi = world::mpi().ok().filter(|_| layout.align() == ALIGNMENT)?;
    Some((mpi.with_engine(|engine| engine.allocate(layout.size()))?, Source::Transport))
}

fn from_heap(layout: Layout) -> Option<(NonNull<u8>, Source)> {
    // SAFETY: the size is not zero.
    Some((NonNull::new(unsafe { alloc(layout) })?, Source::Heap(layout)))
}

fn alignment(text: &[u8]) -> Result<usize> {
    let number = str::from_utf8(text).ok().and_then(|text| text.trim().parse().ok());
    number.filter(|number: &usize| number.is_power_of_two()).ok_or_else(|| {
        let text = text.escape_ascii();
        error!(InfoValue, "mpi_minimum_memory_alignment is \"{text}\", but must be a power of two")
    })
}

pub fn free(base: *mut c_void) -> Result<()> {
    let Some(block) = NonNull::new(base.cast()) else { return Ok(()) };
    let foreign =
        || error!(Base, "base is {base:p}, which has been freed or is not from MPI_Alloc_mem");
    let source = BLOCKS.lock().remove(&base.addr()).ok_or_else(foreign)?;
    match (source, world::mpi()) {
        // SAFETY: the block was allocated with this layout, and has not been freed.
        (Source::Heap(layout), _) => unsafe { dealloc(block.as_ptr(), layout) },
        (Source::Transport, Ok(mpi)) => _ = mpi.with_engine(|engine| engine.free(block)),
        (Source::Dsp, Ok(mpi)) => Station::free(mpi, block.as_ptr())
            .inspect_err(|_| _ = BLOCKS.lock().insert(base.addr(), source))?,
        // It went with the rank.
        (Source::Transport | Source::Dsp, Err(_)) => {}
    }
    Ok(())
}
