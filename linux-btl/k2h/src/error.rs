//! The crate's errors, and the remedy for each.

use std::io;
use std::path::{Path, PathBuf};

use k2mpi_bus::{BusAddress, PhysicalAddress};
use k2mpi_k2h::mpax::Misrouted;
use k2mpi_k2h::plan::{ARENA_BYTES, SEGMENT_BYTES};

use crate::MmioBlock;

/// Why the hardware cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("no UIO device offers {0}")]
    NoDevice(MmioBlock),
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("there is no DMA memory: found no {0}")]
    NoMemory(String),
    #[error(
        "CMEM cannot give {} MiB of DMA memory: {}. Give k2mpi a block of its own by including \
         k2mpi-ti.dtsi in the device tree, or boot with cma=96M",
        ARENA_BYTES >> 20,
        .0
    )]
    CmemFull(String),
    #[error(
        "the DMA memory is {} MiB at {start}; it must hold {} MiB that start at a multiple of {} MiB",
        size >> 20,
        ARENA_BYTES >> 20,
        SEGMENT_BYTES >> 20
    )]
    TooSmall { start: PhysicalAddress, size: u64 },
    #[error(
        "the DMA memory at {0} is not in the first 2 GiB of DDR, which is all that DMA reaches"
    )]
    OutOfReach(PhysicalAddress),
    #[error("the DMA memory at {0} is Linux's own: the device tree does not reserve it")]
    NotReserved(PhysicalAddress),
    #[error("the node's pool of DMA memory does not hold {0}")]
    NotInPool(BusAddress),
    #[error("neither remoteproc nor mpmcl offers DSP {0}")]
    NoDspLoader(u8),
    #[error("another program is using DSP {0}")]
    DspInUse(u8),
    #[error("`mpmcl {verb} dsp{core}` failed: {output}")]
    Mpmcl { verb: &'static str, core: u8, output: String },
    #[error("CMEM's block {0} is not in MSMC SRAM")]
    NotMsmc(u8),
    #[error(transparent)]
    Misrouted(#[from] Misrouted),
    #[error(transparent)]
    Timeout(#[from] k2mpi_bus::Timeout),
}

impl Error {
    /// Makes an [`Error::File`], for `map_err`.
    pub(super) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.into(), cause }
    }

    /// What the user can do about the error.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::NoDevice(_) => {
                "include k2mpi.dtsi in the device tree, and load uio_pdrv_genirq with of_id=k2mpi,uio; \
                 on TI's kernels, enable TI's UIO nodes and their clocks"
            }
            Self::File { cause, .. } if cause.kind() == io::ErrorKind::PermissionDenied => {
                "run `k2mpi setup`, and join the group k2mpi; /dev/mem is for root alone"
            }
            Self::File { .. } => "see what the kernel's log says",
            Self::NoMemory(_) | Self::TooSmall { .. } | Self::OutOfReach(_) => {
                "set memory aside as k2mpi.dtsi does, or on TI's kernels load cmemk"
            }
            Self::CmemFull(_) => "do one of those, or stop the program that holds the memory",
            Self::NotReserved(_) => "add it to /reserved-memory, as k2mpi.dtsi does",
            Self::NotInPool(_) => "stop the node's jobs, and restart the service",
            Self::NoDspLoader(_) => "enable it in the device tree, and load keystone_remoteproc",
            Self::DspInUse(_) => "stop that program, or choose other cores with dsp_cores",
            Self::Mpmcl { .. } => "see what mpmsrv's log says",
            Self::NotMsmc(_) => "name the block that is in dsp_msmc_block",
            Self::Timeout(_) => "reboot the node",
            Self::Misrouted(_) => "stop whatever reprograms the MSMC's SES segments, and reboot",
        }
    }
}
