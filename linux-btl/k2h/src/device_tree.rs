//! What the running kernel's device tree says about the SoC and its memory.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use k2mpi_bus::PhysicalAddress;

use crate::sysfs::entries;

/// The tree, as folders and files. A missing node or property reads as empty.
#[derive(Clone, Debug)]
pub struct DeviceTree(pub PathBuf);

impl DeviceTree {
    /// Whether the SoC is a K2H or its twin, the K2K. Some of TI's kernels use the older name
    /// TCI6638, and some name only the KeyStone family, in which only these two have a second
    /// Hyperlink port.
    pub fn is_k2h(&self) -> bool {
        let names = fs::read(self.0.join("compatible")).unwrap_or_default();
        let is = |prefix: &str| {
            names.split(|&byte| byte == 0).any(|it| it.starts_with(prefix.as_bytes()))
        };
        let has_second_port = |(_, soc): (_, PathBuf)| {
            let mut nodes = entries(&soc).chain(entries(&soc.join("clocks")));
            nodes.any(|(name, _)| {
                name.strip_prefix("clk").unwrap_or(&name).starts_with("hyperlink1")
            })
        };
        is("ti,k2hk") || is("ti,tci6638") || is("ti,keystone") && self.socs().any(has_second_port)
    }

    /// The name of each node for TI's `uio_module_drv`, with the start and size of each of its
    /// maps.
    pub fn ti_maps(&self) -> impl Iterator<Item = (String, Vec<[u64; 2]>)> {
        let nodes = entries(&self.0).chain(self.socs().flat_map(|(_, soc)| entries(&soc)));
        nodes.filter_map(|(name, node)| {
            let read = |property| fs::read(node.join(property)).ok();
            read("compatible").filter(|it| it.starts_with(b"ti,uio-module-drv"))?;
            let label = read("label").and_then(|it| String::from_utf8(it).ok()).unwrap_or(name);
            let map = |cells: &[u8; 8]| [number(&cells[..4]), number(&cells[4..])];
            let maps = read("mem")?.as_chunks().0.iter().map(map).collect();
            Some((label.split(['\0', '@']).next()?.to_owned(), maps))
        })
    }

    /// Whether `range` is in the memory that one of k2mpi's includes has reserved, under a name
    /// that starts with `prefix`.
    pub fn is_reserved_as(&self, prefix: &str, range: &Range<PhysicalAddress>) -> bool {
        let mut ours = ranges(&self.0.join("reserved-memory"), prefix);
        ours.any(|kept| kept.start <= range.start && range.end <= kept.end)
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

    fn socs(&self) -> impl Iterator<Item = (String, PathBuf)> {
        entries(&self.0).filter(|(name, _)| name.starts_with("soc"))
    }

    fn memory(&self) -> impl Iterator<Item = Range<PhysicalAddress>> {
        ranges(&self.0, "memory")
    }
}

/// A big-endian number of any width.
fn number(cells: &[u8]) -> u64 {
    cells.iter().fold(0, |high, &byte| (high << 8) | u64::from(byte))
}

/// The `reg` ranges of those children of `parent` whose names start with `prefix`.
fn ranges(parent: &Path, prefix: &str) -> impl Iterator<Item = Range<PhysicalAddress>> + use<> {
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
