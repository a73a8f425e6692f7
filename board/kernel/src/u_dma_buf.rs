//! The u-dma-buf module: a buffer that is mapped cached unless its file is opened with `O_SYNC`.

use std::io;
use std::ops::Range;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::Kernel;
use crate::file::Driver;
use crate::mapping::on_the_bus;
use crate::root::number;
use crate::tree::Node;

const TO_DEVICE: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buffer {
    pub memory: Range<u64>,
    /// Whether the device tree claims that DMA snoops. Linux then maintains nothing.
    is_coherent: bool,
}

/// One of the two attributes that maintain the caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SyncFor {
    Cpu,
    Device,
}

impl Kernel {
    pub(crate) fn probe_u_dma_buf(&self, tree: &Node) -> io::Result<()> {
        for node in tree.compatible_with("ikwzm,u-dma-buf") {
            let region = tree.follow(node, "memory-region").and_then(|it| it.reg().pop());
            let size = node.cells("size").pop().map(u64::from);
            let (Some(Range { start, .. }), Some(size)) = (region, size) else { continue };
            let buffer =
                Buffer { memory: start..start + size, is_coherent: node.has("dma-coherent") };
            let name = node.text("device-name").unwrap_or(&node.name);
            let folder = self.add_device("u-dma-buf", name, &Driver::UDmaBuf(buffer.clone()))?;
            let add = |name, text: String, mode| {
                self.append(&format!("{folder}/{name}"), &text)?;
                self.set_mode(&format!("{folder}/{name}"), mode)
            };
            add("phys_addr", format!("{start:#018x}"), 0o444)?;
            add("size", size.to_string(), 0o444)?;
            add("dma_coherent", u8::from(buffer.is_coherent).to_string(), 0o444)?;
            for (name, side) in
                [("sync_for_cpu", SyncFor::Cpu), ("sync_for_device", SyncFor::Device)]
            {
                add(name, serde_json::to_string(&Driver::Sync(buffer.clone(), side))?, 0o644)?;
            }
        }
        Ok(())
    }
}

impl Buffer {
    /// Takes a command: an offset in the high word; in the low one a size that is a multiple of 16,
    /// the direction in bits 3:2, and 1. With only that 1, it is for the whole buffer, both ways.
    pub fn sync(&self, kernel: &Kernel, side: SyncFor, command: &str) -> io::Result<()> {
        let command = number(command).ok_or(Errno::EINVAL)?;
        let whole = self.memory.end - self.memory.start;
        let (offset, size, direction) = match command {
            0 => return Ok(()),
            1 => (0, whole, 0),
            _ => (command >> 32, command & 0xFFFF_FFF0, command >> 2 & 3),
        };
        if offset + size > whole {
            return Err(Errno::EINVAL.into());
        }
        let (start, size) =
            (on_the_bus(self.memory.start + offset).ok_or(Errno::EINVAL)?, size as u32);
        // What ARMv7's `dmac_map_area` and `dmac_unmap_area` do.
        match (side, direction) {
            _ if self.is_coherent => {}
            (SyncFor::Cpu, TO_DEVICE) => {}
            (SyncFor::Cpu, _) | (SyncFor::Device, 2) => kernel.soc().invalidate_range(start, size),
            (SyncFor::Device, _) => kernel.soc().clean_range(start, size),
        }
        Ok(())
    }
}
