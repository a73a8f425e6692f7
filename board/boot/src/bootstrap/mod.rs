//! The bootstrap protocol: the modex, failure detection and finalisation, with no launcher.
//!
//! Each node that has ranks keeps writing a *heartbeat* into every other's mailbox, over every rail
//! between them. A heartbeat holds the sender's whole state, and replaces the last. Nothing needs
//! retransmission, so it does not matter which node boots first or what is lost.
//!
//! Memory may still hold heartbeats from an earlier boot. So each node picks a new *boot ID*. It
//! reads a heartbeat only after it has seen the slot change, and trusts it only if it echoes that
//! ID.
//!
//! ```text
//! node A (boot ID a)                                node B (boot ID b)
//!   |-- boot a, echo 0, A's blob ---X                  |  not yet booted
//!   |<- boot b, echo 0, B's blob ----------------------|
//!   |   learns b; does not trust the rest              |
//!   |-- boot a, echo b, A's blob --------------------->|  trusts it: stores A's blob
//!   |<- boot b, echo a, received 1, B's blob ----------|
//!   |   stores B's blob                                |
//!   |-- boot a, echo b, received 1 ------------------->|  stops sending its blob
//!   |   MPI_Init returns once a rank has every blob    |
//!   |<============ a heartbeat every 100 ms ==========>|  silence means failure
//!   |-- phase: Finalizing ---------------------------->|
//!   |<- phase: Finalizing -----------------------------|  MPI_Finalize returns
//! ```
//!
//! A *blob* is a rank's modex data: the addresses of its BTLs. A node with several ranks sends
//! their blobs one after another. Unlike the BTLs, this protocol does treat silence as failure,
//! because the timer interrupt sends heartbeats even while the program computes.
//!
//! Over SRIO, heartbeats take whichever route the node's owner publishes.

mod heartbeat;
mod mailbox;

use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_bus::Bus;
use k2mpi_k2h::Lease;
use zerocopy::IntoBytes;

use crate::Manifest;
pub use heartbeat::Phase;
use heartbeat::{Heartbeat, MAX_BLOB, SLOT_BYTES};
use mailbox::{Mailbox, Route};

/// A heartbeat is sent whenever the state changes, and otherwise once in this many polls.
const POLLS_PER_HEARTBEAT: u32 = 10;

/// Once every blob has arrived, the modex waits this many polls for rails that are not yet up.
const POLLS_FOR_LATE_RAILS: u32 = 200;

/// Why a node cannot take part in the bootstrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BootstrapError {
    /// The node only forwards and relays.
    #[error("this node has no rank")]
    NoRank,
    /// The job is too large.
    #[error("a job on bare metal has ranks on at most {0} nodes")]
    TooMany(usize),
    /// No enabled transport reaches a rank.
    #[error("none of the transports in use leads to rank {0}")]
    Unreachable(u32),
    /// The modex blob does not fit in a mailbox slot.
    #[error("this rank's addresses take {0} bytes, and there is room for {MAX_BLOB}")]
    LongBlob(usize),
}

/// How a rank was lost. Any of these ends the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Loss {
    /// No heartbeat has come from it, on any rail, for longer than the patience.
    #[error("has fallen silent: it has stopped, or the links to it have")]
    Silent,
    /// Its boot ID has changed.
    #[error("has restarted")]
    Restarted,
    /// It has aborted or crashed, with this exit status.
    #[error("has ended the job")]
    Failed(u8),
}

/// One node's side of the bootstrap protocol.
///
/// It measures time in calls of [`Bootstrap::poll`], so a node that was itself stalled does not
/// declare others lost.
pub struct Bootstrap<B> {
    mailbox: Mailbox<B>,
    me: Local,
    peers: Vec<Peer>,
    polls_since_modex: u32,
    /// The peer to send to first: the first for which the LSU had no room at the last poll.
    first_served: usize,
}

struct Local {
    /// The rank on each core.
    ranks: Vec<u32>,
    /// The digest of the manifest, which keeps different jobs apart.
    job: u32,
    boot: u32,
    /// The blob of every rank of the job, or nothing until it has arrived.
    blobs: Vec<Vec<u8>>,
    phase: Phase,
    /// In polls.
    patience: u32,
}

#[derive(Default)]
struct Peer {
    /// The rank on each core.
    ranks: Vec<u32>,
    rails: Vec<Rail>,
    boot: u32,
    /// How many of the peer's blobs have arrived, and how many of this node's the peer has.
    blobs_received: u8,
    blobs_delivered: u8,
    phase: Phase,
}

struct Rail {
    route: Route,
    /// The checksum last seen in the slot that the peer writes.
    seen: Option<u32>,
    /// The polls since the last trusted heartbeat.
    silence: u32,
    /// Whether the peer says that it receives this node's heartbeats on this rail.
    is_received: bool,
    /// The last heartbeat sent, and the polls since.
    sent: (Heartbeat, u32),
}

