//! Builds a call on a known fabric, by the algorithm that is forced or else by the quickest.

use super::{Algorithm, Builder, Collective, Family, Team};
use crate::Result;
use crate::coll::Locality;
use crate::coll::fabric::Method;
use crate::coll::schedule::ANNOUNCEMENT_BYTES;

impl Builder<'_> {
    #[inline(never)]
    pub fn build_on_fabric(&mut self, call: &Collective) -> Result<()> {
        let Some((family, bytes)) = call.vector() else { return self.build(call) };
        let method = match self.tuning.forced[family as usize] {
            Some(Algorithm::MultiTree) if family == Family::Bcast => {
                let algorithm = Some(Algorithm::MultiTree);
                let method = Method { algorithm, announcer: Some(Some(Algorithm::LatencyTree)) };
                let short = Method { algorithm: Some(Algorithm::LatencyTree), announcer: None };
                Some(if bytes <= ANNOUNCEMENT_BYTES { short } else { method })
            }
            algorithm @ Some(_) => Some(Method { algorithm, announcer: None }),
            None => self.quickest_method(call),
        };
        match method {
            Some(method) => self.build_by(method, call),
            None => self.build(call),
        }
    }

    pub fn build_by(&mut self, method: Method, call: &Collective) -> Result<()> {
        let Some(announcer) = method.announcer else {
            return self.build_with(method.algorithm, self.locality, call);
        };
        self.steps.bcast.as_mut().expect("only a broadcast is announced").only_announces = true;
        self.build_with(announcer, self.locality, call)?;
        // All ranks now know the size, so the data goes as in a phase of another collective. It keeps
        // out of shared memory, where a broadcast takes one step whatever its size: a rank with too
        // little room then stays in step.
        let announced = self.steps.bcast.take();
        let locality = match self.locality {
            Locality::Hierarchical { level, .. } => {
                Locality::Hierarchical { level, has_shm: false }
            }
            other => other,
        };
        self.build_with(method.algorithm, locality, call)?;
        self.steps.bcast = announced;
        Ok(())
    }

    /// Builds `call` as if the user had forced `algorithm`, or none.
    fn build_with(
        &mut self,
        algorithm: Option<Algorithm>,
        locality: Locality<'_>,
        call: &Collective,
    ) -> Result<()> {
        let (Some(wiring), Some((family, _))) = (self.wiring, call.vector()) else {
            return self.build(call);
        };
        // The phases within a node choose for themselves.
        let flat = algorithm.filter(|&it| it != Algorithm::LatencyTree);
        let team = Team { locality, tuning: &self.tuning.with(family, flat), ..*self.team };
        let mut builder = Builder { team: &team, steps: self.steps };
        let is_built = match algorithm {
            Some(Algorithm::MultiTree) => builder.multi_tree(wiring, call)?,
            Some(Algorithm::LatencyTree) => builder.latency_tree(wiring, call)?,
            _ => false,
        };
        if !is_built {
            return builder.build(call);
        }
        self.steps.algorithm = algorithm;
        Ok(())
    }
}
