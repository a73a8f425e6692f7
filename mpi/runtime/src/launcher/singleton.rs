//! Singleton start-up: a program that no launcher started is a job of one rank.

use std::{env, io};

use k2mpi_linux::Doorbells;

use super::{Joined, Launcher, host_name, print_diagnostic};
use crate::control::{RankInfo, new_secret};

struct Singleton;

pub fn join() -> io::Result<Joined> {
    let is = |variable, value: &str| env::var_os(variable).map(|it| it == value);
    if is("SLURM_STEP_NUM_TASKS", "1") == Some(false) && is("SLURM_PROCID", "0") == Some(true) {
        print_diagnostic(
            "srun offers no PMI, so each task is a job of its own; `srun --mpi=pmi2` joins them",
        );
    }
    let (node, secret) = (host_name()?, new_secret()?);
    let info = RankInfo { size: 1, local_size: 1, node, secret, ..RankInfo::default() };
    let doorbells = Doorbells::create(1)?.get(0).into_iter().collect();
    Ok(Joined { launcher: Box::new(Singleton), info, doorbells, segment: None })
}

impl Launcher for Singleton {
    fn modex(&mut self, blob: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        Ok(vec![blob.to_vec()])
    }

    fn begin_finalize(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn all_finalizing(&mut self) -> io::Result<bool> {
        Ok(true)
    }

    fn abort(&mut self, _code: i32, cause: &str) {
        print_diagnostic(&format!("aborted: {cause}"));
    }
}
