//! How an agent is started on another machine.
//!
//! The far command line holds nothing of the job. Programs, arguments, variables and the secret
//! follow as messages, so no shell ever reads them.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k2mpi_params::{LaunchMethod, Params};
use serde::{Deserialize, Serialize};

use crate::shell;

const USUAL_SHELLS: &str = "ssh : dbclient : rsh";

/// Where TI's Open MPI lived, and so where a replacement is likely to.
const TI_PREFIX: &str = "/opt/ti-openmpi";

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    method: Method,
    /// Where k2mpi is installed on the far side. Unless the user chose it, it is only a guess.
    prefix: PathBuf,
    prefix_was_chosen: bool,
    /// How many machines one process logs in to.
    pub radix: NonZeroU32,
    /// How long a new agent may take to speak, and a known one; zero for no limit.
    pub login_timeout: Duration,
    pub silence_timeout: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
enum Method {
    /// Each machine uses the first of the choices that it has.
    RemoteShell {
        choices: String,
        arguments: String,
    },
    Srun,
}

impl Login {
    pub fn new(params: &Params, prefix: Option<&Path>, in_allocation: bool) -> Result<Self> {
        let usual = in_allocation && params.plm_rsh_agent.is_none();
        let method = if params.plm.map_or(usual, |plm| plm == LaunchMethod::Slurm) {
            Method::Srun
        } else {
            let choices = params.plm_rsh_agent.as_deref().unwrap_or(USUAL_SHELLS).to_owned();
            Method::RemoteShell { choices, arguments: params.plm_rsh_args.clone() }
        };
        Ok(Self {
            method,
            prefix: prefix
                .map_or_else(k2mpi_params::prefix::find, |prefix| Ok(prefix.to_owned()))?,
            prefix_was_chosen: prefix.is_some(),
            radix: if params.plm_rsh_no_tree_spawn { NonZeroU32::MAX } else { params.routed_radix },
            login_timeout: params.plm_base_login_timeout,
            silence_timeout: params.plm_base_silence_timeout,
        })
    }

    /// The command whose standard input and output lead to a new agent on `host`.
    pub fn command(&self, host: &str) -> Result<Command> {
        // Not every remote shell knows `--`, and an option could make one run a command.
        ensure!(!host.starts_with('-'), "a host's name cannot start with a dash");
        match &self.method {
            Method::RemoteShell { choices, arguments } => {
                let mut command = remote_shell(choices)?;
                command.args(shell::split(arguments).context("in plm_rsh_args")?);
                command.arg(host).arg(self.far_command());
                Ok(command)
            }
            Method::Srun => {
                let mut command = Command::new("srun");
                command
                    .args(["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--mpi=none"])
                    .args(["--unbuffered", "--job-name=k2mpi"])
                    .arg(format!("--nodelist={host}"))
                    .args(["/bin/sh".into(), "-c".into(), self.far_command()])
                    // As variables, because a Slurm too old to need them would refuse the options.
                    .envs([("SLURM_OVERLAP", "1"), ("SLURM_WHOLE", "1")])
                    // Its option was spelt --cpu_bind until 17.11. Every version reads this.
                    .env("SLURM_CPU_BIND", "none")
                    // `srun` has its own ideas about Ctrl-C.
                    .process_group(0);
                Ok(command)
            }
        }
    }

    /// A line that both `sh` and `csh` understand.
    fn far_command(&self) -> OsString {
        let mut line = OsString::from("exec ");
        if self.prefix_was_chosen {
            line.push(shell::quote(self.prefix.join("bin/k2mpi")));
        } else {
            line.push("env PATH=");
            line.push(shell::quote(self.prefix.join("bin")));
            line.push(format!(r#":"$PATH":{TI_PREFIX}/bin k2mpi"#));
        }
        line.push(" agent");
        line
    }
}

fn remote_shell(choices: &str) -> Result<Command> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> = std::env::split_paths(&path).collect();
    // A lone colon separates, as does any colon in a list without arguments.
    let words = shell::split(choices).context("in plm_rsh_agent")?;
    let words = match &words[..] {
        [only] => only.split(':').flat_map(|name| [name.to_owned(), ":".into()]).collect(),
        _ => words,
    };
    for choice in words.split(|word| word == ":") {
        let Some((name, arguments)) = choice.split_first() else { continue };
        let Some(program) = shell::find_program(name.as_ref(), &folders, ".".as_ref()) else {
            continue;
        };
        let mut command = Command::new(&program);
        if program.ends_with("ssh") || program.ends_with("dbclient") {
            // A terminal, which the user's settings may ask for, would garble the messages.
            command.arg("-T");
        }
        command.args(arguments);
        return Ok(command);
    }
    bail!("there is no remote shell {choices:?}; the MCA parameter plm_rsh_agent names another")
}
