//! The locks of windows: their rules step by step, and their orderings under loom.
//!
//! The product's sources are compiled here once more, over a `crate::sync` whose atomics are loom's.
//! A cell of loom's stands in for the window's memory, and reports any unordered access.

#![cfg(target_arch = "x86_64")]

#[path = "../src/osc/lock_queue.rs"]
mod lock_queue;
#[expect(unused, reason = "a drain orders nothing")]
#[path = "../src/osc/shm_lock.rs"]
mod shm_lock;

mod sync {
    pub use loom::sync::atomic::{AtomicU32, Ordering};
}

use std::convert::Infallible;
use std::ptr::NonNull;

use lock_queue::LockKind::{self, Exclusive, Shared};
use lock_queue::{Counters, LockQueue, Slot};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;
use shm_lock::{ShmLock, ShmLocks};

const RANKS: usize = 4;
const MILLISECOND: u32 = 1000;

/// The lock of one rank, with its slots.
#[derive(Default)]
#[repr(C)]
struct Memory(ShmLock, [Slot; RANKS]);

fn pause(_holder: usize) -> Result<(), Infallible> {
    thread::yield_now();
    Ok(())
}

/// Runs `program` as each of two ranks, with a word of the window that starts as 0.
fn explore(program: fn(usize, &ShmLocks, &UnsafeCell<u32>), last_value: u32) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        const { assert!(size_of::<Memory>() * RANKS == ShmLocks::bytes(RANKS)) };
        let mut memory = Box::<[Memory; RANKS]>::default();
        let start = NonNull::from(&mut *memory).cast();
        // SAFETY: the memory is a lock and its slots for each rank, and outlives both threads.
        let [own, theirs] = [0, 1].map(|me| unsafe { ShmLocks::new(start, RANKS, me) });
        let word = Arc::new(UnsafeCell::new(0));
        let their_word = word.clone();
        let other = thread::spawn(move || program(1, &theirs, &their_word));
        program(0, &own, &word);
        other.join().unwrap();
        assert_eq!(read(&word), last_value);
    });
}

fn read(word: &UnsafeCell<u32>) -> u32 {
    // SAFETY: loom checks that nothing is writing the cell.
    word.with(|value| unsafe { *value })
}

fn increment(word: &UnsafeCell<u32>) {
    // SAFETY: loom checks that nothing else is using the cell.
    word.with_mut(|value| unsafe { *value += 1 });
}

/// Runs `work` under the lock of rank 0, for which it waits as a window does.
fn locked(me: usize, locks: &ShmLocks, kind: LockKind, work: impl FnOnce()) {
    let lock = |queue: &mut LockQueue<'_>| (!queue.lock(me, kind)).then(|| locks.grants(0));
    let Ok(mut queued) = locks.with_queue(0, pause, drop, lock);
    while let Some(seen) = queued {
        while locks.grants(0) == seen {
            thread::yield_now();
        }
        let look = |queue: &mut LockQueue<'_>| queue.state(me).waits().then(|| locks.grants(0));
        Ok(queued) = locks.with_queue(0, pause, drop, look);
    }
    work();
    let Ok(()) = locks.with_queue(0, pause, drop, |queue| queue.unlock(me));
}

#[test]
fn a_lock_in_shared_memory_orders_its_writers() {
    explore(|me, locks, word| locked(me, locks, Exclusive, || increment(word)), 2);
}

#[test]
fn a_lock_in_shared_memory_orders_a_reader_and_a_writer() {
    let program = |me, locks: &ShmLocks, word: &UnsafeCell<u32>| match me {
        0 => locked(me, locks, Shared, || assert!(read(word) <= 1)),
        _ => locked(me, locks, Exclusive, || increment(word)),
    };
    explore(program, 1);
}

#[test]
fn accumulations_in_shared_memory_are_ordered() {
    explore(|_, locks, word| locks.atomically(0, pause, || increment(word)).unwrap(), 2);
}

#[derive(Default)]
struct Lock(Counters, [Slot; RANKS]);

