//! Allocating the arena from CMEM, without taking the memory of TI's runtimes if that can be
//! avoided.
//!
//! As TI ships it, block 0 is one pool of one buffer, which OpenCL and OpenMP take whole. Block 1
//! is MSMC SRAM. Older releases have a heap in a last block, which TI meant for MPI.

use std::io::ErrorKind::{InvalidInput, OutOfMemory};
use std::ops::Range;
use std::{fmt, io};

use k2mpi_bus::PhysicalAddress;
use k2mpi_k2h::plan::{ARENA_BYTES, SEGMENT_BYTES};
use serde::{Deserialize, Serialize};

use super::{Arena, ArenaLocation, Kind, pool};
use crate::cmem::{CMA, Cmem};
use crate::{Error, System};

/// A part of CMEM, with its block's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// A pool in the memory that the device tree reserves for k2mpi.
    OwnPool(i8),
    /// A heap in the memory that it reserves for k2mpi's pool.
    OwnHeap(i8),
    Heap(i8),
    Cma,
    Pool(i8),
}

/// Takes the arena from the best part that has room, in one block or in any.
pub fn take(system: &System, only: Option<i8>) -> Result<Arena, Error> {
    let mut refusals = Vec::new();
    for part in parts(system)?.into_iter().filter(|it| only.is_none_or(|only| it.block() == only)) {
        // Each attempt opens the device anew, so that unsuitable memory is freed at once.
        let cmem = Cmem::open(system)?;
        match part.take(&cmem).map(|buffer| ArenaLocation::new(Kind::Cmem(part), buffer)) {
            Ok(Ok(location)) => return Ok(Arena { location, allocations: vec![cmem] }),
            Ok(Err(unsuitable)) => refusals.push(format!("in {part}, {unsuitable}")),
            Err(cause) => refusals.push(part.explain(&cause)),
        }
    }
    if let (Some(block), true) = (only, refusals.is_empty()) {
        refusals.push(format!("it has no block {block} in DDR's first 2 GiB"));
    }
    Err(Error::CmemFull(refusals.join("; ")))
}

/// Takes as much as it can, up to `limit`, from the block that is reserved for the pool, or else from
/// the heap that has the arena. The CMA area is left to the kernel's drivers.
pub fn take_pool(
    system: &System,
    arena: Part,
    limit: u32,
) -> Option<(Part, Range<PhysicalAddress>, Cmem)> {
    let cmem = Cmem::open(system).ok()?;
    let blocks = cmem.blocks().ok()?;
    let own = blocks.iter().position(|memory| system.tree().is_reserved_as(pool::NAME, memory));
    let (part, in_use) = match (own, arena) {
        (Some(block), _) => (Part::OwnHeap(block as i8), 0),
        (None, Part::Heap(_)) => (arena, ARENA_BYTES),
        (None, _) => return None,
    };
    let Range { start, end } = blocks.get(part.block() as usize)?;
    let most = (end.0 - start.0).saturating_sub(in_use.into()).min(limit.into()) as u32;
    let take = |cmem: &Cmem, bytes| cmem.take_from_heap(part.block(), bytes, pool::UNIT_BYTES).ok();
    // CMEM does not say how much is free. Each trial's file frees its buffer as it closes.
    let fits = |&bytes: &u32| Cmem::open(system).is_ok_and(|trial| take(&trial, bytes).is_some());
    let sizes = Vec::from_iter((1..=most / pool::UNIT_BYTES).map(|it| it * pool::UNIT_BYTES));
    let bytes = *sizes
        .last()
        .filter(|&it| fits(it))
        .or_else(|| sizes[..sizes.partition_point(fits)].last())?;
    let start = take(&cmem, bytes)?;
    Some((part, start..start + bytes.into(), cmem))
}

/// Every part in DDR that might hold the arena, best first.
fn parts(system: &System) -> Result<Vec<Part>, Error> {
    let blocks =
        (0..).zip(Cmem::open(system)?.blocks()?).filter(|(_, it)| it.start.in_ddr().is_some());
    let mut blocks: Vec<_> = blocks.collect();
    blocks.retain(|(_, memory)| !system.tree().is_reserved_as(pool::NAME, memory));
    blocks.reverse();
    let numbers = || blocks.iter().map(|&(number, _)| number);
    let own = blocks.iter().filter(|(_, memory)| system.tree().is_reserved_as("k2mpi", memory));
    let own: Vec<_> = own.map(|&(number, _)| number).collect();
    let pools = numbers().filter(|number| !own.contains(number)).map(Part::Pool);
    let heaps = numbers().map(Part::Heap).chain([Part::Cma]);
    Ok(own.iter().copied().map(Part::OwnPool).chain(heaps).chain(pools).collect())
}

impl Part {
    fn block(self) -> i8 {
        match self {
            Self::OwnPool(block) | Self::OwnHeap(block) | Self::Heap(block) | Self::Pool(block) => {
                block
            }
            Self::Cma => CMA,
        }
    }

    fn take(self, cmem: &Cmem) -> io::Result<Range<PhysicalAddress>> {
        let size = match self {
            Self::OwnPool(block) | Self::Pool(block) => {
                return cmem.take_from_pool(block, ARENA_BYTES);
            }
            Self::OwnHeap(_) | Self::Heap(_) => ARENA_BYTES,
            // CMA does not align as it is asked to.
            Self::Cma => ARENA_BYTES + SEGMENT_BYTES,
        };
        let start = cmem.take_from_heap(self.block(), size, SEGMENT_BYTES)?;
        Ok(start..start + size.into())
    }

    fn explain(self, cause: &io::Error) -> String {
        let block = self.block();
        match (self, cause.kind()) {
            (Self::Heap(_), InvalidInput) => format!("block {block} has no heap"),
            (Self::Pool(0), OutOfMemory) => {
                "block 0 has no free buffer so large, as when OpenCL or OpenMP is running".into()
            }
            (Self::Heap(_) | Self::Cma, OutOfMemory) => format!("{self} has no room"),
            (_, OutOfMemory) => format!("block {block} has no free buffer so large"),
            _ => format!("{self}: {cause}"),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OwnPool(block) | Self::OwnHeap(block) => write!(f, "k2mpi's own block {block}"),
            Self::Heap(block) => write!(f, "the heap of block {block}"),
            Self::Cma => write!(f, "the CMA area"),
            Self::Pool(block) => write!(f, "a pool of block {block}"),
        }
    }
}
