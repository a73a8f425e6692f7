//! The bootstrap protocol: the modex, failure detection and finalisation, with no launcher.
//!
//! Each rank keeps writing a *heartbeat* into every other rank's mailbox, over every rail between
//! them. A heartbeat holds the sender's whole state, and replaces the last. Nothing needs
//! retransmission, so it does not matter which node boots first or what is lost.
//!
//! Memory may still hold heartbeats from an earlier boot. So each rank picks a new *boot ID*. It
//! reads a heartbeat only after it has seen the slot change, and trusts it only if it echoes that
//! ID.
//!
//! ```text
//! rank A (boot ID a)                                rank B (boot ID b)
//!   |-- boot a, echo 0, A's blob ---X                  |  not yet booted
//!   |<- boot b, echo 0, B's blob ----------------------|
//!   |   learns b; does not trust the rest              |
//!   |-- boot a, echo b, A's blob --------------------->|  trusts it: stores A's blob
//!   |<- boot b, echo a, has_blob, B's blob ------------|
//!   |   stores B's blob                                |
//!   |-- boot a, echo b, has_blob --------------------->|  stops sending its blob
//!   |   MPI_Init returns once a rank has every blob    |
//!   |<============ a heartbeat every 100 ms ==========>|  silence means failure
//!   |-- phase: Finalizing ---------------------------->|
//!   |<- phase: Finalizing -----------------------------|  MPI_Finalize returns
//! ```
//!
//! A *blob* is a rank's modex data: the addresses of its BTLs. Unlike the BTLs, this protocol does
//! treat silence as failure, because the timer interrupt sends heartbeats even while the program
//! computes.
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
    #[error("a job on bare metal has at most {0} ranks")]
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

/// One rank's side of the bootstrap protocol.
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
    rank: u32,
    /// The digest of the manifest, which keeps different jobs apart.
    job: u32,
    boot: u32,
    blob: Vec<u8>,
    phase: Phase,
    /// In polls.
    patience: u32,
}

#[derive(Default)]
struct Peer {
    rank: u32,
    rails: Vec<Rail>,
    boot: u32,
    /// The peer's modex blob, once it has arrived.
    blob: Option<Vec<u8>>,
    /// Whether the peer has this rank's blob.
    has_own_blob: bool,
    phase: Phase,
}

struct Rail {
    route: Route,
    /// The checksum last seen in the slot that the peer writes.
    seen: Option<u32>,
    /// The polls since the last trusted heartbeat.
    silence: u32,
    /// Whether the peer says that it receives this rank's heartbeats on this rail.
    is_received: bool,
    /// The last heartbeat sent, and the polls since.
    sent: (Heartbeat, u32),
}

impl<B: Bus> Bootstrap<B> {
    /// How often to [poll](Self::poll).
    pub const PERIOD: Duration = Duration::from_millis(10);

    /// Joins the job in `manifest`, on a node that holds its plan. Every rank must lease the same
    /// shares, so that the mailboxes are at known offsets.
    pub fn new(lease: Lease<B>, manifest: &Manifest) -> Result<Self, BootstrapError> {
        let me = manifest.rank().ok_or(BootstrapError::NoRank)?;
        let mailbox = Mailbox::new(lease);
        if manifest.ranks.len() > mailbox.capacity() {
            return Err(BootstrapError::TooMany(mailbox.capacity()));
        }
        let mut peers = Vec::new();
        for (rank, &node) in (0..).zip(&manifest.ranks).filter(|&(rank, _)| rank != me) {
            let routes = mailbox.routes(manifest, me, rank, node);
            if routes.is_empty() {
                return Err(BootstrapError::Unreachable(rank));
            }
            peers.push(Peer::new(rank, routes));
        }
        let polls = |time: Duration| time.div_duration_f32(Self::PERIOD) as u32;
        let me = Local {
            rank: me,
            job: manifest.job(),
            boot: mailbox.new_boot_id(me),
            blob: Vec::new(),
            phase: Phase::Running,
            patience: manifest.patience.map_or(u32::MAX, polls),
        };
        Ok(Self { mailbox, me, peers, polls_since_modex: 0, first_served: 0 })
    }

