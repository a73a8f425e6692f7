//! Buffered sends (`MPI_Bsend`), which complete immediately by copying their message.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::mem;

use super::Comm;
use super::point_to_point::Outbound;
use crate::buffer::Packed;
use crate::pml::trace::Event;
use crate::pml::{Engine, Mode, RequestId};
use crate::{Buffer, Completion, Lock, Mpi, Request, Result, ensure};

/// The room that each buffered message takes from its pool, besides its data. Programs allow
/// `MPI_BSEND_OVERHEAD`, which is 512 in the standard ABI.
pub const BUFFERED_OVERHEAD: usize = 64;

/// The buffer that a program has attached for buffered sends. Only its size is used: the copies are
/// on the heap, so the room never fragments.
#[derive(Clone)]
pub struct SendPool {
    mpi: Mpi,
    capacity: usize,
    state: Arc<Lock<PoolState>>,
}

/// The messages in a pool. Each flush closes a *generation* of messages, and completes when that
/// generation and all earlier ones have been sent.
#[derive(Default)]
struct PoolState {
    used: usize,
    /// The pending flushes, oldest first, each with the number of unsent messages in its
    /// generation.
    flushes: VecDeque<(RequestId, usize)>,
    /// The generation of the oldest pending flush.
    oldest: usize,
    /// The number of unsent messages in the generation that is still open.
    unflushed: usize,
}

impl PoolState {
    fn complete_flushes(&mut self, engine: &mut Engine) {
        while let Some(&(flush, 0)) = self.flushes.front() {
            engine.end_work(flush, Completion::default());
            self.flushes.pop_front();
            self.oldest = self.oldest.wrapping_add(1);
        }
    }
}

impl SendPool {
    /// A pool of `capacity` bytes, or one without a limit.
    pub fn new(mpi: Mpi, capacity: Option<usize>) -> Self {
        let state = Arc::new(mpi.new_lock(PoolState::default()));
        Self { mpi, capacity: capacity.unwrap_or(usize::MAX), state }
    }

    /// `MPI_Buffer_iflush`: a request that completes when every message now in the pool is sent.
    pub fn flush(&self) -> Request {
        let flush = self.mpi.with_engine(|engine| {
            let (flush, mut state) = (engine.begin_work(), self.state.lock());
            let messages = mem::take(&mut state.unflushed);
            state.flushes.push_back((flush, messages));
            state.complete_flushes(engine);
            flush
        });
        Request::running(self.mpi, flush)
    }

    /// Whether a message of `bytes` would fit now.
    pub fn has_room(&self, bytes: usize) -> bool {
        bytes.saturating_add(BUFFERED_OVERHEAD) <= self.capacity - self.state.lock().used
    }

    /// Takes room for a message of `bytes` from the pool.
    fn reserve(&self, bytes: usize) -> Result<Reservation> {
        if bytes > self.capacity - self.state.lock().used {
            self.mpi.poll()?;
        }
        let (mut state, capacity) = (self.state.lock(), self.capacity);
        let free = capacity - state.used;
        ensure!(
            bytes <= free,
            Buffer,
            "the message needs {bytes} bytes of the attached buffer, but {free} of {capacity} are free"
        );
        state.used += bytes;
        state.unflushed += 1;
        let generation = state.oldest.wrapping_add(state.flushes.len());
        Ok(Reservation { state: self.state.clone(), generation, bytes })
    }
}

/// One message's room in a pool.
#[must_use]
struct Reservation {
    state: Arc<Lock<PoolState>>,
    generation: usize,
    bytes: usize,
}

impl Reservation {
    /// Gives the room back. This must be called once.
    fn release(&self, engine: &mut Engine) {
        let state = &mut *self.state.lock();
        state.used -= self.bytes;
        let flush = state.flushes.get_mut(self.generation.wrapping_sub(state.oldest));
        *flush.map_or(&mut state.unflushed, |(_, messages)| messages) -= 1;
        state.complete_flushes(engine);
    }
}

impl Comm {
    /// `MPI_Bsend`: sends a copy of `buffer`, with room taken from `pool`, and does not wait.
    pub fn send_buffered(&self, pool: &SendPool, buffer: &Buffer, to: i32, tag: i32) -> Result<()> {
        let Some(Outbound { to, envelope }) = self.outbound(to, tag)? else { return Ok(()) };
        let room = pool.reserve(buffer.size().saturating_add(BUFFERED_OVERHEAD))?;
        let copy = Packed::copy_of(buffer);
        self.mpi().with_engine(|engine| {
            engine.trace(|it| it.record(Event::Copy(buffer.size() as u64)));
            let start = |copy: Packed| {
                Ok(engine.send(to, envelope, copy.buffer(), Mode::Standard)?.map(|it| (it, copy)))
            };
            let (send, copy) = match copy.and_then(start) {
                Ok(Some(started)) => started,
                ended => {
                    room.release(engine);
                    return ended.map(drop);
                }
            };
            let task = engine.spawn(Box::new(move |engine: &mut Engine| {
                let _until_sent = &copy;
                engine.take(send).inspect(|_| room.release(engine))
            }));
            engine.detach(task);
            Ok(())
        })
    }
}
