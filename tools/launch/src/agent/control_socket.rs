//! A rank's control socket: which process may be the rank, and the connection to that process.
//!
//! The process that the agent starts may be a wrapper, such as a script, a debugger or `sudo`. So
//! the rank's *client*, the process that calls `MPI_Init`, can be any of its descendants. A rank has
//! one client at a time, and one in each round (`mpirun/rank_states.rs`).

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::rc::Rc;

use k2mpi_linux::Doorbells;
use k2mpi_linux::sm::Segment;
use k2mpi_runtime::control::{self, RankInfo, Refusal, Reply, Request};
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, geteuid};

use super::ancestry;
use crate::tree::{Connection, Event};
use crate::unix::PollSet;

/// What the client of one round is given.
pub struct Admission {
    pub info: RankInfo,
    pub doorbells: Doorbells,
    pub segment: Option<Rc<Segment>>,
}

pub struct ControlSocket {
    listener: UnixListener,
    /// The socket's address, as the rank's environment has it.
    pub address: String,
    /// `None` once a client has had it, until the next round begins.
    admission: Option<Admission>,
    /// The latest client, which may have exited.
    client: Option<Client>,
    /// The client before, if that was the same process: it has opened a session after
    /// `MPI_Finalize`. Closing the old lifeline would kill it.
    rejoined: Option<Client>,
}

struct Client {
    process: Pid,
    /// The process and its ancestors when it called, up to the agent's child.
    lineage: Vec<Pid>,
    /// Whether its end is to be reported as [`Event::ProgramLost`]. The agent cannot reap a client
    /// behind a wrapper, which may run on for long.
    is_watched: bool,
    connection: Connection,
    /// `None` until the client is admitted. It dies when this pipe closes.
    lifeline: Option<PipeWriter>,
}

