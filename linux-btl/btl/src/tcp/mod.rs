//! The `tcp` BTL.
//!
//! Two ranks connect when one first sends to the other, once for each subnet that they share. Long
//! fragments are striped over these rails. The rank itself reads and writes the sockets; a thread,
//! which exists only if some peer needs this transport, makes the connections and wakes the rank.

mod address;
mod door;
mod handshake;
mod interface;
mod lookout;
mod port;
mod porter;
mod rail;
mod socket;
mod traffic;

use std::io;
use std::net::TcpListener;
use std::ops::RangeInclusive;
use std::time::Duration;

use k2mpi_btl::{Btl, BtlAttr, Capabilities, FastPath, Fragment, LinkError, Peer, Sink};

use crate::Doorbell;
use address::{Address, Endpoint};
pub use door::{DpmIdentity, DpmObserver, Key};
use handshake::Credentials;
pub use interface::{InterfacePattern, Subnet};
pub use port::Port;
use porter::Errand;
use traffic::Traffic;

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

/// The transport over Ethernet.
pub struct Tcp {
    address: Address,
    /// Present if its peers are of other jobs.
    nameplate: Option<DpmIdentity>,
    /// What the traffic starts from, until a peer needs it.
    seed: Option<Seed>,
    traffic: Option<Traffic>,
}

struct Seed {
    credentials: Credentials,
    listeners: Vec<TcpListener>,
    connect_timeout: Duration,
    doorbell: Doorbell,
    ties: Option<Box<dyn DpmObserver>>,
}

impl Tcp {
    /// Listens for the other ranks that know `secret`. `doorbell` is what rank `me` sleeps on.
    pub fn open(
        me: Peer,
        secret: &[u8],
        config: &Config,
        doorbell: Doorbell,
    ) -> Result<Self, LinkError> {
        Self::new(Credentials::new(me.0.into(), secret), None, config, doorbell)
    }

    /// Listens for the processes of other jobs that have been given this transport's address.
    pub fn open_dpm(
        nameplate: DpmIdentity,
        ties: Box<dyn DpmObserver>,
        config: &Config,
        doorbell: Doorbell,
    ) -> Result<Self, LinkError> {
        let credentials = Credentials::new(nameplate.id, &nameplate.key);
        let tcp = Self::new(credentials, Some(ties), config, doorbell)?;
        Ok(Self { nameplate: Some(nameplate), ..tcp })
    }

    fn new(
        credentials: Credentials,
        ties: Option<Box<dyn DpmObserver>>,
        config: &Config,
        doorbell: Doorbell,
    ) -> Result<Self, LinkError> {
        let (address, listeners) = listen(config).map_err(failure)?;
        let connect_timeout = config.connect_timeout;
        let seed = Seed { credentials, listeners, connect_timeout, doorbell, ties };
        Ok(Self { address, nameplate: None, seed: Some(seed), traffic: None })
    }

    fn decode(&self, address: &[u8]) -> Option<(Option<DpmIdentity>, Address)> {
        match self.nameplate {
            Some(_) => DpmIdentity::decode(address).map(|(plate, address)| (Some(plate), address)),
            None => Some((None, Address::decode(address)?)),
        }
    }

    fn traffic(&mut self) -> &mut Traffic {
        self.traffic.as_mut().expect("a peer has been connected")
    }
}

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
    let (mut endpoints, mut listeners) = (Vec::new(), Vec::new());
    for subnet in subnets(config)? {
        let listener = socket::listen(subnet.address, config.ports.clone())?;
        endpoints.push(Endpoint { subnet, port: listener.local_addr()?.port() });
        listeners.push(listener);
    }
    Ok((Address { stack: address::this_stack()?, endpoints }, listeners))
}

fn failure(cause: impl std::fmt::Display) -> LinkError {
    LinkError::new(format_args!("tcp: {cause}"))
}

impl Btl for Tcp {
    fn name(&self) -> &'static str {
        "tcp"
    }

    fn address(&self) -> Vec<u8> {
        self.nameplate.as_ref().map_or_else(|| self.address.encode(), |it| it.encode(&self.address))
    }

    fn query(&self, address: &[u8]) -> Option<BtlAttr> {
        let (_, other) = self.decode(address).filter(|(_, other)| self.address.reaches(other))?;
        Some(BtlAttr {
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
        let (plate, other) =
            self.decode(address).ok_or_else(|| failure("an address is garbled"))?;
        if let Some(seed) = self.seed.take() {
            self.traffic = Some(Traffic::start(seed).map_err(failure)?);
        }
        let paths = self.address.paths_to(&other);
        let (badge, key, label) = match plate {
            Some(DpmIdentity { id: badge, key, label }) => (badge, Some(key), label),
            None => (peer.0.into(), None, format!("rank {}", peer.0)),
        };
        self.traffic().introduce(peer, label, Errand { peer: badge, paths, key }).map_err(failure)
    }

    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        Ok(self.traffic().reserve(to, len))
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        self.traffic().commit(to).map_err(failure)
    }

    fn send(&mut self, to: Peer, header: &[u8], payload: &[u8]) -> Result<bool, LinkError> {
        self.traffic().send(to, [header, payload]).map_err(failure)
    }

    fn peek(&mut self, sink: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        let shown = self.traffic.as_mut().map_or(Ok(None), |traffic| traffic.peek(sink));
        // The loss of one peer comes wrapped.
        shown.map_err(|error| error.downcast().unwrap_or_else(failure))
    }

    fn release(&mut self) -> Result<(), LinkError> {
        self.traffic().release().map_err(failure)
    }
}

impl FastPath for Tcp {}

impl Capabilities for Tcp {
    fn is_drained(&mut self, to: Peer) -> bool {
        self.traffic.as_ref().is_none_or(|traffic| traffic.is_drained(to))
    }

    fn sleep_limit(&mut self) -> Option<Duration> {
        self.traffic.as_ref()?.before_sleep()
    }
}
