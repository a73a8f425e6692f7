//! When the engine advances a task, and when it leaves it alone.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use k2mpi_core::Mode::Standard;
use k2mpi_core::pml::Engine;
use k2mpi_core::{Buffer, Comm, Completion, Request, SendPool};

use crate::job::{into, out, run};

/// A task that receives an empty message with `tag`, and counts the times that it is advanced.
fn receiver(world: &Comm, tag: i32, advances: &Arc<AtomicUsize>) -> Request {
    let (comm, advances, mut receive) = (world.clone(), advances.clone(), None);
    world.mpi().spawn(move |engine: &mut Engine| {
        advances.fetch_add(1, Relaxed);
        let start = || comm.receive_with(engine, &Buffer::EMPTY, (0, tag)).unwrap().unwrap();
        let id = *receive.get_or_insert_with(start);
        engine.take(id)
    })
}

#[test]
fn a_task_is_advanced_only_for_its_own_requests() {
    run(1, |world| {
        let advances = Arc::default();
        let tasks: Vec<_> = (0..100).map(|tag| receiver(&world, tag, &advances)).collect();
        for (tag, task) in (0..).zip(tasks) {
            world.send(&Buffer::EMPTY, 0, tag, Standard).unwrap();
            assert_eq!(task.wait().status.tag, tag);
        }
        assert_eq!(advances.load(Relaxed), 2 * 100);
    });
}

#[test]
fn every_task_that_awaits_one_request_is_advanced() {
    run(1, |world| {
        let mpi = world.mpi();
        let work = mpi.with_engine(Engine::begin_work);
        let shared = Arc::new(mpi.new_lock(Some(work)));
        let tasks = [(); 3].map(|()| {
            let shared = shared.clone();
            mpi.spawn(move |it: &mut Engine| {
                it.has_ended(&mut shared.lock()).then(Completion::default)
            })
        });
        mpi.with_engine(|engine| engine.end_work(work, Completion::default()));
        mpi.poll().unwrap();
        assert!(tasks.into_iter().all(|mut task| task.completion().is_some()));
    });
}

#[test]
fn a_wake_up_advances_the_task_that_it_names() {
    run(1, |world| {
        let (mpi, counts) = (world.mpi(), [(); 2].map(|()| Arc::<AtomicUsize>::default()));
        let tasks = counts.each_ref().map(|advances| receiver(&world, 0, advances));
        let advances = || {
            mpi.poll().unwrap();
            counts.each_ref().map(|count| count.load(Relaxed))
        };
        tasks[1].wake_task();
        tasks[1].wake_task();
        assert_eq!(advances(), [1, 2]);
        mpi.with_engine(Engine::wake_all_tasks);
        assert_eq!(advances(), [2, 3]);
    });
}

#[test]
fn a_flush_waits_for_the_buffered_sends_before_it_and_no_others() {
    run(1, |world| {
        let (pool, long) = (SendPool::new(world.mpi(), None), vec![0u8; 1 << 20]);
        let mut flushes = [0, 1, 2].map(|tag| {
            world.send_buffered(&pool, &out(&long[..]), 0, tag).unwrap();
            pool.flush()
        });
        let mut after_receiving = |tag| {
            world.receive(&into(&mut long.clone()[..]), 0, tag).into_result().unwrap();
            world.mpi().poll().unwrap();
            flushes.each_mut().map(|flush| flush.completion().is_some())
        };
        assert_eq!(after_receiving(1), [false; 3]);
        assert_eq!(after_receiving(0), [true, true, false]);
        assert_eq!(after_receiving(2), [true; 3]);
    });
}
