//! A board's `/sys`, `/proc/device-tree` and `/dev`, made of plain files.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use k2mpi_linux_k2h::System;
use tempfile::TempDir;

pub const MIB: u64 = 1 << 20;
pub const MSMC: (u64, u64) = (0x0BC0_0000, 0xA00);

pub struct Board(TempDir);

impl Board {
    /// One with no devices, and with 2 GiB of memory at `ram`.
    pub fn new(compatible: &str, ram: u64) -> Self {
        let board = Self(TempDir::new().unwrap());
        board.put("proc/device-tree/compatible", compatible.replace(' ', "\0") + "\0");
        board.range("", "memory@80000000", ram, 2048 * MIB);
        board
    }

    pub fn k2h() -> Self {
        Self::new("ti,k2hk-evm ti,k2hk ti,keystone", 0x8_0000_0000)
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn system(&self) -> System {
        System::under(self.0.path())
    }

    pub fn put(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Adds a node with a `reg` property to the device tree.
    pub fn range(&self, parent: &str, node: &str, start: u64, size: u64) {
        for cells in ["#address-cells", "#size-cells"] {
            self.put(&format!("proc/device-tree/{parent}/{cells}"), 2_u32.to_be_bytes());
        }
        let reg = [start.to_be_bytes(), size.to_be_bytes()].concat();
        self.put(&format!("proc/device-tree/{parent}/{node}/reg"), reg);
    }

    /// Adds a device of the class `uio` or `misc`.
    pub fn device(&self, class: &str, device: &str, maps: &[(u64, u64)]) {
        for (index, (start, size)) in maps.iter().enumerate() {
            let map = format!("sys/class/{class}/{device}/maps/map{index}");
            self.put(&format!("{map}/addr"), format!("{start:#018x}\n"));
            self.put(&format!("{map}/size"), format!("{size:#010x}\n"));
        }
        self.make(device, 257 * MIB);
    }

    pub fn uio(&self, number: usize, name: &str, maps: &[(u64, u64)]) {
        self.put(&format!("sys/class/uio/uio{number}/name"), format!("{name}\n"));
        self.device("uio", &format!("uio{number}"), maps);
    }

    pub fn u_dma_buf(&self, start: u64, size: u64) {
        self.put("sys/class/u-dma-buf/k2mpi-arena/phys_addr", format!("{start:#x}\n"));
        self.put("sys/class/u-dma-buf/k2mpi-arena/size", format!("{size}\n"));
        self.put("sys/class/u-dma-buf/k2mpi-arena/sync_for_cpu", "");
        self.put("sys/class/u-dma-buf/k2mpi-arena/sync_for_device", "");
        self.make("k2mpi-arena", size);
    }

    /// Adds TI's `mpax` device, as a recent U-Boot leaves it.
    pub fn mpax(&self) {
        self.device("misc", "mpax", &[MSMC]);
        (0..16).for_each(|id| self.segment(id, 0, 0x8000_00BF, 0x8000_001E));
    }

    pub fn segment(&self, id: u64, index: u64, low: u32, high: u32) {
        let words = [low.to_ne_bytes(), high.to_ne_bytes()].concat();
        self.open("mpax").write_all_at(&words, 0x600 + 0x40 * id + 8 * index).unwrap();
    }

    pub fn make(&self, device: &str, size: u64) {
        self.put(&format!("dev/{device}"), "");
        self.open(device).set_len(size).unwrap();
    }

    pub fn path(&self, device: &str) -> PathBuf {
        self.0.path().join("dev").join(device)
    }

    pub fn open(&self, device: &str) -> File {
        File::options().read(true).write(true).open(self.path(device)).unwrap()
    }

    pub fn word(&self, device: &str, offset: u64) -> u32 {
        let mut word = [0; 4];
        self.open(device).read_exact_at(&mut word, offset).unwrap();
        u32::from_ne_bytes(word)
    }
}
