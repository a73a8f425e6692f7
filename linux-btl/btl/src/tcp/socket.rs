//! Creating non-blocking sockets, and waiting for them.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrIn, sockopt};

use super::address::Path;

fn open() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    socket::socket(AddressFamily::Inet, SockType::Stream, flags, None)
}

fn bind(socket: &OwnedFd, address: Ipv4Addr, port: u16) -> nix::Result<()> {
    socket::bind(socket.as_raw_fd(), &SockaddrIn::from(SocketAddrV4::new(address, port)))
}

/// Listens at `address`, on the first of `ports` that is free.
pub fn listen(address: Ipv4Addr, ports: RangeInclusive<u16>) -> io::Result<TcpListener> {
    let fail = |cause| Err(io::Error::other(cause));
    for port in ports.clone() {
        let socket = open()?;
        // A port that the last job used is still in TIME_WAIT.
        socket::setsockopt(&socket, sockopt::ReuseAddr, &(port != 0))?;
        match bind(&socket, address, port).and_then(|()| socket::listen(&socket, Backlog::MAXCONN))
        {
            Ok(()) => return Ok(socket.into()),
            Err(Errno::EADDRINUSE) => {}
            Err(errno) => return fail(format!("cannot listen at {address}: {}", errno.desc())),
        }
    }
    fail(format!("no port from {} to {} is free at {address}", ports.start(), ports.end()))
}

/// Begins to connect. The socket turns writable when that has succeeded or failed.
pub fn connect(path: Path) -> io::Result<TcpStream> {
    let socket = open()?;
    path.from.map_or(Ok(()), |address| bind(&socket, address, 0))?;
    match socket::connect(socket.as_raw_fd(), &SockaddrIn::from(path.to)) {
        Ok(()) | Err(Errno::EINPROGRESS) => Ok(socket.into()),
        Err(errno) => Err(errno.into()),
    }
}

pub fn readable(socket: &impl AsFd) -> PollFd<'_> {
    PollFd::new(socket.as_fd(), PollFlags::POLLIN)
}

/// Sleeps until one of `sockets` is ready or `deadline` passes. Returns whether each is ready.
pub fn wait<'a>(
    sockets: impl IntoIterator<Item = PollFd<'a>>,
    deadline: Option<Instant>,
) -> io::Result<Vec<bool>> {
    let mut sockets = Vec::from_iter(sockets);
    let left = || deadline.map(|it| it.saturating_duration_since(Instant::now()).into());
    loop {
        match ppoll(&mut sockets, left(), None) {
            Ok(_) => return Ok(sockets.iter().map(|it| it.any() != Some(false)).collect()),
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
}

/// Lets the process open `count` more files, so that our sockets do not use up the program's.
pub fn raise_file_limit(count: usize) -> io::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, soft.saturating_add(count as rlim_t).min(hard), hard)?)
}
