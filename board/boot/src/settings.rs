//! The MCA parameters that a rank itself acts on, as its manifest holds them.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};

/// A rank's parameters, apart from those of its links and DSPs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// `pml_unexpected_limit`.
    pub unexpected_limit: u32,
    /// The name of the algorithm that is forced for each family of collectives, as `Family::ALL` has them.
    /// A name that is empty or missing forces none.
    pub algorithms: Vec<String>,
    /// The priorities of the collectives' components: `hierarch` and `tuned`.
    pub priorities: [u32; 2],
    /// `mpi_dma_pool_limit`.
    pub pool_limit: u32,
    /// `coll_base_verbose`.
    pub explains_collectives: bool,
    /// `btl_base_verbose`.
    pub explains_transports: bool,
    /// `topo_reorder`.
    pub reorder: bool,
    /// `mpi_strict`.
    pub strict: bool,
    /// `mpi_spin_time`.
    pub spin_time: Option<Duration>,
    /// `osc_deputy_period`, unless there is to be no progress thread.
    pub progress_delay: Option<Duration>,
    /// What `mpirun --profile` and its kin have asked for.
    pub profiling: Option<Profiling>,
}

/// How much a profiled rank records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Profiling {
    /// Its totals.
    Totals,
    /// Every call as well.
    Timeline,
}

/// The parameters' defaults.
impl Default for Settings {
    fn default() -> Self {
        Self {
            unexpected_limit: 32 << 20,
            algorithms: Vec::new(),
            priorities: [40, 30],
            pool_limit: 2 << 30,
            explains_collectives: false,
            explains_transports: false,
            reorder: false,
            strict: false,
            spin_time: None,
            progress_delay: Some(Duration::from_millis(5)),
            profiling: None,
        }
    }
}
