//! Putting a rank together: its launcher, its settings and its transports.

mod agent;
pub mod fabric;
mod gateway;
mod launcher;
mod lone;
mod pmi;
pub mod profile;
mod repeater;
mod runtime;
mod transports;
mod whereabouts;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io};

use k2mpi_core::{Config, Error, Identity, Mpi, Result, Runtime, ThreadLevel, ensure, error};
use k2mpi_linux::{Doorbell, spawn_deaf};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::control;
use crate::mca::{Params, Settings};
use launcher::Launcher;
#[cfg(feature = "sim")]
pub(crate) use launcher::inherit;
pub(crate) use launcher::{Seat, SharedLauncher, say};
#[cfg(fuzzing)]
pub use pmi::converse as converse_by_pmi;
pub use transports::Sharing;
pub(crate) use transports::tcp_config;

/// A way to give warnings that a transport can keep.
pub type Warn = Arc<dyn Fn(&str) + Send + Sync>;

/// What a transport may need to know of the rank that it will serve.
pub struct Site<'a> {
    /// The rank's place in its job.
    pub identity: &'a Identity,
    /// Its place among the ranks of its node.
    pub local_rank: usize,
    /// How many those are.
    pub local_size: usize,
    /// Its settings.
    pub params: &'a Params,
    /// What it sleeps on.
    pub doorbell: &'a Doorbell,
    /// Tells the user something, once for the whole job.
    pub warn: Warn,
}

/// Makes this process a rank: of the job that started it, or else of a job of its own.
///
/// # Safety
/// Below [`ThreadLevel::Multiple`], two threads must never at once use the handle or anything made
/// from it.
pub unsafe fn start(threads: ThreadLevel) -> Result<Mpi> {
    static STARTED: AtomicBool = AtomicBool::new(false);
    ensure!(!STARTED.swap(true, Ordering::Relaxed), Other, "a process can start MPI only once");

    let settings = Settings::of_rank().map_err(failure)?;
    let params = settings.params().map_err(failure)?;
    let (launcher, mut seat) =
        join(&params).map_err(|cause| error!(Other, "cannot join the job: {cause}"))?;
    seat.identity.module = params.msa_module_id.unwrap_or(seat.identity.module);
    let mut runtime = runtime::Linux::new(launcher, &seat, &params);
    // `mpirun` has given these already.
    if seat.identity.rank == 0 && env::var_os(control::VARIABLE).is_none() {
        settings.warnings().iter().for_each(|warning| runtime.warn(warning));
    }

    let mut btls = transports::open(&mut seat, &params, &runtime)?;
    if seat.gateways > 0 {
        let ranks = seat.identity.size - seat.gateways;
        btls = gateway::tunnel(&runtime, btls, ranks as usize)?;
        runtime.shrink_to(ranks);
    }
    let threads = if params.progress_thread { ThreadLevel::Multiple } else { threads };
    let report = runtime.reporter();
    // SAFETY: the caller's promise is the one that this call asks for.
    let mpi = unsafe { Mpi::start(Box::new(runtime), btls, config(&params), threads) }?;
    let (local_rank, local_size) = (seat.local_rank, seat.doorbells.len());
    crate::dsp::install(mpi, &params, k2mpi_dsp::Seat { local_rank, local_size })?;
    if profile::is_wanted() {
        profile::attach(mpi, report);
    }
    if params.btl_base_verbose > 0 {
        transports::explain(mpi);
    }
    seat.surroundings.parent.map_or(Ok(()), |port| mpi.meet_parent(&port))?;
    if params.progress_thread {
        spawn_deaf("k2mpi-progress", move || mpi.serve())
            .map_err(|cause| error!(Other, "cannot start the progress thread: {cause}"))?;
    }
    Ok(mpi)
}

/// Makes this process one of the gateways of the job that started it, until that ends.
pub fn be_gateway() -> Result<()> {
    let params = Settings::gather([]).and_then(|it| it.params()).map_err(failure)?;
    let (launcher, mut seat) = join(&params).map_err(failure)?;
    let ranks = seat.identity.size - seat.gateways;
    ensure!(seat.identity.rank >= ranks, Other, "only mpirun can start a gateway");
    let runtime = runtime::Linux::new(launcher, &seat, &params);
    transports::open(&mut seat, &params, &runtime)
        .and_then(|btls| gateway::serve(&runtime, btls, ranks as usize))
        .or_else(|cause| runtime.abort(1, &cause.to_string()))
}

/// Gives `own` to every process of the job, and returns what each gave.
pub(crate) fn gather<T: Serialize + DeserializeOwned>(
    runtime: &dyn Runtime,
    own: &T,
) -> Result<Vec<T>> {
    let read = |card: &Vec<u8>| Some(control::decode(card).ok()??.0);
    let cards = runtime.exchange(&control::encode(own))?;
    let all = cards.iter().map(read).collect::<Option<_>>();
    all.ok_or_else(|| failure("a rank has another version of k2mpi"))
}

fn join(params: &Params) -> io::Result<(Box<dyn Launcher>, Seat)> {
    let joined = match env::var_os(control::VARIABLE) {
        Some(variable) => agent::join(&variable),
        None if env::var_os(pmi::VARIABLE).is_some() => pmi::join(params),
        None => return lone::join(),
    };
    runtime::flush_by_line();
    joined
}

fn config(params: &Params) -> Config {
    Config {
        unexpected_limit: params.pml_unexpected_limit,
        collectives: params.tuning(),
        sharing_communicators: params.coll_sm_communicators,
    }
}

fn failure(cause: impl std::fmt::Display) -> Error {
    error!(Other, "{cause}")
}
