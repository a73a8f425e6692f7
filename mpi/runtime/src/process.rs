//! The state that all parts of a rank share.

use std::io;
use std::sync::{Mutex, MutexGuard, OnceLock};

use k2mpi_core::{Error, Mpi, Result, error};
use k2mpi_linux::sm::Segment;
use k2mpi_linux::{Doorbell, tcp};
use k2mpi_node::RankLease;
use k2mpi_params::Params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::control::{self, RankInfo};
use crate::launcher::{self, Joined, Launcher};

/// This process, as a member of a job. It is never dropped, because the lease must last until exit.
pub struct Process {
    pub info: RankInfo,
    pub params: Params,
    /// One for each of the node's ranks, by local rank, and then for any gateway there.
    pub doorbells: Vec<Doorbell>,
    /// On a K2H, set when the fabric or the DSPs first need DMA memory. A process has only one,
    /// however often it joins.
    pub lease: &'static OnceLock<RankLease>,
    /// Set once a rank has started, if it has DSPs.
    pub dsp_rank: OnceLock<Mpi>,
    launcher: Mutex<Box<dyn Launcher>>,
}

impl Process {
    /// Joins the job that started this process. Also returns the node's `sm` segment, if it has
    /// one.
    pub fn join(params: Params) -> io::Result<(&'static Self, Option<Segment>)> {
        Ok(Self::new(launcher::join(&params)?, params))
    }

    /// Joins the job again, after this process has finalised. It waits for the other processes.
    pub fn rejoin(&self, params: Params) -> io::Result<(&'static Self, Option<Segment>)> {
        // The new BTLs will use the same memory, on every node.
        self.lease.get().map(RankLease::stop_engines);
        let joined = self.launcher().rejoin(&params)?;
        Ok(Self::new(joined, params))
    }

    fn new(joined: Joined, params: Params) -> (&'static Self, Option<Segment>) {
        static LEASE: OnceLock<RankLease> = OnceLock::new();
        let Joined { launcher, info, doorbells, segment } = joined;
        let (dsp_rank, launcher) = (OnceLock::new(), launcher.into());
        let this = Self { info, params, doorbells, lease: &LEASE, dsp_rank, launcher };
        (Box::leak(Box::new(this)), segment)
    }

    pub fn launcher(&self) -> MutexGuard<'_, Box<dyn Launcher>> {
        crate::lock(&self.launcher)
    }

    /// The doorbell that this process sleeps on.
    pub fn doorbell(&self) -> &Doorbell {
        &self.doorbells[self.info.local_rank as usize]
    }

    /// Tells the user something. `mpirun` prints each text once, however many ranks send it.
    pub fn warn(&self, message: &str) {
        self.launcher().warn(message);
    }

    /// Gives `own` to every process of the job, gateways included, and returns what each gave.
    pub fn allgather<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        let blobs = self.launcher().modex(&control::encode(own)).map_err(launcher_lost)?;
        let all = blobs.iter().map(|blob| Some(control::decode(blob).ok()??.0));
        all.collect::<Option<_>>()
            .ok_or_else(|| error!(Other, "a rank has another version of k2mpi"))
    }

    /// The settings of a tcp BTL or port. Unless it `spans_machines`, it listens only on loopback.
    pub fn tcp_config(&self, spans_machines: bool) -> tcp::Config {
        let (params, first) = (&self.params, self.params.btl_tcp_port_min_v4);
        let more = if first == 0 { 0 } else { params.btl_tcp_port_range_v4.saturating_sub(1) };
        tcp::Config {
            spans_machines,
            include: params.btl_tcp_if_include.clone(),
            exclude: params.btl_tcp_if_exclude.clone(),
            ports: first..=first.saturating_add(more),
            connect_timeout: params.btl_tcp_connect_timeout,
        }
    }
}

pub fn launcher_lost(cause: io::Error) -> Error {
    error!(Other, "lost touch with the launcher: {cause}")
}
