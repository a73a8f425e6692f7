//! Builds what the agents are told first: the [`Job`], and a [`Machine`] for each host.

use std::env;

use anyhow::{Result, bail, ensure};
use k2mpi_runtime::control::{self, SmConfig, SpawnStatus, Universe};
use k2mpi_topology::Topology;

use super::mapping::{Host, Map, slurm};
use super::options::Reader;
use super::{JobConfig, SpawnRequest, fabric_needs, program_message};
use crate::binding::Binding;
use crate::site;
use crate::tree::{AgentCommand, Job, Login, Machine, Rank, Xterm};

/// Each agent's share of the job. The map's last `gateways` ranks are gateways.
pub fn machines(config: &JobConfig, map: &Map, gateways: u32) -> Result<Vec<Machine>> {
    let (io, size) = (&config.line.job.io, map.places.len() as u32 - gateways);
    if let Some(last) = io.xterm.as_ref().and_then(|ranks| ranks.last()) {
        ensure!(last < size, "-xterm {last}: the job's last rank is {}", size - 1);
    }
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
            reads_input: rank < size && [Reader::All, Reader::Rank(rank)].contains(&io.stdin),
            xterm: (io.xterm.as_ref().filter(|ranks| rank < size && ranks.contains(rank)))
                .map(|ranks| Xterm { holds: ranks.holds }),
        };
        Machine {
            host: host.name.clone(),
            is_local: is_virtual || host.name == config.here.name,
            ranks: ranks.into_iter().map(rank).collect(),
            setup: None,
            units: host.units,
        }
    };
    Ok(map.by_host().into_iter().map(machine).collect())
}

/// The part of the description that is the same for every agent. `parent` is set in a spawned job.
pub fn job(
    config: &JobConfig,
    map: &Map,
    machines: &[Machine],
    gateways: u32,
    mut binding: Binding,
    parent: Option<&SpawnRequest>,
) -> Result<Job> {
    let JobConfig { line, params, .. } = config;
    // Virtual nodes share this machine's processors, which are not the units that ranks were mapped to.
    binding.per_unit.take_if(|_| config.is_virtual());
    // A deleted working folder is an error only for a program that must start in it.
    let here =
        parent.map_or_else(|| env::current_dir().unwrap_or_default(), |it| it.spawn.folder.clone());
    let universe = universe(config, map, machines, parent)?;
    let own_prefixes =
        map.hosts.iter().filter_map(|it| Some((it.name.clone(), it.prefix.clone()?)));
    let agent = AgentCommand::new(
        line.job.default_prefix.clone(),
        own_prefixes.collect(),
        line.job.launch_agent.as_deref(),
    )?;
    Ok(Job {
        programs: program_message::programs(config, map, (gateways, universe.slots), &here)?,
        universe,
        size: map.places.len() as u32,
        gateways,
        secret: control::new_secret()?,
        spans_machines: machines.len() > 1 && machines.iter().any(|machine| !machine.is_local),
        seeks_fabric: fabric_needs::seeks_fabric(machines, config),
        some_lack_sm: !config.all_allow("sm"),
        binding,
        sm: SmConfig::new(params),
        grace: params.odls_base_sigkill_timeout,
        login: Login::new(params, agent, slurm::is_allocated(params), line.job.io.xterm.is_some()),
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
