//! `MPI_Init`, and the start of a gateway process. The crate's documentation has the sequence.

use std::env;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use k2mpi_core::{Config, Error, Mpi, Result, Runtime, ThreadLevel, ensure, error};
use k2mpi_params::{Overrides, Settings};

use crate::dpm::LinuxDpm;
use crate::process::Process;
use crate::runtime::LinuxRuntime;
use crate::{Introspection, btls, control, crash, dsp, gateway, profile};

/// Makes this process a rank of the job that started it, or else of a job of its own.
///
/// # Safety
/// Below [`ThreadLevel::Multiple`], two threads must never at once use the handle or anything made
/// from it.
#[doc(alias = "MPI_Init_thread")]
pub unsafe fn start(threads: ThreadLevel) -> Result<Mpi> {
    static STARTED: AtomicBool = AtomicBool::new(false);
    ensure!(!STARTED.swap(true, Ordering::Relaxed), Other, "a process can start MPI only once");
    // SAFETY: the caller makes the same promise.
    unsafe { start_with(threads, &Overrides::new(), Introspection::NONE) }
}

/// Like [`start`], with MCA parameters that the program has set through `MPI_T`. The hang report
/// asks `introspection` about the program.
///
/// A second call makes a new rank, for a session that is opened after `MPI_Finalize`. The job's other
/// processes must do the same.
///
/// # Safety
/// As for [`start`]. There may be a second call only if the first rank has finalised. The new rank
/// must then be told of DMA memory that is still in use, by `Rdma::allocate_at`. There may be no third.
pub unsafe fn start_with(
    threads: ThreadLevel,
    overrides: &Overrides,
    introspection: Introspection,
) -> Result<Mpi> {
    static FIRST: OnceLock<&Process> = OnceLock::new();
    let settings = overrides.settings().map_err(failure)?;
    let (params, first) = (settings.params().map_err(failure)?, FIRST.get());
    let joined = match first {
        None => Process::join(params),
        Some(first) => {
            profile::restart();
            first.rejoin(params)
        }
    };
    let (process, segment) =
        joined.map_err(|cause| error!(Other, "cannot join the job: {cause}"))?;
    FIRST.get_or_init(|| process);
    let Process { info, params, .. } = process;
    crash::name_rank(info.rank, &info.node);
    // Under `mpirun`, it has printed these warnings already.
    if info.rank == 0 && first.is_none() && env::var_os(control::VARIABLE).is_none() {
        settings.warnings().iter().for_each(|warning| process.warn(warning));
    }

    let mut runtime = LinuxRuntime::new(process, introspection);
    let mut btls = btls::open(&mut runtime, segment)?;
    if info.gateways > 0 {
        btls = gateway::connect(&runtime, btls)?;
        runtime.hide_gateways();
    }
    let threads = if params.progress_thread { ThreadLevel::Multiple } else { threads };
    let config = Config {
        unexpected_limit: params.pml_unexpected_limit,
        collectives: params.tuning(),
        explains_collectives: params.coll_base_verbose > 0,
        costs: params.costs().map_err(failure)?,
        shm_communicators: params.coll_sm_communicators,
        reorder: params.topo_reorder,
        strict: params.mpi_strict,
    };
    // The core performs the modex here.
    // SAFETY: the caller's promise is the one that this call asks for.
    let mpi = unsafe { Mpi::start(Box::new(runtime), btls, config, threads) }?;

    dsp::install(mpi, process)?;
    profile::trace::attach(mpi, process);
    if profile::is_wanted() {
        profile::attach(mpi, process);
    }
    if params.btl_base_verbose > 0 {
        mpi.explain_routes();
    }
    let parent = info.universe.parent.as_deref().filter(|_| first.is_none());
    mpi.enable_dpm(Arc::new(LinuxDpm::new(process)), parent)?;
    Ok(mpi)
}

/// Runs this process as a gateway of the job that started it, until that job ends.
pub fn run_gateway() -> Result<()> {
    let params = Settings::gather([]).and_then(|it| it.params()).map_err(failure)?;
    let (process, segment) = Process::join(params).map_err(failure)?;
    ensure!(process.info.rank >= process.info.ranks(), Other, "only mpirun can start a gateway");
    let mut runtime = LinuxRuntime::new(process, Introspection::NONE);
    btls::open(&mut runtime, segment)
        .and_then(|btls| gateway::serve(&runtime, btls))
        .or_else(|cause| runtime.abort(1, &cause.to_string()))
}

fn failure(cause: impl std::fmt::Display) -> Error {
    error!(Other, "{cause}")
}
