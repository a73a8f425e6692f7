//! Buffered sends, which complete at once by copying their message.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::mem;

use super::Comm;
use super::point_to_point::Outbound;
use crate::buffer::Packed;
use crate::pml::{Engine, Mode, RequestId};
use crate::{Buffer, Completion, Lock, Mpi, Request, Result, ensure};

/// What each buffered message takes from its pool, besides its bytes. The standard's ABI lets a
/// program reckon on 512.
pub const BUFFERED_OVERHEAD: usize = 64;

/// The room that a program has set aside for buffered sends. The copies themselves are on the heap,
/// so the room never fragments.
#[derive(Clone)]
pub struct SendPool {
    mpi: Mpi,
    capacity: usize,
    ledger: Arc<Lock<Ledger>>,
}

/// What is in a pool. Each flush ends a generation of messages, and completes when that one and
/// all before it have gone.
#[derive(Default)]
struct Ledger {
    used: usize,
    /// The flushes under way, oldest first, each with the messages left of its generation.
    flushes: VecDeque<(RequestId, usize)>,
    /// The number of the oldest one's generation.
    oldest: usize,
    /// The messages left of the generation that no flush has ended yet.
    unflushed: usize,
}

impl Ledger {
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
        let ledger = Arc::new(mpi.new_lock(Ledger::default()));
        Self { mpi, capacity: capacity.unwrap_or(usize::MAX), ledger }
    }

    /// A request that completes when every message now in the pool has gone.
    pub fn flush(&self) -> Request {
        let flush = self.mpi.with_engine(|engine| {
            let (flush, mut ledger) = (engine.begin_work(), self.ledger.lock());
            let messages = mem::take(&mut ledger.unflushed);
            ledger.flushes.push_back((flush, messages));
            ledger.complete_flushes(engine);
            flush
        });
        Request::running(self.mpi, flush)
    }

    fn free_bytes(&self) -> usize {
        self.capacity - self.ledger.lock().used
    }

    /// Takes room for a message of `bytes` from the pool.
    fn reserve(&self, bytes: usize) -> Result<Reservation> {
        if bytes > self.free_bytes() {
            self.mpi.poll()?;
        }
        let (mut ledger, capacity) = (self.ledger.lock(), self.capacity);
        let free = capacity - ledger.used;
        ensure!(
            bytes <= free,
            Buffer,
            "the message needs {bytes} bytes of the attached buffer, but {free} of {capacity} are free"
        );
        ledger.used += bytes;
        ledger.unflushed += 1;
        let generation = ledger.oldest.wrapping_add(ledger.flushes.len());
        Ok(Reservation { ledger: self.ledger.clone(), generation, bytes })
    }
}

/// One message's room in a pool.
#[must_use]
struct Reservation {
    ledger: Arc<Lock<Ledger>>,
    generation: usize,
    bytes: usize,
}

impl Reservation {
    /// Gives the room back. This must be called once.
    fn release(&self, engine: &mut Engine) {
        let ledger = &mut *self.ledger.lock();
        ledger.used -= self.bytes;
        let flush = ledger.flushes.get_mut(self.generation.wrapping_sub(ledger.oldest));
        *flush.map_or(&mut ledger.unflushed, |(_, messages)| messages) -= 1;
        ledger.complete_flushes(engine);
    }
}

impl Comm {
    /// Sends a copy of `buffer`, with room taken from `pool`, and returns without waiting.
    pub fn send_buffered(&self, pool: &SendPool, buffer: &Buffer, to: i32, tag: i32) -> Result<()> {
        let Some(Outbound { to, envelope }) = self.outbound(to, tag)? else { return Ok(()) };
        let room = pool.reserve(buffer.size().saturating_add(BUFFERED_OVERHEAD))?;
        let copy = Packed::copy_of(buffer);
        self.mpi().with_engine(|engine| {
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
