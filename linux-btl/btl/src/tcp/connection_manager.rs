//! The thread that makes and accepts a rank's connections, and runs their handshakes.
//!
//! It lets a peer connect while the rank is computing, and keeps unauthenticated clients away from
//! the rank. It also serves the [`PollNotifier`]. It carries no data.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use zerocopy::{FromZeros, IntoBytes};

use super::address::{Path, Paths};
use super::dpm::Key;
use super::handshake::{Credentials, Message, ProcId, Step, Tag};
use super::poll_notifier::PollNotifier;
use super::socket;

/// The most accepted connections that have not yet sent a Hello. The oldest is dropped for the
/// next.
const MAX_UNIDENTIFIED: usize = 64;

/// How long a client may take to send its Hello, and its Confirm.
const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(600);

/// A rank that is slow to send its Hello may be dropped as a stray, so it tries this many times.
const TRIES: u32 = 3;

/// From the manager to the rank.
pub enum ConnectionEvent {
    Connected(ProcId, TcpStream),
    /// No path reached the peer. The text gives each path's error.
    Unreachable(ProcId, String),
    /// Why the transport cannot go on.
    Failed(String),
}

/// From the rank to the manager: a peer to connect to.
pub struct ConnectRequest {
    pub peer: ProcId,
    pub paths: Paths,
    /// The peer's key, if it is of another job.
    pub key: Option<Key>,
}

pub struct ConnectionManager {
    pub credentials: Credentials,
    pub listeners: Vec<TcpListener>,
    pub connect_timeout: Duration,
    pub notifier: Arc<PollNotifier>,
    /// The thread ends when this channel closes.
    pub requests: Receiver<ConnectRequest>,
    pub events: Sender<ConnectionEvent>,
    pub handshakes: Vec<Handshake>,
    /// The peers that were requested, and that no path has reached yet.
    pub pending: HashMap<ProcId, PendingConnect>,
}

/// A connection whose handshake is under way.
pub struct Handshake {
    socket: TcpStream,
    /// A client knows this from the start, and a server after the Hello.
    peer: Option<ProcId>,
    /// `None` on the server's side.
    attempt: Option<Attempt>,
    /// The next message to receive; `None` while TCP is still connecting.
    expected: Option<Step>,
    /// The tag of the last message.
    tag: Tag,
    incoming: Message,
    received: usize,
    deadline: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Attempt {
    peer: ProcId,
    path: Path,
    tries_left: u32,
}

/// What is left to try for a peer, and how the attempts so far have failed.
pub struct PendingConnect {
    untried: Vec<Path>,
    failures: Vec<String>,
}

impl ConnectionManager {
    pub fn run(mut self) {
        if let Err(error) = self.serve() {
            self.report(ConnectionEvent::Failed(format!("cannot accept connections: {error}")));
        }
    }

    fn serve(&mut self) -> io::Result<()> {
        loop {
            let ready = self.wait()?;
            self.notifier.dispatch();
            for (handshake, is_ready) in std::mem::take(&mut self.handshakes).into_iter().zip(ready)
            {
                self.progress(handshake, is_ready);
            }
            self.accept()?;
            loop {
                match self.requests.try_recv() {
                    Ok(request) => self.start_connect(request),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                }
            }
            self.retry_or_give_up();
        }
    }

    /// Sleeps until there is work. Returns, for each handshake, whether its socket is ready.
    fn wait(&self) -> io::Result<Vec<bool>> {
        let handshakes = self.handshakes.iter().map(|it| match it.expected {
            Some(_) => socket::readable(&it.socket),
            None => PollFd::new(it.socket.as_fd(), PollFlags::POLLOUT),
        });
        let notifier = socket::readable(&self.notifier.outer.0);
        let others = self.listeners.iter().map(socket::readable).chain([notifier]);
        let deadline = self.handshakes.iter().filter_map(|it| it.deadline).min();
        socket::wait(handshakes.chain(others), deadline)
    }

    /// Accepts at most one connection on each listener, so that a flood cannot push out a client
    /// whose Hello is already waiting.
    fn accept(&mut self) -> io::Result<()> {
        for listener in &self.listeners {
            let socket = match listener.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.raw_os_error() == Some(nix::libc::EMFILE) => return Err(error),
                // No client is waiting, or its connection has already failed.
                Err(_) => continue,
            };
            socket.set_nonblocking(true)?;
            let unidentified =
                || (0..self.handshakes.len()).filter(|&it| self.handshakes[it].peer.is_none());
            if let Some(oldest) = unidentified().rev().nth(MAX_UNIDENTIFIED - 1) {
                self.handshakes.remove(oldest);
            }
            self.handshakes.push(Handshake::new(socket, None, HELLO_TIMEOUT));
        }
        Ok(())
    }

    fn start_connect(&mut self, ConnectRequest { peer, paths, key }: ConnectRequest) {
        if let Some(key) = key {
            self.credentials.add_key(peer, &key);
        }
        self.pending.insert(peer, PendingConnect { untried: paths.routed, failures: Vec::new() });
        for path in paths.direct {
            self.connect(Attempt { peer, path, tries_left: TRIES });
        }
    }

