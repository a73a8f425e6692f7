//! The rank's side of the transport: it polls the sockets, and tracks rails and failures.

use std::io;
use std::net::TcpStream;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use k2mpi_btl::{LinkError, Peer, Sink};
use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};

use super::connection_manager::ConnectionEvent::{Connected, Failed, Unreachable};
use super::handshake::ProcId;
use super::rail::Rail;
use super::{Endpoint, Tcp, failure, keepalive};

/// Shorter fragments all take one rail, so that none waits for another rail to catch up.
const STRIPED_LENGTH: usize = 16 << 10;

/// After this many polls with no event, the rank arms the notifier and stops calling epoll.
pub const POLLS_BEFORE_IDLE: u32 = 4096;

/// A failure is reported after this delay. It usually means that a rank has died, in which case the
/// launcher is about to end the job with the real cause.
const FAILURE_DELAY: Duration = Duration::from_secs(3);

impl Tcp {
    /// Chooses a drained rail for a fragment. The first fragment for a peer requests the
    /// connection.
    pub(super) fn choose_rail(&mut self, to: Peer, length: usize) -> Option<usize> {
        self.empty_polls = 0;
        let endpoint = &mut self.endpoints[to.index()];
        if let Some(request) = endpoint.request.take() {
            // If the manager has ended, it has reported why.
            let _ = self.requests.send(request);
            self.notifier.wake_manager();
        }
        let count = endpoint.rails.len();
        if length < STRIPED_LENGTH || count < 2 {
            endpoint.rails.iter().position(Rail::is_drained)
        } else {
            // The shortest queue, so that each rail carries its share; among equals, each in turn.
            let turns = (0..count).map(|step| (endpoint.sent as usize % count + step) % count);
            turns
                .filter(|&it| endpoint.rails[it].is_drained())
                .min_by_key(|&it| endpoint.rails[it].backlog())
        }
    }

    /// Finds a peer whose next fragment has been read, and leaves it first in `ready`.
    pub(super) fn next_arrival(&mut self) -> Result<Option<Peer>, LinkError> {
        while let Some(&peer) = self.ready.front() {
            let endpoint = &mut self.endpoints[peer.index()];
            for (index, rail) in endpoint.rails.iter().enumerate() {
                let garbled = |cause| failure(format!("from {}, {cause}", endpoint.label));
                if let Some(length) = rail.arrived(endpoint.received).map_err(garbled)? {
                    self.current = (index, length);
                    return Ok(Some(peer));
                }
            }
            if !endpoint.rails.is_empty() && endpoint.rails.iter().all(Rail::is_finished) {
                endpoint.rails.clear();
                endpoint.is_closed = true;
            }
            self.ready.pop_front();
        }
        Ok(None)
    }

    pub(super) fn poll(&mut self, sink: &mut dyn Sink) -> Result<(), LinkError> {
        while let Ok(event) = self.events.try_recv() {
            match event {
                Connected(peer, socket) => self.add_rail(peer, socket).map_err(failure)?,
                Unreachable(peer, causes) => {
                    self.record_loss(self.peers[&peer], "cannot connect to", causes);
                }
                Failed(cause) => self.failures.push_back((Instant::now(), None, cause)),
            }
        }
        if self.next_path_check.is_some_and(|due| Instant::now() >= due) {
            self.check_paths();
        }
        while let Some((_, peer, cause)) =
            self.failures.pop_front_if(|it| it.0.elapsed() > FAILURE_DELAY)
        {
            match peer {
                None => return Err(failure(cause)),
                Some(peer) if self.is_fatal(peer) => {
                    self.close(peer);
                    return Err(LinkError::lost(peer, format!("tcp: {cause}")));
                }
                Some(_) => {}
            }
        }
        if self.empty_polls == POLLS_BEFORE_IDLE && self.notifier.is_armed() {
            return Ok(());
        }

        let mut events = [EpollEvent::empty(); 32];
        let count = self.notifier.sockets.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for event in &events[..count] {
            let (peer, rail) = (Peer(event.data() as u32), (event.data() >> 32) as usize);
            self.handle_events(peer, rail, event.events(), sink).map_err(failure)?;
        }
        self.empty_polls = if count > 0 { 0 } else { POLLS_BEFORE_IDLE.min(self.empty_polls + 1) };
        if self.empty_polls == POLLS_BEFORE_IDLE {
            self.notifier.arm().map_err(failure)?;
        }
        Ok(())
    }

