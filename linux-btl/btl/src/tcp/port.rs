//! Ports: where the leaders of two groups swap what their ranks need in order to reach each other.
//!
//! A port's name holds its addresses and two passwords. A caller says the first, and is kept waiting
//! until the port is accepted on. It then hears the second and the acceptor's roster, and gives its
//! own. So a caller that has given up, or that has come to the wrong place, has told nothing.
//!
//! Every call here blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{Shutdown, shutdown};

use super::address::{Address, Endpoint, this_stack};
use super::{Config, Key, listen, subnets};

/// How a port's name starts. The digit is the version of the name and of the conversation.
const PREFIX: &str = "k2mpi-port-1:";

/// What stands for both passwords on a socket that the program has connected.
const GREETING: Key = *b"k2mpi-join-1\0\0\0\0";

/// How long a caller may take to say the password.
const KNOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// An open port.
pub struct Port {
    name: String,
    passwords: [Key; 2],
    listeners: Vec<TcpListener>,
}

impl Port {
    /// Opens one, with random `passwords`.
    pub fn open(config: &Config, passwords: [Key; 2]) -> io::Result<Self> {
        let (address, listeners) = listen(config)?;
        let name = hex::encode([passwords.as_flattened(), &address.encode()].concat());
        Ok(Self { name: format!("{PREFIX}{name}"), passwords, listeners })
    }

    /// All that a caller needs.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Turns away those who wait, and ends any [`Port::accept`].
    pub fn close(&self) {
        for listener in &self.listeners {
            // It can only have been shut already.
            let _ = shutdown(listener.as_raw_fd(), Shutdown::Both);
        }
    }

    /// Swaps rosters with the first caller that knows the port's name and is still there.
    pub fn accept(&self, ours: &[u8]) -> io::Result<Vec<u8>> {
        loop {
            await_input(&self.listeners);
            for listener in &self.listeners {
                match listener.accept().map(|(caller, _)| self.answer(&caller, ours)) {
                    Ok(Ok(theirs)) => return Ok(theirs),
                    Err(error) => match error.raw_os_error().map(Errno::from_raw) {
                        Some(Errno::EINVAL) => return Err(io::Error::other("it was closed")),
                        Some(Errno::EMFILE) => return Err(error),
                        _ => {}
                    },
                    Ok(Err(_)) => {}
                }
            }
        }
    }

    fn answer(&self, mut caller: &TcpStream, ours: &[u8]) -> io::Result<Vec<u8>> {
        caller.set_read_timeout(Some(KNOCK_TIMEOUT))?;
        expect(caller, &self.passwords[0])?;
        caller.set_read_timeout(None)?;
        caller.write_all(&[&self.passwords[1][..], &counted(ours)].concat())?;
        read_counted(caller)
    }

    /// Swaps rosters with whoever accepts on the port `name` within `patience`.
    pub fn call(
        config: &Config,
        name: &str,
        patience: Duration,
        ours: &[u8],
    ) -> io::Result<Vec<u8>> {
        let (passwords, address) =
            parse(name).ok_or_else(|| io::Error::other("that is not the name of a port"))?;
        let mut socket = &reach(config, &address)?;
        socket.write_all(&passwords[0])?;
        socket.set_read_timeout(Some(patience.max(Duration::from_millis(1))))?;
        expect(socket, &passwords[1]).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::other(format!("nobody accepted in {patience:?}")),
            _ => closed(),
        })?;
        socket.set_read_timeout(None)?;
        let theirs = read_counted(socket)?;
        socket.write_all(&counted(ours)).map(|()| theirs)
    }

    /// Swaps rosters over a stream socket whose far end does the same, and reads no byte beyond.
    pub fn join(socket: OwnedFd, ours: &[u8]) -> io::Result<Vec<u8>> {
        let mut socket = Patient(socket.into());
        socket.0.write_all(&[&GREETING[..], &counted(ours)].concat())?;
        expect(&mut socket, &GREETING)?;
        read_counted(socket)
    }
}

fn parse(name: &str) -> Option<([Key; 2], Address)> {
    let bytes = hex::decode(name.strip_prefix(PREFIX)?).ok()?;
    let (&first, rest) = bytes.split_first_chunk()?;
    let (&second, address) = rest.split_first_chunk()?;
    Some(([first, second], Address::decode(address)?))
}

fn reach(config: &Config, port: &Address) -> io::Result<TcpStream> {
    let endpoints = subnets(config)?.into_iter().map(|subnet| Endpoint { subnet, port: 0 });
    let own = Address { stack: this_stack()?, endpoints: endpoints.collect() };
    if !own.reaches(port) {
        let cause = "it is on another machine, so both jobs need the MCA parameter dpm_network";
        return Err(io::Error::other(cause));
    }
    let (paths, mut failures) = (own.paths_to(port), Vec::new());
    for path in paths.direct.iter().chain(&paths.routed) {
        match TcpStream::connect_timeout(&path.to.into(), config.connect_timeout) {
            Ok(socket) => return Ok(socket),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Err(closed()),
            Err(error) => failures.push(format!("{}: {error}", path.to)),
        }
    }
    Err(io::Error::other(failures.join("; ")))
}

fn closed() -> io::Error {
    io::Error::other("it is closed")
}

fn expect(mut socket: impl Read, password: &Key) -> io::Result<()> {
    let mut heard = Key::default();
    socket.read_exact(&mut heard)?;
    // One comparison of the whole, whose time tells nothing.
    let is_right = u128::from_ne_bytes(heard) == u128::from_ne_bytes(*password);
    is_right.then_some(()).ok_or_else(|| io::Error::other("the far end is not this k2mpi"))
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

fn read_counted(mut socket: impl Read) -> io::Result<Vec<u8>> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    socket.read_exact(&mut length)?;
    let length = u64::from(u32::from_le_bytes(length));
    let is_whole = socket.take(length).read_to_end(&mut bytes)? as u64 == length;
    is_whole.then_some(bytes).ok_or_else(|| ErrorKind::UnexpectedEof.into())
}

fn await_input(sockets: &[impl AsFd]) {
    let mut all: Vec<_> =
        sockets.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)).collect();
    while poll(&mut all, PollTimeout::NONE) == Err(Errno::EINTR) {}
}

/// A socket that is waited for even if the program has made it non-blocking.
struct Patient(TcpStream);

impl Read for Patient {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        await_input(&[&self.0]);
        self.0.read(room)
    }
}
