//! `MPI_Alloc_mem` and `MPI_Free_mem`.
//!
//! A block comes from a BTL's DMA memory while there is some, so that messages need no copy, and
//! otherwise from the heap. An info key asks for memory that the DSPs share.

use alloc::alloc::{Layout, alloc, dealloc};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ffi::c_void;
use core::ptr::NonNull;

use k2mpi_core::osc::{Flavor, Part};
use k2mpi_core::{Mpi, Result, ensure, error};

use crate::handle::Object;
use crate::info::Hints;
use crate::sync::Lock;
use crate::window::Window;
use crate::world;

/// The alignment of the BTLs' DMA memory. It also keeps two blocks from sharing a cache line.
pub const ALIGNMENT: usize = 128;

/// Where a block came from, and so how to free it.
#[derive(Clone, Copy)]
enum Allocator {
    #[cfg(feature = "dsp")]
    Dsp,
    /// With the address and the size that the BTL gave, which hold the block and its alignment.
    Btl(usize, usize),
    Heap(Layout),
}

/// The live blocks, by address.
static BLOCKS: Lock<BTreeMap<usize, Allocator>> = Lock::new(BTreeMap::new());

pub fn allocate(size: isize, hints: Hints) -> Result<*mut c_void> {
    ensure!(size >= 0, Arg, "size is {size}, but must not be negative");
    let alignment = hints.get("mpi_minimum_memory_alignment").map_or(Ok(1), alignment)?;
    let layout = Layout::from_size_align(size.max(1) as usize, alignment.max(ALIGNMENT)).ok();
    let ordinary = || layout.and_then(|layout| from_btl(layout).or_else(|| from_heap(layout)));
    #[cfg(feature = "dsp")]
    let found =
        crate::dsp::allocate(size as usize, alignment, &hints)?.map(|it| (it, Allocator::Dsp));
    #[cfg(not(feature = "dsp"))]
    let found = None;
    let (block, allocator) = found
        .or_else(ordinary)
        .ok_or_else(|| error!(NoMem, "there is no room for {size} bytes"))?;
    BLOCKS.lock().insert(block.addr().get(), allocator);
    Ok(block.as_ptr().cast())
}

fn from_btl(layout: Layout) -> Option<(NonNull<u8>, Allocator)> {
    let (mpi, len) = (world::mpi().ok()?, layout.size() + (layout.align() - ALIGNMENT));
    let start = mpi.with_engine(|engine| engine.allocate_or_warn(len, "MPI_Alloc_mem"))?;
    let block = start.map_addr(|it| it.saturating_add(it.get().wrapping_neg() % layout.align()));
    Some((block, Allocator::Btl(start.addr().get(), len)))
}

fn from_heap(layout: Layout) -> Option<(NonNull<u8>, Allocator)> {
    // SAFETY: the size is not zero.
    Some((NonNull::new(unsafe { alloc(layout) })?, Allocator::Heap(layout)))
}

fn alignment(text: &[u8]) -> Result<usize> {
    let number = str::from_utf8(text).ok().and_then(|text| text.trim().parse().ok());
    number.filter(|number: &usize| number.is_power_of_two()).ok_or_else(|| {
        let text = text.escape_ascii();
        error!(InfoValue, "mpi_minimum_memory_alignment is \"{text}\", but must be a power of two")
    })
}

/// Fails if the program holds DSP memory of a rank that has ended. A new rank would give it out again.
pub fn ensure_no_dsp_blocks() -> Result<()> {
    ensure!(
        BLOCKS.lock().values().all(|it| matches!(it, Allocator::Btl(..) | Allocator::Heap(_))),
        Other,
        "to open a session after MPI_Finalize, first free the DSPs' memory from MPI_Alloc_mem"
    );
    Ok(())
}

/// Tells a new rank which DMA memory the program still has from the last, in blocks and in windows.
pub fn carry_over(mpi: Mpi) {
    let in_btl = |allocator: &Allocator| match *allocator {
        Allocator::Btl(start, len) => Some((start as *mut u8, len)),
        _ => None,
    };
    let mut live: Vec<_> = BLOCKS.lock().values().filter_map(in_btl).collect();
    Window::table().for_each(|_, window| {
        if let (Flavor::Allocated, Part { base: Some(start), size, .. }) =
            (window.flavor(), window.own_part())
        {
            live.push((start, size as usize));
        }
    });
    // A BTL declines memory that is not its own, such as that of a window within one node.
    for (start, len) in
        live.into_iter().filter_map(|(start, len)| Some((NonNull::new(start)?, len)))
    {
        mpi.with_engine(|engine| engine.dma_btls().any(|btl| btl.allocate_at(start, len)));
    }
}

pub fn free(base: *mut c_void) -> Result<()> {
    let Some(block) = NonNull::new(base.cast()) else { return Ok(()) };
    let foreign =
        || error!(Base, "base is {base:p}, which has been freed or is not from MPI_Alloc_mem");
    let allocator = BLOCKS.lock().remove(&base.addr()).ok_or_else(foreign)?;
    match (allocator, world::mpi()) {
        // SAFETY: the block was allocated with this layout, and has not been freed.
        (Allocator::Heap(layout), _) => unsafe { dealloc(block.as_ptr(), layout) },
        (Allocator::Btl(start, _), Ok(mpi)) => {
            NonNull::new(start as *mut u8)
                .map(|start| mpi.with_engine(|engine| engine.free(start)));
        }
        #[cfg(feature = "dsp")]
        (Allocator::Dsp, Ok(mpi)) => k2mpi_dsp::DspContext::free(mpi, block.as_ptr())
            .inspect_err(|_| _ = BLOCKS.lock().insert(base.addr(), allocator))?,
        // The rank has finalised, and its DMA memory stays mapped until the process exits.
        (_, Err(_)) => {}
    }
    Ok(())
}
