//! The rank's side of the transport: fragments to and from every peer, over that peer's rails.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use k2mpi_btl::{Fragment, Peer};
use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};

use super::address::Paths;
use super::lookout::Lookout;
use super::porter::{News, Porter};
use super::rail::{Rail, Spares};
use super::{Seed, socket};
use crate::spawn_deaf;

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
    /// The peers that may have a fragment to show.
    ready: VecDeque<Peer>,
    /// The rail last reserved on or shown from, and the length of the fragment shown.
    current: (usize, usize),
    /// How many rails have bytes that the kernel has not yet taken.
    undrained: usize,
    spares: Spares,
    empty_polls: u32,
    failure: Option<(Instant, String)>,
    lookout: Arc<Lookout>,
    /// `None` only while the porter is being dismissed.
    errands: Option<Sender<(Peer, Paths)>>,
    news: Receiver<News>,
    porter: Option<std::thread::JoinHandle<()>>,
}

/// All that joins this rank to one peer.
#[derive(Default)]
struct Link {
    /// `None` once either end has called the other.
    paths: Option<Paths>,
    /// If both call at once there are twice as many, which does no harm.
    rails: Vec<Rail>,
    sent: u32,
    received: u32,
}

impl Traffic {
    pub fn start(
        Seed { credentials, listeners, connect_timeout, doorbell }: Seed,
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
            ready: VecDeque::new(),
            current: (0, 0),
            undrained: 0,
            spares: Spares::default(),
            empty_polls: POLLS_BEFORE_QUIET,
            failure: None,
            lookout,
            errands: Some(errands),
            news,
            porter: Some(spawn_deaf("k2mpi-tcp", || porter.run())?),
        })
    }

    pub fn introduce(&mut self, peer: Peer, paths: Paths) -> io::Result<()> {
        socket::make_room_for(2 * paths.direct.len().max(1))?;
        self.link(peer).paths = Some(paths);
        Ok(())
    }

    pub fn reserve(&mut self, to: Peer, length: usize) -> Option<&mut [u8]> {
        self.empty_polls = 0;
        let link = &mut self.links[to.index()];
        if let Some((paths, errands)) = link.paths.take().zip(self.errands.as_ref()) {
            // If the porter has gone, it has said why.
            let _ = errands.send((to, paths));
            self.lookout.wake_porter();
        }
        let count = link.rails.len();
        self.current.0 = if length < STRIPED_LENGTH || count < 2 {
            link.rails.iter().position(Rail::is_drained)?
        } else {
            // The shortest queue, so that each rail carries its share; among equals, each in turn.
            let turns = (0..count).map(|step| (link.sent as usize % count + step) % count);
            turns
                .filter(|&it| link.rails[it].is_drained())
                .min_by_key(|&it| link.rails[it].backlog())?
        };
        self.undrained += 1;
        Some(link.rails[self.current.0].reserve(link.sent, length, &mut self.spares))
    }

    pub fn commit(&mut self, to: Peer) -> io::Result<()> {
        let link = &mut self.links[to.index()];
        link.sent = link.sent.wrapping_add(1);
        self.attend(to, self.current.0, EpollFlags::EPOLLOUT)
    }

    pub fn peek(&mut self) -> io::Result<Option<Fragment<'_>>> {
        let mut from = self.next_arrival()?;
        if from.is_none() {
            self.poll()?;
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

    pub fn is_drained(&self) -> bool {
        self.undrained == 0
    }

    /// Sees to it that the rank is woken, or else says how long it may sleep.
    pub fn before_sleep(&self) -> Option<Duration> {
        let is_covered = self.lookout.post().is_ok() && self.failure.is_none();
        (!is_covered).then_some(Duration::from_millis(100))
    }

    /// Finds a peer whose next fragment has been read, and leaves it first in `ready`.
    fn next_arrival(&mut self) -> io::Result<Option<Peer>> {
        while let Some(&peer) = self.ready.front() {
            let link = &self.links[peer.index()];
            for (index, rail) in link.rails.iter().enumerate() {
                let garbled = |cause| io::Error::other(format!("from rank {}, {cause}", peer.0));
                if let Some(length) = rail.arrived(link.received).map_err(garbled)? {
                    self.current = (index, length);
                    return Ok(Some(peer));
                }
            }
            self.ready.pop_front();
        }
        Ok(None)
    }

    fn poll(&mut self) -> io::Result<()> {
        while let Ok(news) = self.news.try_recv() {
            match news {
                News::Connected(peer, socket) => self.add_rail(peer, socket)?,
                News::Failed(cause) => self.fail(cause),
            }
        }
        if let Some((_, cause)) =
            self.failure.as_ref().filter(|(time, _)| time.elapsed() > HOLD_BACK)
        {
            return Err(io::Error::other(cause.clone()));
        }
        if self.empty_polls == POLLS_BEFORE_QUIET && self.lookout.is_posted() {
            return Ok(());
        }

        let mut events = [EpollEvent::empty(); 32];
        let count = self.lookout.sockets.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for event in &events[..count] {
            self.attend(Peer(event.data() as u32), (event.data() >> 32) as usize, event.events())?;
        }
        self.empty_polls = if count > 0 { 0 } else { POLLS_BEFORE_QUIET.min(self.empty_polls + 1) };
        if self.empty_polls == POLLS_BEFORE_QUIET { self.lookout.post() } else { Ok(()) }
    }

    fn attend(&mut self, peer: Peer, rail: usize, events: EpollFlags) -> io::Result<()> {
        let rail = &mut self.links[peer.index()].rails[rail];
        if !rail.is_drained() {
            rail.flush(&mut self.spares);
            self.undrained -= usize::from(rail.is_drained());
        }
        let mut filled = Ok(());
        if events != EpollFlags::EPOLLOUT {
            filled = rail.fill(&mut self.spares);
            self.ready.push_back(peer);
        }
        rail.register(&self.lookout.sockets)?;
        if let Err(cause) = filled {
            self.fail(format!("lost the connection to rank {}: {cause}", peer.0));
        }
        Ok(())
    }

    fn add_rail(&mut self, peer: Peer, socket: std::net::TcpStream) -> io::Result<()> {
        let index = self.link(peer).rails.len();
        let mut rail = Rail::new(socket, (index as u64) << 32 | u64::from(peer.0))?;
        rail.register(&self.lookout.sockets)?;
        let link = self.link(peer);
        link.paths = None;
        link.rails.push(rail);
        self.empty_polls = 0;
        Ok(())
    }

    fn link(&mut self, peer: Peer) -> &mut Link {
        self.links.resize_with(self.links.len().max(peer.index() + 1), Link::default);
        &mut self.links[peer.index()]
    }

    fn fail(&mut self, cause: String) {
        self.failure.get_or_insert_with(|| (Instant::now(), cause));
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.errands = None;
        self.lookout.wake_porter();
        let _ = self.porter.take().map(std::thread::JoinHandle::join);
    }
}
