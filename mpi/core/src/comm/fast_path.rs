//! The communicator's part of the fast path, which `pml/fast_path.rs` explains: it turns a rank and
//! a tag into a peer and an envelope. Each function does its whole operation, or nothing.

use super::Comm;
use super::point_to_point::is_tag;
use crate::pml::Engine;
use crate::{Buffer, Request, Status};

impl Comm {
    /// Send immediate: the fast path of `MPI_Send` and `MPI_Isend`. Says whether `bytes` were sent.
    #[inline(always)]
    pub fn sendi(&self, bytes: &[u8], to: i32, tag: i32) -> bool {
        let send = |engine: &mut Engine| {
            let to = self.0.targets.find(to).filter(|_| is_tag(tag))?;
            let envelope = self.envelope(to, tag);
            engine.sendi(to.peer, envelope, bytes).then_some(())
        };
        self.mpi().fast_path(send).is_some()
    }

    /// The fast path of `MPI_Recv`: receives a short message that has arrived or is about to. The
    /// tag needs no check, since no match header can equal a wildcard or an invalid tag.
    #[inline(always)]
    pub fn try_receive(&self, room: &mut [u8], source: i32, tag: i32) -> Option<Status> {
        let from = self.0.targets.find(source)?.peer;
        let pattern = self.pattern(source, tag);
        Some(pattern.status(self.mpi().try_receive(from, pattern, room)? as u64))
    }

    /// The fast path of `MPI_Irecv`. The buffer and the request are closures so that each is built
    /// where it is to stay: moving a value that has just been written stalls the processor.
    #[inline(always)]
    pub fn try_post<F: FnOnce() -> Buffer>(
        &self,
        buffer: F,
        source: i32,
        tag: i32,
    ) -> Option<impl FnOnce() -> Request + use<F>> {
        let from = self.0.targets.find(source).filter(|_| is_tag(tag))?.peer;
        let (pattern, mpi) = (self.pattern(source, tag), self.mpi());
        let id = mpi.fast_path(
            #[inline(always)]
            |it| it.try_post(from, pattern, buffer),
        )?;
        mpi.publish_receive();
        Some(move || Request::running(mpi, id))
    }
}
