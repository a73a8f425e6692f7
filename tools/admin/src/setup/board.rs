//! Detects a board's kernel, init system, modules and device tree. It reads only files and opens no
//! device, so it needs no privileges.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use k2mpi_linux_k2h::System;
use walkdir::{DirEntry, WalkDir};

use super::root::Root;

/// The `compatible` of the nodes of `k2mpi.dtsi`.
pub const UIO_ID: &str = "k2mpi,uio";

const LSUS: u32 = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Kernel {
    /// TI's 3.10, or the m800's 3.13.
    Mcsdk,
    /// The kernel of TI's Processor SDK.
    Sdk,
    Mainline,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Init {
    Systemd,
    Upstart,
    SysV,
}

pub struct Board<'a> {
    pub root: &'a Root,
    pub system: System,
    pub kernel: Kernel,
    pub init: Option<Init>,
    release: String,
    /// The device tree's nodes, as directories.
    nodes: Vec<PathBuf>,
    /// The modules that are installed or built in, with `_` for `-`.
    modules: Vec<String>,
}

impl<'a> Board<'a> {
    /// Returns `None` if the machine is not a K2H, unless `declared_k2h` says to treat it as one.
    pub fn detect(root: &'a Root, declared_k2h: bool) -> Option<Self> {
        let system = Some(System::under(root.folder()).declared_k2h(declared_k2h));
        let system = system.filter(System::is_k2h)?;
        let release = root.text("/proc/sys/kernel/osrelease").trim().to_owned();
        let inits = [
            ("/run/systemd/system", Init::Systemd),
            ("/sbin/initctl", Init::Upstart),
            ("/etc/inittab", Init::SysV),
        ];
        let mut board = Self {
            init: inits.into_iter().find(|(sign, _)| root.has(sign)).map(|(_, init)| init),
            nodes: walk(&root.join("/proc/device-tree")).filter(|it| it.is_dir()).collect(),
            modules: modules(root, &format!("/lib/modules/{release}")),
            kernel: Kernel::Mainline,
            root,
            system,
            release,
        };
        if board.release.starts_with("3.") {
            board.kernel = Kernel::Mcsdk;
        } else if board.has_node("ti,cmem") || board.has_module("uio_module_drv") {
            board.kernel = Kernel::Sdk;
        }
        Some(board)
    }

    /// The kernel's random ID of the current boot.
    pub fn boot_id(&self) -> String {
        self.root.text("/proc/sys/kernel/random/boot_id").trim().to_owned()
    }

    /// Whether the registers come from `k2mpi.dtsi` and mainline's UIO, and not from TI's module.
    pub fn uses_mainline_uio(&self) -> bool {
        self.kernel == Kernel::Mainline || self.has_node(UIO_ID)
    }

    pub fn has_module(&self, name: &str) -> bool {
        self.modules.contains(&name.replace('-', "_")) || self.is_loaded(name)
    }

    pub fn is_loaded(&self, name: &str) -> bool {
        self.root.has(&format!("/sys/module/{}", name.replace('-', "_")))
    }

    pub fn is_built_in(&self, name: &str) -> bool {
        let list = self.root.text(&format!("/lib/modules/{}/modules.builtin", self.release));
        list.contains(&format!("/{name}.ko"))
    }

    /// The `of_id` that the site has given `uio_pdrv_genirq`, if it is not k2mpi's.
    pub fn foreign_uio_id(&self) -> Option<String> {
        let files = walk(&self.root.join("/etc/modprobe.d"));
        let files = files.filter(|file| file.extension().is_some_and(|it| it == "conf"));
        let text = String::from_iter(files.flat_map(fs::read_to_string).map(|it| it + "\n"))
            + &self.root.text("/etc/modules")
            + "\n"
            + &self.root.text("/proc/cmdline").replace(' ', "\n");
        let lines =
            text.lines().filter(|it| it.contains("uio_pdrv_genirq") && !it.starts_with('#'));
        let mut ids = lines.filter_map(|line| line.split_once("of_id=")?.1.split(' ').next());
        ids.find(|id| id.trim_matches('"') != UIO_ID).map(str::to_owned)
    }

    pub fn has_node(&self, compatible: &str) -> bool {
        self.node(compatible).is_some()
    }

