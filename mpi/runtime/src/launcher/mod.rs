//! What a rank needs from whichever program started it.

pub mod agent;
pub mod pmi;
pub mod singleton;

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use k2mpi_core::Identity;
use k2mpi_linux::Doorbell;
use k2mpi_linux::sm::Segment;
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{MsgFlags, recv, send};

use crate::control::{Request, Rpc, RpcResult, Secret, Universe};

/// A launcher that several parts of a rank talk to.
pub type SharedLauncher = Arc<Mutex<Box<dyn Launcher>>>;

/// The conversation with a launcher, once the rank has its [`Seat`].
pub trait Launcher: Send {
    /// Publishes `card`, and returns every rank's.
    fn exchange(&mut self, card: &[u8]) -> io::Result<Vec<Vec<u8>>>;

    /// Enters the job's last barrier.
    fn begin_finalize(&mut self) -> io::Result<()>;

    /// Whether every rank has entered it. Not called again once it says so.
    fn all_finalizing(&mut self) -> io::Result<bool>;

    /// Takes leave, once the rank has closed its transports.
    fn end_finalize(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Passes an rpc on, if the launcher runs errands.
    fn take_on(&mut self, _ticket: u32, _errand: &Rpc) -> io::Result<bool> {
        Ok(false)
    }

    /// What came of one that it took on, once that is known.
    fn answer(&mut self, _ticket: u32) -> Option<RpcResult> {
        None
    }

    /// Tells the user something.
    fn warn(&mut self, message: &str) {
        say(message);
    }

    /// Passes on what only our own `mpirun` asks for.
    fn report(&mut self, _news: &Request) {}

    /// Asks for the job to be ended. The process exits next.
    fn abort(&mut self, code: i32, cause: &str);
}

/// A rank's place in its job and on its node.
pub struct Seat {
    pub identity: Identity,
    /// How many of the processes that `identity` counts are gateways. They come last.
    pub gateways: u32,
    pub secret: Secret,
    /// Whether any rank is on another machine.
    pub spans_machines: bool,
    /// Whether the job's ranks are to look for Hyperlink and SRIO, which takes all of them.
    pub seeks_fabric: bool,
    pub universe: Universe,
    /// Whether this machine has more ranks than cores.
    pub oversubscribed: bool,
    /// How many ranks the node has.
    pub local_size: usize,
    /// One for each of those, and then for any gateway there.
    pub doorbells: Vec<Doorbell>,
    /// This rank's place in `doorbells` and in `segment`.
    pub local_rank: usize,
    pub segment: Option<Segment>,
}

/// Prints a line on standard error in one write, so that it stays whole.
pub fn say(message: &str) {
    let _ = io::stderr().write_all(format!("k2mpi: {message}\n").as_bytes());
}

pub fn host_name() -> io::Result<String> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
}

/// Takes over a descriptor that the launcher left open, and hides it from child processes.
///
/// # Safety
/// Nothing else in the process may own `descriptor`.
pub unsafe fn inherit(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes only numbers, and its success shows that the descriptor is open.
    unsafe {
        Errno::result(libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(descriptor))
    }
}

/// The socket to a launcher, and what has arrived on it but is not yet understood.
pub struct Channel {
    socket: UnixStream,
    inbox: Vec<u8>,
}

impl Channel {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket: socket.into(), inbox: Vec::new() }
    }

    pub fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            // A C program does not ignore SIGPIPE.
            match send(self.socket.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL) {
                Ok(sent) => bytes = &bytes[sent..],
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    /// Waits for a message. `parse` gives it and its length, or `None` while it is incomplete.
    pub fn receive<T>(
        &mut self,
        parse: impl Fn(&[u8]) -> io::Result<Option<(T, usize)>>,
    ) -> io::Result<T> {
        let mut chunk = [0; 4096];
        loop {
            if let Some((message, length)) = parse(&self.inbox)? {
                self.inbox.drain(..length);
                return Ok(message);
            }
            match self.socket.read(&mut chunk) {
                Ok(0) => return Err(io::Error::other("it closed the connection")),
                Ok(length) => self.inbox.extend(&chunk[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Whether a message has begun to arrive, or none ever will.
    pub fn has_news(&self) -> bool {
        let glance = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
        !self.inbox.is_empty()
            || recv(self.socket.as_raw_fd(), &mut [0], glance) != Err(Errno::EAGAIN)
    }
}
