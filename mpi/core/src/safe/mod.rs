//! MPI for Rust programs, with no `unsafe` for them to write.
//!
//! - A buffer is a borrow of [`Element`]s, so its address, count and type cannot disagree.
//! - Operations that outlast their call run in a [`scope`], which holds their buffers.
//! - Every operation is a [`Call`], which a [`Communicator`] can run, start or make persistent.
//! - A mistake that types cannot catch, such as a wrong rank, is an [`Error`](crate::Error).
//!
//! On Linux, the `k2mpi` crate re-exports all of this and starts the rank. Each item names the C
//! function that it stands for, and a search of these pages for that name finds the item.
//!
//! ```
//! use k2mpi::{Any, Call, Op};
//!
//! let process = k2mpi::init()?;
//! let world = process.world();
//!
//! // Pass each rank's number round a ring.
//! let (rank, size, mut previous) = (world.rank(), world.size(), 0usize);
//! world.run(Call::exchange(&rank, (rank + 1) % size, &mut previous, Any, 0))?;
//! assert_eq!(world.allreduce(previous, Op::Max)?, size - 1);
//! process.finalize()?;
//! # k2mpi::Result::Ok(())
//! ```

mod address;
mod call;
mod communicator;
mod data;
mod element;
mod group;
mod layout;
mod messages;
mod operator;
mod packing;
mod persistent;
mod request;
mod window;

use core::marker::PhantomData;
use core::time::Duration;

pub use address::{Any, Destination, Source, Status, Tag};
pub use call::Call;
pub use communicator::Communicator;
pub use data::{Data, DataMut, InPlace, Items, Of, Varied};
pub use element::{Complex, Element, Located, Record};
pub use group::Group;
pub use layout::{Layout, View};
pub use messages::Message;
pub use operator::{Combine, Operands, Operator, reduce_local};
pub use packing::{pack, pack_external, unpack, unpack_external};
pub use persistent::{Partition, Partitioned, Persistent};
pub use request::{Finished, Request, Scope, scope};
pub use window::{Epoch, Locked, Target, Window};

pub use crate::coll::Root;
pub use crate::op::Builtin as Op;
pub use crate::osc::LockKind;
use crate::{Mpi, Result};

/// Marks handles that stay on the thread that started MPI, and so need no locks.
///
/// ```compile_fail,E0277
/// fn escape(world: k2mpi_core::safe::Communicator) {
///     std::thread::spawn(move || world.barrier());
/// }
/// ```
#[derive(Debug)]
pub struct OneThread(PhantomData<*const ()>);

/// Marks handles that any thread may use at any time.
#[derive(Debug)]
pub struct AnyThread;

/// This process as a rank of a job, from `MPI_Init` to `MPI_Finalize`. If the process ends without
/// [`finalize`](Self::finalize), the job has failed.
#[derive(Debug)]
#[must_use = "a rank must call `finalize`"]
pub struct Process<M = OneThread> {
    mpi: Mpi,
    threads: PhantomData<M>,
}

impl<M> Process<M> {
    /// Wraps a rank that a platform has started.
    ///
    /// # Safety
    /// Unless `mpi` is at [`ThreadLevel::Multiple`](crate::ThreadLevel::Multiple), `M` must be
    /// [`OneThread`], and no other thread may use `mpi`.
    pub unsafe fn new(mpi: Mpi) -> Self {
        Self { mpi, threads: PhantomData }
    }

    /// The rank itself, for a crate that extends this interface.
    ///
    /// # Safety
    /// It must stay on the threads that may use `self`.
    pub unsafe fn rank(&self) -> Mpi {
        self.mpi
    }

    /// The communicator of all the job's ranks (`MPI_COMM_WORLD`).
    #[doc(alias = "MPI_COMM_WORLD")]
    pub fn world(&self) -> Communicator<M> {
        Communicator::new(self.mpi.world())
    }

    /// The communicator of this rank alone (`MPI_COMM_SELF`).
    #[doc(alias = "MPI_COMM_SELF")]
    pub fn alone(&self) -> Communicator<M> {
        Communicator::new(self.mpi.self_comm())
    }

    /// A communicator of `group` with no parent (`MPI_Comm_create_from_group`). The members all
    /// give the same `name`, and any other process gets `None`.
    #[doc(alias = "MPI_Comm_create_from_group")]
    pub fn communicator(&self, group: &Group, name: &str) -> Result<Option<Communicator<M>>> {
        Ok(crate::Comm::from_group(self.mpi, &group.0, name.as_bytes())?.map(Communicator::new))
    }

    /// An intercommunicator between two groups, with no parent
    /// (`MPI_Intercomm_create_from_groups`). The first member of each group is its leader.
    #[doc(alias = "MPI_Intercomm_create_from_groups")]
    pub fn intercommunicator(
        &self,
        local: &Group,
        remote: &Group,
        name: &str,
    ) -> Result<Option<Communicator<M>>> {
        let comm =
            crate::Comm::from_groups(self.mpi, (&local.0, 0), (&remote.0, 0), name.as_bytes())?;
        Ok(comm.map(Communicator::new))
    }

    /// The name of the node that this process runs on (`MPI_Get_processor_name`).
    #[doc(alias = "MPI_Get_processor_name")]
    pub fn node(&self) -> &str {
        &self.mpi.identity().node
    }

    /// The time on a monotonic clock (`MPI_Wtime`).
    #[doc(alias = "MPI_Wtime")]
    pub fn now(&self) -> Duration {
        self.mpi.runtime().now()
    }

    /// Ends the whole job with the exit status `code`, and reports `cause` (`MPI_Abort`).
    #[doc(alias = "MPI_Abort")]
    pub fn abort(&self, code: i32, cause: &str) -> ! {
        self.mpi.runtime().abort(code, cause)
    }

    /// Waits until every rank has called this (`MPI_Finalize`). Afterwards, all communication
    /// fails.
    ///
    /// If a peer is still writing straight into the buffer of a receive, such as one of a [`scope`]
    /// that has not ended, the job is aborted.
    #[doc(alias = "MPI_Finalize")]
    pub fn finalize(self) -> Result<()> {
        self.mpi.finalize_with(|engine, reason| drop(engine.fail(reason)))
    }
}