impl<B: Bus> Bootstrap<B> {
    /// How often to [poll](Self::poll).
    pub const PERIOD: Duration = Duration::from_millis(10);

    /// Joins the job in `manifest`, on a node that holds its plan. Every node must lease the same
    /// shares, so that the mailboxes are at known offsets.
    pub fn new(lease: Lease<B>, manifest: &Manifest) -> Result<Self, BootstrapError> {
        let mut nodes = Vec::new();
        for &node in &manifest.ranks {
            if !nodes.contains(&node) {
                nodes.push(node);
            }
        }
        let me = nodes.iter().position(|&node| node == manifest.plan.node);
        let me = me.ok_or(BootstrapError::NoRank)? as u32;
        let mailbox = Mailbox::new(lease);
        if nodes.len() > mailbox.capacity() {
            return Err(BootstrapError::TooMany(mailbox.capacity()));
        }
        let mut peers = Vec::new();
        for (peer, &node) in (0..).zip(&nodes).filter(|&(peer, _)| peer != me) {
            let (ranks, routes) =
                (manifest.ranks_on(node), mailbox.routes(manifest, me, peer, node));
            if routes.is_empty() {
                return Err(BootstrapError::Unreachable(ranks[0]));
            }
            peers.push(Peer::new(ranks, routes));
        }
        let polls = |time: Duration| time.div_duration_f32(Self::PERIOD) as u32;
        let me = Local {
            ranks: manifest.local_ranks(),
            job: manifest.job(),
            boot: mailbox.new_boot_id(me),
            blobs: manifest.ranks.iter().map(|_| Vec::new()).collect(),
            phase: Phase::Running,
            patience: manifest.patience.map_or(u32::MAX, polls),
        };
        Ok(Self { mailbox, me, peers, polls_since_modex: 0, first_served: 0 })
    }

    /// Whether a modex blob fits in a heartbeat.
    pub fn check_blob(blob: &[u8]) -> Result<(), BootstrapError> {
        if blob.len() > MAX_BLOB { Err(BootstrapError::LongBlob(blob.len())) } else { Ok(()) }
    }

    /// Publishes the modex blob of the rank on `core`, unless it has one. The blob must
    /// [fit](Self::check_blob). A peer that has it may send MPI traffic at once.
    pub fn publish(&mut self, core: usize, blob: &[u8]) {
        let own = &mut self.me.blobs[self.me.ranks[core] as usize];
        if own.is_empty() {
            own.extend_from_slice(blob);
        }
    }

    /// Sets the phase that this node's heartbeats report.
    pub fn enter(&mut self, phase: Phase) {
        self.me.phase = phase;
    }

    /// Reads and writes heartbeats, and returns a rank that is lost, if any. Other nodes rely on
    /// these calls, even after the job has ended.
    pub fn poll(&mut self) -> Option<(u32, Loss)> {
        let mut loss = None;
        for peer in &mut self.peers {
            loss = loss.or(peer.receive(&mut self.me, &self.mailbox));
        }
        let mut first_refused = None;
        for index in (self.first_served..self.peers.len()).chain(0..self.first_served) {
            if !self.peers[index].send(&self.me, &mut self.mailbox) {
                first_refused.get_or_insert(index);
            }
        }
        self.first_served = first_refused.unwrap_or(0);
        if self.missing().next().is_none() {
            self.polls_since_modex = self.polls_since_modex.saturating_add(1);
        }
        loss
    }

    /// The ranks whose blobs have not arrived.
    pub fn missing(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.me.blobs).filter(|(_, blob)| blob.is_empty()).map(|(rank, _)| rank)
    }

    /// Every rank's blob in rank order, once all have arrived and the rails have had time to come
    /// up.
    pub fn modex(&self) -> Option<&[Vec<u8>]> {
        let all_up = self.peers.iter().flat_map(|peer| &peer.rails).all(|it| it.is_up(&self.me));
        (all_up || self.polls_since_modex >= POLLS_FOR_LATE_RAILS).then_some(())?;
        self.missing().next().is_none().then_some(&self.me.blobs)
    }

    /// Whether every rank has begun to finalise.
    pub fn all_finalizing(&self) -> bool {
        self.me.phase == Phase::Finalizing
            && self.peers.iter().all(|peer| peer.phase == Phase::Finalizing)
    }
}

impl Peer {
    fn new(ranks: Vec<u32>, routes: Vec<Route>) -> Self {
        let sent = (Heartbeat::default(), 0);
        let rail = |route| Rail { route, seen: None, silence: u32::MAX, is_received: false, sent };
        Self { ranks, rails: routes.into_iter().map(rail).collect(), ..Self::default() }
    }

