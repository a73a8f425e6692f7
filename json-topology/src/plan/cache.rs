//! Plans kept on disk. The cache saves time and decides nothing: whatever is wrong with it or in
//! it, the caller gets the plan that the planner would have made.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{Plan, PlanOptions, digest};
use crate::{Error, Topology};

/// Tells this planner's files from an older one's. It is the digest of sample plans, so the test
/// below fails when the planner changes, or when a machine plans differently from the others.
const PLANNER: u64 = 0x74B8_24AE_D35D_D08E;

/// A fabric of fewer nodes is planned in moments.
const FEWEST_NODES: usize = 24;

const MOST_FILES: usize = 64;

/// k2mpi's cache: `$K2MPI_CACHE`, `$XDG_CACHE_HOME/k2mpi` or `~/.cache/k2mpi`.
pub fn cache_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let caches = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("K2MPI_CACHE").or_else(|| Some(caches?.join("k2mpi")))
}

impl Plan {
    /// The same plan as [`new`](Self::new) gives, by way of `plans` in the [`cache_folder`].
    pub fn cached(topology: &Topology, options: &PlanOptions) -> Result<Self, Error> {
        match cache_folder() {
            Some(cache) => Self::cached_in(&cache.join("plans"), topology, options),
            None => Self::new(topology, options),
        }
    }

    /// The same plan as [`new`](Self::new) gives, by way of `folder`.
    pub fn cached_in(
        folder: &Path,
        topology: &Topology,
        options: &PlanOptions,
    ) -> Result<Self, Error> {
        if topology.nodes().len() < FEWEST_NODES {
            return Self::new(topology, options);
        }
        let request =
            digest::of_request(topology, &super::members(topology, options)?, options.effort);
        let path = folder.join(format!("{PLANNER:016x}-{request:016x}.plan"));
        if let Some(plan) =
            fs::read(&path).ok().and_then(|it| Self::from_bytes(topology, options, &it).ok())
        {
            return Ok(plan);
        }
        let plan = Self::new(topology, options)?;
        _ = store(folder, &path, &plan.to_bytes());
        Ok(plan)
    }
}

/// Others may be reading, so the file appears whole or not at all.
fn store(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path)?;

    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let mut plans: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|it| it == "plan")).collect();
    plans.sort_by_cached_key(|path| path.metadata().and_then(|it| it.modified()).ok());
    plans.iter().rev().skip(MOST_FILES).try_for_each(fs::remove_file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::torus;
    use crate::{Effort, Link};

    #[test]
    fn every_machine_makes_the_sample_plans() {
        let mut doubled = torus(4, 1).unwrap().wiring().clone();
        let second =
            |link: &Link| Link { ends: link.ends.map(|it| it.device.port(it.port + 2)), ..*link };
        doubled.links.extend(doubled.links.clone().iter().map(second));
        let samples = [
            (torus(7, 6).unwrap().without(&["c3n2"]).unwrap(), Effort::Normal),
            (torus(4, 4).unwrap(), Effort::Normal),
            (Topology::new(doubled).unwrap(), Effort::Normal),
            (torus(7, 5).unwrap().without(&["c3n2"]).unwrap(), Effort::High),
        ];
        let plans = samples.iter().map(|&(ref topology, effort)| {
            Plan::new(topology, &PlanOptions { effort, nodes: None }).unwrap()
        });
        let digest = plans.fold(0, |digest, plan| digest ^ plan.digest());
        assert_eq!(digest, PLANNER, "if the planner was meant to change, PLANNER is {digest:#X}");
    }
}
