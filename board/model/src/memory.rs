//! The nodes' DMA memory, in two views: as [the A15s' caches](crate::cache) show it, and uncached.

use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use k2mpi_bus::{BusAddress, DmaMemory};

use crate::cache::{self, LINE_BYTES};
use crate::ddr::{self, Ddr, View};
use crate::fault::{Checked, violation};
use crate::msmc::Table;
use crate::{Config, Generation};

/// The SRAM that all cores share. Its offsets follow those of the node's arena.
const MSMC: BusAddress = BusAddress(0x0C00_0000);
pub(crate) const MSMC_BYTES: u32 = 6 << 20;

/// An address in a node's DMA memory: its arena, followed by its MSMC SRAM and then by all of DDR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DmaAddress {
    /// The node.
    pub node: usize,
    /// The offset of the first byte.
    pub offset: u32,
}

impl DmaAddress {
    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u32, ..self }
    }
}

/// Every node's arena and MSMC SRAM, end to end, and the rest of their DDR. The pointers lead into
/// the state file, which must outlive this value.
#[derive(Clone, Copy)]
pub(crate) struct Arenas {
    pub generation: Generation,
    count: usize,
    base: BusAddress,
    size: u32,
    caches: *const cache::State,
    /// One for each line.
    tags: *mut u64,
    cached: *mut u8,
    uncached: *mut u8,
    ddr: *const Ddr,
}

impl Arenas {
    /// # Safety
    /// Each of the four arrays must stay mapped, with room for `count` nodes, while this is used,
    /// and `ddr` must last as long.
    pub unsafe fn new(arrays: [*mut u8; 4], ddr: &Ddr, count: usize, config: &Config) -> Self {
        let [caches, tags, cached, uncached] = arrays;
        let (caches, tags) = (caches.cast(), tags.cast());
        let Config { generation, arena_base, arena_bytes: size, .. } = *config;
        Self {
            generation,
            count,
            base: BusAddress(arena_base),
            size,
            caches,
            tags,
            cached,
            uncached,
            ddr,
        }
    }

    /// The size of an arena and an SRAM together.
    pub fn node_bytes(self) -> u32 {
        self.size + MSMC_BYTES
    }

    pub fn of<'a>(self, node: usize) -> DmaMemory<'a> {
        self.part(DmaAddress { node, offset: 0 }, self.base(node), self.size)
    }

    fn base(self, node: usize) -> BusAddress {
        match self.cache(node).arena_base.load(Ordering::Relaxed) {
            0 => self.base,
            moved => BusAddress(moved),
        }
    }

    pub fn msmc_of<'a>(self, node: usize) -> DmaMemory<'a> {
        self.part(DmaAddress { node, offset: self.size }, MSMC, MSMC_BYTES)
    }

    fn part<'a>(self, start: DmaAddress, bus: BusAddress, len: u32) -> DmaMemory<'a> {
        let cpu = NonNull::new(self.cached(start, len as usize)).expect("it is mapped");
        // SAFETY: the bytes are mapped, and `offset` finds them at this address.
        unsafe { DmaMemory::new(cpu, bus, len) }
    }

    /// The offset of a bus address, if it is in memory.
    pub fn offset(self, node: usize, address: u32) -> Option<u32> {
        let within = |base: u32, size| address.checked_sub(base).filter(|&it| it < size);
        within(self.base(node).0, self.size)
            .or_else(|| Some(self.size + within(MSMC.0, MSMC_BYTES)?))
            .or_else(|| Some(self.node_bytes() + within(ddr::START, ddr::BYTES)?))
    }

    /// The bus address of an offset.
    pub fn address(self, node: usize, offset: u32) -> Option<u32> {
        match (self.in_ddr(offset), offset.checked_sub(self.size)) {
            (Some(offset), _) => (offset < ddr::BYTES).then(|| ddr::START + offset),
            (None, Some(offset)) => Some(MSMC.0 + offset),
            (None, None) => Some(self.base(node).0 + offset),
        }
    }

    /// The MPAX table through which masters reach an offset.
    pub fn table_of(self, offset: u32) -> Table {
        if (self.size..self.node_bytes()).contains(&offset) { Table::Sms } else { Table::Ses }
    }

    /// The offset from the start of DDR, if `offset` is in neither the arena nor the SRAM.
    #[inline]
    pub fn in_ddr(self, offset: u32) -> Option<u32> {
        offset.checked_sub(self.node_bytes())
    }

    /// Locates `len` bytes at a bus address, if they all lie in one of the three memories.
    pub fn find(self, node: usize, address: u32, len: usize) -> Option<DmaAddress> {
        let offset = self.offset(node, address)?;
        let ends = [self.size, self.node_bytes(), self.node_bytes() + ddr::BYTES];
        let end = ends.into_iter().find(|&end| offset < end)?;
        (len <= (end - offset) as usize).then_some(DmaAddress { node, offset })
    }

    /// The same for a bus master, which may touch only DDR that software has mapped.
    pub fn locate(self, node: usize, address: u32, len: usize) -> Checked<DmaAddress> {
        let is_mapped = |offset| self.cache(node).granules.are_mapped(offset, len as u32);
        match self.find(node, address, len) {
            Some(start) if self.in_ddr(start.offset).is_none_or(is_mapped) => Ok(start),
            _ => violation!("{len} bytes at {} lie outside DMA memory", BusAddress(address)),
        }
    }

    /// Where a cached mapping shows `len` bytes.
    #[inline]
    pub fn cached(self, start: DmaAddress, len: usize) -> *mut u8 {
        (self.ddr_pointer(View::Cached, start, len))
            .unwrap_or_else(|| self.cached.wrapping_add(self.index(start, len)))
    }

    /// Where an uncached mapping shows them.
    #[inline]
    pub fn uncached(self, start: DmaAddress, len: usize) -> *mut u8 {
        (self.ddr_pointer(View::Uncached, start, len))
            .unwrap_or_else(|| self.uncached.wrapping_add(self.index(start, len)))
    }

    #[inline]
    pub fn tag(self, line: DmaAddress) -> *mut u64 {
        let in_arena = || self.tags.wrapping_add(self.index(line, 1) / LINE_BYTES as usize);
        self.ddr_pointer(View::Tags, line, 1).map_or_else(in_arena, <*mut u8>::cast)
    }

    #[inline]
    fn ddr_pointer(self, view: View, start: DmaAddress, len: usize) -> Option<*mut u8> {
        let offset = self.in_ddr(start.offset)?;
        // SAFETY: the promise of `new`'s caller.
        Some(unsafe { &*self.ddr }.pointer(start.node, view, offset, len))
    }

    pub fn cache<'a>(self, node: usize) -> &'a cache::State {
        assert!(node < self.count, "the cluster has no node {node}");
        // SAFETY: each node has one, which is mapped and holds only atomics.
        unsafe { &*self.caches.add(node) }
    }

    fn index(self, DmaAddress { node, offset }: DmaAddress, len: usize) -> usize {
        assert!(node < self.count, "the cluster has no node {node}");
        assert!(offset as usize + len <= self.node_bytes() as usize, "it was located");
        node * self.node_bytes() as usize + offset as usize
    }
}
