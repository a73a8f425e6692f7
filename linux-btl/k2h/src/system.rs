//! What the kernel offers, according to sysfs and the device tree.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use k2mpi_bus::PhysicalAddress;

use super::device_tree::DeviceTree;
use super::kernel::{Kernel, Mapping, PAGE};
use super::{Error, MmioBlock, uio};

/// The devices of a machine.
#[derive(Clone, Debug)]
pub struct System {
    root: PathBuf,
    kernel: Kernel,
    regions: Arc<[DeviceMap]>,
    is_declared_k2h: bool,
}

/// A way to map physical addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// Mainline's UIO.
    Uio,
    /// TI's `uio_module_drv`, which maps through a misc device named after the node.
    TiModule,
    /// Its version 1, which lists no maps in sysfs and takes a physical address as the offset.
    TiModule1,
    /// `/dev/mem`.
    DevMem,
}

/// Whole pages that a device file maps, uncached. A mapping must begin with the first of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceMap {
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
    /// Surveys a machine whose `/sys`, `/proc` and `/dev` are found under `root`.
    pub fn under(root: impl Into<PathBuf>) -> Self {
        Self::survey(root.into(), Kernel::Linux)
    }

    /// Surveys a virtual node.
    #[cfg(feature = "sim")]
    pub fn of_virtual_node(kernel: k2mpi_kernel::Kernel) -> Self {
        Self::survey(kernel.root().into(), Kernel::StandIn(kernel))
    }

    /// The stand-in for its kernel, if it is a virtual node.
    #[cfg(feature = "sim")]
    pub fn stand_in(&self) -> Option<&k2mpi_kernel::Kernel> {
        match &self.kernel {
            Kernel::Linux => None,
            Kernel::StandIn(kernel) => Some(kernel),
        }
    }

    fn survey(root: PathBuf, kernel: Kernel) -> Self {
        let system = Self { root, kernel, regions: [].into(), is_declared_k2h: false };
        let mut regions = Vec::new();
        for (driver, class) in [(Driver::Uio, "uio"), (Driver::TiModule, "misc")] {
            for (device, folder) in entries(&system.class(class)) {
                let file = system.device(&device);
                let name = text(&folder.join("name")).unwrap_or(device);
                let by_crate =
                    system.own_uio_number(&name, &file).and_then(|it| uio::maps(it).ok());
                let region =
                    |(index, range)| DeviceMap::new(driver, &name, &file, index * PAGE, range);
                let maps = by_crate.unwrap_or_else(|| maps_in_sysfs(&folder));
                regions.extend(maps.into_iter().filter_map(region));
            }
        }
        if regions.iter().all(|region| region.driver != Driver::TiModule) {
            for (name, maps) in system.tree().ti_maps() {
                let file = system.device(&name);
                let region = |range: [u64; 2]| {
                    DeviceMap::new(
                        Driver::TiModule1,
                        &name,
                        &file,
                        range[0] - range[0] % PAGE,
                        range,
                    )
                };
                regions.extend(maps.into_iter().filter(|_| file.exists()).filter_map(region));
            }
        }
        Self { regions: regions.into(), ..system }
    }

    /// Takes the SoC for a K2H if `is_k2h`, whatever the device tree says.
    #[must_use]
    pub fn declared_k2h(self, is_k2h: bool) -> Self {
        Self { is_declared_k2h: is_k2h, ..self }
    }

    /// Whether there is any sign of a K2H.
    pub fn is_k2h(&self) -> bool {
        let mut links = MmioBlock::HYPERLINK.into_iter().chain(MmioBlock::SRIO);
        self.is_surely_k2h() || links.all(|block| self.find(block).is_ok())
    }

    fn is_surely_k2h(&self) -> bool {
        self.is_declared_k2h || self.tree().is_k2h()
    }

    /// How to map `block`. `/dev/mem` is the last resort, and only where the device tree or the
    /// location vouches for the SoC.
    pub fn find(&self, block: MmioBlock) -> Result<DeviceMap, Error> {
        let (start, size) = (PhysicalAddress(block.start.0.into()), u64::from(block.size));
        let holds = |it: &&DeviceMap| it.start <= start && start + size <= it.start + it.size;
        let last_resort = || {
            let (driver, name, file) = (Driver::DevMem, "mem".into(), self.device("mem"));
            let trusted = self.is_surely_k2h() && file.exists();
            trusted.then_some(DeviceMap { driver, name, file, offset: start.0, start, size })
        };
        self.regions.iter().find(holds).cloned().or_else(last_resort).ok_or(Error::NoDevice(block))
    }

    /// A way to read the MSMC's registers, if they can be mapped.
    pub fn msmc_reader(&self) -> Option<impl Fn(k2mpi_bus::BusAddress) -> u32 + use<>> {
        let (mapping, skip) = self.map(MmioBlock::MSMC).ok()?;
        let offset = move |register: k2mpi_bus::BusAddress| {
            skip + (register.0 - MmioBlock::MSMC.start.0) as usize
        };
        Some(move |register| mapping.load(offset(register)))
    }

    /// Maps a block, and says how far into the mapping it starts.
    pub(super) fn map(&self, block: MmioBlock) -> Result<(Mapping, usize), Error> {
        let region = self.find(block)?;
        let skip = u64::from(block.start.0) - region.start.0;
        Ok((self.map_region(&region, skip + u64::from(block.size))?, skip as usize))
    }

    /// Maps at least the first `len` bytes of a region.
    pub(super) fn map_region(&self, region: &DeviceMap, len: u64) -> Result<Mapping, Error> {
        let Some(number) = self.own_uio_number(&region.name, &region.file) else {
            return self.kernel.open(&region.file, false)?.map(region.offset, len);
        };
        let map = uio::Map::new(number, (region.offset / PAGE) as usize);
        map.map(Mapping::from).map_err(Error::file("map", &region.file))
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
            Some((device.strip_prefix("uio")?.parse().ok()?, text(&folder.join("name"))?))
        })
    }

    pub(super) fn region_named(&self, name: &str) -> Option<&DeviceMap> {
        self.regions.iter().find(|region| region.name == name)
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