    /// Reads the peer's heartbeat on each rail, and returns a rank of it that is lost.
    fn receive(&mut self, me: &mut Local, mailbox: &Mailbox<impl Bus>) -> Option<(u32, Loss)> {
        for rail in &mut self.rails {
            rail.silence = rail.silence.saturating_add(1);
            let mut room = [0; MAX_BLOB];
            let Some((heartbeat, blob)) = rail.read(me, mailbox, &mut room) else { continue };
            if self.blobs_received > 0 && heartbeat.boot != self.boot {
                return (self.phase == Phase::Running).then_some((self.ranks[0], Loss::Restarted));
            }
            self.boot = heartbeat.boot;
            if heartbeat.echo != me.boot {
                continue;
            }
            (rail.silence, rail.is_received) = (0, heartbeat.is_receiving != 0);
            self.blobs_delivered = heartbeat.blobs_received;
            if !blob.is_empty() && heartbeat.blob_core == self.blobs_received {
                me.blobs[self.ranks[usize::from(heartbeat.blob_core)] as usize]
                    .extend_from_slice(blob);
                self.blobs_received += 1;
            }
            // Never go back to `Running`: a slower rail may bring an older heartbeat.
            if let phase @ (Phase::Finalizing | Phase::Failed { .. }) =
                Phase::decode(heartbeat.phase)
            {
                self.phase = phase;
            }
        }
        let is_silent =
            || self.blobs_received > 0 && !self.rails.iter().any(|rail| rail.is_receiving(me));
        match self.phase {
            Phase::Running => is_silent().then_some((self.ranks[0], Loss::Silent)),
            Phase::Finalizing => None,
            Phase::Failed { core, status } => {
                Some((self.ranks[usize::from(core)], Loss::Failed(status)))
            }
        }
    }

    /// Sends the heartbeats that are due, and returns false if the LSU had no room for one.
    fn send(&mut self, me: &Local, mailbox: &mut Mailbox<impl Bus>) -> bool {
        let next = me.ranks.get(usize::from(self.blobs_delivered));
        let blob = next.map_or(&[][..], |&rank| &me.blobs[rank as usize]);
        let mut all_sent = true;
        for rail in &mut self.rails {
            let (last, age) = rail.sent;
            let mut heartbeat = Heartbeat {
                boot: me.boot,
                echo: self.boot,
                blob_bytes: blob.len() as u16,
                blob_core: self.blobs_delivered,
                blobs_received: self.blobs_received,
                is_receiving: rail.is_receiving(me).into(),
                phase: me.phase.encode(),
                ..last
            };
            if heartbeat.as_bytes() == last.as_bytes() && age < POLLS_PER_HEARTBEAT {
                rail.sent.1 += 1;
                continue;
            }
            heartbeat.sequence = heartbeat.sequence.wrapping_add(1);
            heartbeat.checksum = heartbeat.checksum_with(me.job, blob);
            let mut slot = [0; SLOT_BYTES as usize];
            let (head, tail) = slot.split_at_mut(size_of::<Heartbeat>());
            head.copy_from_slice(heartbeat.as_bytes());
            tail[..blob.len()].copy_from_slice(blob);
            match mailbox.send(rail.route, &slot[..size_of::<Heartbeat>() + blob.len()]) {
                Ok(()) => rail.sent = (heartbeat, 1),
                Err(mailbox::Full) => all_sent = false,
            }
        }
        all_sent
    }
}

impl Rail {
    /// The peer's heartbeat and its blob, if the slot has changed and its checksum is right.
    fn read<'a>(
        &mut self,
        me: &Local,
        mailbox: &Mailbox<impl Bus>,
        room: &'a mut [u8],
    ) -> Option<(Heartbeat, &'a [u8])> {
        let mut heartbeat = Heartbeat::default();
        mailbox.fetch(self.route, 0, heartbeat.checksum.as_mut_bytes())?;
        (*self.seen.get_or_insert(heartbeat.checksum) != heartbeat.checksum).then_some(())?;
        mailbox.fetch(self.route, 0, heartbeat.as_mut_bytes())?;
        let blob = room.get_mut(..heartbeat.blob_bytes.into())?;
        mailbox.fetch(self.route, size_of::<Heartbeat>(), blob)?;
        (heartbeat.checksum == heartbeat.checksum_with(me.job, blob)).then_some(())?;
        self.seen = Some(heartbeat.checksum);
        Some((heartbeat, blob))
    }

    fn is_receiving(&self, me: &Local) -> bool {
        self.silence < me.patience
    }

    fn is_up(&self, me: &Local) -> bool {
        self.is_receiving(me) && self.is_received
    }
}
