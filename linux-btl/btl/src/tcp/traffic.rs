//! The rank's side of the transport: fragments to and from every peer, over that peer's rails.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use k2mpi_btl::{Fragment, LinkError, Peer, Sink};
use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};

use super::door::DpmObserver;
use super::handshake::Badge;
use super::lookout::Lookout;
use super::porter::{Errand, News, Porter};
use super::rail::{Rail, Spares};
use super::{Seed, socket};
use crate::spawn_masked;

/// Shorter fragments all take one rail, where none waits for another to catch up.
const STRIPED_LENGTH: usize = 16 << 10;

/// After this many polls that find nothing, the lookout takes over.
const POLLS_BEFORE_QUIET: u32 = 4096;

/// A failure is held back this long. It usually means that a rank has died, and then the launcher
/// is about to end the job with the real cause.
const HOLD_BACK: Duration = Duration::from_secs(3);

pub struct Traffic {
    /// By peer.
    links: Vec<Link>,
    peers: HashMap<Badge, Peer>,
    /// Calls from those who have heard of this rank before it has heard of them.
    early_calls: Vec<(Badge, TcpStream)>,
    /// Present if the peers are of other jobs.
    ties: Option<Box<dyn DpmObserver>>,
    /// Room for what is sent to a peer that has gone.
    void: Vec<u8>,
    /// The peers that may have a fragment to show.
    ready: VecDeque<Peer>,
    /// The rail last reserved on or shown from, and the length of the fragment shown.
    current: (usize, usize),
    spares: Spares,
    empty_polls: u32,
    /// Oldest first, each with the peer that it concerns.
    failures: VecDeque<(Instant, Option<Peer>, String)>,
    lookout: Arc<Lookout>,
    /// `None` only while the porter is being dismissed.
    errands: Option<Sender<Errand>>,
    news: Receiver<News>,
    porter: Option<std::thread::JoinHandle<()>>,
}

/// All that joins this rank to one peer.
#[derive(Default)]
struct Link {
    /// What messages call the peer.
    label: String,
    /// `None` once either end has called the other.
    call: Option<Errand>,
    /// If both call at once there are twice as many, which does no harm.
    rails: Vec<Rail>,
    sent: u32,
    received: u32,
    /// Whether it has said goodbye.
    has_left: bool,
    /// Whether its rails have all ended, and been closed.
    is_over: bool,
    /// Whether its loss has been reported. It is then over for good.
    is_lost: bool,
}

impl Traffic {
    pub fn start(
        Seed { credentials, listeners, connect_timeout, doorbell, ties }: Seed,
    ) -> io::Result<Self> {
        let lookout = Arc::new(Lookout::new(doorbell)?);
        let ((errands, their_errands), (their_news, news)) = (channel(), channel());
        let porter = Porter {
            credentials,
            listeners,
            connect_timeout,
            lookout: lookout.clone(),
            errands: their_errands,
            news: their_news,
            visits: Vec::new(),
            searches: HashMap::new(),
        };
        Ok(Self {
            links: Vec::new(),
            peers: HashMap::new(),
            early_calls: Vec::new(),
            ties,
            void: Vec::new(),
            ready: VecDeque::new(),
            current: (0, 0),
            spares: Spares::default(),
            empty_polls: POLLS_BEFORE_QUIET,
            failures: VecDeque::new(),
            lookout,
            errands: Some(errands),
            news,
            porter: Some(spawn_masked("k2mpi-tcp", || porter.run())?),
        })
    }

    pub fn introduce(&mut self, peer: Peer, label: String, call: Errand) -> io::Result<()> {
        socket::make_room_for(2 * call.paths.direct.len().max(1))?;
        self.peers.insert(call.peer, peer);
        self.links.resize_with(self.links.len().max(peer.index() + 1), Link::default);
        self.links[peer.index()] = Link { label, call: Some(call), ..Link::default() };
        let early_calls = std::mem::take(&mut self.early_calls);
        early_calls.into_iter().try_for_each(|(caller, socket)| self.add_rail(caller, socket))
    }

    pub fn reserve(&mut self, to: Peer, length: usize) -> Option<&mut [u8]> {
        if self.links[to.index()].is_over {
            self.void.resize(length, 0);
            return Some(&mut self.void);
        }
        self.current.0 = self.choose_rail(to, length)?;
        let link = &mut self.links[to.index()];
        Some(link.rails[self.current.0].reserve(link.sent, length, &mut self.spares))
    }

