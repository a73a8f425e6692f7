//! What the running kernel's device tree says about the SoC and its memory.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use k2mpi_bus::PhysicalAddress;

use super::system::entries;

/// The tree, as folders and files. Whatever it lacks reads as empty.
#[derive(Clone, Debug)]
pub struct DeviceTree(pub PathBuf);

impl DeviceTree {
    /// Whether the SoC is a K2H or its twin, the K2K. TI's kernels knew both by an older name.
    pub fn is_k2h(&self) -> bool {
        let names = fs::read(self.0.join("compatible")).unwrap_or_default();
        let known = |name: &[u8]| name.starts_with(b"ti,k2hk") || name.starts_with(b"ti,tci6638");
        names.split(|&byte| byte == 0).any(known)
    }

    /// Whether Linux runs at DDR's 36-bit addresses, and not at the alias.
    pub fn memory_is_high(&self) -> bool {
        self.memory().any(|range| range.start.0 > u32::MAX.into())
    }

    /// Whether Linux may be using some of `range` for itself.
    pub fn is_kernel_memory(&self, range: Range<PhysicalAddress>) -> bool {
        let true_range = |range: Range<PhysicalAddress>| {
            let start = range.start.without_alias();
            start..start + (range.end.0 - range.start.0)
        };
        let Range { start, end } = true_range(range);
        let mut reserved = ranges(&self.0.join("reserved-memory"), "").map(true_range);
        self.memory().map(true_range).any(|ram| ram.start < end && start < ram.end)
            && !reserved.any(|kept| kept.start <= start && end <= kept.end)
    }

    fn memory(&self) -> impl Iterator<Item = Range<PhysicalAddress>> {
        ranges(&self.0, "memory")
    }
}

/// The `reg` ranges of those children of `parent` whose names start with `prefix`.
fn ranges(parent: &Path, prefix: &str) -> impl Iterator<Item = Range<PhysicalAddress>> + use<> {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |high, &byte| (high << 8) | u64::from(byte));
    let width = |name, usual| {
        let cells = fs::read(parent.join(name)).map_or(usual, |cells| number(&cells));
        4 * cells.clamp(1, 2) as usize
    };
    let (address, size) = (width("#address-cells", 2), width("#size-cells", 1));
    let mut found = Vec::new();
    for (_, child) in entries(parent).filter(|(name, _)| name.starts_with(prefix)) {
        for entry in fs::read(child.join("reg")).unwrap_or_default().chunks_exact(address + size) {
            let start = PhysicalAddress(number(&entry[..address]));
            found.push(start..start + number(&entry[address..]));
        }
    }
    found.into_iter()
}
