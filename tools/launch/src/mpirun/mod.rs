//! The `mpirun` process: the root of the launch tree.
//!
//! [`main`] parses the command line, maps the ranks to hosts and describes the job for the agents.
//! It then hands over to the event loop in `supervisor.rs`. The [crate's page](crate) follows a whole
//! job.

mod announce;
mod command_line;
mod config;
mod exit_options;
mod fabric_needs;
mod fabric_setup;
mod fatal_errors;
#[cfg(fuzzing)]
pub mod fuzzing;
mod hang_report;
mod helpers;
mod job_message;
mod legacy_options;
mod link_messages;
mod mapping;
mod mca;
mod options;
mod profile;
mod program_message;
mod rank_states;
mod spawn_launcher;
mod spawned_jobs;
mod stdio;
mod supervisor;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use k2mpi_params::Settings;
use k2mpi_runtime::control::Stage;

use crate::hosts::ThisHost;
use crate::{SimPlugin, VirtualCluster};
pub use command_line::{CommandLine, TypedOption};
use config::JobConfig;
use mapping::{Map, gateways};
pub use options::{JobOptions, ProgramOptions};
pub use profile::{FirmwareProfile, LinkLoad, ModelledTime, RankLoad};
use rank_states::Outcome;
use spawn_launcher::SpawnRequest;
pub use spawn_launcher::main as spawn_main;
use spawned_jobs::{ParentJob, SpawnedJobs};
pub use stdio::{Console, Output};
use supervisor::Supervisor;

/// Runs `mpirun` with the arguments `words`, and returns the job's exit status.
pub fn main<S: SimPlugin>(words: &[OsString]) -> Result<ExitCode> {
    // SAFETY: no command has started a thread by now.
    unsafe { k2mpi_params::enclosing_job::leave() };
    let (line, sim, settings) = command_line::parse::<S>(words)?;
    if let Some(status) = sim.delegate(&line, &settings) {
        return status;
    }
    let runs_firmware = sim.runs_firmware(&line.programs);
    let warnings = match runs_firmware {
        true => crate::firmware::parameters::check(&settings, true)?,
        false => settings.warnings(),
    };
    for warning in warnings.into_iter().chain(line.job.accepted.warning()) {
        eprintln!("mpirun: {warning}");
    }
    announce::announce(&line.job, &settings.params()?)?;
    if runs_firmware {
        let has_hostfile = line.programs.iter().any(|program| program.hostfile.is_some());
        ensure!(!has_hostfile, "firmware takes no hostfile; name its nodes with -host");
        return sim.run_firmware(&line, &settings.params()?);
    }
    let parent_job = ParentJob { words: words.to_vec(), ..ParentJob::default() };
    run(line, &sim, settings, parent_job, None).map(|(_, outcome)| outcome.status.into())
}

/// Runs a job to its end. Returns the stage that all its ranks reached, and its outcome. `parent`
/// is set in a spawned job.
fn run(
    line: CommandLine,
    sim: &impl SimPlugin,
    mut settings: Settings,
    parent_job: ParentJob,
    parent: Option<&SpawnRequest>,
) -> Result<(Stage, Outcome)> {
    let policy = line.job.placement.policy()?;
    settings.inline_costs()?;

    let mut cluster = sim.open(&line.job.without, &settings.params()?)?;
    ensure!(
        cluster.is_none() || line.job.topology.is_none(),
        "--topology is for real boards; virtual ones are wired by --sim"
    );

    cluster.iter().try_for_each(|cluster| cluster.configure(&mut settings))?;
    let mut config = JobConfig {
        models_time: cluster
            .as_ref()
            .is_some_and(|it| it.reports_time() || line.job.profile.has_summary()),
        line,
        params: settings.params()?,
        settings,
        here: ThisHost::new()?,
        virtual_topology: cluster.as_ref().map(|cluster| cluster.topology().clone()),
    };

    let mut map = Map::new(&config, parent_job.hosts.clone(), &policy)?;
    let gateways = gateways::add(&mut config, &mut map)?;
    let mut machines = job_message::machines(&config, &map, gateways)?;
    let job = job_message::job(&config, &map, &machines, gateways, policy.binding, parent)?;
    let needs = fabric_needs::assign(&config, &mut machines)?;
    mapping::display(&config, &map, &machines, &job)?;
    if config.line.job.placement.do_not_launch {
        return Ok(Default::default());
    }

    let spawned_jobs = SpawnedJobs::new(parent_job, &map, &config.params);
    let (options, hosts) = (&config.line.job, map.host_of_each_rank());
    let supervisor =
        Supervisor::start(options, job, &machines, &hosts, needs, spawned_jobs, cluster.as_mut());
    let status = supervisor?.run();
    cluster.map_or(Ok(()), VirtualCluster::finish).and(status)
}
