//! The client for our own `mpirun`. A rank speaks the [`control`] protocol with its node's agent.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};

use k2mpi_linux::Doorbells;
use k2mpi_linux::sm::Segment;
use k2mpi_params::Params;
use nix::errno::Errno;
use nix::libc;
use serde_bytes::ByteBuf;

use super::channel::Channel;
use super::{Joined, Launcher, buffer_stdout_by_line};
use crate::control::{self, Address, Refusal, Reply, Request, Rpc, RpcResult, VARIABLE};

struct Agent {
    channel: Channel,
    /// Whether [`Reply::AllFinalizing`] has arrived.
    all_finalizing: bool,
    /// The RPC results that have arrived, by ticket.
    results: HashMap<u32, RpcResult>,
}

/// Connects to the agent, and maps the node's shared memory. `variable` is the value of
/// [`VARIABLE`]. A script's later program waits here until every rank has reached its own.
pub fn join(variable: &OsStr) -> io::Result<Joined> {
    let address = Address::parse(&variable.to_string_lossy());
    let address =
        address.ok_or_else(|| io::Error::other("mpirun is from another version of k2mpi"));
    let socket = address?.connect()?;
    let mut descriptors = control::receive_descriptors(&socket)?.into_iter();
    let mut channel = Channel::new(socket.into());
    let info = match channel.receive(control::decode)? {
        Reply::RankInfo(info) => info,
        Reply::Refused(refusal) => return Err(refused(refusal)),
        _ => return Err(unexpected_reply()),
    };

    die_when_closed(descriptors.next().ok_or_else(unexpected_reply)?)?;
    let bells = Doorbells::open(descriptors.next().ok_or_else(unexpected_reply)?)?;
    let doorbells = info.node_doorbells.iter().map(|&index| bells.get(index as usize));
    let doorbells = doorbells.collect::<Option<_>>().ok_or_else(unexpected_reply)?;
    let segment = descriptors.next().map(Segment::open).transpose()?;
    buffer_stdout_by_line();
    let agent = Agent { channel, all_finalizing: false, results: HashMap::new() };
    Ok(Joined { launcher: Box::new(agent), info, doorbells, segment })
}

/// Has the kernel kill this process when the agent closes its end of `pipe`, or dies. Behind `sudo`
/// the agent may not signal this process, and behind any wrapper it is not the parent.
fn die_when_closed(pipe: OwnedFd) -> io::Result<()> {
    /// From `fcntl.h`.
    const F_SETSIG: libc::c_int = 10;
    let owner = std::process::id().cast_signed();
    for (command, value) in
        [(libc::F_SETOWN, owner), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
    {
        // SAFETY: the call takes only numbers.
        Errno::result(unsafe { libc::fcntl(pipe.as_raw_fd(), command, value) })?;
    }
    // It stays open until the process exits.
    _ = pipe.into_raw_fd();
    Ok(())
}

fn refused(refusal: Refusal) -> io::Error {
    let cause = match refusal {
        Refusal::NotInJob => "this process does not descend from one that mpirun started",
        Refusal::Taken => "another process is already this rank",
        Refusal::Detached => {
            "this process has lost its parent, and only a rank's first MPI program may be detached"
        }
    };
    io::Error::other(format!("{cause}; if it is meant to be a job of its own, unset {VARIABLE}"))
}

impl Agent {
    fn tell(&mut self, request: &Request) -> io::Result<()> {
        self.channel.send(&control::encode(request))
    }

    fn ask(&mut self, request: &Request) -> io::Result<Reply> {
        self.tell(request)?;
        self.channel.receive(control::decode)
    }

    /// Receives the replies that arrive asynchronously, without waiting for any.
    fn receive_pending(&mut self) -> io::Result<()> {
        while !self.all_finalizing && self.channel.is_readable() {
            match self.channel.receive(control::decode)? {
                Reply::AllFinalizing => self.all_finalizing = true,
                Reply::RpcResult(ticket, result) => drop(self.results.insert(ticket, result)),
                _ => return Err(unexpected_reply()),
            }
        }
        Ok(())
    }
}

impl Launcher for Agent {
    fn modex(&mut self, blob: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        match self.ask(&Request::Modex(ByteBuf::from(blob)))? {
            Reply::Modex(blobs) => Ok(blobs.into_iter().map(ByteBuf::into_vec).collect()),
            _ => Err(unexpected_reply()),
        }
    }

    fn begin_finalize(&mut self) -> io::Result<()> {
        self.tell(&Request::Finalizing)
    }

    fn all_finalizing(&mut self) -> io::Result<bool> {
        self.receive_pending().map(|()| self.all_finalizing)
    }

    /// To `mpirun`, this process is then the rank's next program.
    fn rejoin(&mut self, params: &Params) -> io::Result<Joined> {
        self.channel.socket().shutdown(Shutdown::Both)?;
        super::join(params)
    }

    fn send_rpc(&mut self, ticket: u32, rpc: &Rpc) -> io::Result<bool> {
        self.tell(&Request::Rpc(ticket, rpc.clone())).map(|()| true)
    }

    fn rpc_result(&mut self, ticket: u32) -> Option<RpcResult> {
        match self.receive_pending() {
            Ok(()) => self.results.remove(&ticket),
            Err(cause) => Some(Err(format!("lost touch with the launcher: {cause}"))),
        }
    }

    fn warn(&mut self, message: &str) {
        let _ = self.tell(&Request::Warning(message.to_owned()));
    }

    fn report(&mut self, report: &Request) {
        let _ = self.tell(report);
    }

    fn abort(&mut self, code: i32, cause: &str) {
        let _ = self.tell(&Request::Abort { code, cause: cause.to_owned() });
    }
}

fn unexpected_reply() -> io::Error {
    io::Error::other("the agent's reply makes no sense")
}
