//! `mpirun`: reads the command line, places the ranks, starts the agents and sees the job through.

mod command_line;
mod fabric_needs;
mod fabric_setup;
#[cfg(fuzzing)]
pub mod fuzzing;
mod hang_report;
mod mapping;
mod options;
mod profile;
mod programs;
mod rank_states;
mod spawn_launcher;
mod spawned_jobs;
mod stdio;
mod supervisor;

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use k2mpi_params::{Params, Settings};
use k2mpi_runtime::control;
use k2mpi_runtime::control::SmConfig;
use k2mpi_runtime::control::{SpawnStatus, Stage, Universe};

use crate::hosts::ThisHost;
use crate::site;
use crate::tree::{ChildAgents, Job, Login, Machine, Rank, parent_of};
use crate::unix::Signals;
use crate::{AbortHandle, SimPlugin, VirtualCluster};
pub use command_line::CommandLine;
use fabric_setup::FabricSetup;
use hang_report::HangReport;
use mapping::{Host, Map, Policy, Pool, gateways, rankfile, slurm};
pub use options::{IoOptions, JobOptions, ProgramOptions};
use profile::Profile;
use rank_states::{Outcome, RankStates};
use spawn_launcher::SpawnRequest;
pub use spawn_launcher::main as spawn_main;
use spawned_jobs::{ParentJob, SpawnedJobs};
use stdio::Input;
pub use stdio::{Console, Output};
use supervisor::{State, Supervisor};

pub fn main<S: SimPlugin>(words: &[OsString]) -> Result<ExitCode> {
    // SAFETY: no command has started a thread by now.
    unsafe { k2mpi_params::enclosing_job::leave() };
    let (line, sim) = command_line::parse::<S>(words)?;
    let settings = Settings::gather(line.job.parameters())?;
    for warning in settings.warnings() {
        eprintln!("mpirun: {warning}");
    }
    if sim.runs_firmware() {
        ensure!(line.job.profile.variable().is_none(), "firmware cannot be profiled");
        return sim.run_firmware(&line, &settings.params()?);
    }
    let parent_job = ParentJob { words: words.to_vec(), ..ParentJob::default() };
    run(line, &sim, settings, parent_job, None).map(|(_, outcome)| outcome.status.into())
}

/// Sees a job through, and says how far it got and how it ended.
fn run(
    mut line: CommandLine,
    sim: &impl SimPlugin,
    mut settings: Settings,
    parent_job: ParentJob,
    parent: Option<&SpawnRequest>,
) -> Result<(Stage, Outcome)> {
    let policy = line.job.placement.policy()?;

    let cluster = sim.open(&line.job.without, &settings.params()?)?;
    ensure!(
        cluster.is_none() || line.job.topology.is_none(),
        "--topology is for real boards; virtual ones are wired by --sim"
    );

    cluster.iter().try_for_each(|cluster| cluster.configure(&mut settings))?;
    let params = settings.params()?;

    let here = ThisHost::new()?;
    let pool = Pool::new(&line.programs, parent_job.hosts.clone(), &here, cluster.as_deref())?;
    let mut map = place(&line, &policy, pool)?;
    let gateways = gateways::add(&mut line, &mut map, &params, (&here, cluster.as_deref()))?;
    let line = &line;
    let mut machines = machines(&map, line, &here, cluster.is_some());
    assign_modules(&mut machines, cluster.as_deref(), &params);
    let universe = universe(&map, &machines, (&here, cluster.is_some()), parent)?;
    let mut job =
        job(line, (&settings, &params), &policy, (&machines, gateways), (universe, parent))?;
    let site = (&here, cluster.as_deref());
    let needs = fabric_needs::assign(&mut machines, (&settings, &params), &line.job.without, site)?;
    let fabric_setup = FabricSetup::new(needs, &machines);
    display(line, &map, &job, &machines, cluster.is_some())?;
    if line.job.placement.do_not_launch {
        return Ok(Default::default());
    }
    let spawned_jobs = SpawnedJobs::new(parent_job, &map, &params);
    launch(line, &map, &mut job, &machines, cluster, (fabric_setup, spawned_jobs))
}

/// What the ranks are told of the world beyond. The parent of a spawned job learns where it will run.
fn universe(
    map: &Map,
    machines: &[Machine],
    (here, is_virtual): (&ThisHost, bool),
    parent: Option<&SpawnRequest>,
) -> Result<Universe> {
    let slots = map.hosts.iter().map(|host| host.slots).fold(0, u32::saturating_add);
    let Some(parent @ SpawnRequest { spawn, .. }) = parent else {
        let is_networked = !is_virtual && map.hosts.iter().any(|host| host.name != here.name);
        return Ok(Universe { slots, is_networked, simulator: None, parent: None });
    };
    if let Some(far) = machines.iter().find(|it| !it.is_local && !spawn.is_networked) {
        bail!("{} is another machine, so the job needs the MCA parameter dpm_network", far.host);
    }
    let hosts = map.places.iter().map(|place| map.hosts[place.host].name.clone());
    parent.tell(&SpawnStatus::Placed(hosts.collect()))?;
    Ok(Universe {
        slots,
        is_networked: spawn.is_networked,
        simulator: None,
        parent: Some(spawn.port.clone()),
    })
}

fn place(line: &CommandLine, policy: &Policy, mut pool: Pool) -> Result<Map> {
    let options = &line.job.placement;
    if options.nolocal {
        pool.leave_out_this_host()?;
    }
    let rankfile = options.rankfile.as_deref().map(rankfile::read).transpose()?;
    let map = Map::new(pool, &line.programs, policy, &rankfile.unwrap_or_default())?;
    let (reader, size) = (line.job.io.stdin.0.unwrap_or(0), map.places.len());
    ensure!((reader as usize) < size, "--stdin {reader}: the job's last rank is {}", size - 1);
    Ok(map)
}

