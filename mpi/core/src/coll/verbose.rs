//! `coll_base_verbose`: says which algorithm runs a call, and why.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::fabric::HAS_FABRIC;
use super::state::CollState;
use super::{Algorithm, Collective, Family, Schedule};
use crate::Comm;

/// How many of a communicator's latest distinct calls are not explained again.
const REMEMBERED: usize = 64;

/// A call's operation and size, and the algorithm that ran it.
pub(super) type Explained = (&'static str, Option<usize>, &'static str);

impl Comm {
    /// Explains a call that is about to run by `schedule`, or else in shared memory.
    #[inline]
    pub(super) fn explain(
        &self,
        call: &Collective,
        schedule: Option<&Schedule>,
        is_blocking: bool,
    ) {
        if self.mpi().config().explains_collectives && self.rank() == 0 {
            self.print_explanation(call, schedule, is_blocking);
        }
    }

    /// Says that the calls from now on are planned for other routes, and has them explained anew.
    #[cold]
    pub(super) fn explain_new_routes(&self) {
        if self.mpi().config().explains_collectives && self.rank() == 0 {
            CollState::of(self).explained.lock().clear();
            let text = format!("communicator {} follows the fabric's new routes", self.number());
            self.mpi().runtime().inform(&text);
        }
    }

    #[cold]
    fn print_explanation(&self, call: &Collective, schedule: Option<&Schedule>, is_blocking: bool) {
        let summary = call.summary(self);
        let bytes = call.vector().map(|it| it.1).or(summary.bytes);
        let name = schedule.map_or("sm", |it| name(it.algorithm));
        {
            let mut explained = CollState::of(self).explained.lock();
            if explained.contains(&(summary.operation, bytes, name)) {
                return;
            }
            explained.insert(0, (summary.operation, bytes, name));
            explained.truncate(REMEMBERED);
        }
        let reason = match schedule {
            Some(schedule) => self.reason(call, schedule.algorithm, is_blocking),
            None => "all the ranks share a node".into(),
        };
        let (operation, number, ranks) = (summary.operation, self.number(), self.size());
        let size = bytes.map_or_else(String::new, |bytes| format!(" of {bytes} bytes"));
        self.mpi().runtime().inform(&format!(
            "{operation}{size} among {ranks} ranks on communicator {number} goes by {name}: {reason}"
        ));
    }

    fn reason(&self, call: &Collective, ran: Option<Algorithm>, is_blocking: bool) -> String {
        let Some(family) = family(call) else { return "there is no other".into() };
        let team = self.placed_team(call, is_blocking);
        let usual = match ran {
            Some(Algorithm::LatencyTree) => "the call is short, and the ranks are many",
            Some(_) => "the table has that for such a call",
            None => "the ranks span nodes or modules",
        };
        match team.tuning.forced[family as usize] {
            forced @ Some(_) if forced == ran => "it is forced".into(),
            Some(forced) => format!("{} is forced, but cannot serve it", forced.name()),
            None if !HAS_FABRIC => usual.into(),
            None => team.estimates(call).map_or(usual.into(), |estimates| {
                let times = estimates
                    .times
                    .iter()
                    .map(|&(it, time)| format!("{} {:.1} us", name(it), time.as_secs_f64() * 1e6));
                let times = Vec::from_iter(times).join(", ");
                let is_least = estimates.times[0].0 == ran;
                let tie = if is_least { "" } else { "; in a near tie it spares the links" };
                format!("the modelled times for {} bytes are about {times}{tie}", estimates.bytes)
            }),
        }
    }
}

fn name(algorithm: Option<Algorithm>) -> &'static str {
    algorithm.map_or("hierarch", Algorithm::name)
}

fn family(call: &Collective) -> Option<Family> {
    match call {
        Collective::Gather { .. } => Some(Family::Gather),
        Collective::Scatter { .. } => Some(Family::Scatter),
        Collective::Alltoall { .. } => Some(Family::Alltoall),
        Collective::ReduceScatter { .. } => Some(Family::ReduceScatter),
        _ => call.family(),
    }
}