    fn node(&self, compatible: &str) -> Option<&PathBuf> {
        let is_it = |node: &&PathBuf| strings(node, "compatible").any(|it| it == compatible);
        self.nodes.iter().filter(|node| is_enabled(node)).find(is_it)
    }

    /// Whether the device-tree node `name` is enabled. `None` if there is no such node.
    pub fn status(&self, name: &str) -> Option<bool> {
        let is_it = |node: &&PathBuf| {
            let own = node.file_name().unwrap_or_default().to_string_lossy();
            own == name || own.split('@').next() == Some(name)
        };
        self.nodes.iter().find(is_it).map(|node| is_enabled(node))
    }

    /// Whether CMEM has a block 2. Block 0 is OpenCL's pool, and block 1 is MSMC SRAM.
    pub fn has_third_cmem_block(&self) -> bool {
        let start = self.root.text("/sys/module/cmemk/parameters/phys_start_2");
        self.status("cmem_block@2") == Some(true) || start.starts_with(|c: char| c.is_ascii_digit())
    }

    /// The size of that block, if the module's parameters give it.
    pub fn third_cmem_block_bytes(&self) -> Option<u64> {
        let bound = |name| {
            let text = self.root.text(&format!("/sys/module/cmemk/parameters/{name}"));
            u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
        };
        bound("phys_end_2")?.checked_sub(bound("phys_start_2")?)
    }

    /// Whether the device tree has `k2mpi-reserved.dtsi`.
    pub fn has_reserved_arena(&self) -> bool {
        self.has_node(UIO_ID) && !self.has_node("ikwzm,u-dma-buf")
    }

    pub fn has_srio_driver(&self) -> bool {
        self.has_node("ti,keystone-rapidio")
    }

    /// A number that the device tree gives TI's SRIO driver. Older trees have `_` for `-`.
    pub fn srio_driver_setting(&self, name: &str) -> Option<u32> {
        let node = self.node("ti,keystone-rapidio")?;
        let mut files = [name, &name.replace('-', "_")].map(|name| node.join(name)).into_iter();
        Some(u32::from_be_bytes(files.find_map(|file| fs::read(file).ok())?.try_into().ok()?))
    }

    /// The longest range of LSUs that TI's SRIO driver leaves free. `None` if that driver uses only
    /// LSU 0, as it usually does.
    pub fn free_lsus(&self) -> Option<Range<u32>> {
        let cells = fs::read(self.node("ti,keystone-rapidio")?.join("lsu")).ok()?;
        let &[first, last] = cells.as_chunks().0 else { return None };
        let [first, last] = [first, last].map(|cell| u32::from_be_bytes(cell).min(LSUS - 1));
        [0..first, last + 1..LSUS].into_iter().max_by_key(Range::len).filter(|_| last > 0)
    }
}

impl fmt::Display for Board<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kernel = match self.kernel {
            Kernel::Mcsdk => "m800 or MCSDK",
            Kernel::Sdk => "Processor SDK",
            Kernel::Mainline => "mainline",
        };
        let init = match self.init {
            Some(Init::Systemd) => "systemd",
            Some(Init::Upstart) => "Upstart",
            Some(Init::SysV) => "System V init",
            None => "an unknown init",
        };
        write!(f, "{kernel} kernel {}, with {init}", self.release)
    }
}

fn modules(root: &Root, folder: &str) -> Vec<String> {
    let built_in = root.text(&format!("{folder}/modules.builtin"));
    let files = walk(&root.join(folder)).chain(built_in.lines().map(PathBuf::from));
    let name =
        |file: PathBuf| Some(file.file_name()?.to_str()?.split_once(".ko")?.0.replace('-', "_"));
    files.filter_map(name).collect()
}

/// Every path under `folder`, sorted. Symbolic links inside it are not followed.
fn walk(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = WalkDir::new(folder).min_depth(1).sort_by_file_name();
    entries.into_iter().flatten().map(DirEntry::into_path)
}

fn strings(node: &Path, property: &str) -> impl Iterator<Item = String> + use<> {
    let text = fs::read_to_string(node.join(property)).unwrap_or_default();
    Vec::from_iter(text.split_terminator('\0').map(str::to_owned)).into_iter()
}

fn is_enabled(node: &Path) -> bool {
    strings(node, "status").all(|status| status.starts_with("ok"))
}
