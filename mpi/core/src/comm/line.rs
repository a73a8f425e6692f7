//! Strings of bytes between single ranks, for the making of communicators.

use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;

use super::context::Lane;
use super::{Comm, Endpoint};
use crate::pml::{Envelope, Mode, RequestId};
use crate::{Buffer, Class, Error, Mpi, Result};

/// The errors that keep their class when a leader passes them on.
const CLASSES: [Class; 7] = [
    Class::Arg,
    Class::Info,
    Class::InfoValue,
    Class::Name,
    Class::NoMem,
    Class::Port,
    Class::Spawn,
];

/// A private line between two ranks.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub here: Endpoint,
    pub there: Endpoint,
    pub lane: Lane,
    pub tag: i32,
}

impl Comm {
    /// The `leader` takes every rank's `part`, in order, and gives them to `decide`. All learn the
    /// outcome, which may be a failure: a rank that has no part to give passes on the reason.
    pub(crate) fn leader_exchange(
        &self,
        leader: i32,
        part: Result<Vec<u8>>,
        decide: impl FnOnce(Vec<Vec<u8>>) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let (mpi, here, tag) = (self.mpi(), self.endpoint(), self.next_tag());
        let line_to = |there| Line { here, there, lane: Lane::Creation, tag };
        if self.rank() != leader {
            return unwrap(line_to(self.local().get(leader)?).swap(mpi, &wrap(&part))?);
        }
        let mut parts = Vec::new();
        for rank in self.local().iter() {
            parts.push(if rank == here {
                part.clone()
            } else {
                line_to(rank).receive(mpi).and_then(unwrap)
            });
        }
        let outcome = parts.into_iter().collect::<Result<_>>().and_then(decide);
        let bytes = wrap(&outcome);
        // A follower that is lost does not keep the others from hearing.
        let tell = |follower| finish(mpi, line_to(follower).start_send(mpi, &bytes)?);
        let told =
            self.local().iter().filter(|&rank| rank != here).map(tell).fold(Ok(()), Result::and);
        told.and(outcome)
    }

    pub(super) fn endpoint(&self) -> Endpoint {
        Endpoint { peer: self.mpi().me(), context: self.context() }
    }
}

/// An outcome as it travels: its bytes or its message, and then 0 or its class.
fn wrap(outcome: &Result<Vec<u8>>) -> Vec<u8> {
    match outcome {
        Ok(bytes) => [bytes, &[0][..]].concat(),
        Err(error) => [error.to_string().as_bytes(), &[error.class() as u8]].concat(),
    }
}

fn unwrap(mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    let code = bytes.pop();
    if code == Some(0) {
        return Ok(bytes);
    }
    let class = CLASSES.into_iter().find(|&class| code == Some(class as u8));
    let message = String::from_utf8(bytes).unwrap_or_default();
    Err(Error::new(class.unwrap_or(Class::Other), format_args!("{message}")))
}

impl Line {
    pub fn swap(self, mpi: Mpi, ours: &[u8]) -> Result<Vec<u8>> {
        let send = self.start_send(mpi, ours)?;
        let theirs = self.receive(mpi);
        finish(mpi, send).and(theirs)
    }

    fn envelope(self, mpi: Mpi, from: Endpoint, to: Endpoint) -> Envelope {
        let source = mpi.routes().name(from.peer).source_id();
        Envelope { context: to.context.lane(self.lane), source, tag: self.tag }
    }

    /// The caller must `finish` the send before it lets go of `bytes`.
    fn start_send(self, mpi: Mpi, bytes: &[u8]) -> Result<Option<RequestId>> {
        // SAFETY: a send only reads, and the caller keeps the bytes until it has finished.
        let buffer = unsafe { Buffer::bytes(bytes.as_ptr().cast_mut(), bytes.len()) };
        let envelope = self.envelope(mpi, self.here, self.there);
        mpi.with_engine(|engine| engine.send(self.there.peer, envelope, &buffer, Mode::Standard))
    }

    fn receive(self, mpi: Mpi) -> Result<Vec<u8>> {
        let pattern = self.envelope(mpi, self.there, self.here);
        let (message, status) = mpi.wait_on_engine(|engine| {
            engine
                .claim(pattern)
                .map(Ok)
                .or_else(|| engine.check_reachable(self.there.peer).err().map(Err))
        })??;
        let mut bytes = vec![0; status.size as usize];
        // SAFETY: the receive finishes before the bytes are used.
        let buffer = unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) };
        let receive = mpi.with_engine(|engine| engine.receive_claimed(message, &buffer))?;
        finish(mpi, Some(receive)).map(|()| bytes)
    }
}

fn finish(mpi: Mpi, request: Option<RequestId>) -> Result<()> {
    request.map_or(Ok(()), |id| mpi.wait_for(id).into_result().map(drop))
}