    /// Sends a fragment from where its parts lie, and says whether a rail was free.
    pub fn send(&mut self, to: Peer, parts: [&[u8]; 2]) -> io::Result<bool> {
        if self.links[to.index()].is_over {
            return Ok(true);
        }
        let Some(rail) = self.choose_rail(to, parts[0].len() + parts[1].len()) else {
            return Ok(false);
        };
        let link = &mut self.links[to.index()];
        let rail = &mut link.rails[rail];
        rail.send(link.sent, parts, &mut self.spares);
        link.sent = link.sent.wrapping_add(1);
        rail.register(&self.lookout.sockets).map(|()| true)
    }

    /// A drained rail for a fragment. The first fragment for a peer has it called.
    fn choose_rail(&mut self, to: Peer, length: usize) -> Option<usize> {
        self.empty_polls = 0;
        let link = &mut self.links[to.index()];
        if let Some((call, errands)) = link.call.take().zip(self.errands.as_ref()) {
            // If the porter has gone, it has said why.
            let _ = errands.send(call);
            self.lookout.wake_porter();
        }
        let count = link.rails.len();
        if length < STRIPED_LENGTH || count < 2 {
            link.rails.iter().position(Rail::is_drained)
        } else {
            // The shortest queue, so that each rail carries its share; among equals, each in turn.
            let turns = (0..count).map(|step| (link.sent as usize % count + step) % count);
            turns
                .filter(|&it| link.rails[it].is_drained())
                .min_by_key(|&it| link.rails[it].backlog())
        }
    }

    pub fn commit(&mut self, to: Peer) -> io::Result<()> {
        let link = &mut self.links[to.index()];
        if link.is_over {
            return Ok(());
        }
        link.sent = link.sent.wrapping_add(1);
        self.attend(to, self.current.0, EpollFlags::EPOLLOUT, &mut ())
    }

