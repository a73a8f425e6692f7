//! What a trace consists of.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::pml::Envelope;

/// An event's position in its rank's trace. It also names the request that the event starts.
pub type Name = u64;

/// A sequence of events, each of which waits for the one before. A rank's threads run independently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Thread {
    /// The program's own calls. A trace starts in this thread.
    Program,
    /// The task that this [`Event::Spawn`] started.
    Task(Name),
    /// What a window's target does for one origin. Each active message of that origin runs it to the
    /// next [`Event::End`].
    #[expect(missing_docs)]
    Handler { context: u32, origin: u32 },
}

/// One thing that a rank does. Peers are ranks of the world, and sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Event {
    /// The events that follow are this thread's.
    Switch(Thread),
    /// Starts a send.
    Send { to: u32, envelope: Envelope, size: u64, kind: SendKind, transfer: Transfer },
    /// Starts the receive of a message with `envelope`. If a message from any source would have done,
    /// `wildcard` has the tag that was asked for.
    Receive { envelope: Envelope, wildcard: Option<i32> },
    /// Starts an RDMA put into a window. Unless it `is_lent`, the data is first copied.
    Put { to: u32, size: u64, is_lent: bool },
    /// Starts a task.
    Spawn,
    /// Ends a task, or a handler's work for one active message.
    End,
    /// Waits for a send, a receive, a put or a task.
    Wait(Name),
    /// Copies so many bytes.
    Copy(u64),
    /// Combines two operands of this size.
    Reduce(u64),
    /// The program has computed for so many nanoseconds of the host's CPU.
    Compute(u64),
    /// Takes the next step in the shared memory of `group`, and waits until others have taken it.
    Step { group: u64, awaited: Awaited },
    /// A send or receive that was cancelled or has failed, or a receive of another job's message.
    Void,
}

/// How a message is received.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SendKind {
    /// By a receive.
    Standard,
    /// The same, and the send waits for that.
    Synchronous,
    /// At once, by a [`Thread::Handler`].
    ActiveMessage,
}

/// Whom an [`Event::Step`] waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaited {
    /// No rank.
    Nobody,
    /// This rank.
    Rank(u32),
    /// All of the group, which has so many ranks.
    All(u32),
}

/// How a message's bytes move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transfer {
    /// Through the rings.
    Copied,
    /// By RDMA, from buffer to buffer.
    Direct,
    /// By RDMA, from a bounce buffer.
    Bounced,
    /// By RDMA, into a bounce buffer.
    IntoBounce,
}

/// What becomes known about a send or a receive only when it completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Amendment {
    /// A receive with a wildcard has matched this source and tag.
    Matched(i32, i32),
    /// RDMA has moved a send.
    Moved(Transfer),
    /// It is an [`Event::Void`].
    Void,
}

impl Event {
    /// Makes the event say what really happened.
    pub fn amend(&mut self, amendment: Amendment) {
        match (&mut *self, amendment) {
            (Self::Receive { envelope, .. }, Amendment::Matched(source, tag)) => {
                (envelope.source, envelope.tag) = (source, tag);
            }
            (Self::Send { transfer, .. }, Amendment::Moved(how)) => *transfer = how,
            (Self::Send { .. } | Self::Receive { .. }, Amendment::Void) => *self = Self::Void,
            _ => {}
        }
    }
}

/// The next part of a rank's trace.
#[derive(Debug, Default)]
pub struct Batch {
    /// Its events.
    pub events: Vec<Event>,
    /// Amendments to the events of earlier batches.
    pub amendments: Vec<(Name, Amendment)>,
    /// Present in the last batch, which `MPI_Finalize` sends.
    pub end: Option<End>,
}

/// Where a rank ran, and how it reached the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    /// The size of its world.
    pub ranks: u32,
    /// The name of its node.
    pub node: String,
    /// In order of rank.
    pub routes: Vec<PeerRoute>,
}

/// How a rank reaches a run of its peers, which lasts until the next such run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerRoute {
    /// The first of them.
    pub first: u32,
    /// The name of the transport, as users see it.
    pub transport: String,
    /// The longest message that is sent eagerly.
    pub eager_limit: u64,
    /// The longest fragment.
    pub max_fragment: u64,
}

/// Where a trace goes. It is called with the engine locked.
pub trait Sink: Send {
    /// Takes the next batch.
    fn write(&mut self, batch: Batch);

    /// The nanoseconds for which the program has computed since this was last asked.
    fn take_computing(&mut self) -> u64;
}
