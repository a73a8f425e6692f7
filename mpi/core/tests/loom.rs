//! The ring under loom, which tries the reorderings that an A15 makes and x86 hides.
//!
//! Its source is compiled here once more, over a `crate::sync` whose atomics are loom's. The
//! data that it protects is stood in for by loom's cells, which report any unordered access.

#![cfg(target_arch = "x86_64")]

extern crate alloc;

#[expect(unused, reason = "only the ring's fast path has any ordering to check")]
#[path = "../../btl/src/ring/mod.rs"]
mod ring;

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use k2mpi_btl::{MatchHeader, prefetch};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;
use ring::{Coherent, Consumer, Credit, Geometry, Producer};

/// Atomics with the layout of the real ones, each of which keeps its value in a twin of loom's.
mod sync {
    use std::cell::RefCell;
    use std::collections::HashMap;
    use std::rc::Rc;

    pub use loom::sync::atomic::{Ordering, fence};

    std::thread_local! {
        // Loom runs all its threads on one real thread.
        static TWINS: RefCell<HashMap<usize, Rc<loom::sync::atomic::AtomicU32>>> = RefCell::default();
    }

    /// Makes the twins of all atomics that may lie in `memory`, with the value 0.
    pub fn adopt<T>(memory: &T, step: usize) {
        let start = std::ptr::from_ref(memory).addr();
        let addresses = (start..start + size_of::<T>()).step_by(step);
        TWINS.set(addresses.map(|address| (address, Rc::default())).collect());
    }

    fn twin<T>(atomic: &T) -> Rc<loom::sync::atomic::AtomicU32> {
        TWINS.with_borrow(|twins| twins[&std::ptr::from_ref(atomic).addr()].clone())
    }

    #[repr(C)]
    pub struct AtomicU32(std::sync::atomic::AtomicU32);

    impl AtomicU32 {
        pub fn load(&self, order: Ordering) -> u32 {
            twin(self).load(order)
        }

        pub fn store(&self, value: u32, order: Ordering) {
            twin(self).store(value, order);
        }
    }
}

fn explore(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

#[test]
fn a_ring_orders_each_fragment_before_its_reading_and_that_before_its_reuse() {
    const GEOMETRY: Geometry = Geometry::new(4, 1024).unwrap();
    const MESSAGES: usize = 5;

    #[repr(align(64))]
    struct Image([u8; GEOMETRY.buffer_bytes() as usize]);

    explore(|| {
        let mut image = Box::new(Image([0; _]));
        sync::adopt(&*image, ring::LINE as usize);
        let start = NonNull::from(&mut image.0).cast();
        // SAFETY: the image is aligned and zero, and outlives both threads.
        let (mut producer, mut consumer) = unsafe {
            (Producer::<Coherent>::new(start, GEOMETRY), Consumer::<Coherent>::new(start, GEOMETRY))
        };
        let payloads = [(); 4].map(|()| UnsafeCell::new(usize::MAX));
        let shared = Arc::new((loom::sync::atomic::AtomicU32::new(0), payloads));
        let theirs = shared.clone();
        let sender = thread::spawn(move || {
            let (credit, payloads) = &*theirs;
            for count in 0..MESSAGES {
                while producer.reserve(16, || Credit::from_word(credit.load(Acquire))).is_none() {
                    thread::yield_now();
                }
                // SAFETY: loom checks that nothing else is using the cell.
                payloads[count % 4].with_mut(|payload| unsafe { *payload = count });
                // Both ways through the ring take turns.
                if count % 2 == 0 {
                    producer.publish();
                } else {
                    assert!(producer.push_inline(&[0; 16], &[]));
                }
            }
        });
        let (credit, payloads) = &*shared;
        for count in 0..MESSAGES {
            let due = loop {
                let arrived = match count % 3 {
                    0 => consumer.poll().unwrap().then(|| consumer.release()),
                    _ => consumer.take_inline(&[0; 16], &mut [], 0).map(|(_, due)| due),
                };
                match arrived {
                    Some(due) => break due,
                    None => thread::yield_now(),
                }
            };
            // SAFETY: as above.
            assert_eq!(payloads[count % 4].with(|payload| unsafe { *payload }), count);
            due.inspect(|it| credit.store(it.word(), Release));
        }
        sender.join().unwrap();
        assert_ne!(credit.load(Relaxed), 0);
    });
}
