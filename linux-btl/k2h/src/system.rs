//! The devices that the kernel offers, according to sysfs and the device tree.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use k2mpi_bus::{BusAddress, PhysicalAddress};

use crate::device_tree::DeviceTree;
use crate::kernel::{Kernel, Mapping, PAGE};
use crate::sysfs::{self, entries, number};
use crate::{Error, MmioBlock, uio};

/// The devices of a machine.
#[derive(Clone, Debug)]
pub struct System {
    root: PathBuf,
    kernel: Kernel,
    maps: Arc<[DeviceMap]>,
    is_declared_k2h: bool,
}

/// A kernel driver that can map physical addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// Mainline's UIO.
    Uio,
    /// TI's `uio_module_drv`, which maps through a misc device named after the node.
    TiModule,
    /// Version 1 of that driver, which lists no maps in sysfs and takes a physical address as the
    /// offset.
    TiModule1,
    /// `/dev/mem`.
    DevMem,
}

/// Whole pages that a device file maps, uncached. A mapping must begin with the first of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceMap {
    /// The driver that offers the pages.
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
    /// Lists the devices of a machine whose `/sys`, `/proc` and `/dev` are found under `root`.
    pub fn under(root: impl Into<PathBuf>) -> Self {
        Self::scan(root.into(), Kernel::Linux)
    }

    /// Lists the devices of a virtual node.
    #[cfg(feature = "sim")]
    pub fn of_virtual_node(kernel: k2mpi_kernel::Kernel) -> Self {
        Self::scan(kernel.root().into(), Kernel::StandIn(kernel))
    }

    /// The model of its kernel, if this is a virtual node.
    #[cfg(feature = "sim")]
    pub fn stand_in(&self) -> Option<&k2mpi_kernel::Kernel> {
        match &self.kernel {
            Kernel::Linux => None,
            Kernel::StandIn(kernel) => Some(kernel),
        }
    }

    fn scan(root: PathBuf, kernel: Kernel) -> Self {
        let system = Self { root, kernel, maps: [].into(), is_declared_k2h: false };
        let mut maps = Vec::new();
        for (driver, class) in [(Driver::Uio, "uio"), (Driver::TiModule, "misc")] {
            for (device, folder) in entries(&system.class(class)) {
                let file = system.device(&device);
                let name = sysfs::read(&folder.join("name")).unwrap_or(device);
                let by_crate =
                    system.own_uio_number(&name, &file).and_then(|it| uio::maps(it).ok());
                let pages =
                    |(index, range)| DeviceMap::new(driver, &name, &file, index * PAGE, range);
                let found = by_crate.unwrap_or_else(|| maps_in_sysfs(&folder));
                maps.extend(found.into_iter().filter_map(pages));
            }
        }
        if maps.iter().all(|pages| pages.driver != Driver::TiModule) {
            for (name, found) in system.tree().ti_maps() {
                let file = system.device(&name);
                let pages = |range: [u64; 2]| {
                    DeviceMap::new(
                        Driver::TiModule1,
                        &name,
                        &file,
                        range[0] - range[0] % PAGE,
                        range,
                    )
                };
                maps.extend(found.into_iter().filter(|_| file.exists()).filter_map(pages));
            }
        }
        Self { maps: maps.into(), ..system }
    }

    /// Takes the SoC for a K2H if `is_k2h`, whatever the device tree says.
    #[must_use]
    pub fn declared_k2h(self, is_k2h: bool) -> Self {
        Self { is_declared_k2h: is_k2h, ..self }
    }

    /// Whether there is any sign of a K2H.
    pub fn is_k2h(&self) -> bool {
        self.is_surely_k2h() || MmioBlock::of_client().all(|block| self.find(block).is_ok())
    }

    fn is_surely_k2h(&self) -> bool {
        self.is_declared_k2h || self.tree().is_k2h()
    }

    /// Finds the device that maps `block`. `/dev/mem` is the last resort, and is used only if the
    /// device tree or `k2h_force` says that the SoC is a K2H.
    pub fn find(&self, block: MmioBlock) -> Result<DeviceMap, Error> {
        let (start, size) = (PhysicalAddress(block.start.0.into()), u64::from(block.size));
        let holds = |it: &&DeviceMap| it.start <= start && start + size <= it.start + it.size;
        let last_resort = || {
            let (driver, name, file) = (Driver::DevMem, "mem".into(), self.device("mem"));
            let trusted = self.is_surely_k2h() && file.exists();
            trusted.then_some(DeviceMap { driver, name, file, offset: start.0, start, size })
        };
        self.maps.iter().find(holds).cloned().or_else(last_resort).ok_or(Error::NoDevice(block))
    }

    /// A function that reads the MSMC's registers, if they can be mapped.
    pub fn msmc_reader(&self) -> Option<impl Fn(BusAddress) -> u32 + use<>> {
        let (mapping, skip) = self.map(MmioBlock::MSMC).ok()?;
        Some(move |at: BusAddress| mapping.load(skip + (at.0 - MmioBlock::MSMC.start.0) as usize))
    }

    /// Maps a block. Also returns the block's offset in the mapping.
    pub(super) fn map(&self, block: MmioBlock) -> Result<(Mapping, usize), Error> {
        let pages = self.find(block)?;
        let skip = u64::from(block.start.0) - pages.start.0;
        Ok((self.map_pages(&pages, skip + u64::from(block.size))?, skip as usize))
    }

    /// Maps at least the first `len` bytes of a pages.
    pub(super) fn map_pages(&self, pages: &DeviceMap, len: u64) -> Result<Mapping, Error> {
        let Some(number) = self.own_uio_number(&pages.name, &pages.file) else {
            return self.kernel.open(&pages.file, false)?.map(pages.offset, len);
        };
        let map = uio::Map::new(number, (pages.offset / PAGE) as usize);
        map.map(Mapping::from).map_err(Error::file("map", &pages.file))
    }

    /// The N of `/dev/uioN`, if the device is one of `k2mpi.dtsi`'s that the `uio` crate can find.
    fn own_uio_number(&self, name: &str, file: &Path) -> Option<usize> {
        let is_ours = self.is_this_machine() && name.starts_with(uio::PREFIX);
        file.to_str().filter(|_| is_ours)?.strip_prefix("/dev/uio")?.parse().ok()
    }

    #[inline(always)]
    pub(super) fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Whether its devices are at their usual paths, where the `uio` crate looks for them.
    pub(super) fn is_this_machine(&self) -> bool {
        self.root == Path::new("/")
    }

    /// The number of each `/dev/uioN`, with its name.
    pub(super) fn uio_devices(&self) -> impl Iterator<Item = (usize, String)> {
        entries(&self.class("uio")).filter_map(|(device, folder)| {
            Some((
                device.strip_prefix("uio")?.parse().ok()?,
                sysfs::read(&folder.join("name")).ok()?,
            ))
        })
    }

    pub(super) fn map_named(&self, name: &str) -> Option<&DeviceMap> {
        self.maps.iter().find(|pages| pages.name == name)
    }

    pub(super) fn tree(&self) -> DeviceTree {
        DeviceTree(self.root.join("proc/device-tree"))
    }

    pub(super) fn class(&self, name: &str) -> PathBuf {
        self.root.join("sys/class").join(name)
    }

    /// Where one of the machine's files is, such as `run/k2mpi`.
    pub fn path(&self, from_root: &str) -> PathBuf {
        self.root.join(from_root)
    }

    /// The path of `/dev/NAME`.
    pub fn device(&self, name: &str) -> PathBuf {
        self.root.join("dev").join(name)
    }
}

