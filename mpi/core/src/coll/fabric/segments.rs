//! How data is cut up for a packing, and how long its pipeline then takes.

use super::paths::Time;
use super::{Flow, Packing, Wiring};
use crate::coll::Collective;

/// About the most segments that set out together. It bounds the requests in flight.
pub const SEGMENTS_PER_ROUND: usize = 32;

/// About the most bytes that set out together. It bounds the scratch memory.
const ROUND_BYTES: usize = 1 << 20;

const SHORTEST_SEGMENT: usize = 2 << 10;
const LONGEST_SEGMENT: usize = 256 << 10;

/// The longest message that is sent eagerly by default. One that is only a little longer would wait for
/// a rendezvous, and gain nothing.
const EAGER_SEGMENT: usize = 16 << 10;

/// Where links are faster than the cores can copy, segments are at least this long, so that RDMA's
/// handshakes leave the links little idle time.
const RDMA_SEGMENT: usize = 64 << 10;

/// Beyond this many, segments grow as far as the scratch memory allows, to keep the schedule small.
const MANY_SEGMENTS: usize = 2048;

/// What one more segment is taken to cost, in microseconds.
const SEGMENT_TIME: f64 = 4.0;

/// The lengths at which data is cut.
#[derive(Clone, Copy)]
pub struct SegmentBytes {
    /// For the tree with the most data.
    pub usual: usize,
    /// Other trees have as many segments, so that all rounds load the links alike, unless they would
    /// be shorter than this.
    pub least: usize,
}

impl Wiring {
    /// The segments for a call of `bytes`. Shorter ones fill the trees sooner, and longer ones need
    /// fewer messages; the sum of the two costs is least near these.
    pub(in crate::coll) fn segment_bytes(&self, packing: &Packing, bytes: usize) -> SegmentBytes {
        let square = bytes as f64 * SEGMENT_TIME / (packing.slowest * packing.height() as f64);
        let most = LONGEST_SEGMENT.min(ROUND_BYTES / packing.trees.len().min(SEGMENTS_PER_ROUND));
        let is_copy_bound = packing.slowest < Flow::Down.work(self.fabric.costs)[0];
        let shortest = if is_copy_bound { RDMA_SEGMENT } else { SHORTEST_SEGMENT };
        let best = (square as u64).isqrt().min(most as u64) as usize;
        let usual =
            if best < 3 * EAGER_SEGMENT { best.min(EAGER_SEGMENT) } else { best }.max(shortest);
        let usual = usual.max(1 << most.min(bytes / MANY_SEGMENTS).max(1).ilog2());
        SegmentBytes { usual, least: shortest.max(usual / 4) }
    }

    /// About how long `call` takes by `multi_tree`, if it has many segments: the time to fill the
    /// deepest tree, and then that of the busiest link or core.
    pub(super) fn pipeline_time(&self, call: &Collective) -> Option<Time> {
        let (costs, demand, (_, bytes)) = (self.fabric.costs, self.demand(call)?, call.vector()?);
        let packing = self.packing(&demand)?;
        let streams = match demand.roots.len() > 1 {
            true => packing.trees.len().max(self.members.len()),
            false => packing.trees.len(),
        };
        let segment = self.segment_bytes(&packing, bytes).usual.min(bytes.div_ceil(streams));
        let (bytes, segment) = (bytes as f64, segment as f64);
        let ways = if demand.flow == Flow::UpAndDown { 2.0 } else { 1.0 };

        // Microseconds for each byte, at one end of a message.
        let per_byte = |rate: u32| 1.0 / f64::from(rate);
        let per_segment = |nanos: u32| f64::from(nanos) / 2000.0 / segment;
        let calls = per_segment(costs.send_ns) + per_segment(costs.receive_ns);
        let local = per_byte(costs.copy_rate) + calls;
        let remote = per_byte(costs.summed_copy_rate()) + calls + per_segment(costs.srio_setup_ns);
        let reduce = if demand.flow == Flow::Down { 0.0 } else { per_byte(costs.reduce_rate) };
        let framing = 1.0 + f64::from(costs.srio_framing_bytes) / 256.0;
        let wire = framing * (1.0 + f64::from(costs.header_bytes) / segment);

        let ranks = self.most_ranks() as f64;
        let between_hosts = packing.busiest_host([ways * remote, ways * remote + reduce]);
        let within_host = (ranks - 1.0) * (ways * 2.0 * local + reduce);
        let busiest = (packing.busiest * wire).max((between_hosts + within_host) / ranks);
        let level = ways * (packing.slowest * wire + 2.0 * remote) + reduce;
        let microseconds = bytes * busiest + packing.height() as f64 * segment * level;
        Some((microseconds * 1e6) as Time)
    }
}
