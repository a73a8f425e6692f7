//! The client for our own `mpirun`. A rank speaks the [`control`] protocol with its node's agent.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{OwnedFd, RawFd};

use k2mpi_linux::Doorbells;
use k2mpi_linux::sm::Segment;
use serde_bytes::ByteBuf;

use super::channel::{Channel, inherit};
use super::{Joined, Launcher};
use crate::control::{self, Reply, Request, Rpc, RpcResult, VARIABLE, VERSION};

struct Agent {
    channel: Channel,
    /// Whether [`Reply::AllFinalizing`] has arrived.
    all_finalizing: bool,
    /// The RPC results that have arrived, by ticket.
    results: HashMap<u32, RpcResult>,
}

/// Says hello, and maps the node's shared memory. `variable` is the value of [`VARIABLE`].
pub fn join(variable: &OsStr) -> io::Result<Joined> {
    let channel = Channel::new(find_socket(&variable.to_string_lossy())?);
    let mut agent = Agent { channel, all_finalizing: false, results: HashMap::new() };
    let info = match agent.ask(&Request::Hello)? {
        Reply::RankInfo(info) => info,
        Reply::Taken => return Err(io::Error::other("another process has already been this rank")),
        _ => return Err(unexpected_reply()),
    };

    // SAFETY: the agent left these open for this purpose, and answers a rank's hello only once.
    let take = |descriptor| unsafe { inherit(descriptor) };
    let bells = Doorbells::open(take(info.doorbells)?)?;
    let doorbells = info.node_doorbells.iter().map(|&index| bells.get(index as usize));
    let doorbells = doorbells.collect::<Option<_>>().ok_or_else(unexpected_reply)?;
    let segment = info.segment.map(|it| Segment::open(take(it)?)).transpose()?;
    Ok(Joined { launcher: Box::new(agent), info, doorbells, segment })
}

/// Parses `VERSION:DESCRIPTOR:INODE`. The inode shows whether a wrapper script has closed the
/// socket.
fn find_socket(variable: &str) -> io::Result<OwnedFd> {
    let fields: Vec<u64> = variable.split(':').map_while(|field| field.parse().ok()).collect();
    let (descriptor, inode) = match fields[..] {
        [version, descriptor, inode] if version == u64::from(VERSION) => (descriptor, inode),
        _ => return Err(io::Error::other("mpirun is from another version of k2mpi")),
    };
    let descriptor = descriptor as RawFd;
    if control::inode(descriptor).ok() != Some(inode) {
        return Err(io::Error::other(format!(
            "descriptor {descriptor} was closed on the way from mpirun to this program; \
             if it is meant to be a job of its own, unset {VARIABLE}"
        )));
    }
    // SAFETY: it is the socket that the agent made for this rank, and `start` runs only once.
    unsafe { inherit(descriptor) }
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