impl Lock {
    /// Makes a change, and gives the waiters that got the lock by it.
    fn change<T>(&mut self, change: impl FnOnce(&mut LockQueue<'_>) -> T) -> Vec<usize> {
        let mut granted = Vec::new();
        let on_grant = &mut |origin| granted.push(origin);
        change(&mut LockQueue { counters: &mut self.0, slots: &mut self.1, on_grant });
        granted
    }

    /// Rank 0 reads, rank 1 waits to write, and rank 2 waits behind it to read.
    fn with_reader_behind_writer() -> Self {
        let mut lock = Self::default();
        lock.change(|it| {
            assert!(it.lock(0, Shared) && !it.lock(1, Exclusive) && !it.lock(2, Shared))
        });
        lock
    }

    /// Lets a millisecond pass for every rank.
    fn tick(&mut self) -> Vec<usize> {
        self.change(|queue| (0..RANKS).for_each(|origin| queue.tick(origin, MILLISECOND)))
    }

    fn milliseconds_until_a_grant(&mut self) -> usize {
        (1..100_000).find(|_| !self.tick().is_empty()).unwrap()
    }
}

#[test]
fn requests_are_granted_in_order_of_arrival() {
    let mut lock = Lock::with_reader_behind_writer();
    lock.change(|it| assert!(!it.try_lock(3, Shared) && !it.lock(3, Shared)));
    assert_eq!(lock.change(|it| it.unlock(0)), [1]);
    lock.change(|it| assert!(!it.lock(0, Exclusive)));
    assert_eq!(lock.change(|it| it.unlock(1)), [2, 3]);
    assert_eq!(lock.change(|it| it.unlock(3)), []);
    assert_eq!(lock.change(|it| it.unlock(2)), [0]);
}

#[test]
fn readers_overtake_after_a_second_and_sooner_once_that_has_helped() {
    let mut lock = Lock::with_reader_behind_writer();
    assert_eq!(lock.milliseconds_until_a_grant(), 1000);
    assert_eq!(lock.change(|it| [0, 2].map(|reader| it.unlock(reader))), [1]);
    lock.change(|it| it.unlock(1));
    lock.change(|it| assert!(it.lock(0, Shared) && !it.lock(1, Exclusive) && !it.lock(2, Shared)));
    assert_eq!(lock.milliseconds_until_a_grant(), 1);
}

#[test]
fn a_long_hold_delays_no_reader_once_the_writer_has_had_its_turn() {
    let mut lock = Lock::with_reader_behind_writer();
    lock.milliseconds_until_a_grant();
    assert!((0..5000).all(|_| lock.tick().is_empty()));
    assert_eq!(lock.change(|it| [0, 2].map(|reader| it.unlock(reader))), [1]);
    lock.change(|it| it.unlock(1));
    lock.change(|it| assert!(it.lock(0, Shared) && !it.lock(1, Exclusive) && !it.lock(2, Shared)));
    assert_eq!(lock.milliseconds_until_a_grant(), 1000);
}

#[test]
fn nobody_overtakes_a_writer_that_holds_the_lock() {
    let mut lock = Lock::default();
    lock.change(|it| assert!(it.lock(0, Exclusive) && !it.lock(1, Shared)));
    assert!((0..5000).all(|_| lock.tick().is_empty()));
}

#[test]
fn a_writer_gets_in_however_long_each_reader_stays() {
    for stay in [3, 700, 1500, 20_000] {
        // Three readers take turns, so that without a queue one would always hold the lock.
        let (mut lock, mut leaves_at) = (Lock::default(), [None; RANKS]);
        let mut step = |now: usize| {
            let mut granted = lock.tick();
            for (reader, leaves_at) in leaves_at.iter_mut().enumerate().skip(1) {
                if *leaves_at == Some(now) || now == (reader - 1) * stay / 3 {
                    let mut is_held = false;
                    granted.extend(lock.change(|queue| {
                        queue.unlock(reader);
                        is_held = queue.lock(reader, Shared);
                    }));
                    *leaves_at = is_held.then_some(now + stay);
                }
            }
            if now == stay {
                lock.change(|queue| assert!(!queue.lock(0, Exclusive)));
            }
            granted.iter().for_each(|&origin| leaves_at[origin] = Some(now + stay));
            granted.contains(&0)
        };
        assert!((0..5 * stay).any(&mut step), "readers that stay for {stay} ms starve the writer");
    }
}

#[test]
fn a_lost_origin_gives_up_the_lock_and_its_place() {
    assert_eq!(Lock::with_reader_behind_writer().change(|it| it.evict(|rank| rank == 0)), [1]);
    assert_eq!(Lock::with_reader_behind_writer().change(|it| it.evict(|rank| rank == 1)), [2]);
    assert_eq!(Lock::with_reader_behind_writer().change(|it| it.evict(|rank| rank < 2)), [2]);
}
