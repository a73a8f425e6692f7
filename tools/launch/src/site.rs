//! The installation's real boards: their parameters and topology, and running a tool on each.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use anyhow::{Result, ensure};
use k2mpi_k2h::plan::SrioMap;
use k2mpi_node::Assignment;
use k2mpi_params::{Params, Settings};
use k2mpi_topology::{NodeId, Plan, Topology};

/// The MCA parameters from the environment and files. `topology` overrides `topology_file`.
pub fn params(topology: Option<&Path>) -> Result<Params> {
    let settings = Settings::gather([])?;
    settings.warnings().iter().for_each(|warning| eprintln!("k2mpi: {warning}"));
    let params = settings.params()?;
    Ok(Params { topology_file: topology.map(Path::to_owned).or(params.topology_file), ..params })
}

/// The advice for a site whose topology is only in TI's binary format.
pub const DISCOVER: &str = "write one with `k2mpi topo discover -host A,B,... >wiring.json`, and \
    install it with `k2mpi setup -host A,B,... --apply --topology wiring.json`";

/// Reads a topology file, or takes the built-in topology of that name.
pub fn load_topology(file: &Path) -> Result<Topology> {
    let loaded = Topology::load(file);
    let is_compiled = loaded.is_err() && file.is_file() && file.extension() == Some("bin".as_ref());
    ensure!(!is_compiled, "{} is not a topology file in JSON; {DISCOVER}", file.display());
    Ok(loaded?)
}

/// A message, if the site has its topology only in the binary format that TI's tools compile it to.
pub fn compiled_topology(params: &Params) -> Option<String> {
    let file = params.k2h_root.join("etc/cluster/srio_topology.bin");
    let is_alone =
        params.topology_file.is_none() && file.exists() && !file.with_extension("json").exists();
    is_alone.then(|| {
        format!("SRIO needs a topology file in JSON, and there is only {}", file.display())
    })
}

/// Like [`topology_if_any`], but also warns, once, if SRIO is allowed and only TI's binary file
/// exists.
pub fn topology(params: &Params) -> Result<Option<Topology>> {
    static ADVICE: Once = Once::new();
    if let Some(problem) = compiled_topology(params).filter(|_| params.btl.allows("srio")) {
        ADVICE.call_once(|| eprintln!("k2mpi: {problem}; {DISCOVER}"));
    }
    topology_if_any(params)
}

/// The boards' topology: `topology_file`, or else the file that TI's tools keep in `/etc/cluster`.
pub fn topology_if_any(params: &Params) -> Result<Option<Topology>> {
    if let Some(file) = &params.topology_file {
        return load_topology(file).map(Some);
    }
    let usual =
        |name| Some(params.k2h_root.join("etc/cluster").join(name)).filter(|it| it.exists());
    let Some(file) = usual("srio_topology.json") else { return Ok(None) };
    let topology = Topology::load(file)?;
    Ok(Some(match usual("srio_hosts") {
        Some(hosts) => topology.with_hosts(hosts)?,
        None => topology,
    }))
}

/// The part of `plan` that `node` must apply.
pub fn assignment(plan: &Plan, node: NodeId) -> Assignment {
    assignment_with(plan, plan.srio_map(), node)
}

/// The same, given the plan's SRIO map.
pub(crate) fn assignment_with(plan: &Plan, map: SrioMap, node: NodeId) -> Assignment {
    let topology = plan.topology();
    let names = topology.names_by_number();
    let switches = topology.switches().iter().map(|switch| switch.name.clone()).collect();
    let probe = (!topology.declares_hyperlink()).then_some(topology.rates().hyperlink_megabaud);
    Assignment::planned(plan.node(node).clone(), [names, switches], map, probe)
}

/// This machine's host name.
pub fn this_host() -> Result<String> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
}

/// The nodes that `--without` has not left out, in the order of the file.
pub(crate) fn usable_nodes(topology: &Topology) -> impl Iterator<Item = NodeId> {
    topology.node_ids().filter(|&node| !topology.is_left_out(node))
}

/// The node called `name`. Fails if `--without` has left it out.
pub(crate) fn usable_node(topology: &Topology, name: &str) -> Result<NodeId> {
    let node = topology.find_node(name)?;
    ensure!(!topology.is_left_out(node), "{name} is both wanted and left out");
    Ok(node)
}

/// The node of `topology` for `host`, which may have the form `user@name.domain`.
pub fn node_of_host(topology: &Topology, host: &str) -> Result<NodeId> {
    let host = host.rsplit('@').next().unwrap_or(host);
    let short = host.split('.').next().unwrap_or(host);
    let node =
        topology.find_node(host).or_else(|error| topology.find_node(short).or(Err(error)))?;
    ensure!(!topology.is_left_out(node), "{host} is both wanted and left out");
    Ok(node)
}

/// An `mpirun` command, with `options`, that runs `k2mpi WORDS --node HOST` once on each of
/// `hosts`.
pub fn on_each(hosts: &[&str], options: &[&OsStr], words: &[&str]) -> Result<Command> {
    let binary = crate::own_binary()?;
    let mut command = Command::new(&binary);
    command.args(["run", "--no-defaults", "--stdin", "none"]).args(options);
    for (index, host) in hosts.iter().enumerate() {
        command.args((index > 0).then_some(":")).args(["-host", host, "-np", "1"]);
        command.arg(&binary).args(words).args(["--node", host]);
    }
    Ok(command)
}