impl ControlSocket {
    pub fn new(listener: UnixListener, address: String, admission: Admission) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener, address, admission: Some(admission), client: None, rejoined: None })
    }

    pub fn register<'a, T: Copy>(&'a mut self, polls: &mut PollSet<'a, T>, tag: T) {
        polls.readable(&self.listener, tag);
        if let Some(client) = &mut self.client {
            client.connection.register(polls, true, tag);
        }
    }

    /// Sends the client an encoded [`Reply`].
    pub fn send(&mut self, frame: &[u8]) {
        if let Some(client) = self.client.as_mut().filter(|it| it.lifeline.is_some()) {
            client.connection.send_bytes(frame);
            client.connection.flush();
        }
    }

    /// Kills the client, even if it is another user's process.
    pub fn kill_client(&mut self) {
        self.client.iter_mut().chain(&mut self.rejoined).for_each(|client| client.lifeline = None);
    }

    /// Whether the latest client was also the one before.
    pub fn has_rejoined(&self) -> bool {
        self.rejoined.is_some()
    }

    pub fn has_had_client(&self) -> bool {
        self.client.is_some()
    }

    /// The latest client or one of its wrappers, if that is now the agent's child.
    pub fn orphan(&self) -> Option<Pid> {
        self.client.as_ref()?.lineage.iter().copied().rfind(|&it| ancestry::is_child(it))
    }

    /// Sets what the next client is given, and admits that client if it is waiting.
    pub fn begin_round(&mut self, admission: Admission) -> io::Result<()> {
        self.admission = Some(admission);
        self.admit()
    }

    /// Reads the client's requests, and answers one caller. Returns what to report to `mpirun`.
    /// `started` is the process that the agent started, unless it has been reaped.
    pub fn serve(&mut self, started: Option<Pid>) -> Vec<Event> {
        // The accept comes first, so that the read sees the end of a client that exited before it.
        let caller = self.listener.accept();
        let had_exited = self.client.as_ref().is_some_and(|it| !it.is_running());
        let requests = self.receive();
        let is_finalizing = requests.iter().any(|it| matches!(it, Request::Finalizing));
        let mut events = Vec::from_iter(requests.into_iter().map(Event::Request));
        if let Some(client) = self.client.as_mut().filter(|it| it.is_watched) {
            let is_lost = !is_finalizing && (had_exited || client.connection.is_closed());
            client.is_watched = !is_finalizing && !is_lost;
            events.extend((is_lost && client.lifeline.is_some()).then_some(Event::ProgramLost));
        }
        match caller.and_then(|(socket, _)| self.answer(socket.into(), started)) {
            Ok(event) => events.extend(event),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => {
                events.push(Event::Request(abort(format!("its agent cannot answer it: {error}"))))
            }
        }
        events
    }

    fn receive(&mut self) -> Vec<Request> {
        let Some(Client { connection, .. }) = &mut self.client else { return Vec::new() };
        connection.fill();
        let mut requests = Vec::new();
        loop {
            match connection.receive() {
                Ok(Some(request)) => requests.push(request),
                Ok(None) => return requests,
                Err(_) => {
                    requests.push(abort("it wrote to the descriptor that belongs to k2mpi".into()));
                    return requests;
                }
            }
        }
    }

    fn answer(&mut self, socket: OwnedFd, started: Option<Pid>) -> io::Result<Option<Event>> {
        let caller = getsockopt(&socket, sockopt::PeerCredentials)?;
        let (process, user) = (Pid::from_raw(caller.pid()), caller.uid());
        let mut connection = Connection::new(socket, None)?;
        let lineage = match self.check(process, user, started) {
            Ok(lineage) => lineage,
            Err(refusal) => {
                if control::send_descriptors(connection.as_fd().as_raw_fd(), &[]).is_ok() {
                    connection.send(&Reply::Refused(refusal));
                    connection.flush();
                }
                return Ok(None);
            }
        };
        let is_watched = Some(process) != started;
        let client = Client { process, lineage, is_watched, connection, lifeline: None };
        let earlier = self.client.replace(client);
        self.rejoined = earlier.filter(|it| it.process == process);
        match self.admission {
            Some(_) => self.admit().map(|()| None),
            None => Ok(Some(Event::NextProgram)),
        }
    }

    /// The lineage of the caller, a `process` of `user`, if it may be the rank's next client.
    fn check(&self, process: Pid, user: u32, started: Option<Pid>) -> Result<Vec<Pid>, Refusal> {
        let lineage = match Some(process) == started && user == geteuid().as_raw() {
            true => vec![process],
            false => ancestry::below_agent(process, user).ok_or(Refusal::NotInJob)?,
        };
        if self.client.as_ref().is_some_and(Client::is_running) {
            return Err(Refusal::Taken);
        }
        // A wrapper may detach the first client. A later orphan could be an earlier client's child,
        // so a later client must be below one of the rank's known wrappers.
        let mut wrappers = started.iter().chain(self.client.iter().flat_map(|it| &it.lineage));
        let is_expected = self.admission.is_some() || wrappers.any(|it| lineage.contains(it));
        if is_expected { Ok(lineage) } else { Err(Refusal::Detached) }
    }

    /// Gives the round's admission to the client, if one is waiting.
    fn admit(&mut self) -> io::Result<()> {
        let client = self.client.as_mut().filter(|it| it.lifeline.is_none());
        let (Some(client), Some(admission)) = (client, &self.admission) else { return Ok(()) };
        let (theirs, lifeline) = io::pipe()?;
        let mut descriptors = vec![theirs.as_raw_fd(), admission.doorbells.as_fd().as_raw_fd()];
        descriptors.extend(admission.segment.iter().map(|it| it.as_fd().as_raw_fd()));
        match control::send_descriptors(client.connection.as_fd().as_raw_fd(), &descriptors) {
            // The client has gone, so the admission stays for another.
            Err(Errno::EPIPE) => return Ok(()),
            sent => sent?,
        }
        client.connection.send(&Reply::RankInfo(admission.info.clone()));
        client.lifeline = Some(lifeline);
        self.admission = None;
        Ok(())
    }
}

impl Client {
    /// A child that the client forked can hold the connection open, so the process counts too.
    fn is_running(&self) -> bool {
        !self.connection.is_closed() && kill(self.process, None) != Err(Errno::ESRCH)
    }
}

pub fn abort(cause: String) -> Request {
    Request::Abort { code: 1, cause }
}
