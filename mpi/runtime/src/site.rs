//! What each of a rank's transports is opened with.

use std::sync::Arc;

use k2mpi_core::{Identity, Result, Runtime, error};
use k2mpi_linux::{Doorbell, tcp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::control;
use k2mpi_params::Params;

/// A way to give warnings that a transport can keep.
pub type Warn = Arc<dyn Fn(&str) + Send + Sync>;

/// What a transport may need to know of the rank that it will serve.
pub struct Site<'a> {
    /// The rank's place in its job.
    pub identity: &'a Identity,
    /// That job.
    pub job: k2mpi_node::JobId,
    /// Its place among the ranks of its node.
    pub local_rank: usize,
    /// How many those are, with any gateway there.
    pub local_size: usize,
    /// Its settings.
    pub params: &'a Params,
    /// What it sleeps on.
    pub doorbell: &'a Doorbell,
    /// Tells the user something, once for the whole job.
    pub warn: Warn,
    /// Present on a virtual node that `mpirun` runs.
    pub simulator: Option<control::Simulator>,
}

/// Gives `own` to every process of the job, and returns what each gave.
pub fn gather<T: Serialize + DeserializeOwned>(runtime: &dyn Runtime, own: &T) -> Result<Vec<T>> {
    let read = |card: &Vec<u8>| Some(control::decode(card).ok()??.0);
    let cards = runtime.modex(&control::encode(own))?;
    let all = cards.iter().map(read).collect::<Option<_>>();
    all.ok_or_else(|| error!(Other, "a rank has another version of k2mpi"))
}

pub fn tcp_config(params: &Params, spans_machines: bool) -> tcp::Config {
    let first = params.btl_tcp_port_min_v4;
    let more = if first == 0 { 0 } else { params.btl_tcp_port_range_v4.saturating_sub(1) };
    tcp::Config {
        spans_machines,
        include: params.btl_tcp_if_include.clone(),
        exclude: params.btl_tcp_if_exclude.clone(),
        ports: first..=first.saturating_add(more),
        connect_timeout: params.btl_tcp_connect_timeout,
    }
}
