//! The `tcp` BTL.
//!
//! Two ranks connect lazily, when one first sends to the other. They open one connection, a *rail*,
//! for each subnet that they share, and stripe long fragments over the rails. The rank itself reads
//! and writes the sockets. A helper thread, the connection manager, does everything that must go on
//! while the rank computes or sleeps:
//!
//! ```text
//! rank A       A's manager        B's manager       rank B
//!   |- request --->|                   |               |
//!   |              |<-- handshake ---->|               |
//!   |<- connected -|                   |- connected -->|
//!   |------------------- frames ---------------------->|
//!   |              |                   |- doorbell --->|   only if B sleeps
//! ```
//!
//! A second instance of this BTL serves processes of other jobs, which first meet through a [`Port`].

mod address;
mod connection_manager;
mod dpm;
mod handshake;
mod interface;
mod keepalive;
mod poll_notifier;
mod port;
mod progress;
mod rail;
mod socket;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use k2mpi_btl::{Btl, BtlAttr, Capabilities, FastPath, Fragment, LinkError, Peer, Sink};
use nix::sys::epoll::EpollFlags;

use crate::{Doorbell, spawn_masked};
use address::{Address, ListenAddr};
use connection_manager::{ConnectRequest, ConnectionEvent, ConnectionManager};
pub use dpm::{DpmIdentity, DpmObserver, Key};
use handshake::{Credentials, ProcId};
pub use interface::{InterfacePattern, Subnet};
use poll_notifier::PollNotifier;
pub use port::Port;
use rail::{BufferPool, Rail};

/// How a rank uses the network.
#[derive(Clone, Debug)]
pub struct Config {
    /// Whether some peer is on another machine. If none is, only loopback is listened on.
    pub spans_machines: bool,
    /// The only interfaces to use; empty for all.
    pub include: Vec<InterfacePattern>,
    /// Interfaces to leave alone.
    pub exclude: Vec<InterfacePattern>,
    /// The ports to try listening on; `0..=0` lets the kernel choose.
    pub ports: RangeInclusive<u16>,
    /// How long an address has to accept a connection.
    pub connect_timeout: Duration,
}

/// The transport over TCP/IP.
pub struct Tcp {
    address: Address,
    /// Present if the peers are of other jobs.
    identity: Option<DpmIdentity>,
    /// Indexed by peer.
    endpoints: Vec<Endpoint>,
    peers: HashMap<ProcId, Peer>,
    /// Connections from processes that this rank has not yet been told of.
    early_connections: Vec<(ProcId, TcpStream)>,
    /// Present if the peers are of other jobs.
    observer: Option<Box<dyn DpmObserver>>,
    /// A buffer for fragments to a peer that has gone, which are discarded.
    discard: Vec<u8>,
    /// The peers whose next fragment may have arrived.
    ready: VecDeque<Peer>,
    /// The rail last reserved on or peeked from, and the length of the fragment peeked.
    current: (usize, usize),
    pool: BufferPool,
    empty_polls: u32,
    /// When to look for dead paths next, if this BTL does.
    next_path_check: Option<Instant>,
    /// Failures not yet reported, oldest first, each with the peer that it concerns.
    failures: VecDeque<(Instant, Option<Peer>, String)>,
    notifier: Arc<PollNotifier>,
    requests: Sender<ConnectRequest>,
    events: Receiver<ConnectionEvent>,
    /// Moves to its thread at the first `connect`, so a rank that never needs tcp has no thread.
    manager: Option<ConnectionManager>,
    thread: Option<JoinHandle<()>>,
}

/// The connections to one peer.
#[derive(Default)]
struct Endpoint {
    /// The peer's name in error messages.
    label: String,
    /// `None` once either end has begun to connect.
    request: Option<ConnectRequest>,
    /// If both ends connect together there are twice as many, which does no harm.
    rails: Vec<Rail>,
    sent: u32,
    received: u32,
    /// Whether the peer has sent its goodbye.
    has_left: bool,
    /// Whether its rails have all ended, and been closed.
    is_closed: bool,
    /// Whether the peer's loss has been reported. The endpoint then stays closed.
    is_lost: bool,
}

