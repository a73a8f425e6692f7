//! The command that a remote shell runs to start an agent: `--prefix` and `--launch-agent`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::shell;

/// Where TI installed its Open MPI, and so a likely place for k2mpi.
const TI_PREFIX: &str = "/opt/ti-openmpi";

#[derive(Clone, Serialize, Deserialize)]
pub struct AgentCommand {
    /// Where k2mpi is installed on other machines. Without `--prefix` it is a guess: the same as
    /// here.
    prefix: PathBuf,
    prefix_was_chosen: bool,
    /// The hosts that have another.
    host_prefixes: BTreeMap<String, PathBuf>,
    /// The words of `--launch-agent` that come before the agent's program.
    wrapper: Vec<String>,
    /// The program that stands for `k2mpi`, if `--launch-agent` names one.
    program: Option<PathBuf>,
}

impl AgentCommand {
    pub fn new(
        prefix: Option<PathBuf>,
        mut host_prefixes: BTreeMap<String, PathBuf>,
        launch_agent: Option<&str>,
    ) -> Result<Self> {
        host_prefixes.retain(|_, own| Some(&*own) != prefix.as_ref());
        let mut wrapper =
            shell::split(launch_agent.unwrap_or_default()).context("--launch-agent")?;
        if let Some(daemon) = wrapper.iter().position(|word| Path::new(word).ends_with("orted")) {
            let options = wrapper.split_off(daemon + 1).join(" ");
            if !options.is_empty() {
                eprintln!("mpirun: --launch-agent: ignoring `{options}`; give mpirun the options");
            }
            wrapper[daemon] =
                Path::new(&wrapper[daemon]).with_file_name("k2mpi").display().to_string();
        }
        Ok(Self {
            prefix_was_chosen: prefix.is_some(),
            prefix: prefix.map_or_else(k2mpi_params::prefix::find, Ok)?,
            host_prefixes,
            program: wrapper.pop().filter(|word| word != "k2mpi").map(PathBuf::from),
            wrapper,
        })
    }

    /// The command line for `host`. Both `sh` and `csh` understand it.
    pub fn line(&self, host: &str) -> OsString {
        let own = self.host_prefixes.get(host);
        let bin = own.unwrap_or(&self.prefix).join("bin");
        let mut line = OsString::from("exec ");
        let program = if self.program.is_none() && (own.is_some() || self.prefix_was_chosen) {
            bin.join("k2mpi")
        } else {
            line.push("env PATH=");
            line.push(shell::quote(bin));
            line.push(format!(r#":"$PATH":{TI_PREFIX}/bin "#));
            self.program.clone().unwrap_or_else(|| "k2mpi".into())
        };
        let wrapper = self.wrapper.iter().map(Path::new);
        line.push(shell::join(wrapper.chain([&*program, Path::new("agent")])));
        line
    }
}
