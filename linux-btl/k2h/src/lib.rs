//! Access to a K2H's hardware from Linux user space.
//!
//! The drivers reach hardware only through a [`k2mpi_bus::Bus`]. This crate provides that bus under
//! Linux, in three steps:
//!
//! 1. A [`System`] lists the devices that the kernel offers.
//! 2. The node's Owner allocates the [`Arena`], the 64 MiB of DMA memory that all ranks share, and
//!    tells other processes its [`ArenaLocation`].
//! 3. Each process opens a [`Soc`], which maps the arena and the [`MmioBlock`]s that it needs.
//!
//! A node may also have a *pool* of further DMA memory, of which a process maps only the parts that
//! it uses ([`Soc::map_pool`]).
//!
//! Blocks are found by address, so it does not matter what the device tree calls them, or whether
//! mainline's UIO or TI's `uio_module_drv` serves them. [`DspCore`] starts DSPs, and [`mport`]
//! sends over SRIO through the kernel. The folder `system/` has the device-tree includes, udev
//! rules and service files that a board needs.
//!
//! Virtual nodes run this same code, over a model of the kernel (`kernel.rs`). None of it has run
//! on silicon.

mod arena;
mod arena_copy;
mod bus_error;
mod cache;
mod cmem;
mod coherence;
mod device_tree;
mod dsp;
mod error;
mod interrupt;
mod kernel;
mod mmio_block;
pub mod mport;
mod shared_words;
mod soc;
mod sysfs;
mod system;
mod u_dma_buf;
mod uio;

pub use arena::{Arena, ArenaLocation, ArenaSource, Msmc, PoolLocation, PoolMemory};
pub use coherence::Coherence;
pub use dsp::DspCore;
pub use error::Error;
pub use interrupt::Interrupt;
pub use mmio_block::MmioBlock;
pub use shared_words::SharedWords;
pub use soc::Soc;
pub use system::{DeviceMap, Driver, System};
