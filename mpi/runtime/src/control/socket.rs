//! How a rank finds its agent's socket, and how descriptors cross it.
//!
//! The socket has an abstract name, which is no file and goes when the agent does. The name is no
//! secret, since any user can list it. So each side checks the credentials of the other.

use std::fmt::{self, Display};
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixAddr,
    connect, getsockopt, recvmsg, sendmsg, socket, sockopt,
};
use nix::unistd::geteuid;

use super::{VARIABLE, VERSION, new_secret};
use crate::launcher::inherit;

/// Where a rank finds its agent. [`VARIABLE`] holds it as `VERSION:NAME:USER:DESCRIPTOR:INODE`.
pub struct Address {
    /// The abstract name of the socket.
    name: String,
    /// The agent's user ID.
    user: u32,
    /// An inherited socket that is not connected yet, and its inode. An abstract name holds in one
    /// network namespace, and this socket stays in the agent's even if a wrapper enters another.
    spare: (RawFd, u64),
}

impl Address {
    /// Listens under a new name. Also returns the spare socket, which the rank is to inherit.
    pub fn listen() -> io::Result<(Self, UnixListener, OwnedFd)> {
        let name = format!("k2mpi-{}", hex::encode(new_secret()?));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        let socket = new_socket()?;
        let spare = (socket.as_raw_fd(), inode(socket.as_raw_fd())?);
        Ok((Self { name, user: geteuid().as_raw(), spare }, listener, socket))
    }

    /// Returns `None` if `text` is from another version of the protocol.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let fields = text.strip_prefix(&format!("{VERSION}:"))?.split(':');
        let [name, user, descriptor, inode] = Vec::from_iter(fields)[..] else { return None };
        let spare = (descriptor.parse().ok()?, inode.parse().ok()?);
        Some(Self { name: name.to_owned(), user: user.parse().ok()?, spare })
    }

    /// Connects to the agent. A process may do that only once.
    pub(crate) fn connect(&self) -> io::Result<UnixStream> {
        let name = UnixAddr::new_abstract(self.name.as_bytes())?;
        let call = |socket: OwnedFd| {
            uninterrupted(|| connect(socket.as_raw_fd(), &name)).map(|()| UnixStream::from(socket))
        };
        let (spare, spare_inode) = self.spare;
        let socket = match call(new_socket()?) {
            Err(Errno::ECONNREFUSED) if inode(spare).ok() == Some(spare_inode) => {
                // SAFETY: the inode shows that it is the socket that the agent left for this call.
                call(unsafe { inherit(spare) }?)
            }
            result => result,
        };
        // Once the agent has gone, another user can take its name. In a user namespace, the agent
        // seems to be root or this process's own user.
        let is_agent = |socket: &UnixStream| {
            let trusted = [self.user, geteuid().as_raw(), 0];
            getsockopt(socket, sockopt::PeerCredentials).is_ok_and(|it| trusted.contains(&it.uid()))
        };
        socket.ok().filter(is_agent).ok_or_else(|| {
            io::Error::other(format!(
                "mpirun has ended, or is on another machine or in another network namespace; \
                 if this program is meant to be a job of its own, unset {VARIABLE}"
            ))
        })
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, user, spare: (descriptor, inode) } = self;
        write!(f, "{VERSION}:{name}:{user}:{descriptor}:{inode}")
    }
}

/// Sends the byte that opens the agent's side of a connection, with `descriptors` attached.
pub fn send_descriptors(socket: RawFd, descriptors: &[RawFd]) -> nix::Result<()> {
    let rights = [ControlMessage::ScmRights(descriptors)];
    let attached = if descriptors.is_empty() { &[][..] } else { &rights };
    sendmsg::<()>(socket, &[IoSlice::new(&[0])], attached, MsgFlags::MSG_NOSIGNAL, None).map(drop)
}

/// Waits for [`send_descriptors`]. The agent sends at most three.
pub(crate) fn receive_descriptors(socket: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; 3]));
    let attached = uninterrupted(|| {
        let (buffers, flags) = (&mut [IoSliceMut::new(&mut byte)], MsgFlags::MSG_CMSG_CLOEXEC);
        let message = recvmsg::<()>(socket.as_raw_fd(), buffers, Some(&mut space), flags)?;
        // The kernel cuts the list short if the process may open no more files.
        Ok(message.cmsgs().map_err(|_| Errno::EMFILE)?.next())
    })?;
    let Some(ControlMessageOwned::ScmRights(descriptors)) = attached else { return Ok(Vec::new()) };
    // SAFETY: the kernel has just opened these for this call.
    Ok(descriptors.into_iter().map(|it| unsafe { OwnedFd::from_raw_fd(it) }).collect())
}

/// A descriptor's inode number, which tells an inherited pipe or socket from a file that has taken
/// its number.
fn inode(descriptor: RawFd) -> io::Result<u64> {
    let mut status = std::mem::MaybeUninit::uninit();
    // SAFETY: the call fills `status` when it succeeds, and any number is a safe argument.
    unsafe {
        Errno::result(libc::fstat64(descriptor, status.as_mut_ptr()))?;
        Ok(status.assume_init().st_ino)
    }
}

fn new_socket() -> nix::Result<OwnedFd> {
    socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)
}

fn uninterrupted<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}
