//! The argument of `--sim-fail`.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k2mpi_model::Cluster;
use k2mpi_params::Value;
use k2mpi_topology::Topology;

use crate::cut::device_name;

/// The death of a node or a switch: `NODE[,SECONDS]`.
#[derive(Clone, Debug)]
pub struct Failure {
    name: String,
    after: Duration,
}

impl Failure {
    /// Whether the device is dead from the start.
    pub fn is_immediate(&self) -> bool {
        self.after.is_zero()
    }

    /// The model's name for the device.
    pub fn device<'a>(&'a self, topology: &'a Topology) -> Result<&'a str> {
        device_name(topology, &self.name).context("--sim-fail")
    }

    /// Starts the time after which the device dies.
    pub fn apply(&self, cluster: &Cluster, topology: &Topology) -> Result<()> {
        Ok(cluster.fail(self.device(topology)?, self.after)?)
    }

    /// Fails if the device is one of `hosts`, which run ranks.
    pub fn check_runs_no_rank(&self, topology: &Topology, hosts: &[&str]) -> Result<()> {
        let name = self.device(topology)?;
        if hosts.iter().any(|host| device_name(topology, host).is_ok_and(|it| it == name)) {
            bail!("--sim-fail: {name} runs a rank; place the ranks on other nodes with -host");
        }
        Ok(())
    }
}

impl FromStr for Failure {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, time) = text.split_once(',').unwrap_or((text, "0"));
        let (name, time) = (name.trim(), time.trim());
        ensure!(!name.is_empty(), "name a node or a switch, as in c1n2 or c1n2,0.5");
        let seconds = time.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
        let after = seconds.or_else(|| Duration::parse(&time.to_ascii_lowercase()).ok());
        let after = after.with_context(|| {
            format!("\"{time}\" is not a number of seconds, such as 2 or 0.5; name one device")
        })?;
        Ok(Self { name: name.to_owned(), after })
    }
}
