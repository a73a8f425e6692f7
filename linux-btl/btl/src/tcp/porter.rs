//! The thread that minds a rank's door: it makes and takes calls, and wakes the rank for arrivals.
//!
//! With it a rank answers a call even while it computes, and strangers never reach the rank at all.
//! It carries no data.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use zerocopy::{FromZeros, IntoBytes};

use super::address::{Path, Paths};
use super::door::Key;
use super::handshake::{Badge, Credentials, Message, Seal, Step};
use super::lookout::Lookout;
use super::socket;

/// How many callers may wait without having said hello. The oldest makes way for the next.
const MOST_STRANGERS: usize = 64;

/// How long a stranger may stay silent, and how long a caller may take over its proof.
const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
const PROOF_TIMEOUT: Duration = Duration::from_secs(600);

/// A rank that is slow to say hello may be taken for a stranger, so it calls this many times.
const TRIES: u32 = 3;

/// From the porter to the rank.
pub enum News {
    Connected(Badge, TcpStream),
    /// What came of each path to a peer that none reached.
    Unreached(Badge, String),
    /// Why the transport cannot go on.
    Failed(String),
}

/// From the rank to the porter: whom to call.
pub struct Errand {
    pub peer: Badge,
    pub paths: Paths,
    /// If the peer is of another job.
    pub key: Option<Key>,
}

pub struct Porter {
    pub credentials: Credentials,
    pub listeners: Vec<TcpListener>,
    pub connect_timeout: Duration,
    pub lookout: Arc<Lookout>,
    /// The porter leaves when this closes.
    pub errands: Receiver<Errand>,
    pub news: Sender<News>,
    pub visits: Vec<Visit>,
    /// The peers that have been called, and that no path has reached yet.
    pub searches: HashMap<Badge, Search>,
}

/// A connection whose handshake is under way.
pub struct Visit {
    socket: TcpStream,
    /// Known from the start if we call, and after its hello if we are called.
    peer: Option<Badge>,
    call: Option<Call>,
    /// `None` while the connection is being made.
    awaited: Option<Step>,
    /// The seal of our last message.
    seal: Seal,
    incoming: Message,
    received: usize,
    deadline: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Call {
    path: Path,
    tries_left: u32,
}

pub struct Search {
    untried: Vec<Path>,
    failures: Vec<String>,
}

impl Porter {
    pub fn run(mut self) {
        if let Err(error) = self.serve() {
            self.tell(News::Failed(format!("cannot take calls: {error}")));
        }
    }

    fn serve(&mut self) -> io::Result<()> {
        loop {
            let ready = self.wait()?;
            self.lookout.attend();
            for (visit, is_ready) in std::mem::take(&mut self.visits).into_iter().zip(ready) {
                self.attend(visit, is_ready);
            }
            self.take_calls()?;
            loop {
                match self.errands.try_recv() {
                    Ok(errand) => self.search(errand),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                }
            }
            self.review_searches();
        }
    }

    /// Sleeps until there is work, and says for each visit whether its socket is ready.
    fn wait(&self) -> io::Result<Vec<bool>> {
        let visits = self.visits.iter().map(|visit| {
            let event =
                if visit.awaited.is_some() { PollFlags::POLLIN } else { PollFlags::POLLOUT };
            PollFd::new(visit.socket.as_fd(), event)
        });
        let others = self.listeners.iter().map(AsFd::as_fd).chain([self.lookout.as_fd()]);
        let mut all: Vec<_> =
            visits.chain(others.map(|it| PollFd::new(it, PollFlags::POLLIN))).collect();

        let deadline = self.visits.iter().filter_map(|visit| visit.deadline).min();
        let left = deadline
            .map(|it| it.saturating_duration_since(Instant::now()) + Duration::from_millis(1));
        match poll(
            &mut all,
            left.map_or(PollTimeout::NONE, |it| it.try_into().unwrap_or(PollTimeout::MAX)),
        ) {
            Ok(_) | Err(nix::Error::EINTR) => {
                Ok(all.iter().map(|it| it.any() != Some(false)).collect())
            }
            Err(errno) => Err(errno.into()),
        }
    }

    /// Takes at most one call from each listener, so that a hello is read before the next crowd.
    fn take_calls(&mut self) -> io::Result<()> {
        for listener in &self.listeners {
            let socket = match listener.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.raw_os_error() == Some(nix::libc::EMFILE) => return Err(error),
                // Nobody is there, or the caller's own connection has failed.
                Err(_) => continue,
            };
            socket.set_nonblocking(true)?;
            let strangers = || (0..self.visits.len()).filter(|&it| self.visits[it].peer.is_none());
            if let Some(oldest) = strangers().rev().nth(MOST_STRANGERS - 1) {
                self.visits.remove(oldest);
            }
            self.visits
                .push(Visit { awaited: Some(Step::Hello), ..Visit::new(socket, HELLO_TIMEOUT) });
        }
        Ok(())
    }

