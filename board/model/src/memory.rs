//! The nodes' DMA memory, in two views: as [the A15s' caches](crate::cache) show it, and uncached.

use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use k2mpi_bus::{BusAddress, DmaMemory};

use crate::cache::{self, LINE_BYTES};
use crate::fault::{Checked, violation};
use crate::{Config, Generation};

/// The SRAM that all cores share. Its offsets follow those of the node's arena.
const MSMC: BusAddress = BusAddress(0x0C00_0000);
pub(crate) const MSMC_BYTES: u32 = 6 << 20;

/// An address in a node's DMA memory: its arena, followed by its MSMC SRAM.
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

/// Every node's arena and MSMC SRAM, end to end. The pointers lead into a mapping of the state file,
/// which must outlive this value.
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
}

impl Arenas {
    /// # Safety
    /// Each of the four arrays must stay mapped, with room for `count` nodes, while this is used.
    pub unsafe fn new(arrays: [*mut u8; 4], count: usize, config: &Config) -> Self {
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

    /// The offset of a bus address, if it is in DMA memory.
    pub fn offset(self, node: usize, address: u32) -> Option<u32> {
        let within = |base: BusAddress, size| address.checked_sub(base.0).filter(|&it| it < size);
        within(self.base(node), self.size).or_else(|| Some(self.size + within(MSMC, MSMC_BYTES)?))
    }

    /// The bus address of an offset.
    pub fn address(self, node: usize, offset: u32) -> Option<u32> {
        match offset.checked_sub(self.size) {
            None => Some(self.base(node).0 + offset),
            Some(offset) => (offset < MSMC_BYTES).then(|| MSMC.0 + offset),
        }
    }

    /// Locates `len` bytes at a bus address, which must all be DMA memory.
    pub fn locate(self, node: usize, address: u32, len: usize) -> Checked<DmaAddress> {
        let end = |offset| if offset < self.size { self.size } else { self.node_bytes() };
        match self.offset(node, address) {
            Some(offset) if len <= (end(offset) - offset) as usize => {
                Ok(DmaAddress { node, offset })
            }
            _ => violation!("{len} bytes at {} lie outside DMA memory", BusAddress(address)),
        }
    }

    /// Where a cached mapping shows `len` bytes.
    pub fn cached(self, start: DmaAddress, len: usize) -> *mut u8 {
        self.cached.wrapping_add(self.index(start, len))
    }

    /// Where an uncached mapping shows them.
    pub fn uncached(self, start: DmaAddress, len: usize) -> *mut u8 {
        self.uncached.wrapping_add(self.index(start, len))
    }

    pub fn tag(self, line: DmaAddress) -> *mut u64 {
        self.tags.wrapping_add(self.index(line, 1) / LINE_BYTES as usize)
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
