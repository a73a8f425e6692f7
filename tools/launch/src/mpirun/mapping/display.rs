//! What `mpirun` prints about a map before it starts anything.

use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::{Context, Result};

use super::Map;
use super::hardware::Hardware;
use crate::binding::{self, Binding, Processors};
use crate::mpirun::JobConfig;
use crate::tree::{Job, Machine, parent_of};

/// Prints whatever the options ask for.
pub fn display(config: &JobConfig, map: &Map, machines: &[Machine], job: &Job) -> Result<()> {
    let options = &config.line.job;
    // With `--xml`, standard output holds nothing but the document.
    let out: Box<dyn Write> =
        if options.io.xml { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
    let mut out = io::BufWriter::new(out);
    if options.placement.display_allocation {
        map.hosts.iter().try_for_each(|host| writeln!(out, "{} {}", host.name, host.limits()))?;
    }
    if options.placement.display_map || options.placement.display_devel_map {
        write_map(&mut out, config, map, machines, job.login.radix.get() as usize)?;
    }
    out.flush()?;
    if !options.placement.do_not_launch && options.verbose {
        for (host, ranks) in map.by_host() {
            eprintln!("mpirun: starting {} on {}", count_of(&ranks), host.name);
        }
    }
    // Virtual nodes share this machine's processors, so only their agents can tell.
    if options.placement.do_not_launch && job.binding.report && !config.is_virtual() {
        report_bindings(config, map, &job.binding)?;
    }
    Ok(())
}

fn count_of(ranks: &[u32]) -> String {
    format!("{} rank{}", ranks.len(), if ranks.len() == 1 { "" } else { "s" })
}

/// Writes `--display-map`. `--display-devel-map` adds the slots and the launch tree.
fn write_map(
    out: &mut impl Write,
    config: &JobConfig,
    map: &Map,
    machines: &[Machine],
    radix: usize,
) -> io::Result<()> {
    let tree = Vec::from_iter(machines.iter().filter(|it| config.is_virtual() || !it.is_local));
    let indices: HashMap<&str, usize> = tree.iter().map(|it| &*it.host).zip(0..).collect();
    for (host, ranks) in map.by_host() {
        write!(out, "{}: {}", host.name, count_of(&ranks))?;
        if config.line.job.placement.display_devel_map {
            let parent = indices.get(&*host.name).and_then(|&it| parent_of(it, tree.len(), radix));
            let parent = parent.map_or("mpirun", |index| &tree[index].host);
            write!(out, ", {}, started by {parent}", host.limits())?;
        }
        writeln!(out)?;
        for rank in ranks {
            let program = &config.line.programs[map.places[rank as usize].program];
            writeln!(out, "    rank {rank}: {}", program.words[0].display())?;
        }
    }
    Ok(())
}

/// Prints the bindings that agents would report, if the hosts are as `mpirun` takes them to be.
fn report_bindings(config: &JobConfig, map: &Map, binding: &Binding) -> Result<()> {
    let hardware = Hardware::new(config)?;
    for (host, ranks) in map.by_host() {
        let pins = Vec::from_iter(ranks.iter().map(|&it| map.places[it as usize].pin.as_ref()));
        let report = |processors: &dyn Processors| {
            for (&rank, cpus) in ranks.iter().zip(binding.assign(processors, &pins)?) {
                eprintln!("{}", binding::report(&host.name, rank, processors, cpus.as_ref()));
            }
            anyhow::Ok(())
        };
        hardware.with(host, report).with_context(|| format!("on {}", host.name))?;
    }
    Ok(())
}
