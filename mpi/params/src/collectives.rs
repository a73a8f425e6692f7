//! The parameters that choose among the collectives' algorithms.

use k2mpi_core::coll::{Algorithm, Family, Priorities, Tuning};

use crate::Params;
use crate::value::Value;

/// One of the algorithms of the [`Family`] numbered `F`.
#[derive(Clone, Copy, Debug)]
pub struct Forced<const F: usize>(Algorithm);

impl<const F: usize> Value for Forced<F> {
    const KIND: &'static str = "algorithm";

    fn parse(text: &str) -> Result<Self, String> {
        Family::ALL[F].algorithm(text).map(Self).map_err(|error| error.to_string())
    }
}

fn choice<const F: usize>(forced: Option<Forced<F>>) -> Option<(Family, Algorithm)> {
    forced.map(|Forced(algorithm)| (Family::ALL[F], algorithm))
}

impl Params {
    /// The algorithms and component priorities that the `coll_` parameters select.
    pub fn tuning(&self) -> Tuning {
        let choices = [
            choice(self.coll_allgather_algorithm),
            choice(self.coll_allreduce_algorithm),
            choice(self.coll_alltoall_algorithm),
            choice(self.coll_barrier_algorithm),
            choice(self.coll_bcast_algorithm),
            choice(self.coll_gather_algorithm),
            choice(self.coll_reduce_algorithm),
            choice(self.coll_reduce_scatter_algorithm),
            choice(self.coll_scan_algorithm),
            choice(self.coll_scatter_algorithm),
        ];
        let if_allowed =
            |component, priority| if self.coll.allows(component) { priority } else { 0 };
        Tuning::from_iter(choices.into_iter().flatten()).with_priorities(Priorities {
            shared_memory: if_allowed("sm", self.coll_sm_priority),
            hierarchical: if_allowed("hierarch", self.coll_hierarch_priority),
            flat: self.coll_tuned_priority,
        })
    }
}
