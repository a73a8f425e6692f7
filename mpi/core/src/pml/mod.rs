//! The point-to-point messaging layer (PML): tag matching and message protocols over the BTLs, as in
//! Open MPI's ob1.
//!
//! It sends [`Envelope`]s between [`Peer`]s, and knows nothing of communicators. All its state is one
//! [`Engine`], behind one lock in [`Mpi`]. Each peer is reached by one BTL, which the [`modex`]
//! selects. A BTL delivers fragments in order, so matching needs no sequence numbers.
//!
//! # Eager
//! A message within its BTL's eager limit is sent at once, if the sender has credit (`peers.rs`). If
//! it is too long for one fragment, it goes as an RTS that asks for no CTS, and data packets.
//!
//! ```text
//! sender                                      receiver
//!   complete  |--- match header + bytes ------->|  a posted receive matches: copy, complete
//!             |                                 |  none does: keep as an unexpected message
//!             |<------------ credit ------------|  for many messages at once, when matched
//! ```
//!
//! # Rendezvous
//! A longer or synchronous send, or one without credit, waits until a receive has matched it. Credit
//! permitting, the bytes up to the eager limit follow the request to send (RTS) at once, which hides
//! the round trip to the clear to send (CTS). An RTS that offers RDMA goes alone.
//!
//! ```text
//! sender                                      receiver
//!             |------------- RTS -------------->|  match, now or when the receive is posted
//!             |--- data, to the eager limit --->|
//!             |<------------ CTS ---------------|
//!   complete  |-------- data, the rest -------->|  complete
//! ```
//!
//! # RDMA
//! If the BTL can move both buffers by itself, the CTS carries a remote key and the sender puts. A
//! FIN and a FIN_ACK end the transfer. `rdma.rs` has the diagram. If DMA reaches only one of the
//! buffers, the other side copies the message through a bounce buffer, piece by piece (`pipeline.rs`).
//!
//! # A long message over hlink, file by file
//! 1. `comm/point_to_point.rs` turns the rank and tag into a peer and an envelope, and calls
//!    [`Engine::send`]. The fast path (`fast_path.rs`) declines the size.
//! 2. `send.rs` makes a request (`request_table.rs`), queues it for the peer (`peers.rs`) and flushes.
//!    `send_rts` asks the BTL whether it can put: hlink can, if the message is past the eager limit
//!    and its buffer is DMA memory, as that of `MPI_Alloc_mem` is (`docs/transports.md` lists the
//!    exceptions). The RTS (`wire.rs`) leaves through `fragment.rs`.
//! 3. The BTL is `mpi/fabric`. Its `btl/mod.rs` hands the fragment to `endpoint.rs`, which picks a
//!    rail. The CPU copies it into the rail's local outbox, and `rail/ring.rs` copies that through
//!    a Hyperlink window into the inbox in the receiver's memory.
//! 4. Both ranks now loop in `wait.rs`, which calls `progress.rs` to poll the BTLs. If either has
//!    left MPI with its request in flight, `async_progress.rs` polls for it.
//! 5. `receive.rs` parses the RTS, and `matching.rs` finds the posted receive or keeps the RTS as an
//!    unexpected message. `on_match` queues the CTS, and `rdma.rs` adds the buffer's remote key.
//! 6. With a key, the sender's `rdma.rs` puts. In `mpi/fabric`, `btl/rdma.rs` queues the put, and
//!    `rdma/queue.rs` has EDMA3 copy it through the window into the receive buffer. FIN and FIN_ACK follow.
//! 7. With none, `send.rs` cuts the message into data packets, which go through the ring as in
//!    step 3, and the BTL copies each into the receive buffer. The receive completes at its last
//!    byte. The send completes once its last packet has been handed to the hardware, since the
//!    outbox keeps a copy until the receiver has credited it.
//!
//! # The other files
//! | File | Holds |
//! |---|---|
//! | `rank.rs`, `request.rs` | The handles [`Mpi`] and [`Request`]; finalisation |
//! | `modex.rs`, `routes.rs`, `remote_procs.rs` | Address exchange; BTL selection; other jobs' processes |
//! | `context.rs`, `queues.rs` | Context IDs; the hash table that matching uses |
//! | `task.rs`, `device.rs` | Work that progress advances for higher layers, and for the DSPs |
//! | `scratch.rs` | DMA memory that collectives borrow |
//! | `failure.rs` | Lost peers, and fatal errors |
//! | `introspect.rs`, `stats.rs` | Queue dumps; traffic counters |
//! | [`trace`] | The record of a rank's transfers, for modelled time |

mod async_progress;
pub(crate) mod context;
mod device;
mod failure;
mod fast_path;
mod follow;
mod fragment;
mod introspect;
mod matching;
pub mod modex;
mod peers;
mod pipeline;
mod progress;
mod queues;
mod rank;
mod rdma;
mod receive;
mod remote_procs;
mod request;
mod request_table;
mod routes;
mod scratch;
mod send;
mod sorted_map;
mod stats;
mod task;
pub mod trace;
mod wait;
mod wire;

use alloc::boxed::Box;
use alloc::vec::Vec;

use k2mpi_btl::{Btl, Peer};

