//! Links RDMA only into a program that can get DMA memory, for no other can use it.
//!
//! Only the calls that give out such memory refer to [`K2MPI_ADD_RDMA`]. Without them the linker
//! drops its section, and with that all of RDMA's code.

use k2mpi_fabric::Fabric;

use crate::pool::Pool;
use crate::{Soc, shared};

type AddRdma = fn(Fabric<Soc>) -> Fabric<Soc>;

// SAFETY: only the core names this symbol, and only `add_if_linked` reads the section.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".k2mpi.rdma")]
static K2MPI_ADD_RDMA: AddRdma = add_rdma;

unsafe extern "Rust" {
    // The section's bounds, from the linker script.
    static k2mpi_rdma: AddRdma;
    static k2mpi_rdma_end: AddRdma;
}

/// Has RDMA linked, if the caller is.
pub fn link() {
    core::hint::black_box(&K2MPI_ADD_RDMA);
}

pub fn add_if_linked(fabric: Fabric<Soc>) -> Fabric<Soc> {
    // The compiler would take it that two statics have different addresses.
    let [start, end] = core::hint::black_box([&raw const k2mpi_rdma, &raw const k2mpi_rdma_end]);
    // SAFETY: a section that is not empty holds `add_rdma`.
    if start == end { fabric } else { unsafe { start.read()(fabric) } }
}

fn add_rdma(fabric: Fabric<Soc>) -> Fabric<Soc> {
    // The other ranks use the Hyperlink tables too, and so does the owner in the timer's interrupt.
    fabric.with_rdma().with_pool(Pool::new()).with_segment_lock(|work| {
        critical_section::with(|_| {
            let lock = &shared::node().segments;
            if lock.try_acquire() {
                work();
                lock.release();
            }
        })
    })
}
