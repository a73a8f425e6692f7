//! Putting a rank together: its launcher, its settings and its transports.

mod agent;
mod gateway;
mod lone;
mod pmi;
pub mod profile;
mod progress_thread;
mod runtime;
mod transports;
mod whereabouts;

use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io};

use k2mpi_core::{Config, Error, Mpi, Result, Runtime, ThreadLevel, ensure, error};

use crate::control;
use crate::launcher::{Launcher, Seat};
use k2mpi_params::mca::{Params, Settings};
#[cfg(fuzzing)]
pub use pmi::converse as converse_by_pmi;
pub use transports::Sharing;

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
    let (report, dpm) = (runtime.reporter(), runtime.embassy.clone());
    // SAFETY: the caller's promise is the one that this call asks for.
    let mpi = unsafe { Mpi::start(Box::new(runtime), btls, config(&params), threads) }?;
    let Seat { local_rank, local_size, .. } = seat;
    let simulator = seat.surroundings.simulator;
    crate::dsp::install(mpi, &params, k2mpi_dsp::Seat { local_rank, local_size }, simulator)?;
    if profile::is_wanted() {
        profile::attach(mpi, report);
    }
    if params.btl_base_verbose > 0 {
        transports::explain(mpi);
    }
    mpi.enable_dpm(dpm, seat.surroundings.parent.as_deref())?;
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
        shm_communicators: params.coll_sm_communicators,
        reorder: params.topo_reorder,
    }
}

fn failure(cause: impl std::fmt::Display) -> Error {
    error!(Other, "{cause}")
}
