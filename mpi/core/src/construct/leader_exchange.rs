//! The leader exchange: a gather of byte strings to one rank, a decision there, and a broadcast of
//! the outcome. It serves steps that only one rank can take, such as connecting to another group.
//!
//! Each message carries either bytes or an error. So a failure at any rank, the leader included,
//! becomes the result at all of them, and no rank is left waiting.

use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;

use crate::comm::{Endpoint, buffer_of, wait_for_send};
use crate::pml::context::Lane;
use crate::pml::{Mode, RequestId};
use crate::{Buffer, Class, Comm, Error, Mpi, Result};

/// Carries byte strings of any length between this rank and one other.
#[derive(Clone, Copy)]
pub(crate) struct ByteChannel {
    pub here: Endpoint,
    pub there: Endpoint,
    pub lane: Lane,
    pub tag: i32,
}

impl Comm {
    /// Gathers every rank's `part` at the `leader`, which passes them to `decide` in rank order.
    /// Every rank returns the outcome, or else the error of the first part that is one.
    pub(crate) fn leader_exchange(
        &self,
        leader: i32,
        part: Result<Vec<u8>>,
        decide: impl FnOnce(Vec<Vec<u8>>) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let (mpi, here, tag) = (self.mpi(), self.endpoint(), self.next_tag());
        let channel = |there| ByteChannel { here, there, lane: Lane::Creation, tag };
        if self.rank() != leader {
            return decode(channel(self.local().get(leader)?).exchange(mpi, &encode(&part))?);
        }
        let part_of = |rank| match rank == here {
            true => part.clone(),
            false => channel(rank).receive(mpi).and_then(decode),
        };
        // Every part is received, even after an error.
        let parts: Vec<_> = self.local().iter().map(part_of).collect();
        let outcome = parts.into_iter().collect::<Result<_>>().and_then(decide);
        let bytes = encode(&outcome);
        // A rank that is lost does not keep the others from getting the outcome.
        let send = |rank| wait_for_send(mpi, channel(rank).start_send(mpi, &bytes)?);
        let others = self.local().iter().filter(|&rank| rank != here);
        others.map(send).fold(Ok(()), Result::and).and(outcome)
    }

    /// This rank's own endpoint.
    pub(crate) fn endpoint(&self) -> Endpoint {
        Endpoint { peer: self.mpi().me(), context: self.context() }
    }
}

/// An outcome on the wire: its bytes and then 0, or its error's message and then the class.
fn encode(outcome: &Result<Vec<u8>>) -> Vec<u8> {
    match outcome {
        Ok(bytes) => [bytes, &[0][..]].concat(),
        Err(error) => [error.to_string().as_bytes(), &[error.class() as u8]].concat(),
    }
}

fn decode(mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    use Class::*;
    let code = bytes.pop();
    if code == Some(0) {
        return Ok(bytes);
    }
    // These classes describe the call as a whole. The rest describe only the rank that failed.
    let kept = [Arg, Info, InfoValue, Name, NoMem, Port, Spawn];
    let class = kept.into_iter().find(|&class| code == Some(class as u8)).unwrap_or(Other);
    Err(Error::new(class, format_args!("{}", String::from_utf8(bytes).unwrap_or_default())))
}

impl ByteChannel {
    /// Sends `ours`, and returns what the other rank sent.
    pub fn exchange(self, mpi: Mpi, ours: &[u8]) -> Result<Vec<u8>> {
        let send = self.start_send(mpi, ours)?;
        let theirs = self.receive(mpi);
        wait_for_send(mpi, send).and(theirs)
    }

    /// The caller must wait for the send before it frees `bytes`.
    fn start_send(self, mpi: Mpi, bytes: &[u8]) -> Result<Option<RequestId>> {
        // SAFETY: a send only reads, and the caller keeps the bytes until it has completed.
        let buffer = unsafe { Buffer::bytes(bytes.as_ptr().cast_mut(), bytes.len()) };
        let envelope = super::envelope(mpi, self.here, self.there, self.lane, self.tag);
        mpi.with_engine(|engine| engine.send(self.there.peer, envelope, &buffer, Mode::Standard))
    }

    fn receive(self, mpi: Mpi) -> Result<Vec<u8>> {
        let pattern = super::envelope(mpi, self.there, self.here, self.lane, self.tag);
        let (message, status) = mpi.wait_on_engine(|engine| match engine.claim(pattern) {
            None => engine.check_reachable(self.there.peer).err().map(Err),
            found => found.map(Ok),
        })??;
        let mut bytes = vec![0; status.size as usize];
        // SAFETY: the receive completes before the bytes are used.
        let buffer = unsafe { buffer_of(&mut bytes) };
        let receive = mpi.with_engine(|engine| engine.receive_claimed(message, &buffer))?;
        mpi.wait_for(receive).into_result().map(|_| bytes)
    }
}
