//! Builds what the agents are told first: the [`Job`], and a [`Machine`] for each host.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, path};

use anyhow::{Context, Result, bail, ensure};
use k2mpi_params::{Settings, VARIABLE_PREFIX, enclosing_job, limits};
use k2mpi_runtime::control::{self, SmConfig, SpawnStatus, Universe};
use k2mpi_topology::Topology;

use super::mapping::{Host, Map, slurm};
use super::{JobConfig, ProgramOptions, SpawnRequest, fabric_needs};
use crate::binding::Binding;
use crate::site;
use crate::tree::{Job, Login, Machine, Program, Rank};

type Variable = (OsString, OsString);

/// Each agent's share of the job.
pub fn machines(config: &JobConfig, map: &Map) -> Vec<Machine> {
    let is_virtual = config.is_virtual();
    // Only module numbers need the topology here, so a bad file is left for `fabric_needs` to report.
    let of_boards = || site::topology_if_any(&config.params).ok()?;
    let topology = config.virtual_topology.clone().or_else(of_boards);
    let machine = |(host, ranks): (&Host, Vec<u32>)| {
        let module =
            |it: &Topology| Some(it.module_number(site::node_of_host(it, &host.name).ok()?));
        let module = topology.as_ref().and_then(module).unwrap_or(0);
        let rank = |rank: u32| Rank {
            rank,
            program: map.places[rank as usize].program as u32,
            module,
            pin: map.places[rank as usize].pin.clone().filter(|_| !is_virtual),
            reads_input: config.line.job.io.stdin.0 == Some(rank),
        };
        Machine {
            host: host.name.clone(),
            is_local: is_virtual || host.name == config.here.name,
            ranks: ranks.into_iter().map(rank).collect(),
            setup: None,
        }
    };
    map.by_host().into_iter().map(machine).collect()
}

/// The part of the description that is the same for every agent. `parent` is set in a spawned job.
pub fn job(
    config: &JobConfig,
    map: &Map,
    machines: &[Machine],
    gateways: u32,
    binding: Binding,
    parent: Option<&SpawnRequest>,
) -> Result<Job> {
    let JobConfig { line, params, .. } = config;
    let mut shared = shared_variables(&config.settings);
    shared.extend(line.job.profile.variable());
    // A deleted working folder is an error only for a program that must start in it.
    let here =
        parent.map_or_else(|| env::current_dir().unwrap_or_default(), |it| it.spawn.folder.clone());
    let programs = line.programs.iter().map(|options| program(options, &shared, &here));
    Ok(Job {
        universe: universe(config, map, machines, parent)?,
        size: map.places.len() as u32,
        gateways,
        secret: control::new_secret()?,
        programs: programs.collect::<Result<_>>()?,
        spans_machines: machines.len() > 1 && machines.iter().any(|machine| !machine.is_local),
        seeks_fabric: fabric_needs::seeks_fabric(machines, params),
        binding,
        sm: SmConfig::new(params),
        grace: params.odls_base_sigkill_timeout,
        login: Login::new(params, line.job.prefix.as_deref(), slurm::is_allocated())?,
    })
}

/// What the ranks need for dynamic processes. Also tells a spawned job's parent where it will run.
fn universe(
    config: &JobConfig,
    map: &Map,
    machines: &[Machine],
    parent: Option<&SpawnRequest>,
) -> Result<Universe> {
    let slots = map.hosts.iter().map(|host| host.slots).fold(0, u32::saturating_add);
    let Some(parent @ SpawnRequest { spawn, .. }) = parent else {
        let is_remote = |host: &Host| host.name != config.here.name;
        let is_networked = !config.is_virtual() && map.hosts.iter().any(is_remote);
        return Ok(Universe { slots, is_networked, simulator: None, parent: None });
    };
    let is_networked = spawn.is_networked;
    if let Some(remote) = machines.iter().find(|it| !it.is_local && !is_networked) {
        bail!("{} is another machine, so the job needs the MCA parameter dpm_network", remote.host);
    }
    let hosts = map.host_of_each_rank().into_iter().map(str::to_owned);
    parent.report(&SpawnStatus::Placed(hosts.collect()))?;
    Ok(Universe { slots, is_networked, simulator: None, parent: Some(spawn.port.clone()) })
}

/// The variables that every rank gets: `mpirun`'s own `OMPI_*`, and the MCA parameters.
fn shared_variables(settings: &Settings) -> Vec<Variable> {
    let inherited = env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"OMPI_"));
    let parameters = (settings.forwarded())
        .map(|(name, setting)| (format!("{VARIABLE_PREFIX}{name}").into(), (&setting.text).into()));
    inherited.chain(parameters).collect()
}

/// One program of the job (an application context), to be run in `here` unless it has a `-wdir`.
fn program(options: &ProgramOptions, shared: &[Variable], here: &Path) -> Result<Program> {
    let mut variables = shared.to_vec();
    for export in &options.export {
        variables.extend(exported(export)?);
    }
    variables.push(enclosing_job::list(&variables));
    let mut program = Program {
        words: options.words.clone(),
        variables,
        folder: options.wdir.as_ref().map_or(Ok(here.into()), path::absolute).context("-wdir")?,
        folder_was_chosen: options.wdir.is_some(),
        search_path: options.path.iter().flat_map(env::split_paths).collect(),
        image: None,
    };
    if options.preload_binary {
        let path = env::var_os("PATH").unwrap_or_default();
        let problem = || format!("cannot preload {}", options.words[0].display());
        let file = program.find(&path, here).context("no such file").with_context(problem)?;
        program.image =
            Some(limits::read(&file, limits::PROGRAM_BYTES).with_context(problem)?.into());
        program.words[0] = path::absolute(file)?.into();
    }
    Ok(program)
}

/// The variable that `-x NAME` or `-x NAME=VALUE` exports. `None`, with a warning, if it is not
/// set.
fn exported(word: &OsStr) -> Result<Option<Variable>> {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    ensure!(!name.is_empty(), "-x {word:?} names no variable");
    let value = parts.next().map(OsStr::to_owned).or_else(|| env::var_os(name));
    if value.is_none() {
        eprintln!("mpirun: -x {0}: {0} is not set, so the ranks do not get it", name.display());
    }
    Ok(value.map(|value| (name.to_owned(), value)))
}