    /// For each peer whose attempts have all failed, tries the remaining paths, or else gives up.
    fn retry_or_give_up(&mut self) {
        loop {
            let attempts = || self.handshakes.iter().filter_map(|it| it.attempt);
            let mut stalled =
                self.pending.iter_mut().filter(|it| attempts().all(|a| a.peer != *it.0));
            let Some((&peer, pending)) = stalled.next() else { return };
            if pending.untried.is_empty() {
                let causes = pending.failures.join("; ");
                self.pending.remove(&peer);
                self.report(ConnectionEvent::Unreachable(peer, causes));
            } else {
                for path in std::mem::take(&mut pending.untried) {
                    self.connect(Attempt { peer, path, tries_left: TRIES });
                }
            }
        }
    }

    fn connect(&mut self, attempt: Attempt) {
        let timeout = self.connect_timeout;
        match socket::connect(attempt.path) {
            Ok(socket) => self.handshakes.push(Handshake::new(socket, Some(attempt), timeout)),
            Err(error) => self.note_failure(attempt, &error),
        }
    }

    fn progress(&mut self, mut handshake: Handshake, is_ready: bool) {
        let progress = match handshake.deadline {
            _ if is_ready => self.advance(&mut handshake),
            Some(deadline) if deadline <= Instant::now() => Err(ErrorKind::TimedOut.into()),
            _ => Ok(None),
        };
        match (progress, handshake.attempt) {
            (Ok(None), _) => self.handshakes.push(handshake),
            (Ok(Some(peer)), _) => {
                self.pending.remove(&peer);
                self.report(ConnectionEvent::Connected(peer, handshake.socket));
            }
            (Err(error), Some(attempt)) => {
                if error.kind() == ErrorKind::InvalidData && attempt.tries_left > 1 {
                    self.connect(Attempt { tries_left: attempt.tries_left - 1, ..attempt });
                } else {
                    self.note_failure(attempt, &error);
                }
            }
            // A client's failed handshake is not this rank's failure.
            (Err(_), None) => {}
        }
    }

    /// Advances a handshake by one step. Returns the peer once it is complete.
    fn advance(&mut self, handshake: &mut Handshake) -> io::Result<Option<ProcId>> {
        let Some(expected) = handshake.expected else {
            handshake.socket.take_error()?.map_or(Ok(()), Err)?;
            let peer = handshake.peer.expect("a client knows its peer");
            // The peer may be stopped in a debugger. If no other path is left, wait for it without
            // limit.
            let is_last_path = self.pending.get(&peer).is_some_and(|it| it.untried.is_empty());
            handshake.deadline.take_if(|_| is_last_path);
            handshake.expected = Some(Step::Answer);
            return self.send(handshake, Step::Hello, peer).map(|()| None);
        };
        if !handshake.receive()? {
            return Ok(None);
        }
        let sender = self.credentials.check(&handshake.incoming, expected, &handshake.tag);
        let peer =
            sender.filter(|&it| *handshake.peer.get_or_insert(it) == it).ok_or_else(wrong_peer)?;
        handshake.tag = handshake.incoming.tag;
        match expected {
            Step::Hello => {
                handshake.expected = Some(Step::Confirm);
                handshake.deadline = Some(Instant::now() + CONFIRM_TIMEOUT);
                self.send(handshake, Step::Answer, peer).map(|()| None)
            }
            Step::Answer => self.send(handshake, Step::Confirm, peer).map(|()| Some(peer)),
            Step::Confirm => Ok(Some(peer)),
        }
    }

    fn send(&mut self, handshake: &mut Handshake, step: Step, peer: ProcId) -> io::Result<()> {
        let message = self.credentials.write(step, peer, &handshake.tag);
        handshake.tag = message.tag;
        // A new socket's buffer has space for this, so the write cannot block.
        handshake.socket.write_all(message.as_bytes()).map_err(|_| wrong_peer())
    }

    fn note_failure(&mut self, attempt: Attempt, error: &io::Error) {
        if let Some(pending) = self.pending.get_mut(&attempt.peer) {
            pending.failures.push(format!("{}: {error}", attempt.path.to));
        }
    }

    fn report(&self, event: ConnectionEvent) {
        let _ = self.events.send(event);
        self.notifier.wake_rank();
    }
}

impl Handshake {
    fn new(socket: TcpStream, attempt: Option<Attempt>, timeout: Duration) -> Self {
        Self {
            socket,
            peer: attempt.map(|it| it.peer),
            attempt,
            expected: attempt.is_none().then_some(Step::Hello),
            tag: Tag::default(),
            incoming: Message::new_zeroed(),
            received: 0,
            deadline: Some(Instant::now() + timeout),
        }
    }

    /// Reads no further than the end of one message, and returns whether it is complete.
    fn receive(&mut self) -> io::Result<bool> {
        match self.socket.read(&mut self.incoming.as_mut_bytes()[self.received..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Ok(0) | Err(_) => return Err(wrong_peer()),
            Ok(length) => self.received = (self.received + length) % size_of::<Message>(),
        }
        Ok(self.received == 0)
    }
}

fn wrong_peer() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "what listens there is not that rank of this job")
}
