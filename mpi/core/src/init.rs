//! `MPI_Init`: starts the PML, and makes the predefined communicators.
//!
//! The platform opens its BTLs first. [`Mpi::start`] then runs the [modex](crate::pml::modex), which
//! is the only step that communicates, and selects a BTL for each peer.

use alloc::boxed::Box;
use alloc::vec::Vec;

use k2mpi_btl::{Btl, Peer};

use crate::coll::ShmPool;
use crate::coll::fabric::Fabric;
use crate::{Comm, Config, Group, Mpi, Result, Runtime, ThreadLevel};

struct PredefinedComms {
    world: Comm,
    self_comm: Comm,
}

impl Mpi {
    /// Starts a rank (`MPI_Init_thread`). It waits for the job's other ranks, and connects to each
    /// by the fastest of `btls` that reaches it.
    ///
    /// # Safety
    /// Below [`ThreadLevel::Multiple`], two threads must never at once use the handle or anything
    /// made from it. Memory that the runtime makes must have the length asked for, and be zero.
    pub unsafe fn start(
        runtime: Box<dyn Runtime>,
        btls: Vec<Box<dyn Btl>>,
        config: Config,
        threads: ThreadLevel,
    ) -> Result<Self> {
        // SAFETY: passed on to the caller.
        let mpi = unsafe { Self::start_pml(runtime, btls, config, threads) }?;
        let world = Comm::predefined(mpi, (0..mpi.identity().size).map(Peer).collect());
        let self_comm = Comm::predefined(mpi, Group::from_iter([mpi.me()]));
        mpi.add_extension(PredefinedComms { world, self_comm });
        mpi.add_extension(ShmPool::new(mpi));
        if let Some(fabric) = Fabric::of(mpi) {
            mpi.add_extension(fabric);
        }
        mpi.start_progress_thread();
        Ok(mpi)
    }

    /// `MPI_COMM_WORLD`.
    pub fn world(self) -> Comm {
        self.predefined().world.clone()
    }

    /// `MPI_COMM_SELF`.
    pub fn self_comm(self) -> Comm {
        self.predefined().self_comm.clone()
    }

    fn predefined(self) -> &'static PredefinedComms {
        self.extension().expect("`start` made them")
    }
}
