//! Buffered sends, which complete at once by copying their message.

use alloc::collections::VecDeque;
use alloc::sync::Arc;

use super::Comm;
use super::point_to_point::Outbound;
use crate::buffer::Packed;
use crate::engine::{Engine, Mode};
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

#[derive(Default)]
struct Ledger {
    used: usize,
    /// The messages that have not gone yet, numbered in order.
    waiting: VecDeque<u64>,
    next: u64,
}

impl SendPool {
    /// A pool of `capacity` bytes, or one without a limit.
    pub fn new(mpi: Mpi, capacity: Option<usize>) -> Self {
        let ledger = Arc::new(mpi.new_lock(Ledger::default()));
        Self { mpi, capacity: capacity.unwrap_or(usize::MAX), ledger }
    }

    /// A request that completes when every message now in the pool has gone.
    pub fn flush(&self) -> Request {
        let (ledger, end) = (self.ledger.clone(), self.ledger.lock().next);
        self.mpi.spawn(move |_: &mut Engine| {
            ledger
                .lock()
                .waiting
                .front()
                .is_none_or(|&first| first >= end)
                .then(Completion::default)
        })
    }

    fn free_bytes(&self) -> usize {
        self.capacity - self.ledger.lock().used
    }

    /// Takes `bytes` from the pool until the result is dropped.
    fn borrow(&self, bytes: usize) -> Result<Loan> {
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
        let number = ledger.next;
        ledger.next += 1;
        ledger.used += bytes;
        ledger.waiting.push_back(number);
        Ok(Loan { ledger: self.ledger.clone(), number, bytes })
    }
}

struct Loan {
    ledger: Arc<Lock<Ledger>>,
    number: u64,
    bytes: usize,
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut ledger = self.ledger.lock();
        ledger.used -= self.bytes;
        ledger
            .waiting
            .binary_search(&self.number)
            .ok()
            .and_then(|place| ledger.waiting.remove(place));
    }
}

impl Comm {
    /// Sends a copy of `buffer`, with room taken from `pool`, and returns without waiting.
    pub fn send_buffered(&self, pool: &SendPool, buffer: &Buffer, to: i32, tag: i32) -> Result<()> {
        let Some(Outbound { to, envelope }) = self.outbound(to, tag)? else { return Ok(()) };
        let loan = pool.borrow(buffer.size().saturating_add(BUFFERED_OVERHEAD))?;
        let copy = Packed::copy_of(buffer)?;
        let mpi = self.mpi();
        match mpi.with_engine(|engine| engine.send(to, envelope, copy.buffer(), Mode::Standard))? {
            Some(send) => drop(mpi.spawn(move |engine: &mut Engine| {
                let _until_sent = (&copy, &loan);
                engine.take(send)
            })),
            None => {
                drop(loan);
                mpi.with_engine(Engine::poke);
            }
        }
        Ok(())
    }
}