use crate::{Completion, Error, Result, Runtime, error};
pub(crate) use async_progress::PassiveTarget;
pub use device::Device;
pub use matching::Envelope;
pub(crate) use matching::MessageId;
use peers::{PeerState, Peers};
pub use pipeline::LEAST_BOUNCED;
pub use rank::Mpi;
pub(crate) use rdma::WINDOW_DATA_TAG;
pub(crate) use remote_procs::{ProcName, RemoteProcRefs};
pub use request::{Persistent, Request};
pub use request_table::RequestId;
pub use routes::Route;
use routes::Routes;
pub(crate) use scratch::ScratchHandle;
pub use send::Mode;
pub use stats::PeerStats;
pub use task::{Task, TaskKind};

/// A rank's messaging state: its BTLs, matching queues and requests. [`Mpi::with_engine`] lends it.
pub struct Engine {
    btls: Vec<Box<dyn Btl>>,
    protocol: Protocol,
    device: device::DeviceSlot,
    routes: &'static Routes,
    runtime: &'static dyn Runtime,
    /// Why the engine has stopped, if it has.
    failure: Option<Error>,
    losses: failure::Losses,
    has_lossy_link: bool,
    /// How many of this rank's windows other ranks may lock by active message, and one more while
    /// the rank `is_relaying`.
    passive_targets: usize,
    is_relaying: bool,
    /// How many of this rank's windows are open to RDMA.
    pub(crate) dma_windows: usize,
    /// Whether the program has asked for more DMA memory than there was.
    has_lacked_dma_memory: bool,
    /// How many more receives may take the fast path before the next progress. This keeps one busy
    /// peer from starving the others.
    fast_receives_left: u8,
    /// Present once somebody has asked for [`Mpi::peer_stats`].
    counters: Option<stats::Counters>,
    /// The source and pattern of a probe that is making progress, for [`Mpi::pending`].
    pub(crate) probing: Option<(Option<Peer>, Envelope)>,
    remote: remote_procs::RemoteJobs,
    scratch: Vec<scratch::ScratchBlock>,
}

/// The state that an incoming fragment can change. It is apart from the BTLs, because a fragment
/// borrows its BTL.
struct Protocol {
    peers: Peers,
    requests: request_table::Requests,
    posted: matching::PostedReceives,
    unexpected: matching::UnexpectedMessages,
    /// The peers that have [draining](PeerState::draining) sends.
    draining: Vec<Peer>,
    /// How many sends have not completed.
    sends: usize,
    bounces: pipeline::Bounces,
}

impl Engine {
    /// `btls` are connected as `routes` says.
    fn new(
        mut btls: Vec<Box<dyn Btl>>,
        routes: &'static Routes,
        runtime: &'static dyn Runtime,
    ) -> Self {
        let states = routes.ranks.iter().map(|it| PeerState::new(it.route.as_ref(), routes.budget));
        let mut states = Vec::from_iter(states);
        let dma_btl = btls.iter_mut().position(|btl| btl.rdma().is_some_and(|it| it.is_dma()));
        for (state, proc) in states.iter_mut().zip(&routes.ranks) {
            let is_on_this_node = proc.node == routes.get(routes.me).node;
            state.node_dma = dma_btl.filter(|&it| is_on_this_node && it != state.btl);
        }
        let protocol = Protocol {
            peers: Peers { backlog: Vec::with_capacity(states.len()), states },
            requests: request_table::Requests::new(),
            posted: Default::default(),
            unexpected: matching::UnexpectedMessages::new(),
            draining: Vec::with_capacity(8),
            sends: 0,
            bounces: Default::default(),
        };
        Self {
            has_lossy_link: routes.ranks.iter().flat_map(|it| &it.route).any(|it| it.attr.is_lossy),
            btls,
            protocol,
            device: Default::default(),
            routes,
            runtime,
            failure: None,
            losses: Default::default(),
            passive_targets: 0,
            is_relaying: false,
            dma_windows: 0,
            has_lacked_dma_memory: false,
            fast_receives_left: u8::MAX,
            counters: None,
            probing: None,
            remote: Default::default(),
            scratch: Vec::new(),
        }
    }

    /// The completion of a request, if it has completed. This frees the request's ID.
    #[inline]
    pub fn take(&mut self, id: RequestId) -> Option<Completion> {
        self.protocol.requests.take(id)
    }

    /// Whether a request, whose completion is of no interest, has completed. If so it becomes `None`.
    #[inline]
    pub fn has_ended(&mut self, request: &mut Option<RequestId>) -> bool {
        request.take_if(|id| self.take(*id).is_some());
        request.is_none()
    }

    /// Lets a request complete unobserved (`MPI_Request_free`).
    pub fn detach(&mut self, id: RequestId) {
        self.protocol.requests.detach(id);
    }

    /// Tries to cancel a send or receive (`MPI_Cancel`). Either way the request completes, and its
    /// status says whether it was cancelled.
    pub fn cancel(&mut self, id: RequestId) -> Result<()> {
        self.check_running()?;
        self.protocol.cancel_receive(id, Completion::CANCELLED);
        self.protocol.cancel_send(id);
        self.device.cancel(id);
        self.flush_now()
    }
}

/// The error for a fragment that does not parse, or that breaks the protocol.
#[cold]
fn garbled(from: Peer) -> Error {
    error!(Intern, "a fragment from rank {} is garbled", from.0)
}
