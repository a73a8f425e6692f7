//! How data is cut up for a packing, and how long it then takes.

use core::time::Duration;

use super::{Flow, Packing, SUPPORTED};
use crate::coll::{Collective, Team};
use crate::costs::Costs;

/// About the most segments that set out together. It bounds the requests in flight.
pub(in crate::coll) const SEGMENTS_PER_ROUND: usize = 32;

/// About the most bytes that set out together. It bounds the scratch memory.
const ROUND_BYTES: usize = 1 << 20;

const SHORTEST_SEGMENT: usize = 8 << 10;
const LONGEST_SEGMENT: usize = 256 << 10;

/// The bytes that could be moved in the time that one more message costs. It is not taken from
/// [`Costs`], which users may set, because all ranks must cut the data alike.
const MESSAGE_BYTES: u64 = 4 << 10;

impl Packing {
    /// The longest segment for a call of `bytes`. Shorter segments fill the trees sooner, and longer
    /// ones need fewer messages; the sum of the two costs is least near this.
    pub(in crate::coll) fn segment_bytes(&self, bytes: usize) -> usize {
        let best = (bytes as u64 * MESSAGE_BYTES / self.height() as u64).isqrt() as usize;
        let most = LONGEST_SEGMENT.min(ROUND_BYTES / self.trees.len().min(SEGMENTS_PER_ROUND));
        1 << best.clamp(SHORTEST_SEGMENT, most).ilog2()
    }
}

impl Team<'_> {
    /// About how long `call` takes by the algorithm `multi_tree`, or `None` if that cannot serve it.
    /// Ranks with the same `costs` get the same answer. This packs the trees, unless they are cached.
    ///
    /// It is the time to fill the deepest tree, and then that of the busiest link or processor.
    pub fn multi_tree_time(&self, call: &Collective, costs: &Costs) -> Option<Duration> {
        let (wiring, (_, bytes)) = (self.wiring.filter(|_| SUPPORTED)?, call.for_trees()?);
        let demand = wiring.map().demand(call)?;
        let packing = wiring.packing(&demand)?;
        let segment = packing.segment_bytes(bytes).min(bytes.div_ceil(packing.trees.len()));
        let (bytes, segment) = (bytes as f64, segment.max(1) as f64);
        let ways = if demand.flow == Flow::UpAndDown { 2.0 } else { 1.0 };

        // Microseconds for each byte, at one end of a message.
        let per_byte = |rate: u32| 1.0 / f64::from(rate);
        let per_message = f64::from(costs.send_ns) + f64::from(costs.srio_setup_ns);
        let local = per_byte(costs.copy_rate) + per_message / 1000.0 / segment;
        let remote = local + per_byte(costs.checksum_rate);
        let reduce = if demand.flow == Flow::Down { 0.0 } else { per_byte(costs.reduce_rate) };
        let framing = 1.0 + f64::from(costs.srio_framing_bytes) / 256.0;

        let (ranks, children) = (wiring.map().most_ranks() as f64, packing.most_children);
        let between_hosts = ways * (children + 1.0) * remote + children * reduce;
        let within_host = (ranks - 1.0) * (ways * 2.0 * local + reduce);
        let busiest = (packing.busiest * framing).max((between_hosts + within_host) / ranks);
        let level = ways * (packing.slowest * framing + 2.0 * remote) + reduce;
        let microseconds = bytes * busiest + packing.height() as f64 * segment * level;
        Some(Duration::from_nanos((microseconds * 1000.0) as u64))
    }
}