    fn search(&mut self, Errand { peer, paths, key }: Errand) {
        if let Some(key) = key {
            self.credentials.learn(peer, &key);
        }
        self.searches.insert(peer, Search { untried: paths.routed, failures: Vec::new() });
        for path in paths.direct {
            self.call(peer, Call { path, tries_left: TRIES });
        }
    }

    /// Where every call has failed, tries the paths that remain, or else gives up.
    fn review_searches(&mut self) {
        loop {
            let is_called =
                |peer| self.visits.iter().any(|it| it.call.is_some() && it.peer == Some(peer));
            let Some((&peer, search)) =
                self.searches.iter_mut().find(|(peer, _)| !is_called(**peer))
            else {
                return;
            };
            if search.untried.is_empty() {
                let causes = search.failures.join("; ");
                self.searches.remove(&peer);
                self.tell(News::Unreached(peer, causes));
            } else {
                for path in std::mem::take(&mut search.untried) {
                    self.call(peer, Call { path, tries_left: TRIES });
                }
            }
        }
    }

    fn call(&mut self, peer: Badge, call: Call) {
        match socket::call(call.path) {
            Ok(socket) => {
                let visit = Visit::new(socket, self.connect_timeout);
                self.visits.push(Visit { peer: Some(peer), call: Some(call), ..visit });
            }
            Err(error) => self.note_failure(peer, call, &error),
        }
    }

    fn attend(&mut self, mut visit: Visit, is_ready: bool) {
        let progress = match visit.deadline {
            _ if is_ready => self.advance(&mut visit),
            Some(deadline) if deadline <= Instant::now() => Err(ErrorKind::TimedOut.into()),
            _ => Ok(None),
        };
        match (progress, visit.peer.zip(visit.call)) {
            (Ok(None), _) => self.visits.push(visit),
            (Ok(Some(peer)), _) => {
                self.searches.remove(&peer);
                self.tell(News::Connected(peer, visit.socket));
            }
            (Err(error), Some((peer, call))) => {
                if error.kind() == ErrorKind::InvalidData && call.tries_left > 1 {
                    self.call(peer, Call { tries_left: call.tries_left - 1, ..call });
                } else {
                    self.note_failure(peer, call, &error);
                }
            }
            // Whoever called has no claim on us.
            (Err(_), None) => {}
        }
    }

    /// Takes the handshake a step further. Gives the peer once it is complete.
    fn advance(&mut self, visit: &mut Visit) -> io::Result<Option<Badge>> {
        let Some(awaited) = visit.awaited else {
            visit.socket.take_error()?.map_or(Ok(()), Err)?;
            let peer = visit.peer.expect("a call is to someone");
            // A rank that a debugger has stopped is worth waiting for, if there is no other hope.
            let is_last_hope = self.searches.get(&peer).is_some_and(|it| it.untried.is_empty());
            visit.deadline.take_if(|_| is_last_hope);
            visit.awaited = Some(Step::Answer);
            return self.say(visit, Step::Hello, peer).map(|()| None);
        };
        if !visit.receive()? {
            return Ok(None);
        }
        let sender = self.credentials.check(&visit.incoming, awaited, &visit.seal);
        let peer = sender.filter(|&it| *visit.peer.get_or_insert(it) == it).ok_or_else(impostor)?;
        visit.seal = visit.incoming.seal;
        match awaited {
            Step::Hello => {
                visit.awaited = Some(Step::Proof);
                visit.deadline = Some(Instant::now() + PROOF_TIMEOUT);
                self.say(visit, Step::Answer, peer).map(|()| None)
            }
            Step::Answer => self.say(visit, Step::Proof, peer).map(|()| Some(peer)),
            Step::Proof => Ok(Some(peer)),
        }
    }

    fn say(&mut self, visit: &mut Visit, step: Step, peer: Badge) -> io::Result<()> {
        let message = self.credentials.write(step, peer, &visit.seal);
        visit.seal = message.seal;
        // A new socket has room for this.
        visit.socket.write_all(message.as_bytes()).map_err(|_| impostor())
    }

    fn note_failure(&mut self, peer: Badge, call: Call, error: &io::Error) {
        if let Some(search) = self.searches.get_mut(&peer) {
            search.failures.push(format!("{}: {error}", call.path.to));
        }
    }

    fn tell(&self, news: News) {
        let _ = self.news.send(news);
        self.lookout.wake_rank();
    }
}

impl Visit {
    fn new(socket: TcpStream, timeout: Duration) -> Self {
        Self {
            socket,
            peer: None,
            call: None,
            awaited: None,
            seal: Seal::default(),
            incoming: Message::new_zeroed(),
            received: 0,
            deadline: Some(Instant::now() + timeout),
        }
    }

    /// Reads no further than the end of one message, and says whether it is whole.
    fn receive(&mut self) -> io::Result<bool> {
        match self.socket.read(&mut self.incoming.as_mut_bytes()[self.received..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Ok(0) | Err(_) => return Err(impostor()),
            Ok(length) => self.received = (self.received + length) % size_of::<Message>(),
        }
        Ok(self.received == 0)
    }
}

fn impostor() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "what listens there is not that rank of this job")
}
