//! Partitioned sends and receives.
//!
//! The two are paired when they are made: the send tells the receive a tag of its own. Each round
//! is then one message under that tag, which leaves when its last partition is ready.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use super::context::Lane;
use super::point_to_point::{Inbound, Outbound};
use super::{Comm, OwnContext};
use crate::pml::{Engine, Envelope, Mode, RequestId};
use crate::{
    ANY_SOURCE, ANY_TAG, Buffer, Completion, Lock, Mpi, Request, Result, Status, ensure, error,
};

/// A send whose buffer is filled in parts, perhaps by several threads.
pub struct PartitionedSend {
    buffer: Buffer,
    way: Option<Outbound>,
    round: Arc<Lock<Round>>,
    /// A context that is never received on: its number is this send's unique tag.
    name: OwnContext,
}

struct Round {
    ready: Vec<bool>,
    missing: usize,
    /// The task that waits for those.
    sender: Option<RequestId>,
}

/// The receive for a [`PartitionedSend`].
pub struct PartitionedReceive {
    mpi: Mpi,
    buffer: Buffer,
    way: Option<Inbound>,
    pairing: Arc<Lock<Pairing>>,
}

/// The receive of the sender's tag.
struct Pairing {
    receive: Option<RequestId>,
    tag: Tag,
}

/// A tag in memory that the engine may use, until the task that holds it has seen its request end.
struct Tag(Box<[u8; 4]>);

impl Tag {
    fn buffer(&mut self) -> Buffer {
        // SAFETY: a task keeps the box, and nothing reads it, until the request has ended.
        unsafe { Buffer::bytes(self.0.as_mut_ptr(), self.0.len()) }
    }
}

fn in_lane(envelope: Envelope, lane: Lane) -> Envelope {
    Envelope { context: envelope.context - Lane::PointToPoint as u32 + lane as u32, ..envelope }
}

impl Comm {
    /// Makes a send of `buffer`, in `partitions` parts.
    pub fn partitioned_send(
        &self,
        buffer: Buffer,
        partitions: usize,
        to: i32,
        tag: i32,
    ) -> Result<PartitionedSend> {
        let (mpi, mut way) = (self.mpi(), self.outbound(to, tag)?);
        let name = OwnContext::new(mpi);
        if let Some(Outbound { to, envelope }) = &mut way {
            let own_tag = (name.1.0 >> 1) as i32;
            let (pairing, mut word) =
                (in_lane(*envelope, Lane::Pairing), Tag(own_tag.to_le_bytes().into()));
            let send =
                mpi.with_engine(|it| it.send(*to, pairing, &word.buffer(), Mode::Standard))?;
            drop(mpi.spawn(move |engine: &mut Engine| {
                let _until_sent = &word;
                send.map_or(Some(Completion::default()), |send| engine.take(send))
            }));
            *envelope = Envelope { tag: own_tag, ..in_lane(*envelope, Lane::Partitioned) };
        }
        let round = Round { ready: vec![true; partitions], missing: 0, sender: None };
        let round = Arc::new(mpi.new_lock(round));
        Ok(PartitionedSend { buffer, way, round, name })
    }

    /// Makes a receive into `buffer`. All its partitions arrive together.
    pub fn partitioned_receive(
        &self,
        buffer: Buffer,
        from: i32,
        tag: i32,
    ) -> Result<PartitionedReceive> {
        ensure!(from != ANY_SOURCE, Rank, "a partitioned receive must name its source");
        ensure!(tag != ANY_TAG, Tag, "a partitioned receive must name its tag");
        let (mpi, way, mut tag) = (self.mpi(), self.inbound(from, tag)?, Tag(Box::default()));
        let post = |Inbound { from, pattern }| {
            mpi.with_engine(|it| it.receive(from, in_lane(pattern, Lane::Pairing), &tag.buffer()))
        };
        let receive = way.map(post).transpose()?;
        let pairing = Arc::new(mpi.new_lock(Pairing { receive, tag }));
        let kept = pairing.clone();
        drop(mpi.spawn(move |it: &mut Engine| kept.lock().tag(it).map(|_| Completion::default())));
        Ok(PartitionedReceive { mpi, buffer, way, pairing })
    }
}

impl Pairing {
    fn tag(&mut self, engine: &mut Engine) -> Option<i32> {
        engine.has_ended(&mut self.receive).then(|| i32::from_le_bytes(*self.tag.0))
    }
}

impl PartitionedSend {
    /// Starts a round, with no partition ready. The round before must have ended.
    pub fn start(&self) -> Request {
        {
            let mut round = self.round.lock();
            round.ready.fill(false);
            round.missing = round.ready.len();
        }
        let (round, buffer, mut way) = (self.round.clone(), self.buffer.clone(), self.way);
        let mut send = None;
        self.name.0.spawn(move |engine: &mut Engine| {
            let mut round = round.lock();
            if round.missing > 0 {
                round.sender = engine.running_task();
                return None;
            }
            if let Some(Outbound { to, envelope }) = way.take() {
                match engine.send(to, envelope, &buffer, Mode::Standard) {
                    Ok(id) => send = id,
                    Err(error) => return Some(error.into()),
                }
            }
            send.map_or(Some(Completion::default()), |send| engine.take(send))
        })
    }

    /// Says that a partition has been filled.
    pub fn mark_ready(&self, partition: i32) -> Result<()> {
        let sender = {
            let mut round = self.round.lock();
            let count = round.ready.len();
            let beyond = || error!(Arg, "there is no partition {partition} in a send of {count}");
            let ready = round.ready.get_mut(partition as usize).ok_or_else(beyond)?;
            ensure!(
                !*ready,
                Request,
                "partition {partition} is ready already, or the send is not started"
            );
            *ready = true;
            round.missing -= 1;
            round.sender.filter(|_| round.missing == 0)
        };
        if let Some(sender) = sender {
            self.name.0.with_engine(|engine| engine.wake_task(sender));
            self.name.0.poll()?;
        }
        Ok(())
    }
}

impl PartitionedReceive {
    /// Starts a round. The round before must have ended.
    pub fn start(&self) -> Request {
        let Some(Inbound { from, pattern }) = self.way else {
            return Request::done(Status::FROM_PROC_NULL);
        };
        let (pairing, buffer, mut receive) = (self.pairing.clone(), self.buffer.clone(), None);
        self.mpi.spawn(move |engine: &mut Engine| {
            if receive.is_none() {
                let tag = pairing.lock().tag(engine)?;
                match engine.receive(
                    from,
                    Envelope { tag, ..in_lane(pattern, Lane::Partitioned) },
                    &buffer,
                ) {
                    Ok(id) => receive = Some(id),
                    Err(error) => return Some(error.into()),
                }
            }
            let mut completion = engine.take(receive?)?;
            completion.status.tag = pattern.tag;
            Some(completion)
        })
    }
}
