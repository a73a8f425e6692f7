//! Installing a node's software, and booting it.

use std::{fs, io};

use k2mpi_model::Generation::{M800, Mainline, Sdk};
use k2mpi_model::{Cluster, InjectedFault};

use crate::boards::{
    self, DDR_OFFSET, DeviceTrees, M800_CMEM, M800_LARGER_HEAP, RESERVATION, SDK_POOL,
};
use crate::file::Driver;
use crate::root::lines;
use crate::{Kernel, State};

const DTS: &str = "boot/board.dts";

/// Whether a cluster began in format 2, which had its arenas at the start of the SDK's pool.
pub(crate) fn is_migrated(cluster: &Cluster) -> bool {
    u64::from(cluster.config().arena_base) + DDR_OFFSET == SDK_POOL
}

impl Kernel {
    /// Resets the node's hardware, and starts its kernel from what the root folder now holds.
    /// No process should be using the node.
    pub fn boot(&self) -> io::Result<()> {
        self.cluster().inject(self.0.position, InjectedFault::Reboot).map_err(io::Error::other)?;
        for folder in ["proc", "sys", "dev", "run"].map(|it| self.path(it)) {
            if folder.exists() {
                fs::remove_dir_all(folder)?;
            }
        }
        self.start()
    }

    /// Adds an `#include` to the device tree, from the next boot on.
    ///
    /// | `name` | For | Adds |
    /// |---|---|---|
    /// | `k2hk-uio.dtsi` | m800, sdk | TI's `hyperlink0`, `hyperlink1` and `srio`, with their clocks enabled |
    /// | `keystone-uio.dtsi` | m800, sdk | TI's `edma3`, `mpax` and `qmss`, which the m800 has anyway |
    /// | `k2mpi-mcsdk.dtsi` | m800 | The links' clocks, and the registers that TI offers no device for |
    /// | `k2mpi-ti.dtsi` | sdk | A CMEM block of k2mpi's own, and the registers that TI offers no device for |
    /// | `k2mpi.dtsi` | sdk, mainline | Nodes for `uio_pdrv_genirq` and u-dma-buf |
    /// | `k2mpi-reserved.dtsi` | sdk, mainline | The same, with reserved memory in place of u-dma-buf |
    /// | `k2mpi-pool-ti.dtsi` | sdk | A pool of 1 GiB, as CMEM's block 3 |
    /// | `k2mpi-pool.dtsi`, `k2mpi-pool-reserved.dtsi` | mainline | The same, from u-dma-buf or UIO |
    ///
    /// The first two are what the SDK's `ENABLE_TI_UIO_DEVICES=1` includes. With any other name the
    /// node will not boot.
    pub fn include(&self, name: &str) -> io::Result<()> {
        self.append(DTS, &format!("#include \"{name}\""))
    }

    /// Installs a kernel module. `cmemk`, `uio_module_drv`, `uio_pdrv_genirq` and `u-dma-buf` have
    /// stand-ins. TI's kernels come with the first two, and mainline with none.
    pub fn install_module(&self, name: &str) -> io::Result<()> {
        self.append(&self.module_file(name), "")
    }

    pub(crate) fn module_file(&self, name: &str) -> String {
        format!("lib/modules/{}/extra/{name}.ko", boards::release(self.generation()))
    }

    /// Fills an empty root folder, and boots for the first time. The hardware is left as it is.
    pub(crate) fn install(&self, state: State) -> io::Result<()> {
        let generation = self.generation();
        self.append(DTS, "/* The board's own device tree, and then: */")?;
        self.append("boot/cmdline", "console=ttyS0,115200n8 rootwait=1")?;
        self.append("etc/hostname", &self.0.name)?;
        if generation != Mainline {
            ["cmemk", "uio_module_drv"].into_iter().try_for_each(|it| self.install_module(it))?;
        }
        self.install_userland()?;
        match generation {
            M800 => {
                self.append("etc/modules", "cmemk")?;
                self.append("etc/modprobe.d/cmemk.conf", &format!("options cmemk {M800_CMEM}"))?;
            }
            Sdk => self.append("etc/modules-load.d/cmemk.conf", "cmemk")?,
            Mainline => {}
        }
        if state == State::SetUp {
            self.set_up()?;
        }
        self.start()
    }

    fn set_up(&self) -> io::Result<()> {
        let includes: &[_] = match self.generation() {
            M800 => &["k2mpi-mcsdk.dtsi"],
            Sdk => &["keystone-uio.dtsi", "k2hk-uio.dtsi", "k2mpi-ti.dtsi", "k2mpi-pool-ti.dtsi"],
            Mainline => &["k2mpi.dtsi", "k2mpi-pool.dtsi"],
        };
        includes.iter().try_for_each(|name| self.include(name))?;
        if self.generation() == M800 {
            self.append("etc/modprobe.d/cmemk.conf", &format!("options cmemk {M800_LARGER_HEAP}"))?;
        }
        if self.generation() == Mainline {
            self.install_module("uio_pdrv_genirq")?;
            self.install_module("u-dma-buf")?;
            self.append("etc/modules-load.d/uio.conf", "uio_pdrv_genirq")?;
            self.append("etc/modprobe.d/uio.conf", "options uio_pdrv_genirq of_id=k2mpi,uio")?;
        }
        Ok(())
    }

    fn start(&self) -> io::Result<()> {
        let generation = self.generation();
        // A migrated cluster keeps its arena, and so its contents, at the old address.
        let is_at_pool = is_migrated(self.cluster());
        let trees = DeviceTrees {
            generation,
            reservation: if is_at_pool { SDK_POOL } else { RESERVATION },
        };
        let mut tree = trees.stock();
        for line in self.read(DTS).lines() {
            let Some(name) = line.trim().strip_prefix("#include") else { continue };
            let name = name.trim().trim_matches('"');
            let unknown = || format!("{DTS}: the {generation} kernel cannot include {name}");
            tree.merge(trees.include(name).ok_or_else(|| io::Error::other(unknown()))?);
        }
        tree.write(&self.path("proc/device-tree"))?;

        let release = boards::release(generation);
        self.append("proc/version", &format!("Linux version {release} #1 SMP"))?;
        self.append("proc/sys/kernel/osrelease", release)?;
        self.append("proc/sys/kernel/hostname", &self.0.name)?;
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/uuid")?;
        self.append("proc/sys/kernel/random/boot_id", boot_id.trim())?;
        self.append("proc/cmdline", &lines(&self.read("boot/cmdline")).join(" "))?;
        fs::write(self.path("proc/modules"), "")?;
        fs::create_dir_all(self.path("run"))?;
        self.add_device("mem", "mem", &Driver::Mem)?;

        let called_for =
            [("uio_module_drv", "ti,uio-module-drv"), ("u-dma-buf", "ikwzm,u-dma-buf")]
                .into_iter()
                .filter(|(_, compatible)| !tree.compatible_with(compatible).is_empty())
                .map(|(module, _)| module.to_owned());
        let listed = [lines(&self.read("etc/modules")), self.configuration("etc/modules-load.d")];
        for line in called_for.chain(listed.concat()) {
            let (module, parameters) = line.split_once(char::is_whitespace).unwrap_or((&line, ""));
            // A module that is missing, or refuses its parameters, does not stop a boot.
            match self.load(&tree, module, parameters) {
                Err(cause) if cause.raw_os_error().is_some() => return Err(cause),
                _ => {}
            }
        }
        self.start_userland()
    }
}
