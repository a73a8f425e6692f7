//! Stand-ins for the Linux kernels that K2H boards run, over the nodes of a virtual cluster.
//!
//! Each node has a root folder, `root-NAME` in the cluster's folder. Programs read it with ordinary
//! calls, as they would read a board's. Only what needs a driver goes through a [`Kernel`]: opening
//! a device, `mmap`, `ioctl`, UIO's interrupts, and writing to an attribute.
//!
//! | [`Generation`] | Linux | Registers | DMA memory, once set up |
//! |---|---|---|---|
//! | `M800` | 3.13 | `uio_module_drv` 1.0 | The heap of CMEM's block 2, as TI ships it |
//! | `Sdk` | 4.19 | `uio_module_drv` 2.0 | The CMEM block that `k2mpi-ti.dtsi` adds |
//! | `Mainline` | 6.12 | `uio_pdrv_genirq` | u-dma-buf |
//!
//! A node that is set up also has a pool of 1 GiB from the same source.
//!
//! # The root folder
//! [`Kernel::boot`] reads these, which anyone may edit:
//!
//! | File | Meaning |
//! |---|---|
//! | `boot/board.dts` | The board's own device tree, and then that of each line `#include "NAME"`: see [`Kernel::include`] |
//! | `boot/cmdline` | The kernel's command line. `cma=SIZE` and `MODULE.PARAMETER=VALUE` count |
//! | `lib/modules/RELEASE/extra/NAME.ko` | The modules that exist: see [`Kernel::install_module`] |
//! | `etc/modules`, `etc/modules-load.d/*.conf` | Those to load. The device tree also calls for `uio_module_drv` and `u-dma-buf` |
//! | `etc/modprobe.d/*.conf` | Lines `options MODULE PARAMETER=VALUE...` |
//! | `etc/udev/rules.d/*.rules`, `etc/group` | Who may open each device |
//! | `etc/init`, `etc/systemd/system` | The [services](Kernel::services) |
//!
//! It makes these afresh:
//!
//! | Folder | Holds |
//! |---|---|
//! | `proc` | `device-tree`, `cmdline`, `version`, `modules`, `sys/kernel/{osrelease,hostname}` |
//! | `sys/class/SUBSYSTEM/NAME` | A device's attributes. Its `uevent` names its file |
//! | `sys/module/NAME/parameters` | Those of each loaded module |
//! | `dev` | A plain file for each device, with mode 0600 until the udev rules say otherwise |
//! | `run` | What init and the udev rules put there |
//!
//! Whoever made the folder is the node's root. A device file is really opened, so its owner and
//! mode count. Its text only tells the stand-in which driver it belongs to.
//!
//! Nothing here is taken from k2mpi's own Linux code: numbers and layouts are stated afresh, from
//! TI's `cmemk.c` and device trees, Linux's `uio.c`, and `u-dma-buf.c`.

mod boards;
mod boot;
mod cmem;
mod file;
mod mapping;
mod modules;
mod root;
mod tree;
mod u_dma_buf;
mod uio;
mod userland;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

pub use boards::arena_base;
pub use cmem::Adopted;
pub use file::File;
use k2mpi_model::{Cluster, Generation, Soc};
pub use mapping::Mapping;
pub use userland::Service;

const PAGE: u64 = 4096;

/// How a new node's software is configured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// With the device tree and modules that k2mpi needs.
    SetUp,
    /// As shipped. The m800's tree has the clocks of SRIO and Hyperlink disabled, and no SRIO node;
    /// the SDK's has no UIO nodes; mainline has no UIO at all. Only TI's udev rules open any
    /// device to a user who is not root.
    Stock,
}

/// The kernel of one node. Clones are the same kernel, and any number of processes may open it.
#[derive(Clone)]
pub struct Kernel(Arc<Node>);

struct Node {
    root: PathBuf,
    name: String,
    cluster: Cluster,
    position: usize,
    soc: Soc,
    /// Whether booting is to leave the hardware alone.
    is_already_running: bool,
}

impl Kernel {
    /// The kernel of the node called `name`, at `position` in the `cluster` that is kept in
    /// `folder`. If the node has no root folder yet, it gets one and boots, [set up](State::SetUp).
    pub fn open(folder: &Path, cluster: &Cluster, position: usize, name: &str) -> io::Result<Self> {
        Self::open_or_install(folder, cluster, position, name, State::SetUp)
    }

    /// The same, but a new root folder is in `state`.
    pub fn open_or_install(
        folder: &Path,
        cluster: &Cluster,
        position: usize,
        name: &str,
        state: State,
    ) -> io::Result<Self> {
        let at = |root, is_already_running| {
            let (name, soc, cluster) = (name.to_owned(), cluster.soc(position), cluster.clone());
            Self(Arc::new(Node { root, name, cluster, position, soc, is_already_running }))
        };
        let root = folder.join(format!("root-{}", name.replace('%', "%25").replace('/', "%2F")));
        if !root.exists() {
            // The folder appears atomically. If several processes make one together, the first
            // wins.
            let temporary = tempfile::tempdir_in(folder)?;
            // The nodes of a format 2 cluster had no kernel, and their hardware must stay as it is.
            let kernel = at(temporary.path().join("root"), boot::is_migrated(cluster));
            kernel.install(state)?;
            std::fs::rename(kernel.root(), &root).or_else(|cause| match root.exists() {
                true => Ok(()),
                false => Err(cause),
            })?;
        }
        Ok(at(root, false))
    }

    /// The node's root folder.
    pub fn root(&self) -> &Path {
        &self.0.root
    }

    /// The cluster that the node belongs to.
    pub fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }

    /// The node's hardware, with no kernel in the way.
    #[inline]
    pub fn soc(&self) -> &Soc {
        &self.0.soc
    }

    fn generation(&self) -> Generation {
        self.cluster().generation()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} kernel of {}", self.generation(), self.0.name)
    }
}
