//! The constructors of communicators: duplicate, split, create, merge, and those with a topology.
//!
//! Making a communicator is collective, so this layer stands above [`coll`](crate::coll). Every
//! constructor runs a [`cid_exchange`], in which the members learn each other's context IDs. The
//! intercommunicators that join two separate groups are made by [`dpm`](crate::dpm).

mod cid_exchange;
mod leader_exchange;
mod split;
mod topology;
mod virtual_ranks;

use crate::Mpi;
use crate::comm::Endpoint;
use crate::pml::Envelope;
use crate::pml::context::Lane;
pub(crate) use leader_exchange::ByteChannel;
pub(crate) use split::tag_of;

/// The envelope of a constructor's message. Its source is derived from the sender's process name
/// and not from a rank, since overlapping groups would give the sender different ranks.
fn envelope(mpi: Mpi, from: Endpoint, to: Endpoint, lane: Lane, tag: i32) -> Envelope {
    Envelope {
        context: to.context.lane(lane),
        source: mpi.routes().name(from.peer).source_id(),
        tag,
    }
}