/// Each agent's share.
fn machines(map: &Map, line: &CommandLine, here: &ThisHost, is_virtual: bool) -> Vec<Machine> {
    let rank = |rank: u32| {
        let place = &map.places[rank as usize];
        Rank {
            rank,
            program: place.program as u32,
            module: 0,
            pin: place.pin.clone().filter(|_| !is_virtual),
            reads_input: line.job.io.stdin.0 == Some(rank),
        }
    };
    let machine = |host: &str, ranks: Vec<u32>| Machine {
        host: host.to_owned(),
        is_local: is_virtual || host == here.name,
        ranks: ranks.into_iter().map(rank).collect(),
        setup: None,
    };
    map.by_host().into_iter().map(|(host, ranks)| machine(&host.name, ranks)).collect()
}

/// A topology file that cannot be read is reported by those who cannot do without it.
fn assign_modules(machines: &mut [Machine], cluster: Option<&dyn VirtualCluster>, params: &Params) {
    let of_boards = cluster.is_none().then(|| site::topology_if_any(params).ok()?).flatten();
    let Some(topology) = cluster.map(|it| it.topology()).or(of_boards.as_ref()) else { return };
    for machine in machines {
        let node = site::node_of_host(topology, &machine.host);
        let module = node.map_or(0, |node| topology.module_number(node));
        machine.ranks.iter_mut().for_each(|rank| rank.module = module);
    }
}

fn job(
    line: &CommandLine,
    (settings, params): (&Settings, &Params),
    policy: &Policy,
    (machines, gateways): (&[Machine], u32),
    (universe, parent): (Universe, Option<&SpawnRequest>),
) -> Result<Job> {
    let mut shared = programs::shared_variables(settings);
    shared.extend(line.job.profile.variable());
    // Only a program that must start in it suffers from a working folder that has been deleted.
    let here =
        parent.map_or_else(|| env::current_dir().unwrap_or_default(), |it| it.spawn.folder.clone());
    Ok(Job {
        size: machines.iter().map(|machine| machine.ranks.len() as u32).sum(),
        gateways,
        secret: control::new_secret()?,
        programs: line
            .programs
            .iter()
            .map(|it| programs::describe(it, &shared, &here))
            .collect::<Result<_>>()?,
        spans_machines: machines.len() > 1 && machines.iter().any(|machine| !machine.is_local),
        seeks_fabric: fabric_needs::seeks_fabric(machines, params),
        universe,
        binding: policy.binding,
        sm: SmConfig::new(params),
        grace: params.odls_base_sigkill_timeout,
        login: Login::new(params, line.job.prefix.as_deref(), slurm::is_allocated())?,
    })
}

fn display(
    line: &CommandLine,
    map: &Map,
    job: &Job,
    machines: &[Machine],
    is_virtual: bool,
) -> io::Result<()> {
    let in_tree = machines.iter().filter(|it| is_virtual || !it.is_local);
    let remote: Vec<&str> = in_tree.map(|it| &*it.host).collect();
    let places: HashMap<&str, usize> = remote.iter().copied().zip(0..).collect();
    let details = |host: &Host| {
        let parent = places
            .get(&*host.name)
            .and_then(|&it| parent_of(it, remote.len(), job.login.radix.get() as usize));
        format!(", {}, started by {}", host.limits(), parent.map_or("mpirun", |it| remote[it]))
    };
    let text = match &line.job.placement {
        options if options.display_devel_map => map.display(&line.programs, details),
        options if options.display_map => map.display(&line.programs, |_| String::new()),
        _ => return Ok(()),
    };
    io::stdout().write_all(text.as_bytes())
}

fn launch(
    line: &CommandLine,
    map: &Map,
    job: &mut Job,
    machines: &[Machine],
    mut cluster: Option<Box<dyn VirtualCluster>>,
    (fabric_setup, spawned_jobs): (FabricSetup, SpawnedJobs),
) -> Result<(Stage, Outcome)> {
    let hosts: Vec<&str> = map.places.iter().map(|place| &*map.hosts[place.host].name).collect();
    let output = Output::new(&line.job.io, job.size)?;
    let time_limit = line.job.time_limit()?;
    let profile = Profile::new(&line.job.profile, &hosts)?;
    let signals = Signals::catch(&[&supervisor::FORWARDED[..], &[supervisor::ASKING]].concat())?;
    let abort = AbortHandle::new()?;
    if let Some(cluster) = &mut cluster {
        let nodes: Vec<&str> = machines.iter().map(|machine| &*machine.host).collect();
        job.universe.simulator = Some(cluster.start(hosts.len(), &nodes, abort.clone())?);
    }
    let supervisor = Supervisor {
        children: ChildAgents::start(job, machines),
        signals,
        abort,
        fabric_setup,
        cluster: cluster.as_mut(),
        spawned_jobs,
        is_spawned: job.universe.parent.is_some(),
        rank_states: RankStates::new(&hosts, job.gateways),
        hang_report: HangReport::new(&hosts),
        profile,
        input: Input::new(line.job.io.stdin.0),
        output,
        console: Console::default(),
        grace: job.grace,
        reports_usage: line.job.report_usage,
        state: State::new(time_limit),
    };
    let status = supervisor.run();
    cluster.map_or(Ok(()), VirtualCluster::finish).and(status)
}
