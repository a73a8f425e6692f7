//! Making sockets. None of them ever blocks.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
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
    for port in ports.clone() {
        let socket = open()?;
        // A port that the last job used is still in TIME_WAIT.
        socket::setsockopt(&socket, sockopt::ReuseAddr, &(port != 0))?;
        match bind(&socket, address, port).and_then(|()| socket::listen(&socket, Backlog::MAXCONN))
        {
            Ok(()) => return Ok(socket.into()),
            Err(Errno::EADDRINUSE) => {}
            Err(errno) => {
                return Err(io::Error::other(format!(
                    "cannot listen at {address}: {}",
                    errno.desc()
                )));
            }
        }
    }
    Err(io::Error::other(format!(
        "no port from {} to {} is free at {address}",
        ports.start(),
        ports.end()
    )))
}

/// Begins to connect. The socket turns writable when that has succeeded or failed.
pub fn call(path: Path) -> io::Result<TcpStream> {
    let socket = open()?;
    path.from.map_or(Ok(()), |address| bind(&socket, address, 0))?;
    match socket::connect(socket.as_raw_fd(), &SockaddrIn::from(path.to)) {
        Ok(()) | Err(Errno::EINPROGRESS) => Ok(socket.into()),
        Err(errno) => Err(errno.into()),
    }
}

/// Lets the process open `count` more files, so that our sockets do not use up the program's.
pub fn make_room_for(count: usize) -> io::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, soft.saturating_add(count as rlim_t).min(hard), hard)?)
}
