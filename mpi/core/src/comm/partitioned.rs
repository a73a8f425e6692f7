//! Partitioned sends and receives.
//!
//! A send and a receive are paired once, when they are made: the send tells the receive a tag that
//! no other send uses. Each round is then one ordinary message with that tag, which is sent when
//! its last partition is ready.
//!
//! ```text
//! sender                                           receiver
//! MPI_Psend_init    --- unique tag (Pairing) --->  MPI_Precv_init
//! MPI_Start                                        MPI_Start posts a receive with that tag
//! last MPI_Pready   --- data (Partitioned) ----->
//! ```

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use super::point_to_point::{Inbound, Outbound};
use super::{Comm, OwnContext};
use crate::buffer::Packed;
use crate::pml::context::Lane;
use crate::pml::{Engine, Envelope, Mode, RequestId, TaskKind};
use crate::{
    ANY_SOURCE, ANY_TAG, Buffer, Completion, Lock, Mpi, Request, Result, Status, ensure, error,
};

const TAG_BYTES: usize = size_of::<i32>();

/// A send whose buffer is filled in parts, perhaps by several threads.
pub struct PartitionedSend {
    buffer: Buffer,
    address: Option<Outbound>,
    round: Arc<Lock<Round>>,
    /// A context ID that is never received on. It is allocated only to make this send's tag unique.
    tag_owner: OwnContext,
}

struct Round {
    ready: Vec<bool>,
    missing: usize,
    /// The task that waits for the missing partitions.
    sender: Option<RequestId>,
}

/// The receive for a [`PartitionedSend`].
pub struct PartitionedReceive {
    mpi: Mpi,
    buffer: Buffer,
    address: Option<Inbound>,
    pairing: Arc<Lock<Pairing>>,
}

/// The receive of the sender's unique tag. A task keeps this alive until the receive completes.
/// Only tasks lock it, so the progress thread may.
struct Pairing {
    receive: Option<RequestId>,
    tag: Packed,
}

fn in_lane(envelope: Envelope, lane: Lane) -> Envelope {
    Envelope { context: envelope.context - Lane::PointToPoint as u32 + lane as u32, ..envelope }
}

impl Comm {
    /// `MPI_Psend_init`.
    pub fn partitioned_send(
        &self,
        buffer: Buffer,
        partitions: usize,
        to: i32,
        tag: i32,
    ) -> Result<PartitionedSend> {
        let (mpi, mut address) = (self.mpi(), self.outbound(to, tag)?);
        let tag_owner = OwnContext::new(mpi);
        if let Some(Outbound { to, envelope }) = &mut address {
            let own_tag = (tag_owner.id.0 >> 1) as i32;
            let (pairing, word) = (in_lane(*envelope, Lane::Pairing), Packed::zeroed(TAG_BYTES)?);
            word.buffer().write(0, &own_tag.to_le_bytes());
            let send =
                mpi.with_engine(|it| it.send(*to, pairing, word.buffer(), Mode::Standard))?;
            drop(mpi.spawn(move |engine: &mut Engine| {
                let _until_sent = &word;
                send.map_or(Some(Completion::default()), |send| engine.take(send))
            }));
            *envelope = Envelope { tag: own_tag, ..in_lane(*envelope, Lane::Partitioned) };
        }
        let round = Round { ready: vec![true; partitions], missing: 0, sender: None };
        let round = Arc::new(mpi.new_lock(round));
        Ok(PartitionedSend { buffer, address, round, tag_owner })
    }

    /// `MPI_Precv_init`. All partitions arrive together.
    pub fn partitioned_receive(
        &self,
        buffer: Buffer,
        from: i32,
        tag: i32,
    ) -> Result<PartitionedReceive> {
        ensure!(from != ANY_SOURCE, Rank, "a partitioned receive must name its source");
        ensure!(tag != ANY_TAG, Tag, "a partitioned receive must name its tag");
        let (mpi, address, tag) =
            (self.mpi(), self.inbound(from, tag)?, Packed::zeroed(TAG_BYTES)?);
        let post = |Inbound { from, pattern }| {
            mpi.with_engine(|it| it.receive(from, in_lane(pattern, Lane::Pairing), tag.buffer()))
        };
        let receive = address.map(post).transpose()?;
        let pairing = Arc::new(mpi.new_lock(Pairing { receive, tag }));
        let kept = pairing.clone();
        drop(mpi.spawn(move |it: &mut Engine| kept.lock().tag(it).map(|_| Completion::default())));
        Ok(PartitionedReceive { mpi, buffer, address, pairing })
    }
}

impl Pairing {
    fn tag(&mut self, engine: &mut Engine) -> Option<i32> {
        let has_arrived = engine.has_ended(&mut self.receive);
        has_arrived.then(|| i32::from_le_bytes(self.tag.bytes().as_chunks().0[0]))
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
        let (round, buffer, mut address) = (self.round.clone(), self.buffer.clone(), self.address);
        let mut send = None;
        self.tag_owner.mpi.spawn(move |engine: &mut Engine| {
            let mut round = round.lock();
            if round.missing > 0 {
                round.sender = engine.running_task();
                return None;
            }
            if let Some(Outbound { to, envelope }) = address.take() {
                match engine.send(to, envelope, &buffer, Mode::Standard) {
                    Ok(id) => send = id,
                    Err(error) => return Some(error.into()),
                }
            }
            send.map_or(Some(Completion::default()), |send| engine.take(send))
        })
    }

    /// `MPI_Pready`.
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
            self.tag_owner.mpi.with_engine(|engine| {
                engine.trace(|it| it.spawn(sender));
                engine.wake_task(sender);
            });
            self.tag_owner.mpi.poll()?;
        }
        Ok(())
    }
}

impl PartitionedReceive {
    /// Starts a round. The round before must have ended.
    pub fn start(&self) -> Request {
        let Some(Inbound { from, pattern }) = self.address else {
            return Request::done(Status::FROM_PROC_NULL);
        };
        let (pairing, buffer, mut receive) = (self.pairing.clone(), self.buffer.clone(), None);
        self.mpi.spawn_as(TaskKind::Background, move |engine: &mut Engine| {
            if receive.is_none() {
                let tag = pairing.lock().tag(engine)?;
                let pattern = Envelope { tag, ..in_lane(pattern, Lane::Partitioned) };
                match engine.receive(from, pattern, &buffer) {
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
