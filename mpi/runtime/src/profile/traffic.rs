//! The profile's traffic. The PML counts all of it, so what was sent during a pause is subtracted.

use std::collections::HashMap;

use k2mpi_core::pml::PeerStats;
use k2mpi_core::{Mpi, Peer};

use crate::control::Flow;

/// All that the rank has sent to each peer.
pub fn flows(mpi: Mpi) -> Vec<Flow> {
    let flow = |(peer, stats): (Peer, PeerStats)| {
        let (bytes, direct_bytes) = (stats.bytes_sent, stats.bytes_direct);
        let PeerStats { retries, resends, .. } = stats;
        let transport = mpi.route(peer).map_or("", |route| route.attr.name).into();
        Flow { from: mpi.me().0, to: peer.0, transport, bytes, direct_bytes, retries, resends }
    };
    mpi.peer_stats().into_iter().map(flow).collect()
}

/// The traffic that a profile counts. Each method takes all that the rank has sent so far.
#[derive(Default)]
pub struct Traffic {
    /// While profiling is off, the traffic that had been counted before.
    before_pause: Option<Vec<Flow>>,
    /// What was sent to each peer in the pauses that have ended.
    uncounted: HashMap<u32, Flow>,
}

impl Traffic {
    /// Profiling is turned off.
    pub fn pause(&mut self, flows: &[Flow]) {
        self.before_pause = Some(self.counted(flows));
    }

    /// It is turned on again.
    pub fn resume(&mut self, flows: &[Flow]) {
        let counted = by_peer(self.before_pause.take().unwrap_or_default());
        self.uncounted = by_peer(subtract(flows, &counted));
    }

    /// What was sent while profiling was on.
    pub fn counted(&self, flows: &[Flow]) -> Vec<Flow> {
        let mut counted =
            self.before_pause.clone().unwrap_or_else(|| subtract(flows, &self.uncounted));
        counted.retain(|it| it.bytes + it.direct_bytes > 0);
        counted
    }
}

fn by_peer(flows: Vec<Flow>) -> HashMap<u32, Flow> {
    flows.into_iter().map(|it| (it.to, it)).collect()
}

fn subtract(flows: &[Flow], parts: &HashMap<u32, Flow>) -> Vec<Flow> {
    let rest = |whole: &Flow| {
        let part = parts.get(&whole.to).cloned().unwrap_or_default();
        Flow {
            bytes: whole.bytes.saturating_sub(part.bytes),
            direct_bytes: whole.direct_bytes.saturating_sub(part.direct_bytes),
            retries: whole.retries.saturating_sub(part.retries),
            resends: whole.resends.saturating_sub(part.resends),
            ..whole.clone()
        }
    };
    flows.iter().map(rest).collect()
}
