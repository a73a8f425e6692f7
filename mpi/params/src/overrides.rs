//! Values that the program gives to parameters through `MPI_T`, before it starts MPI.

use std::collections::BTreeMap;

use crate::{Error, Origin, Setting, Settings};

/// The prefixes of the parameters that `mpirun` or a node's Owner reads, and ranks do not.
const NOT_FOR_RANKS: &[&str] =
    &["hwloc_", "k2h_", "mca_", "odls_", "orte_", "plm", "ras", "rmaps", "routed_", "topology_"];

/// Whether each rank reads the parameter `name` itself, so that overriding it has an effect.
pub fn is_for_ranks(name: &str) -> bool {
    !NOT_FOR_RANKS.iter().any(|family| name.starts_with(family))
}

/// Settings that take precedence over every other source.
#[derive(Clone, Debug, Default)]
pub struct Overrides(BTreeMap<String, Setting>);

impl Overrides {
    /// No overrides.
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Gives a parameter the value `text`, if its type allows that.
    pub fn set(&mut self, name: &str, text: &str) -> Result<(), Error> {
        let setting = Setting { text: text.into(), origin: Origin::Program };
        let alone = Settings([(name.into(), setting)].into());
        alone.params().map(|_| self.0.extend(alone.0))
    }

    /// A rank's settings: these, then the environment, then the parameter files.
    pub fn settings(&self) -> Result<Settings, Error> {
        let mut settings = Settings::gather([])?;
        settings.0.extend(self.0.clone());
        Ok(settings)
    }
}
