//! Putting a rank together: its launcher, its settings and its transports.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io};

use k2mpi_core::{Config, Error, Mpi, Result, Runtime, ThreadLevel, ensure, error};

use crate::control;
use crate::launcher::{Launcher, Seat};
use crate::launcher::{agent, pmi, singleton};
use crate::{btls, gateway, profile, runtime};
use k2mpi_params::{Params, Settings};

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

    let mut btls = btls::open(&mut seat, &params, &runtime)?;
    if seat.gateways > 0 {
        let ranks = seat.identity.size - seat.gateways;
        btls = gateway::tunnel(&runtime, btls, ranks as usize)?;
        runtime.shrink_to(ranks);
    }
    let threads = if params.progress_thread { ThreadLevel::Multiple } else { threads };
    let (report, dpm) = (runtime.reporter(), runtime.dpm.clone());
    // SAFETY: the caller's promise is the one that this call asks for.
    let mpi = unsafe { Mpi::start(Box::new(runtime), btls, config(&params), threads) }?;
    let Seat { local_rank, local_size, .. } = seat;
    let simulator = seat.universe.simulator;
    crate::dsp::install(mpi, &params, k2mpi_dsp::RankOnNode { local_rank, local_size }, simulator)?;
    if profile::is_wanted() {
        profile::attach(mpi, report);
    }
    if params.btl_base_verbose > 0 {
        btls::explain(mpi);
    }
    mpi.enable_dpm(dpm, seat.universe.parent.as_deref())?;
    Ok(mpi)
}

/// Makes this process one of the gateways of the job that started it, until that ends.
pub fn run_gateway() -> Result<()> {
    let params = Settings::gather([]).and_then(|it| it.params()).map_err(failure)?;
    let (launcher, mut seat) = join(&params).map_err(failure)?;
    let ranks = seat.identity.size - seat.gateways;
    ensure!(seat.identity.rank >= ranks, Other, "only mpirun can start a gateway");
    let runtime = runtime::Linux::new(launcher, &seat, &params);
    btls::open(&mut seat, &params, &runtime)
        .and_then(|btls| gateway::serve(&runtime, btls, ranks as usize))
        .or_else(|cause| runtime.abort(1, &cause.to_string()))
}

fn join(params: &Params) -> io::Result<(Box<dyn Launcher>, Seat)> {
    let joined = match env::var_os(control::VARIABLE) {
        Some(variable) => agent::join(&variable),
        None if env::var_os(pmi::VARIABLE).is_some() => pmi::join(params),
        None => return singleton::join(),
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