impl Tcp {
    /// Listens for the other ranks that know `secret`. `doorbell` is what rank `me` sleeps on.
    pub fn open(
        me: Peer,
        secret: &[u8],
        config: &Config,
        doorbell: Doorbell,
    ) -> Result<Self, LinkError> {
        Self::new(Credentials::new(me.0.into(), secret), config, doorbell).map_err(failure)
    }

    /// Listens for the processes of other jobs that have been given this BTL's address.
    pub fn open_dpm(
        identity: DpmIdentity,
        observer: Box<dyn DpmObserver>,
        config: &Config,
        doorbell: Doorbell,
    ) -> Result<Self, LinkError> {
        let credentials = Credentials::new(identity.id, &identity.key);
        let mut tcp = Self::new(credentials, config, doorbell).map_err(failure)?;
        (tcp.identity, tcp.observer) = (Some(identity), Some(observer));
        Ok(tcp)
    }

    /// Reports a peer as lost once its kernel has not answered for some seconds. Otherwise that takes
    /// many minutes, and a rank that only receives never learns of it.
    #[must_use]
    pub fn with_keepalive(mut self) -> Self {
        self.next_path_check = Some(Instant::now());
        self
    }

    fn new(credentials: Credentials, config: &Config, doorbell: Doorbell) -> io::Result<Self> {
        let (address, listeners) = listen(config)?;
        let notifier = Arc::new(PollNotifier::new(doorbell)?);
        let ((requests, request_receiver), (event_sender, events)) = (channel(), channel());
        let manager = ConnectionManager {
            credentials,
            listeners,
            connect_timeout: config.connect_timeout,
            notifier: notifier.clone(),
            requests: request_receiver,
            events: event_sender,
            handshakes: Vec::new(),
            pending: HashMap::new(),
        };
        Ok(Self {
            address,
            identity: None,
            endpoints: Vec::new(),
            peers: HashMap::new(),
            early_connections: Vec::new(),
            observer: None,
            discard: Vec::new(),
            ready: VecDeque::new(),
            current: (0, 0),
            pool: BufferPool::default(),
            empty_polls: progress::POLLS_BEFORE_IDLE,
            next_path_check: None,
            failures: VecDeque::new(),
            notifier,
            requests,
            events,
            manager: Some(manager),
            thread: None,
        })
    }
}

/// The contents of [`Btl::address`].
type ModexEntry = (Option<DpmIdentity>, Address);

fn subnets(config: &Config) -> io::Result<Vec<Subnet>> {
    let mut subnets = Vec::new();
    if config.spans_machines || !config.include.is_empty() {
        subnets = interface::usable(&config.include, &config.exclude)?;
        if subnets.is_empty() && !config.include.is_empty() {
            return Err(io::Error::other("btl_tcp_if_include matches no interface that is up"));
        }
    }
    subnets.retain(|subnet| config.spans_machines && !subnet.address.is_loopback());
    subnets.push(Subnet::LOOPBACK);
    Ok(subnets)
}

fn listen(config: &Config) -> io::Result<(Address, Vec<TcpListener>)> {
    let (mut addresses, mut listeners) = (Vec::new(), Vec::new());
    for subnet in subnets(config)? {
        let listener = socket::listen(subnet.address, config.ports.clone())?;
        addresses.push(ListenAddr { subnet, port: listener.local_addr()?.port() });
        listeners.push(listener);
    }
    Ok((Address { stack: address::this_stack()?, listeners: addresses }, listeners))
}

fn failure(cause: impl std::fmt::Display) -> LinkError {
    LinkError::new(format_args!("tcp: {cause}"))
}

