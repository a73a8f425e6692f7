//! A rank started by our own `mpirun`, which it knows through its node's agent.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{OwnedFd, RawFd};

use k2mpi_core::Identity;
use k2mpi_linux::Doorbells;
use k2mpi_linux::sm::Segment;
use serde_bytes::ByteBuf;

use crate::control::{self, Reply, Request, Rpc, RpcResult, VARIABLE, VERSION};
use crate::launcher::{Channel, Launcher, Seat, inherit};

struct Agent {
    channel: Channel,
    /// What it has said unasked.
    all_finalizing: bool,
    answers: HashMap<u32, RpcResult>,
}

/// Joins the job. `variable` is the value of [`control::VARIABLE`].
pub fn join(variable: &OsStr) -> io::Result<(Box<dyn Launcher>, Seat)> {
    let channel = Channel::new(find_socket(&variable.to_string_lossy())?);
    let mut agent = Agent { channel, all_finalizing: false, answers: HashMap::new() };
    let info = match agent.ask(&Request::Hello)? {
        Reply::RankInfo(info) => info,
        Reply::Taken => return Err(io::Error::other("another process has already been this rank")),
        _ => return Err(out_of_turn()),
    };

    // SAFETY: the agent left these open for this purpose, and welcomes a rank only once.
    let take = |descriptor| unsafe { inherit(descriptor) };
    let bells = Doorbells::open(take(info.doorbells)?)?;
    let doorbells = info.node_doorbells.iter().map(|&index| bells.get(index as usize));
    let control::RankInfo { rank, size, program, node, module, .. } = info;
    let seat = Seat {
        identity: Identity { rank, size, program, node, module },
        gateways: info.gateways,
        secret: info.secret,
        spans_machines: info.spans_machines,
        seeks_fabric: info.seeks_fabric,
        universe: info.universe,
        oversubscribed: info.oversubscribed,
        local_size: info.local_size as usize,
        doorbells: doorbells.collect::<Option<_>>().ok_or_else(out_of_turn)?,
        local_rank: info.local_rank as usize,
        segment: info.segment.map(|it| Segment::open(take(it)?)).transpose()?,
    };
    Ok((Box::new(agent), seat))
}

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

    fn hear_news(&mut self) -> io::Result<()> {
        while !self.all_finalizing && self.channel.has_news() {
            match self.channel.receive(control::decode)? {
                Reply::AllFinalizing => self.all_finalizing = true,
                Reply::RpcResult(ticket, answer) => drop(self.answers.insert(ticket, answer)),
                _ => return Err(out_of_turn()),
            }
        }
        Ok(())
    }
}

impl Launcher for Agent {
    fn exchange(&mut self, card: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        match self.ask(&Request::Modex(ByteBuf::from(card)))? {
            Reply::Modex(cards) => Ok(cards.into_iter().map(ByteBuf::into_vec).collect()),
            _ => Err(out_of_turn()),
        }
    }

    fn begin_finalize(&mut self) -> io::Result<()> {
        self.tell(&Request::Finalizing)
    }

    fn all_finalizing(&mut self) -> io::Result<bool> {
        self.hear_news().map(|()| self.all_finalizing)
    }

    fn take_on(&mut self, ticket: u32, rpc: &Rpc) -> io::Result<bool> {
        self.tell(&Request::Rpc(ticket, rpc.clone())).map(|()| true)
    }

    fn answer(&mut self, ticket: u32) -> Option<RpcResult> {
        match self.hear_news() {
            Ok(()) => self.answers.remove(&ticket),
            Err(cause) => Some(Err(format!("lost touch with the launcher: {cause}"))),
        }
    }

    fn warn(&mut self, message: &str) {
        let _ = self.tell(&Request::Warning(message.to_owned()));
    }

    fn report(&mut self, news: &Request) {
        let _ = self.tell(news);
    }

    fn abort(&mut self, code: i32, cause: &str) {
        let _ = self.tell(&Request::Abort { code, cause: cause.to_owned() });
    }
}

fn out_of_turn() -> io::Error {
    io::Error::other("the agent's reply makes no sense")
}
