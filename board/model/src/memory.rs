//! The nodes' DMA memory, as the other masters see it.

use std::ptr::{self, NonNull};
use std::sync::atomic::{Ordering, fence};

use k2mpi_bus::{BusAddress, DmaMemory};

use crate::Config;
use crate::fault::{Checked, violation};
use crate::link::PACKET_BYTES;

/// The SRAM that all cores share. Its bytes follow each node's arena, and so do its offsets.
const MSMC: BusAddress = BusAddress(0x0C00_0000);
pub(crate) const MSMC_BYTES: u32 = 6 << 20;

/// A place in a node's arena that hardware has just written to, or has finished reading from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Touch {
    /// The node.
    pub node: usize,
    /// The offset of the first byte.
    pub offset: u32,
}

impl Touch {
    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u32, ..self }
    }
}

/// Every node's arena and MSMC SRAM, end to end.
#[derive(Clone, Copy)]
pub(crate) struct Arenas {
    first: NonNull<u8>,
    count: usize,
    base: BusAddress,
    size: u32,
}

impl Arenas {
    /// # Safety
    /// `count` arenas must stay mapped at `first` for as long as this value is used.
    pub unsafe fn new(first: NonNull<u8>, count: usize, config: &Config) -> Self {
        Self { first, count, base: config.arena(), size: config.arena_bytes }
    }

    /// The size of an arena and an SRAM together.
    pub fn node_bytes(self) -> u32 {
        self.size + MSMC_BYTES
    }

    pub fn of(self, node: usize) -> DmaMemory {
        self.part(Touch { node, offset: 0 }, self.base, self.size)
    }

    pub fn msmc_of(self, node: usize) -> DmaMemory {
        self.part(Touch { node, offset: self.size }, MSMC, MSMC_BYTES)
    }

    fn part(self, start: Touch, bus: BusAddress, len: u32) -> DmaMemory {
        let cpu = NonNull::new(self.pointer(start, len as usize)).expect("it is mapped");
        // SAFETY: the bytes are mapped, and `offset` finds them at this address.
        unsafe { DmaMemory::new(cpu, bus, len) }
    }

    /// The offset of a bus address, if it is in DMA memory.
    pub fn offset(self, address: u32) -> Option<u32> {
        let within = |base: BusAddress, size| address.checked_sub(base.0).filter(|&it| it < size);
        within(self.base, self.size).or_else(|| Some(self.size + within(MSMC, MSMC_BYTES)?))
    }

    /// The reverse.
    pub fn address(self, offset: u32) -> Option<u32> {
        match offset.checked_sub(self.size) {
            None => Some(self.base.0 + offset),
            Some(offset) => (offset < MSMC_BYTES).then(|| MSMC.0 + offset),
        }
    }

    /// The offset of `len` bytes at a bus address, which must all be DMA memory.
    pub fn locate(self, address: u32, len: usize) -> Checked<u32> {
        let end = |offset| if offset < self.size { self.size } else { self.node_bytes() };
        match self.offset(address) {
            Some(offset) if len <= (end(offset) - offset) as usize => Ok(offset),
            _ => violation!("{len} bytes at {} lie outside DMA memory", BusAddress(address)),
        }
    }

    pub fn pointer(self, Touch { node, offset }: Touch, len: usize) -> *mut u8 {
        assert!(node < self.count, "the cluster has no node {node}");
        assert!(offset as usize + len <= self.node_bytes() as usize, "it was located");
        self.first.as_ptr().wrapping_add(node * self.node_bytes() as usize + offset as usize)
    }

    pub fn read(self, from: Touch, bytes: &mut [u8]) {
        fence(Ordering::Acquire);
        // SAFETY: the source lies in an arena. Software may be changing it, as it may under a real
        // engine, and then gets what it deserves: any bytes are valid.
        unsafe { ptr::copy(self.pointer(from, bytes.len()), bytes.as_mut_ptr(), bytes.len()) };
    }

    /// Writes a packet at a time, since one long copy may store its bytes in any order.
    pub fn write(self, to: Touch, bytes: &[u8]) {
        let mut target = self.pointer(to, bytes.len());
        for packet in bytes.chunks(PACKET_BYTES) {
            fence(Ordering::Release);
            // SAFETY: the target lies in an arena. Software that reads it meanwhile may get any
            // bytes, as under a real engine.
            unsafe {
                ptr::copy(packet.as_ptr(), target, packet.len());
                target = target.add(packet.len());
            }
        }
    }
}
