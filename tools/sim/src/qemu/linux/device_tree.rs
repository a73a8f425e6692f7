//! The guests' device tree, and the addresses that it agrees on with the loader.

use std::fmt::Write as _;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::run_tool;

pub const KERNEL: u32 = 0x8000_8000;
pub const DEVICE_TREE: u32 = 0x8800_0000;
pub const INITRD: u32 = 0x8810_0000;

/// Where `k2mpi.dtsi` has the arena.
pub const ARENA: u32 = 0x9800_0000;

/// QEMU's `virt` board has this many places for virtio devices, and fills them from the last.
const VIRTIO_SLOTS: u32 = 32;

/// The boards' own files, so that the guests try those too.
const INCLUDES: [(&str, &str); 2] = [
    ("k2mpi.dtsi", include_str!("../../../../../linux-btl/k2h/system/k2mpi.dtsi")),
    (
        "k2mpi-reserved.dtsi",
        include_str!("../../../../../linux-btl/k2h/system/k2mpi-reserved.dtsi"),
    ),
];

/// Compiles the tree in `folder`, for guests that see so many `shares`.
pub fn compile(folder: &Path, initrd_bytes: usize, shares: usize) -> Result<Vec<u8>> {
    // The others are Ethernet and the serial ports.
    let most = VIRTIO_SLOTS as usize - 2;
    ensure!(shares <= most, "the job needs {shares} folders, and a guest can see {most}");
    let end = INITRD as usize + initrd_bytes;
    let mut source = format!("{}\n/ {{\n", include_str!("guest/k2h.dts"));
    writeln!(source, "chosen {{ linux,initrd-start = <{INITRD}>; linux,initrd-end = <{end}>; }};")?;
    for slot in (0..VIRTIO_SLOTS).rev().take(shares + 2) {
        let (address, interrupt) = (0x0A00_0000 + 0x200 * slot, 16 + slot);
        let places = format!("reg = <0 {address} 0 0x200>; interrupts = <0 {interrupt} 1>;");
        writeln!(source, r#"virtio@{address:x} {{ compatible = "virtio,mmio"; {places} }};"#)?;
    }
    source += "};\n";
    for (name, text) in INCLUDES.into_iter().chain([("k2h.dts", &*source)]) {
        fs::write(folder.join(name), text)?;
    }
    run_tool(folder, "dtc -q -O dtb k2h.dts", "device-tree-compiler")
}
