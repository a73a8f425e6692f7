//! The `ssh` or `srun` command that starts an agent on another machine (Open MPI's plm).
//!
//! The remote command line holds nothing of the job. Programs, arguments, variables and the secret
//! follow as messages, so no shell ever reads them.

use std::num::NonZeroU32;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k2mpi_params::Params;
use serde::{Deserialize, Serialize};

use super::AgentCommand;
use crate::hosts::without_user;
use crate::shell;

const USUAL_SHELLS: &str = "ssh : dbclient : rsh";

/// How to start remote agents. It travels with the job, since agents start agents too.
#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    method: Method,
    agent: AgentCommand,
    /// Whether `ssh` is to forward X11, for `-xterm`.
    forwards_x11: bool,
    /// The tree's fan-out: the most agents that one process starts.
    pub radix: NonZeroU32,
    /// How long a new agent may take to send its greeting. Zero is no limit.
    pub login_timeout: Duration,
    /// How long a running agent may send nothing. Zero is no limit.
    pub silence_timeout: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
enum Method {
    /// `plm_rsh_agent` and `plm_rsh_args`. Each machine uses the first of the choices that it has.
    RemoteShell {
        choices: String,
        arguments: String,
    },
    Srun,
}

impl Login {
    pub fn new(
        params: &Params,
        agent: AgentCommand,
        in_allocation: bool,
        forwards_x11: bool,
    ) -> Self {
        let method = if params.plm.uses_slurm(in_allocation && params.plm_rsh_agent.is_none()) {
            Method::Srun
        } else {
            let choices = params.plm_rsh_agent.as_deref().unwrap_or(USUAL_SHELLS).to_owned();
            Method::RemoteShell { choices, arguments: params.plm_rsh_args.clone() }
        };
        Self {
            method,
            agent,
            forwards_x11,
            radix: if params.plm_rsh_no_tree_spawn { NonZeroU32::MAX } else { params.routed_radix },
            login_timeout: params.plm_base_login_timeout,
            silence_timeout: params.plm_base_silence_timeout,
        }
    }

    /// The command whose standard input and output lead to a new agent on `host`.
    pub fn command(&self, host: &str) -> Result<Command> {
        // The name must not pass for an option such as `-oProxyCommand`, and not every remote shell
        // knows `--`.
        ensure!(!host.starts_with('-'), "a host's name cannot start with a dash");
        match &self.method {
            Method::RemoteShell { choices, arguments } => {
                let mut command = remote_shell(choices, self.forwards_x11)?;
                command.args(shell::split(arguments).context("in plm_rsh_args")?);
                command.arg(host).arg(self.agent.line(host));
                Ok(command)
            }
            Method::Srun => {
                let mut command = Command::new("srun");
                command
                    .args(["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--mpi=none"])
                    .args(["--unbuffered", "--job-name=k2mpi"])
                    .arg(format!("--nodelist={}", without_user(host)))
                    .args(["/bin/sh".into(), "-c".into(), self.agent.line(host)])
                    // These are variables because an older Slurm would refuse the equivalent
                    // options.
                    .envs([("SLURM_OVERLAP", "1"), ("SLURM_WHOLE", "1")])
                    // The option was spelt `--cpu_bind` until Slurm 17.11. Every version reads the
                    // variable.
                    .env("SLURM_CPU_BIND", "none")
                    // Keeps Ctrl-C from `srun`, which would intercept it.
                    .process_group(0);
                Ok(command)
            }
        }
    }
}

fn remote_shell(choices: &str, forwards_x11: bool) -> Result<Command> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> = std::env::split_paths(&path).collect();
    // Choices are separated by a colon that stands alone, or by any colon if the list has no
    // spaces.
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
            // The user's ssh settings may ask for a terminal, which would garble binary messages.
            command.arg("-T");
        }
        command.args((forwards_x11 && program.ends_with("ssh")).then_some("-X")).args(arguments);
        return Ok(command);
    }
    bail!("there is no remote shell {choices:?}; the MCA parameter plm_rsh_agent names another")
}
