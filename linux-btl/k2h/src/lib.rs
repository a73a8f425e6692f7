//! A K2H under Linux, from user space.
//!
//! A [`System`] lists what the kernel offers. The node's owner takes an [`Arena`] from it and tells
//! ranks its [`ArenaLocation`]; each process then opens a [`Soc`], which is the [`k2mpi_bus::Bus`].
//!
//! Blocks are found by address, so it does not matter what the device tree calls them or whether
//! mainline's UIO or TI's `uio_module_drv` serves them. Virtual nodes run this same code, over a
//! stand-in for the kernel. None of it has run on silicon.

mod arena;
mod block;
mod bounce_buffer;
mod bus_error;
mod cache;
mod cmem;
mod coherence;
mod device_tree;
mod dsp;
mod error;
mod interrupt;
mod kernel;
pub mod mport;
mod soc;
mod system;
mod u_dma_buf;
mod uio;

pub use arena::{Arena, ArenaLocation, ArenaSource, Msmc};
pub use block::MmioBlock;
pub use coherence::Coherence;
pub use dsp::DspCore;
pub use error::Error;
pub use interrupt::Interrupt;
pub use soc::Soc;
pub use system::{DeviceMap, Driver, System};
