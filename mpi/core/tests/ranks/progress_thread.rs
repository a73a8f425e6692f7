//! The progress thread: a platform's side of it for the tests, and what it does.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicUsize, fence};
use std::sync::{Barrier, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use k2mpi_core::Mode::{Standard, Synchronous};
use k2mpi_core::{Buffer, ProgressThread, SendPool, ThreadLevel};

use crate::job::{Job, into, out, pattern};

pub struct Progress {
    delay: Duration,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Progress {
    pub fn new(delay: Duration) -> Self {
        Self { delay, thread: Mutex::default() }
    }
}

// SAFETY: there is one thread. The fence is weaker than asked, but a sleep drains any real core.
unsafe impl ProgressThread for Progress {
    fn delay(&self) -> Duration {
        self.delay
    }

    fn wake(&self, run: &dyn Fn() -> Box<dyn FnOnce() + Send>) {
        self.thread.lock().unwrap().get_or_insert_with(|| thread::spawn(run())).thread().unpark();
    }

    fn park(&self, limit: Option<Duration>) {
        limit.map_or_else(thread::park, thread::park_timeout);
    }

    fn fence_program(&self) {
        fence(SeqCst);
        thread::sleep(Duration::from_micros(50));
    }

    fn join(&self) {
        let thread = self.thread.lock().unwrap().take();
        thread.inspect(|it| it.thread().unpark()).into_iter().for_each(|it| it.join().unwrap());
    }
}

/// Each thread level with each delay that it can have.
fn jobs() -> [Job; 3] {
    use ThreadLevel::{Multiple, Single};
    [(Single, 200), (Multiple, 200), (Multiple, 0)].map(|(threads, micros)| Job {
        threads,
        progress_delay: Some(Duration::from_micros(micros)),
        ..Job::of(2)
    })
}

#[test]
fn sends_that_have_returned_arrive_while_their_rank_makes_no_call() {
    for job in jobs() {
        let arrived = Barrier::new(2);
        job.run(|world| {
            let pool = SendPool::new(world.mpi(), None);
            // The thread has to start, and later to wake.
            for round in 0..3 {
                let mut bytes = pattern(50_000, round + world.rank() as usize);
                if world.rank() == 0 {
                    world.send_buffered(&pool, &out(&bytes[..]), 1, 0).unwrap();
                    drop(world.start_send(&out(&bytes[..]), 1, 0, Standard).unwrap());
                } else {
                    for _ in 0..2 {
                        world.receive(&into(&mut bytes[..]), 0, 0).into_result().unwrap();
                        assert_eq!(bytes, pattern(50_000, round));
                    }
                }
                arrived.wait();
                thread::sleep(Duration::from_millis(5));
            }
        });
    }
}

#[test]
fn a_cts_that_found_the_link_full_leaves_while_its_rank_makes_no_call() {
    for job in jobs() {
        let step = Barrier::new(2);
        job.run(|world| {
            if world.rank() == 0 {
                let send = world.start_send(&Buffer::EMPTY, 1, 0, Synchronous).unwrap();
                step.wait();
                step.wait();
                send.wait().into_result().unwrap();
                (0..4).for_each(|_| assert!(world.receive(&Buffer::EMPTY, 1, 0).error.is_none()));
            } else {
                step.wait();
                (0..4).for_each(|_| world.send(&Buffer::EMPTY, 0, 0, Standard).unwrap());
                world.receive(&Buffer::EMPTY, 0, 0).into_result().unwrap();
                step.wait();
            }
            step.wait();
        });
    }
}

#[test]
fn only_a_thread_with_no_delay_advances_the_programs_own_tasks() {
    for job in jobs() {
        let (arrived, is_concurrent) =
            (Barrier::new(2), job.progress_delay == Some(Duration::ZERO));
        job.run(|world| {
            let bytes = &mut pattern(50_000, 0)[..];
            if world.rank() == 1 {
                world.receive(&into(bytes), 0, 0).into_result().unwrap();
                arrived.wait();
                return;
            }
            static OFF_THREAD: AtomicUsize = AtomicUsize::new(0);
            let (program, mut is_first) = (thread::current().id(), true);
            let task = world.mpi().spawn(move |_: &mut k2mpi_core::pml::Engine| {
                OFF_THREAD.fetch_add(usize::from(thread::current().id() != program), SeqCst);
                (!std::mem::take(&mut is_first)).then(Default::default)
            });
            world.mpi().with_engine(|engine| engine.wake_all_tasks());
            let send = world.start_send(&out(bytes), 1, 0, Standard).unwrap();
            arrived.wait();
            assert_eq!(OFF_THREAD.swap(0, SeqCst), usize::from(is_concurrent));
            assert!(task.wait().error.is_none() && send.wait().error.is_none());
        });
    }
}
