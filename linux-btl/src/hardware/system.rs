//! What the kernel offers, according to sysfs.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use k2mpi_bus::PhysicalAddress;

use super::device_tree::DeviceTree;
use super::mapping::PAGE;
use super::{Block, Error};

/// The devices of a machine.
#[derive(Clone, Debug)]
pub struct System {
    root: PathBuf,
    regions: Vec<Region>,
}

/// A way to map physical addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// Mainline's UIO.
    Uio,
    /// TI's `uio_module_drv`, which maps through a misc device named after the node.
    TiModule,
    /// `/dev/mem`.
    DevMem,
}

/// Whole pages that a device file maps, uncached. A mapping must begin with the first of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// Who offers them.
    pub driver: Driver,
    /// The device's name.
    pub name: String,
    /// Its file.
    pub file: PathBuf,
    /// The offset to give `mmap`.
    pub offset: u64,
    /// The first page.
    pub start: PhysicalAddress,
    /// The size in bytes.
    pub size: u64,
}

impl System {
    /// Surveys this machine.
    pub fn survey() -> Self {
        Self::under("/")
    }

    /// Surveys a machine whose `/sys`, `/proc` and `/dev` are found under `root`.
    pub fn under(root: impl Into<PathBuf>) -> Self {
        let mut system = Self { root: root.into(), regions: Vec::new() };
        for (driver, class) in [(Driver::Uio, "uio"), (Driver::TiModule, "misc")] {
            for (device, folder) in entries(&system.class(class)) {
                let file = system.device(&device);
                let name = text(&folder.join("name")).unwrap_or(device);
                system.regions.extend(entries(&folder.join("maps")).filter_map(|(map, folder)| {
                    let offset = map.strip_prefix("map")?.parse::<u16>().ok()?;
                    let address = number(&folder.join("addr"))?;
                    let size = number(&folder.join("size"))?.checked_add(address % PAGE)?;
                    Some(Region {
                        driver,
                        name: name.clone(),
                        file: file.clone(),
                        offset: u64::from(offset) * PAGE,
                        start: PhysicalAddress(address - address % PAGE),
                        size: size.checked_next_multiple_of(PAGE)?,
                    })
                }));
            }
        }
        system
    }

    /// Whether there is any sign of a K2H.
    pub fn is_k2h(&self) -> bool {
        let mut links = Block::HYPERLINK.into_iter().chain(Block::SRIO);
        self.tree().is_k2h() || links.all(|block| self.find(block).is_ok())
    }

    /// How to map `block`. `/dev/mem` is the last resort, and only where the device tree vouches
    /// for the SoC.
    pub fn find(&self, block: Block) -> Result<Region, Error> {
        let (start, size) = (PhysicalAddress(block.start.0.into()), u64::from(block.size));
        let holds = |it: &&Region| it.start <= start && start + size <= it.start + it.size;
        let last_resort = || {
            let (driver, name, file) = (Driver::DevMem, "mem".into(), self.device("mem"));
            let trusted = self.tree().is_k2h() && file.exists();
            trusted.then_some(Region { driver, name, file, offset: start.0, start, size })
        };
        self.regions.iter().find(holds).cloned().or_else(last_resort).ok_or(Error::NoDevice(block))
    }

    /// The number of each `/dev/uioN`, with its name.
    pub(super) fn uio_devices(&self) -> impl Iterator<Item = (usize, String)> {
        entries(&self.class("uio")).filter_map(|(device, folder)| {
            Some((device.strip_prefix("uio")?.parse().ok()?, text(&folder.join("name"))?))
        })
    }

    pub(super) fn region_named(&self, name: &str) -> Option<&Region> {
        self.regions.iter().find(|region| region.name == name)
    }

    pub(super) fn tree(&self) -> DeviceTree {
        DeviceTree(self.root.join("proc/device-tree"))
    }

    pub(super) fn class(&self, name: &str) -> PathBuf {
        self.root.join("sys/class").join(name)
    }

    pub(super) fn path(&self, from_root: &str) -> PathBuf {
        self.root.join(from_root)
    }

    /// The path of `/dev/NAME`.
    pub fn device(&self, name: &str) -> PathBuf {
        self.root.join("dev").join(name)
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, map) = (self.file.display(), self.offset / PAGE);
        match self.driver {
            Driver::Uio => write!(f, "{file} ({}), map {map}", self.name),
            Driver::TiModule => write!(f, "{file}, map {map}"),
            Driver::DevMem => write!(f, "{file}"),
        }
    }
}

/// The names and paths in a folder, in order; none if it cannot be read.
pub fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let named = |entry: fs::DirEntry| Some((entry.file_name().into_string().ok()?, entry.path()));
    let mut found: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(named).collect();
    found.sort();
    found.into_iter()
}

fn text(attribute: &Path) -> Option<String> {
    Some(fs::read_to_string(attribute).ok()?.trim().to_owned())
}

/// A sysfs attribute that holds a number, in hexadecimal after `0x`.
pub fn number(attribute: &Path) -> Option<u64> {
    let text = text(attribute)?;
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}
