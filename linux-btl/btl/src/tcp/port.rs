//! MPI ports (`MPI_Open_port`), through which the leaders of two groups exchange their groups'
//! addresses. Every call here blocks.
//!
//! A port's name holds its addresses and two passwords:
//!
//! ```text
//! client (MPI_Comm_connect)               server (MPI_Comm_accept)
//!   |------ first password ---------------->|   waits in the listen queue until an accept
//!   |<----- second password, server's group-|
//!   |------ client's group ---------------->|
//! ```
//!
//! So a client that has given up, or has reached the wrong server, has revealed nothing of its
//! group.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{Shutdown, shutdown};

use super::address::{Address, ListenAddr, decode, encode, this_stack};
use super::{Config, Key, listen, socket, subnets};

/// How a port's name starts. The digit is the version of the name and of the protocol.
const PREFIX: &str = "k2mpi-port-2:";

/// Takes the place of both passwords in `MPI_Comm_join`.
const JOIN_MAGIC: Key = *b"k2mpi-join-1\0\0\0\0";

/// How long a client may take to send its password.
const PASSWORD_TIMEOUT: Duration = Duration::from_secs(5);

/// An open port.
pub struct Port {
    name: String,
    passwords: [Key; 2],
    listeners: Vec<TcpListener>,
}

impl Port {
    /// Opens a port. `passwords` must be random.
    pub fn open(config: &Config, passwords: [Key; 2]) -> io::Result<Self> {
        let (address, listeners) = listen(config)?;
        let name = hex::encode(encode(&(passwords, address)));
        Ok(Self { name: format!("{PREFIX}{name}"), passwords, listeners })
    }

    /// The port's name, which is all that a client needs.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Refuses the clients that are waiting, and ends any [`Port::accept`].
    pub fn close(&self) {
        for listener in &self.listeners {
            // It can only have been shut already.
            let _ = shutdown(listener.as_raw_fd(), Shutdown::Both);
        }
    }

    /// Exchanges groups with the first client that knows the port's name and is still waiting.
    pub fn accept(&self, ours: &[u8]) -> io::Result<Vec<u8>> {
        loop {
            socket::wait(self.listeners.iter().map(socket::readable), None)?;
            for listener in &self.listeners {
                match listener.accept().map(|(client, _)| self.serve(&client, ours)) {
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

    fn serve(&self, mut client: &TcpStream, ours: &[u8]) -> io::Result<Vec<u8>> {
        client.set_read_timeout(Some(PASSWORD_TIMEOUT))?;
        expect(client, &self.passwords[0])?;
        client.set_read_timeout(None)?;
        client.write_all(&[&self.passwords[1][..], &length_prefixed(ours)].concat())?;
        read_length_prefixed(client)
    }

    /// Exchanges groups with the server that accepts on the port `name` within `timeout`.
    pub fn call(
        config: &Config,
        name: &str,
        timeout: Duration,
        ours: &[u8],
    ) -> io::Result<Vec<u8>> {
        let (passwords, address) =
            parse(name).ok_or_else(|| io::Error::other("that is not the name of a port"))?;
        let mut socket = &connect(config, &address)?;
        socket.write_all(&passwords[0])?;
        socket.set_read_timeout(Some(timeout.max(Duration::from_millis(1))))?;
        expect(socket, &passwords[1]).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::other(format!("nobody accepted in {timeout:?}")),
            _ => closed(),
        })?;
        socket.set_read_timeout(None)?;
        let theirs = read_length_prefixed(socket)?;
        socket.write_all(&length_prefixed(ours)).map(|()| theirs)
    }

    /// Exchanges groups over a connected socket, for `MPI_Comm_join`. It reads no byte beyond them.
    pub fn join(socket: OwnedFd, ours: &[u8]) -> io::Result<Vec<u8>> {
        let mut socket = Blocking(socket.into());
        socket.0.write_all(&[&JOIN_MAGIC[..], &length_prefixed(ours)].concat())?;
        expect(&mut socket, &JOIN_MAGIC)?;
        read_length_prefixed(socket)
    }
}

fn parse(name: &str) -> Option<([Key; 2], Address)> {
    let bytes = hex::decode(name.strip_prefix(PREFIX)?).ok()?;
    decode(&bytes)
}

fn connect(config: &Config, port: &Address) -> io::Result<TcpStream> {
    let listeners = subnets(config)?.into_iter().map(|subnet| ListenAddr { subnet, port: 0 });
    let own = Address { stack: this_stack()?, listeners: listeners.collect() };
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
    let mut received = Key::default();
    socket.read_exact(&mut received)?;
    // Compared as one integer, so that the time taken reveals nothing.
    let is_right = u128::from_ne_bytes(received) == u128::from_ne_bytes(*password);
    is_right.then_some(()).ok_or_else(|| io::Error::other("the far end is not this k2mpi"))
}

fn length_prefixed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

fn read_length_prefixed(mut socket: impl Read) -> io::Result<Vec<u8>> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    socket.read_exact(&mut length)?;
    let length = u64::from(u32::from_le_bytes(length));
    let is_whole = socket.take(length).read_to_end(&mut bytes)? as u64 == length;
    is_whole.then_some(bytes).ok_or_else(|| ErrorKind::UnexpectedEof.into())
}

/// A socket whose reads block even if the program has made it non-blocking.
struct Blocking(TcpStream);

impl Read for Blocking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        socket::wait([socket::readable(&self.0)], None)?;
        self.0.read(buffer)
    }
}
