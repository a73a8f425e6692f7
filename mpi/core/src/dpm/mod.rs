//! Dynamic process management (dpm): `MPI_Comm_connect`, `MPI_Comm_accept`, `MPI_Comm_spawn` and
//! `MPI_Comm_join`. `MPI_Intercomm_create` is here too, since its groups may belong to other jobs.
//!
//! All of them join two groups in the same way. Each group's root gathers a *member list*, with the
//! process name, new context ID and modex blob of each rank. The two roots swap their lists, and
//! each passes the list that it got to its own group. Only the way in which the roots reach each
//! other differs. That is the [`ConnectMode`], and the platform's [`DpmRuntime`] provides it.
//!
//! ```text
//! accepting ranks    accepting root           connecting root    connecting ranks
//!    |<- CID exchange ->|                           |<- CID exchange ->|
//!    |--- own entry --->|                           |<--- own entry ---|
//!    |                  |<-- connects to the port --|                  |
//!    |                  |<------ member lists ----->|                  |
//!    |<- remote list ---|                           |--- remote list ->|
//!    |           each rank adds the remote processes as peers          |
//!    |<------------ an allgather over the BTL between jobs ----------->|
//! ```
//!
//! A spawn is an accept on a private port, to which the new job connects while it starts.

mod intercomm;
mod member_list;
mod runtime;

use alloc::sync::Arc;
use core::time::Duration;

use crate::{Comm, Lock, Mpi, Result, ensure, error};
use member_list::MemberExchange;
pub use runtime::{BackingFile, ConnectMode, DpmRuntime, SpawnCommand, WindowRegion};

/// A rank's state for dynamic processes.
struct DpmState {
    platform: Arc<dyn DpmRuntime>,
    /// The intercommunicator to the spawning job, until the program takes it.
    parent: Lock<Option<Comm>>,
}

impl Mpi {
    /// Lets this rank spawn and connect to other jobs. If its job was spawned, all its ranks
    /// connect to the parent's `parent_port` here.
    pub fn enable_dpm(
        self,
        platform: Arc<dyn DpmRuntime>,
        parent_port: Option<&str>,
    ) -> Result<()> {
        self.add_extension(DpmState { platform, parent: self.new_lock(None) });
        if let Some(port) = parent_port {
            let connect = || Ok(ConnectMode::Connect(port, Some(Duration::MAX)));
            let parent = self.world().connect_accept(0, connect)?;
            *self.dpm_state()?.parent.lock() = Some(parent);
        }
        Ok(())
    }

    /// The intercommunicator to the spawning job (`MPI_Comm_get_parent`). Only the first call gives
    /// it, so that dropping it disconnects the two jobs.
    pub fn take_parent(self) -> Option<Comm> {
        self.extension::<DpmState>()?.parent.lock().take()
    }

    /// The platform's support for dynamic processes.
    pub fn dpm(self) -> Result<&'static dyn DpmRuntime> {
        Ok(&*self.dpm_state()?.platform)
    }

    fn dpm_state(self) -> Result<&'static DpmState> {
        let absent = || error!(UnsupportedOperation, "this platform cannot connect to other jobs");
        self.extension().ok_or_else(absent)
    }
}

impl Comm {
    /// Makes an intercommunicator to a group with which this one shares no communicator. Only the
    /// `root` calls `mode`. If the root fails, all ranks do.
    pub fn connect_accept<'a>(
        &self,
        root: i32,
        mode: impl FnOnce() -> Result<ConnectMode<'a>>,
    ) -> Result<Self> {
        self.check_connect_root(root)?;
        let (mpi, dpm) = (self.mpi(), self.mpi().dpm()?);
        MemberExchange::new(self, root)?.between_jobs(|ours| dpm.exchange(mpi, mode()?, ours))
    }

    pub(crate) fn check_connect_root(&self, root: i32) -> Result<()> {
        let size = self.size();
        ensure!(!self.is_inter(), Comm, "the communicator must not be an intercommunicator");
        ensure!((0..size).contains(&root), Root, "the root is {root}, but there are {size} ranks");
        Ok(())
    }
}
