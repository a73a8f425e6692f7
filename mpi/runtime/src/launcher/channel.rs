//! The socket between a rank and its launcher.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{MsgFlags, recv};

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

/// The socket to a launcher, and the bytes that have arrived but are not yet parsed.
pub struct Channel {
    socket: UnixStream,
    inbox: Vec<u8>,
}

impl Channel {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket: socket.into(), inbox: Vec::new() }
    }

    pub fn socket(&self) -> &UnixStream {
        &self.socket
    }

    /// The standard library sends with `MSG_NOSIGNAL`, so a C program gets no SIGPIPE from this.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.write_all(bytes)
    }

    /// Waits for a message. `parse` returns the message and its length, or `None` if it is
    /// incomplete.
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

    /// Whether a message has begun to arrive, or the socket has closed.
    pub fn is_readable(&self) -> bool {
        let peek = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
        !self.inbox.is_empty()
            || recv(self.socket.as_raw_fd(), &mut [0], peek) != Err(Errno::EAGAIN)
    }
}
