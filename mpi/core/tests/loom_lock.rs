//! The lock's own code under loom, which tries the reorderings that an A15 makes and x86 hides.
//!
//! The value that it protects is a cell of loom's, which reports any unordered access.

#![cfg(target_arch = "x86_64")]

#[path = "../src/lock.rs"]
mod lock;

use lock::Lock;
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

mod sync {
    pub use loom::hint::spin_loop;
    pub use loom::sync::atomic::Ordering;

    pub struct AtomicU32(loom::sync::atomic::AtomicU32);

    impl AtomicU32 {
        pub fn new(value: u32) -> Self {
            Self(value.into())
        }

        /// Loom loses the order of a thread's own stores if they race with an exchange.
        pub fn store(&self, value: u32, order: Ordering) {
            self.0.swap(value, order);
        }
    }

    impl std::ops::Deref for AtomicU32 {
        type Target = loom::sync::atomic::AtomicU32;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }

    /// The two halves of an asymmetric fence order what a pair of full fences would.
    pub fn light_fence() {
        loom::sync::atomic::fence(Ordering::SeqCst);
    }
}

/// All that the lock needs of a runtime.
pub trait Runtime: Sync {
    /// Lets another thread run.
    fn yield_now(&self) {
        thread::yield_now();
    }
}

impl Runtime for () {}

type Counter = UnsafeCell<u32>;

fn add(counter: &mut Counter) -> u32 {
    // SAFETY: loom checks that nothing else is using the cell.
    counter.with_mut(|count| unsafe {
        *count += 1;
        *count
    })
}

fn explore(scheduler: Option<&'static dyn Runtime>, model: fn(Arc<Lock<Counter>>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    // SAFETY: without a scheduler, each model's second thread only borrows.
    builder.check(move || model(Arc::new(unsafe { Lock::new(Counter::new(0), scheduler) })));
}

#[test]
fn a_shared_lock_orders_its_holders() {
    explore(Some(&()), |lock| {
        let theirs = lock.clone();
        let other = thread::spawn(move || add(&mut theirs.lock()));
        let mine = add(&mut lock.lock());
        assert_eq!(mine + other.join().unwrap(), 1 + 2);
    });
}

#[test]
fn a_borrower_and_the_program_exclude_each_other_on_every_path() {
    for scheduler in [None, Some(&() as &dyn Runtime)] {
        explore(scheduler, |lock| {
            let theirs = lock.clone();
            let borrower = thread::spawn(move || {
                // SAFETY: this is the one borrower, and the fence is a full one.
                let first = unsafe { theirs.borrow(sync::light_fence, add) };
                let second = first.and_then(|_| theirs.borrow_again(add));
                // SAFETY: as above.
                unsafe { theirs.give_back(sync::light_fence) };
                first.iter().chain(&second).count()
            });
            let fast = lock.if_biased(|counter| Some(add(counter))).iter().count();
            add(&mut lock.lock());
            let borrowed = borrower.join().unwrap();
            assert_eq!(add(&mut lock.lock()) as usize, fast + borrowed + 2);
        });
    }
}
