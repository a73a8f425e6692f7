//! Values that the program itself gives to parameters, before it starts MPI.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use crate::{Error, Origin, Setting, Settings};

static CHOSEN: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// The families of parameters that are read by `mpirun` or by a board's owner, and not by each rank.
const NOT_FOR_RANKS: [&str; 6] = ["k2h_", "mca_", "odls_", "plm", "routed_", "topology_"];

/// Whether the value that a rank has for the parameter `name` is the one that counts.
pub fn is_for_ranks(name: &str) -> bool {
    !NOT_FOR_RANKS.iter().any(|family| name.starts_with(family))
}

impl Settings {
    /// Those of this process as a rank. What the program has chosen takes precedence.
    pub fn of_rank() -> Result<Self, Error> {
        let mut settings = Self::gather([])?;
        for (name, text) in CHOSEN.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            settings.choose(name, text);
        }
        Ok(settings)
    }

    fn choose(&mut self, name: &str, text: &str) {
        self.0.insert(name.into(), Setting { text: text.into(), origin: Origin::Program });
    }
}

/// Gives a parameter the value `text`, if its type allows that.
pub fn set_override(name: &str, text: &str) -> Result<(), Error> {
    let mut alone = Settings::default();
    alone.choose(name, text);
    alone.params()?;
    CHOSEN.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into(), text.into());
    Ok(())
}
