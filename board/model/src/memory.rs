//! The nodes' DMA memory, as the other masters see it.

use std::ptr::{self, NonNull};
use std::sync::atomic::{Ordering, fence};

use k2mpi_bus::{BusAddress, DmaMemory};

use crate::Config;
use crate::fault::{Checked, violation};
use crate::link::PACKET_BYTES;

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

/// Every node's arena, end to end.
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

    pub fn of(self, node: usize) -> DmaMemory {
        assert!(node < self.count, "the cluster has no node {node}");
        // SAFETY: the node exists, so its arena is mapped.
        unsafe { DmaMemory::new(self.first.add(node * self.size as usize), self.base, self.size) }
    }

    /// The offset of a bus address, if it is in DMA memory.
    pub fn offset(self, address: u32) -> Option<u32> {
        address.checked_sub(self.base.0).filter(|&offset| offset < self.size)
    }

    /// The offset of `len` bytes at a bus address, which must all be DMA memory.
    pub fn locate(self, address: u32, len: usize) -> Checked<u32> {
        match self.offset(address) {
            Some(offset) if u64::from(offset) + len as u64 <= u64::from(self.size) => Ok(offset),
            _ => violation!("{len} bytes at {} lie outside DMA memory", BusAddress(address)),
        }
    }

    fn pointer(self, at: Touch, len: usize) -> *mut u8 {
        self.of(at.node).slice(at.offset, len as u32).expect("it was located").cpu().as_ptr()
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
            // SAFETY: the target lies in an arena, which nothing holds a reference into.
            unsafe {
                ptr::copy(packet.as_ptr(), target, packet.len());
                target = target.add(packet.len());
            }
        }
    }
}
