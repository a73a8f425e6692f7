//! `k2mpi reboot`: boots nodes of a kept virtual cluster again, from what their root folders hold.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::{Child, ExitCode};

use anyhow::{Context, Result, bail};
use clap::Args;
use k2mpi_kernel::{Kernel, Service};
use k2mpi_launch::{die_with_parent, pid_of};
use k2mpi_linux_k2h::System;
use k2mpi_node::{ClusterDir, LockFile};
use nix::sys::signal::{SigSet, Signal, kill};

/// The arguments of `k2mpi reboot`.
#[derive(Args)]
pub struct Arguments {
    /// The folder of the kept virtual cluster
    #[arg(long, value_name = "DIR")]
    sim_state: PathBuf,
    /// The nodes to boot [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', visible_alias = "nodes")]
    node: Vec<String>,
    /// First include these files in each device tree, as its owner would
    #[arg(long, value_name = "FILE.dtsi", value_delimiter = ',')]
    include: Vec<String>,
    /// First install these kernel modules, likewise
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    module: Vec<String>,
    /// Then run the services that each node's init would start, until told to end
    #[arg(long)]
    serve: bool,
}

impl Arguments {
    /// Runs the command.
    pub fn run(&self) -> Result<ExitCode> {
        let folder = std::path::absolute(&self.sim_state)?;
        let cluster = ClusterDir::open(&folder)
            .with_context(|| format!("--sim-state {}", self.sim_state.display()))?;
        let mut names = self.node.clone();
        if names.is_empty() {
            names.extend(cluster.topology.nodes().iter().map(|node| node.name.clone()));
        }
        let open = |name| Ok((name, self.check_idle(cluster.kernel_of_host(name)?, name)?));
        let nodes = names.iter().map(String::as_str).map(open).collect::<Result<Vec<_>>>()?;

        for (name, kernel) in &nodes {
            let boot = || {
                self.include.iter().try_for_each(|file| kernel.include(file))?;
                self.module.iter().try_for_each(|module| kernel.install_module(module))?;
                kernel.boot()
            };
            boot().with_context(|| format!("cannot boot {name}"))?;
            writeln!(stdout(), "{name}: booted")?;
        }
        if self.serve {
            serve(&nodes, &folder)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Fails if a process is using the node. A virtual boot would not end it, since it runs on this
    /// machine.
    fn check_idle(&self, kernel: Kernel, name: &str) -> Result<Kernel> {
        match LockFile::open(&System::of_virtual_node(kernel.clone()))?.user()? {
            Some(process) => bail!("process {process} is using {name}; end it first"),
            None => Ok(kernel),
        }
    }
}

/// Runs the nodes' services until a signal comes, or one of them ends on a node that lives.
fn serve(nodes: &[(&str, Kernel)], folder: &std::path::Path) -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    let mut running: Vec<(String, &Kernel, Child)> = Vec::new();
    for (node, kernel) in nodes {
        for Service { name, mut command } in kernel.services()? {
            // A virtual node has no host name or root of its own, so k2mpi must be told them.
            command.args(["--node", node]).env("OMPI_MCA_k2h_sim_state", folder);
            command.env("OMPI_MCA_k2h_root", kernel.root()).env("HOME", kernel.root().join("root"));
            die_with_parent(&mut command, Signal::SIGTERM, SigSet::empty());
            let child = command.spawn();
            let name = format!("{name} on {node}");
            let child = child.with_context(|| format!("cannot start {name}"))?;
            running.push((name, kernel, child));
        }
    }
    anyhow::ensure!(!running.is_empty(), "no service is enabled; `k2mpi setup --apply` adds one");
    while signals.wait()? == Signal::SIGCHLD {
        for index in (0..running.len()).rev() {
            let (name, kernel, child) = &mut running[index];
            if let Some(status) = child.try_wait()? {
                anyhow::ensure!(kernel.soc().is_dead(), "{name} has ended, with {status}");
                running.remove(index);
            }
        }
    }
    for (.., child) in &mut running {
        kill(pid_of(child), Signal::SIGTERM)?;
        child.wait()?;
    }
    Ok(())
}