impl DeviceMap {
    /// The pages that hold `size` bytes at `address`.
    fn new(
        driver: Driver,
        name: &str,
        file: &Path,
        offset: u64,
        [address, size]: [u64; 2],
    ) -> Option<Self> {
        let size = size.checked_add(address % PAGE)?.checked_next_multiple_of(PAGE)?;
        let start = PhysicalAddress(address - address % PAGE);
        Some(Self { driver, name: name.into(), file: file.into(), offset, start, size })
    }
}

impl fmt::Display for DeviceMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, map) = (self.file.display(), self.offset / PAGE);
        match self.driver {
            Driver::Uio => write!(f, "{file} ({}), map {map}", self.name),
            Driver::TiModule => write!(f, "{file}, map {map}"),
            Driver::TiModule1 | Driver::DevMem => write!(f, "{file}"),
        }
    }
}

/// The index, address and size of each of a device's maps.
fn maps_in_sysfs(device: &Path) -> Vec<(u64, [u64; 2])> {
    let map = |(name, folder): (String, PathBuf)| {
        let index = name.strip_prefix("map")?.parse::<u16>().ok()?;
        Some((index.into(), [number(&folder.join("addr"))?, number(&folder.join("size"))?]))
    };
    entries(&device.join("maps")).filter_map(map).collect()
}
