//! The engine: moves tagged messages between peers over the BTLs, and knows nothing of ranks.
//!
//! **Protocols.** A short message is copied into the transport whole. A longer one pushes its first
//! bytes at once, and the rest when the receiver has matched it; `wire` has the packets.
//!
//! **Bounded memory.** Pushed bytes cost credit, which comes back when they are matched. A sender
//! without credit only announces its messages, all but the tiniest, so the receiver holds little,
//! yet any message whose receive is posted gets through.

mod async_progress;
pub(crate) mod context;
mod device;
mod failure;
mod fast_path;
mod introspect;
mod link;
mod matching;
pub mod modex;
mod peers;
mod progress;
mod queues;
mod rank;
mod rdma;
mod receive;
mod remote_procs;
mod request;
mod request_table;
mod routes;
mod send;
mod stats;
mod task;
mod wait;
mod windows;
mod wire;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_btl::{Btl, Peer};

use crate::{Completion, Error, Result, Runtime, error};
pub(crate) use async_progress::PassiveTarget;
pub use device::Device;
use device::Socket;
use failure::Losses;
pub use matching::Envelope;
pub(crate) use matching::MessageId;
use matching::{Posted, Unexpected};
use peers::{PeerState, Peers};
use progress::Demand;
pub use rank::Mpi;
use receive::Early;
use remote_procs::RemoteJobs;
pub(crate) use remote_procs::{ProcName, RemoteProcRefs};
pub use request::{Persistent, Request};
pub use request_table::RequestId;
use request_table::Requests;
pub use routes::Route;
use routes::Routes;
pub use send::Mode;
pub use stats::PeerStats;
pub use task::Task;
use task::Tasks;

/// The most fragments taken from one BTL before the others, and the backlog, get a turn.
const BATCH: usize = 32;

/// A rank's messaging state.
pub struct Engine {
    btls: Vec<Box<dyn Btl>>,
    protocol: Protocol,
    socket: Socket,
    routes: &'static Routes,
    runtime: &'static dyn Runtime,
    failure: Option<Error>,
    losses: Losses,
    has_lossy_link: bool,
    /// How many windows other ranks may lock by message.
    pub(crate) passive_targets: usize,
    /// How many windows are open to DMA.
    pub(crate) dma_windows: usize,
    /// How many more receives may go round [`Engine::progress`], which the other peers need.
    fast_receives_left: u8,
    /// Present once somebody has asked for the traffic.
    tally: Option<stats::Tally>,
    /// What a probe is waiting for, and from whom.
    pub(crate) probing: Option<(Option<Peer>, Envelope)>,
    remote: RemoteJobs,
}

/// All that a fragment can change while its BTL still lends it.
struct Protocol {
    peers: Peers,
    requests: Requests,
    posted: Posted,
    unexpected: Unexpected<Early>,
    /// The peers that have [departing](PeerState::departing) sends.
    departing: Vec<Peer>,
    /// How many sends have not completed.
    sends: usize,
}

impl Engine {
    /// `btls` are connected as `routes` says.
    fn new(
        btls: Vec<Box<dyn Btl>>,
        routes: &'static Routes,
        runtime: &'static dyn Runtime,
    ) -> Self {
        let peers = routes.ranks.iter().map(|it| PeerState::new(it.route.as_ref(), routes.budget));
        let protocol = Protocol {
            peers: Peers::new(peers.collect()),
            requests: Requests::new(),
            posted: Posted::new(),
            unexpected: Unexpected::new(),
            departing: Vec::with_capacity(8),
            sends: 0,
        };
        Self {
            has_lossy_link: btls.iter().any(|btl| btl.is_lossy()),
            btls,
            protocol,
            socket: Socket::default(),
            routes,
            runtime,
            failure: None,
            losses: Losses::default(),
            passive_targets: 0,
            dma_windows: 0,
            fast_receives_left: u8::MAX,
            tally: None,
            probing: None,
            remote: RemoteJobs::default(),
        }
    }