impl Btl for Tcp {
    fn name(&self) -> &'static str {
        "tcp"
    }

    fn address(&self) -> Vec<u8> {
        address::encode(&(&self.identity, &self.address))
    }

    fn query(&self, address: &[u8]) -> Option<BtlAttr> {
        let (_, other): ModexEntry = address::decode(address)?;
        self.address.reaches(&other).then(|| BtlAttr {
            name: self.name(),
            latency: Duration::from_micros(100),
            bandwidth: 118,
            // Within a network stack, the only path is loopback.
            max_fragment: rail::max_fragment(other.stack == self.address.stack),
            eager_limit: 64 << 10,
            ..BtlAttr::default()
        })
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), LinkError> {
        let (identity, other): ModexEntry =
            address::decode(address).ok_or_else(|| failure("an address is garbled"))?;
        if let Some(manager) = self.manager.take() {
            self.thread = Some(spawn_masked("k2mpi-tcp", || manager.run()).map_err(failure)?);
        }
        let paths = self.address.paths_to(&other);
        socket::raise_file_limit(2 * paths.direct.len().max(1)).map_err(failure)?;
        let (id, key, label) = match identity {
            Some(DpmIdentity { id, key, label }) => (id, Some(key), label),
            None => (peer.0.into(), None, format!("rank {}", peer.0)),
        };
        let request = Some(ConnectRequest { peer: id, paths, key });
        self.peers.insert(id, peer);
        self.endpoints.resize_with(self.endpoints.len().max(peer.index() + 1), Endpoint::default);
        self.endpoints[peer.index()] = Endpoint { label, request, ..Endpoint::default() };
        let early = std::mem::take(&mut self.early_connections);
        early.into_iter().try_for_each(|(id, socket)| self.add_rail(id, socket)).map_err(failure)
    }

    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        if self.endpoints[to.index()].is_closed {
            self.discard.resize(len, 0);
            return Ok(Some(&mut self.discard));
        }
        let Some(rail) = self.choose_rail(to, len) else { return Ok(None) };
        self.current.0 = rail;
        let endpoint = &mut self.endpoints[to.index()];
        Ok(Some(endpoint.rails[rail].reserve(endpoint.sent, len, &mut self.pool)))
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        let endpoint = &mut self.endpoints[to.index()];
        if endpoint.is_closed {
            return Ok(());
        }
        endpoint.sent = endpoint.sent.wrapping_add(1);
        self.handle_events(to, self.current.0, EpollFlags::EPOLLOUT, &mut ()).map_err(failure)
    }

    fn send(&mut self, to: Peer, header: &[u8], payload: &[u8]) -> Result<bool, LinkError> {
        if self.endpoints[to.index()].is_closed {
            return Ok(true);
        }
        let Some(rail) = self.choose_rail(to, header.len() + payload.len()) else {
            return Ok(false);
        };
        let endpoint = &mut self.endpoints[to.index()];
        let rail = &mut endpoint.rails[rail];
        rail.send(endpoint.sent, [header, payload], &mut self.pool);
        endpoint.sent = endpoint.sent.wrapping_add(1);
        rail.register(&self.notifier.sockets).map(|()| true).map_err(failure)
    }

    fn peek(&mut self, sink: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        let mut from = self.next_arrival()?;
        if from.is_none() {
            self.poll(sink)?;
            from = self.next_arrival()?;
        }
        let (Some(from), (rail, len)) = (from, self.current) else { return Ok(None) };
        Ok(Some(Fragment { from, bytes: self.endpoints[from.index()].rails[rail].fragment(len) }))
    }

    fn release(&mut self) -> Result<(), LinkError> {
        let endpoint = &mut self.endpoints[self.ready[0].index()];
        endpoint.received = endpoint.received.wrapping_add(1);
        let (rail, len) = self.current;
        endpoint.rails[rail].release(len, &mut self.pool);
        endpoint.rails[rail].register(&self.notifier.sockets).map_err(failure)
    }
}

impl FastPath for Tcp {}

impl Capabilities for Tcp {
    fn is_drained(&mut self, to: Peer) -> bool {
        self.endpoints[to.index()].rails.iter().all(Rail::is_drained)
    }

    /// The notifier wakes the rank for socket events, but not when a delayed failure falls due.
    fn sleep_limit(&mut self) -> Option<Duration> {
        let will_wake = self.notifier.arm().is_ok() && self.failures.is_empty();
        (!will_wake).then_some(Duration::from_millis(100))
    }
}
