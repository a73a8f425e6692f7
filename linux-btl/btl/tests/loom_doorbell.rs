//! The doorbell's own code under loom, over a futex that never times out. A wake-up that is lost
//! leaves every thread blocked, which loom reports.

#![cfg(target_arch = "x86_64")]

#[path = "../src/doorbell/word.rs"]
mod word;

use loom::sync::atomic as sync;
use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;
use sync::AtomicU32;
use sync::Ordering::{Acquire, Relaxed, Release};

#[derive(Default)]
struct Rank {
    bell: AtomicU32,
    messages: AtomicU32,
    /// The kernel's lock on the futex, with a count of the calls to wake.
    wakes: Mutex<u32>,
    sleepers: Condvar,
}

impl Rank {
    fn futex_wait(&self, ticket: u32) {
        let wakes = self.wakes.lock().unwrap();
        if self.bell.load(Relaxed) == ticket {
            drop(self.sleepers.wait(wakes));
        }
    }

    fn futex_wake(&self) {
        *self.wakes.lock().unwrap() += 1;
        self.sleepers.notify_all();
    }

    /// Waits until `has_work`, and returns how often it armed the bell.
    fn wait(&self, has_work: impl Fn() -> bool) -> u32 {
        for armings in 1.. {
            let ticket = word::arm(&self.bell);
            if has_work() {
                return armings;
            }
            self.futex_wait(ticket);
        }
        unreachable!()
    }
}

fn explore(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

#[test]
fn a_fenced_ring_is_never_missed_and_each_arming_costs_at_most_one_wake() {
    explore(|| {
        let rank = Arc::new(Rank::default());
        let senders = [1, 2].map(|bit| {
            let rank = rank.clone();
            thread::spawn(move || {
                rank.messages.fetch_or(bit, Release);
                word::ring_fenced(&rank.bell, || rank.futex_wake());
            })
        });
        let armings = rank.wait(|| rank.messages.load(Acquire) == 3);
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        assert!(*rank.wakes.lock().unwrap() <= armings);
    });
}

/// So a rank's threads wake each other: each looks at the engine, and changes it, under its lock.
#[test]
fn a_plain_ring_is_never_missed_if_the_change_is_under_a_lock() {
    explore(|| {
        let shared = Arc::new((Rank::default(), Mutex::new(false)));
        let theirs = shared.clone();
        let other = thread::spawn(move || {
            let (rank, is_done) = &*theirs;
            *is_done.lock().unwrap() = true;
            word::ring(&rank.bell, || rank.futex_wake());
        });
        let (rank, is_done) = &*shared;
        rank.wait(|| *is_done.lock().unwrap());
        other.join().unwrap();
    });
}
