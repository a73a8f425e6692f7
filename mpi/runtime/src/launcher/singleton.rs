//! A program started by no launcher: a job of one rank.

use std::{env, io};

use k2mpi_core::Identity;
use k2mpi_linux::Doorbells;

use crate::launcher::{Launcher, Seat, host_name, say};

struct Lone;

pub fn join() -> io::Result<(Box<dyn Launcher>, Seat)> {
    let is = |variable, value: &str| env::var_os(variable).map(|it| it == value);
    if is("SLURM_STEP_NUM_TASKS", "1") == Some(false) && is("SLURM_PROCID", "0") == Some(true) {
        say("srun offers no PMI, so each task is a job of its own; `srun --mpi=pmi2` joins them");
    }
    let seat = Seat {
        identity: Identity { rank: 0, size: 1, program: 0, node: host_name()?, module: 0 },
        gateways: 0,
        secret: crate::control::new_secret()?,
        spans_machines: false,
        seeks_fabric: false,
        universe: Default::default(),
        oversubscribed: false,
        local_size: 1,
        doorbells: Doorbells::create(1)?.get(0).into_iter().collect(),
        local_rank: 0,
        segment: None,
    };
    Ok((Box::new(Lone), seat))
}

impl Launcher for Lone {
    fn exchange(&mut self, card: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        Ok(vec![card.to_vec()])
    }

    fn begin_finalize(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn all_finalizing(&mut self) -> io::Result<bool> {
        Ok(true)
    }

    fn abort(&mut self, _code: i32, cause: &str) {
        say(&format!("aborted: {cause}"));
    }
}