    /// Publishes this rank's modex blob, which must not be empty. A peer that has the blob may send
    /// MPI traffic at once.
    pub fn publish(&mut self, blob: &[u8]) -> Result<(), BootstrapError> {
        if blob.len() > MAX_BLOB {
            return Err(BootstrapError::LongBlob(blob.len()));
        }
        self.me.blob = blob.to_vec();
        Ok(())
    }

    /// Sets the phase that this rank's heartbeats report.
    pub fn enter(&mut self, phase: Phase) {
        self.me.phase = phase;
    }

    /// Reads and writes heartbeats, and returns a rank that is lost, if any. Other ranks rely on
    /// these calls, even after the job has ended.
    pub fn poll(&mut self) -> Option<(u32, Loss)> {
        let mut loss = None;
        for peer in &mut self.peers {
            loss = loss.or(peer.receive(&self.me, &self.mailbox).map(|loss| (peer.rank, loss)));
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
        self.peers.iter().filter(|peer| peer.blob.is_none()).map(|peer| peer.rank)
    }

    /// Every rank's blob in rank order, once all have arrived and the rails have had time to come
    /// up.
    pub fn modex(&self) -> Option<Vec<Vec<u8>>> {
        let all_up = self.peers.iter().flat_map(|peer| &peer.rails).all(|it| it.is_up(&self.me));
        (all_up || self.polls_since_modex >= POLLS_FOR_LATE_RAILS).then_some(())?;
        let mut modex =
            self.peers.iter().map(|peer| peer.blob.clone()).collect::<Option<Vec<_>>>()?;
        modex.insert(self.me.rank as usize, self.me.blob.clone());
        Some(modex)
    }

    /// Whether every other rank has begun to finalise.
    pub fn all_finalizing(&self) -> bool {
        self.peers.iter().all(|peer| peer.phase == Phase::Finalizing)
    }
}

impl Peer {
    fn new(rank: u32, routes: Vec<Route>) -> Self {
        let sent = (Heartbeat::default(), 0);
        let rail = |route| Rail { route, seen: None, silence: u32::MAX, is_received: false, sent };
        Self { rank, rails: routes.into_iter().map(rail).collect(), ..Self::default() }
    }

    /// Reads the peer's heartbeat on each rail, and returns whether the peer is lost.
    fn receive(&mut self, me: &Local, mailbox: &Mailbox<impl Bus>) -> Option<Loss> {
        for rail in &mut self.rails {
            rail.silence = rail.silence.saturating_add(1);
            let mut room = [0; MAX_BLOB];
            let Some((heartbeat, blob)) = rail.read(me, mailbox, &mut room) else { continue };
            if self.blob.is_some() && heartbeat.boot != self.boot {
                return (self.phase == Phase::Running).then_some(Loss::Restarted);
            }
            self.boot = heartbeat.boot;
            if heartbeat.echo != me.boot {
                continue;
            }
            (rail.silence, rail.is_received) = (0, heartbeat.is_receiving != 0);
            self.has_own_blob = heartbeat.has_blob != 0;
            if !blob.is_empty() {
                self.blob.get_or_insert_with(|| blob.to_vec());
            }
            // Never go back to `Running`: a slower rail may bring an older heartbeat.
            if let phase @ (Phase::Finalizing | Phase::Failed(_)) = Phase::decode(heartbeat.phase) {
                self.phase = phase;
            }
        }
        let is_silent =
            || self.blob.is_some() && !self.rails.iter().any(|rail| rail.is_receiving(me));
        match self.phase {
            Phase::Running => is_silent().then_some(Loss::Silent),
            Phase::Finalizing => None,
            Phase::Failed(status) => Some(Loss::Failed(status)),
        }
    }

    /// Sends the heartbeats that are due, and returns false if the LSU had no room for one.
    fn send(&mut self, me: &Local, mailbox: &mut Mailbox<impl Bus>) -> bool {
        let blob = if self.has_own_blob { &[][..] } else { &me.blob };
        let mut all_sent = true;
        for rail in &mut self.rails {
            let (last, age) = rail.sent;
            let mut heartbeat = Heartbeat {
                boot: me.boot,
                echo: self.boot,
                blob_bytes: blob.len() as u16,
                has_blob: self.blob.is_some().into(),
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