    pub(super) fn handle_events(
        &mut self,
        peer: Peer,
        rail: usize,
        events: EpollFlags,
        sink: &mut dyn Sink,
    ) -> io::Result<()> {
        let endpoint = &mut self.endpoints[peer.index()];
        let rail = &mut endpoint.rails[rail];
        rail.flush(&mut self.pool);
        let mut received = Ok(());
        if events != EpollFlags::EPOLLOUT {
            received = rail.receive((peer, endpoint.received), sink, &mut self.pool);
            self.ready.push_back(peer);
        }
        rail.register(&self.notifier.sockets)?;
        if rail.is_closed_by_peer() {
            self.endpoints[peer.index()].has_left = true;
            self.observer.iter().for_each(|observer| observer.note_departure(peer));
        }
        if let Err(cause) = received {
            self.record_loss(peer, "lost the connection to", cause);
        }
        Ok(())
    }

    pub(super) fn add_rail(&mut self, id: ProcId, socket: TcpStream) -> io::Result<()> {
        let Some(&peer) = self.peers.get(&id) else {
            self.early_connections.push((id, socket));
            return Ok(());
        };
        let endpoint = &mut self.endpoints[peer.index()];
        if endpoint.is_lost {
            return Ok(());
        }
        if self.next_path_check.is_some() {
            keepalive::enable(&socket)?;
        }
        let mut rail = Rail::new(socket, (endpoint.rails.len() as u64) << 32 | u64::from(peer.0))?;
        rail.register(&self.notifier.sockets)?;
        (endpoint.request, endpoint.is_closed) = (None, false);
        endpoint.rails.push(rail);
        self.empty_polls = 0;
        Ok(())
    }

    #[cold]
    fn check_paths(&mut self) {
        self.next_path_check = Some(Instant::now() + keepalive::PROBE_PERIOD / 4);
        for index in 0..self.endpoints.len() {
            if self.endpoints[index].rails.iter().any(Rail::is_unanswered) {
                self.record_loss(Peer(index as u32), "lost the path to", "nothing is answered");
            }
        }
    }

    fn record_loss(&mut self, peer: Peer, what: &str, cause: impl std::fmt::Display) {
        let cause = format!("{what} {}: {cause}", self.endpoints[peer.index()].label);
        self.failures.push_back((Instant::now(), Some(peer), cause));
    }

    /// Closes a lost peer's remaining rails. With no goodbye, the peer learns of the loss too.
    fn close(&mut self, peer: Peer) {
        let endpoint = &mut self.endpoints[peer.index()];
        for rail in endpoint.rails.drain(..) {
            rail.abandon(&self.notifier.sockets);
        }
        (endpoint.request, endpoint.is_closed, endpoint.is_lost) = (None, true, true);
    }

    /// Whether the loss of a peer is this rank's failure.
    fn is_fatal(&self, peer: Peer) -> bool {
        let Endpoint { has_left, is_lost, .. } = self.endpoints[peer.index()];
        let observer = self.observer.as_ref();
        !is_lost && observer.is_none_or(|it| it.is_connected_to(peer) && !has_left)
    }

    /// Waits until all that was sent has been delivered, since another job may outlive this one.
    fn linger(&mut self) {
        let mut rails: Vec<_> = self.endpoints.drain(..).flat_map(|it| it.rails).collect();
        rails.iter_mut().for_each(|rail| rail.say_goodbye(&mut self.pool));
        while !rails.is_empty() {
            std::thread::sleep(Duration::from_millis(1));
            rails.retain_mut(|rail| !rail.has_delivered(&mut self.pool));
        }
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        // Dropping the sender ends the manager.
        self.requests = channel().0;
        self.notifier.wake_manager();
        let _ = self.thread.take().map(std::thread::JoinHandle::join);
        if self.observer.is_some() {
            self.linger();
        }
    }
}