    /// How a request ended, if it has. After that its ID means nothing.
    #[inline]
    pub fn take(&mut self, id: RequestId) -> Option<Completion> {
        self.protocol.requests.take(id)
    }

    /// Whether a request, whose outcome is of no interest, has ended. If so it becomes `None`.
    #[inline]
    pub fn has_ended(&mut self, request: &mut Option<RequestId>) -> bool {
        request.take_if(|id| self.take(*id).is_some());
        request.is_none()
    }

    /// Lets a request run to its end unobserved.
    pub fn detach(&mut self, id: RequestId) {
        self.protocol.requests.detach(id);
    }

    /// Tries to cancel a send or receive. Either way it completes, and its status tells.
    pub fn cancel(&mut self, id: RequestId) -> Result<()> {
        self.check()?;
        self.protocol.withdraw(id, Completion::CANCELLED);
        self.protocol.cancel_send(id);
        self.flush_now()
    }

    /// Does what can be done without waiting, and says whether there was anything.
    pub(crate) fn progress(&mut self) -> Result<bool> {
        self.check()?;
        self.fast_receives_left = u8::MAX;
        self.guarded(|engine| {
            let mut busy = engine.move_messages()?;
            if engine.socket.sleep_limit.is_some() {
                busy |= engine.poll_device()?;
            }
            busy |= engine.advance_tasks(Tasks::All)?;
            if engine.has_losses() {
                engine.time_idleness(busy);
            }
            Ok(busy)
        })
    }

    /// Whether no transport still holds back anything that it was given.
    pub(crate) fn is_drained(&self) -> bool {
        let is_drained = |peer| {
            self.btls.get(self.protocol.peers[peer].btl).is_none_or(|btl| btl.is_drained(peer))
        };
        (0..self.protocol.peers.next().0).map(Peer).all(is_drained)
    }

    /// How long the rank may sleep before some transport needs it.
    pub(crate) fn sleep_limit(&self) -> Option<Duration> {
        self.btls.iter().filter_map(|btl| btl.sleep_limit()).chain(self.socket.sleep_limit).min()
    }

    /// Wakes those of `peers` that sleep. Says whether all but this rank are on a transport that can.
    pub(crate) fn wake_peers(&mut self, peers: &[Peer]) -> bool {
        let wake = |&&peer: &&Peer| {
            self.btls.get_mut(self.protocol.peers[peer].btl).is_some_and(|btl| btl.wake(peer))
        };
        peers.iter().filter(wake).count() + 1 >= peers.len()
    }

    /// Stops for good and closes the transports. Later calls give `reason`.
    pub(crate) fn close(&mut self, reason: Error) {
        self.stop(reason);
        self.socket = Socket::default();
        self.btls.clear();
        self.drop_tasks();
    }

    #[inline]
    fn flush_now(&mut self) -> Result<()> {
        if !self.protocol.peers.backlog.is_empty() {
            self.guarded(Self::flush)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn move_messages(&mut self) -> Result<bool> {
        let mut busy = self.poll_links()?;
        if !self.protocol.peers.backlog.is_empty() {
            busy |= self.flush()?;
        }
        if !self.protocol.departing.is_empty() {
            busy |= self.complete_departed();
        }
        Ok(busy)
    }

    #[inline(always)]
    fn poll_links(&mut self) -> Result<bool> {
        let mut busy = false;
        for (index, btl) in self.btls.iter_mut().enumerate() {
            for _ in 0..BATCH {
                let fragment = match btl.peek_with(&mut self.protocol) {
                    Ok(Some(fragment)) => fragment,
                    Ok(None) => break,
                    Err(error) => return self.on_link_error(index, error).map(|()| true),
                };
                let was_awaited = !self.protocol.posted.is_empty();
                self.protocol.deliver(fragment)?;
                btl.release()?;
                busy = true;
                // What follows the last awaited message is best left for its own receive to fetch.
                if was_awaited && self.protocol.posted.is_empty() {
                    break;
                }
            }
        }
        Ok(busy)
    }
}

#[cold]
fn garbled(from: Peer) -> Error {
    error!(Intern, "a fragment from rank {} is garbled", from.0)
}