    pub fn peek(&mut self, sink: &mut dyn Sink) -> io::Result<Option<Fragment<'_>>> {
        let mut from = self.next_arrival()?;
        if from.is_none() {
            self.poll(sink)?;
            from = self.next_arrival()?;
        }
        let (rail, length) = self.current;
        Ok(from.map(|from| Fragment {
            from,
            bytes: self.links[from.index()].rails[rail].fragment(length),
        }))
    }

    pub fn release(&mut self) -> io::Result<()> {
        let link = &mut self.links[self.ready[0].index()];
        link.received = link.received.wrapping_add(1);
        let (rail, length) = self.current;
        link.rails[rail].release(length, &mut self.spares);
        link.rails[rail].register(&self.lookout.sockets)
    }

    pub fn is_drained(&self, to: Peer) -> bool {
        self.links[to.index()].rails.iter().all(Rail::is_drained)
    }

    /// Sees to it that the rank is woken, or else says how long it may sleep.
    pub fn before_sleep(&self) -> Option<Duration> {
        let is_covered = self.lookout.post().is_ok() && self.failures.is_empty();
        (!is_covered).then_some(Duration::from_millis(100))
    }

    /// Finds a peer whose next fragment has been read, and leaves it first in `ready`.
    fn next_arrival(&mut self) -> io::Result<Option<Peer>> {
        while let Some(&peer) = self.ready.front() {
            let link = &mut self.links[peer.index()];
            for (index, rail) in link.rails.iter().enumerate() {
                let garbled = |cause| io::Error::other(format!("from {}, {cause}", link.label));
                if let Some(length) = rail.arrived(link.received).map_err(garbled)? {
                    self.current = (index, length);
                    return Ok(Some(peer));
                }
            }
            if !link.rails.is_empty() && link.rails.iter().all(Rail::is_spent) {
                link.rails.clear();
                link.is_over = true;
            }
            self.ready.pop_front();
        }
        Ok(None)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> io::Result<()> {
        while let Ok(news) = self.news.try_recv() {
            match news {
                News::Connected(peer, socket) => self.add_rail(peer, socket)?,
                News::Unreached(peer, causes) => {
                    self.lose(self.peers[&peer], "cannot connect to", causes);
                }
                News::Failed(cause) => self.failures.push_back((Instant::now(), None, cause)),
            }
        }
        while let Some((_, peer, cause)) =
            self.failures.pop_front_if(|it| it.0.elapsed() > HOLD_BACK)
        {
            match peer {
                None => return Err(io::Error::other(cause)),
                Some(peer) if self.is_missed(peer) => {
                    self.close(peer);
                    return Err(io::Error::other(LinkError::lost(peer, format!("tcp: {cause}"))));
                }
                Some(_) => {}
            }
        }
        if self.empty_polls == POLLS_BEFORE_QUIET && self.lookout.is_posted() {
            return Ok(());
        }

        let mut events = [EpollEvent::empty(); 32];
        let count = self.lookout.sockets.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for event in &events[..count] {
            let (peer, rail) = (Peer(event.data() as u32), (event.data() >> 32) as usize);
            self.attend(peer, rail, event.events(), sink)?;
        }
        self.empty_polls = if count > 0 { 0 } else { POLLS_BEFORE_QUIET.min(self.empty_polls + 1) };
        if self.empty_polls == POLLS_BEFORE_QUIET { self.lookout.post() } else { Ok(()) }
    }

    fn attend(
        &mut self,
        peer: Peer,
        rail: usize,
        events: EpollFlags,
        sink: &mut dyn Sink,
    ) -> io::Result<()> {
        let link = &mut self.links[peer.index()];
        let rail = &mut link.rails[rail];
        rail.flush(&mut self.spares);
        let mut filled = Ok(());
        if events != EpollFlags::EPOLLOUT {
            filled = rail.fill((peer, link.received), sink, &mut self.spares);
            self.ready.push_back(peer);
        }
        rail.register(&self.lookout.sockets)?;
        if rail.was_left() {
            self.links[peer.index()].has_left = true;
            self.ties.iter().for_each(|ties| ties.note_departure(peer));
        }
        if let Err(cause) = filled {
            self.lose(peer, "lost the connection to", cause);
        }
        Ok(())
    }

    fn add_rail(&mut self, caller: Badge, socket: TcpStream) -> io::Result<()> {
        let Some(&peer) = self.peers.get(&caller) else {
            self.early_calls.push((caller, socket));
            return Ok(());
        };
        let link = &mut self.links[peer.index()];
        if link.is_lost {
            return Ok(());
        }
        let mut rail = Rail::new(socket, (link.rails.len() as u64) << 32 | u64::from(peer.0))?;
        rail.register(&self.lookout.sockets)?;
        (link.call, link.is_over) = (None, false);
        link.rails.push(rail);
        self.empty_polls = 0;
        Ok(())
    }

    fn lose(&mut self, peer: Peer, what: &str, cause: impl std::fmt::Display) {
        let cause = format!("{what} {}: {cause}", self.links[peer.index()].label);
        self.failures.push_back((Instant::now(), Some(peer), cause));
    }

    /// Closes what is left of the way to a lost peer. With no goodbye, the peer learns of the loss too.
    fn close(&mut self, peer: Peer) {
        let link = &mut self.links[peer.index()];
        for rail in link.rails.drain(..) {
            rail.abandon(&self.lookout.sockets);
        }
        (link.call, link.is_over, link.is_lost) = (None, true, true);
    }

    /// Whether the loss of a peer is this rank's failure.
    fn is_missed(&self, peer: Peer) -> bool {
        let Link { has_left, is_lost, .. } = self.links[peer.index()];
        !is_lost && self.ties.as_ref().is_none_or(|ties| ties.is_connected_to(peer) && !has_left)
    }

    /// Another job may go on, and need what this rank sent last.
    fn linger(&mut self) {
        let mut rails: Vec<_> = self.links.drain(..).flat_map(|link| link.rails).collect();
        rails.iter_mut().for_each(|rail| rail.say_goodbye(&mut self.spares));
        while !rails.is_empty() {
            std::thread::sleep(Duration::from_millis(1));
            rails.retain_mut(|rail| !rail.has_delivered(&mut self.spares));
        }
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.errands = None;
        self.lookout.wake_porter();
        let _ = self.porter.take().map(std::thread::JoinHandle::join);
        if self.ties.is_some() {
            self.linger();
        }
    }
}
