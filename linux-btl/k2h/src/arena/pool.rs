//! The pool: the node's DMA memory beyond the arena, from the same kind of source.
//!
//! Like the arena it is allocated once, and kept while the node has any user. CMEM frees a dead
//! process's buffers at once, so a rank could not safely allocate there itself: its peers may still
//! be writing. No process maps the whole pool, which might not fit its address space.

use std::fmt;
use std::ops::Range;

use k2mpi_bus::{BusAddress, PhysicalAddress};
use k2mpi_k2h::mpax;
use k2mpi_k2h::plan::ARENA_BYTES;
use serde::{Deserialize, Serialize};

use super::from_cmem::{self, Part};
use super::{ArenaLocation, Kind};
use crate::System;
use crate::cmem::Cmem;

/// What the device-tree includes call the pool.
pub(super) const NAME: &str = "k2mpi-pool";

/// The pool is a whole number of these, and starts at a multiple of it.
pub(super) const UNIT_BYTES: u32 = 1 << 20;

/// The end of a range must be a bus address too, so the very top of DDR is left out.
const BUS_END: u32 = 0xFFC0_0000;

/// All that another process needs in order to map a part of the pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolLocation {
    pub(super) kind: Kind,
    /// Where the source's buffer starts.
    pub(super) buffer: u64,
    /// Where the pool starts.
    start: u64,
    /// Its bus addresses.
    bus: Range<u32>,
    /// Whether `k2h_pool_limit` may have kept it smaller than its source.
    is_capped: bool,
}

impl PoolLocation {
    /// Finds up to `limit` bytes: in memory that the device tree sets aside for the pool, or else
    /// in what the arena leaves of its own source. Also returns the allocation, if that is CMEM's.
    pub(super) fn take(
        system: &System,
        arena: &ArenaLocation,
        limit: usize,
    ) -> Result<(Self, Option<Cmem>), String> {
        let limit = u32::try_from(limit).unwrap_or(u32::MAX) / UNIT_BYTES * UNIT_BYTES;
        if limit == 0 {
            return Err("k2h_pool_limit allows none".into());
        }
        let mut allocation = None;
        let apart = match &arena.kind {
            Kind::UDmaBuf { .. } => Kind::of_u_dma_buf(system, NAME),
            Kind::Reserved { .. } => {
                Kind::of_reserved(system, NAME).transpose().map_err(|cause| cause.to_string())?
            }
            Kind::Cmem(part) => {
                from_cmem::take_pool(system, *part, limit).map(|(part, buffer, it)| {
                    allocation = Some(it);
                    (Kind::Cmem(part), buffer)
                })
            }
        };
        let (kind, buffer, free) = match apart.filter(|(_, it)| it.start.0 != arena.start) {
            Some((kind, buffer)) => (kind, buffer.start.0, buffer),
            None => {
                let rest = arena.physical() + ARENA_BYTES.into()..PhysicalAddress(arena.end);
                (arena.kind.clone(), arena.start, rest)
            }
        };
        let start = PhysicalAddress(free.start.0.next_multiple_of(UNIT_BYTES.into()));
        let out_of_reach = || format!("{start} is not in the first 2 GiB of DDR");
        let first = start.in_ddr().ok_or_else(out_of_reach)?.0;
        let room = free.end.0.saturating_sub(start.0).min(BUS_END.saturating_sub(first).into());
        let bytes = (room as u32).min(limit) / UNIT_BYTES * UNIT_BYTES;
        if bytes == 0 {
            return Err("its source has no more than the arena".into());
        }
        let (bus, is_capped) = (first..first + bytes, bytes == limit);
        let pool = Self { kind, buffer, start: start.0, bus, is_capped };
        pool.check_like(system, arena).map(|()| (pool, allocation))
    }

    /// The snoop tests run only in the arena. So the pool must be mapped as that is, and MPAX must
    /// treat the two alike.
    fn check_like(&self, system: &System, arena: &ArenaLocation) -> Result<(), String> {
        let start = PhysicalAddress(self.start);
        if (self.kind.is_cached(), start.is_alias())
            != (arena.is_cached(), arena.physical().is_alias())
        {
            return Err(format!("Linux would not map the {self} as it maps the arena"));
        }
        let Some(read) = system.msmc_reader() else { return Ok(()) };
        match mpax::unlike_arena(&read, arena.physical(), start, self.bytes()) {
            Ok(None) => Ok(()),
            Ok(Some(master)) => {
                Err(format!("MPAX lets {master} snoop only one of it and the arena"))
            }
            Err(misrouted) => Err(misrouted.to_string()),
        }
    }

    /// Its bus addresses.
    pub fn bus(&self) -> Range<u32> {
        self.bus.clone()
    }

    /// Its size.
    pub fn bytes(&self) -> u32 {
        self.bus.end - self.bus.start
    }

    /// The physical address of the first of `len` bytes, if they are all in the pool.
    pub(super) fn physical(&self, start: BusAddress, len: u32) -> Option<PhysicalAddress> {
        let offset = start.0.checked_sub(self.bus.start)?;
        (offset.checked_add(len)? <= self.bytes())
            .then(|| PhysicalAddress(self.start) + offset.into())
    }
}

impl ArenaLocation {
    /// Where the node's pool is, or why it has none.
    pub fn pool(&self) -> Result<&PoolLocation, &str> {
        self.pool.as_ref().map_err(String::as_str)
    }

    /// What the user can do to give the node a pool, or a larger one.
    pub fn how_to_grow_pool(&self) -> String {
        let pool = self.pool().ok();
        if pool.map_or(self.has_pool_limit_of_zero, |pool| pool.is_capped) {
            return "raise k2h_pool_limit".into();
        }
        let include = match pool.map_or(&self.kind, |pool| &pool.kind) {
            Kind::UDmaBuf { .. } => "k2mpi-pool.dtsi",
            Kind::Reserved { .. } => "k2mpi-pool-reserved.dtsi",
            Kind::Cmem(Part::Heap(block)) => {
                return format!("load cmemk with a larger block {block}");
            }
            Kind::Cmem(Part::OwnPool(_) | Part::OwnHeap(_)) => "k2mpi-pool-ti.dtsi",
            Kind::Cmem(_) => "k2mpi-ti.dtsi and k2mpi-pool-ti.dtsi",
        };
        match pool.filter(|pool| pool.buffer != self.start) {
            Some(_) => format!("raise the size in {include}"),
            None => format!("include {include} in the device tree"),
        }
    }
}

impl fmt::Display for PoolLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = PhysicalAddress(self.start);
        write!(f, "{} MiB at {start}, from {}", self.bytes() >> 20, self.kind)
    }
}
