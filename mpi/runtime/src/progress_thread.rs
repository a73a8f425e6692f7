//! The core's [`ProgressThread`] on Linux. The thread is started when it is first needed.

use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use k2mpi_core::ProgressThread;
use k2mpi_linux::{ProcessFence, spawn_masked};

use crate::lock;
use crate::process::Process;

pub struct Thread {
    delay: Duration,
    fence: ProcessFence,
    process: &'static Process,
    state: Mutex<State>,
    woken: Condvar,
}

#[derive(Default)]
struct State {
    has_started: bool,
    is_woken: bool,
    handle: Option<JoinHandle<()>>,
}

impl Thread {
    pub fn new(delay: Duration, process: &'static Process) -> Self {
        let (state, woken) = Default::default();
        Self { delay, fence: ProcessFence::register(), process, state, woken }
    }
}

// SAFETY: `has_started` allows one thread, and the fence is the kernel's.
unsafe impl ProgressThread for Thread {
    fn delay(&self) -> Duration {
        self.delay
    }

    fn wake(&self, run: &dyn Fn() -> Box<dyn FnOnce() + Send>) {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.has_started, true) {
            state.is_woken = true;
            drop(state);
            return self.woken.notify_one();
        }
        match spawn_masked("k2mpi-progress", run()) {
            Ok(handle) => state.handle = Some(handle),
            Err(cause) => self.process.warn(&format!(
                "messages move only inside MPI calls, for want of a progress thread: {cause}"
            )),
        }
    }

    fn park(&self, limit: Option<Duration>) {
        let limit = limit.unwrap_or(Duration::MAX);
        let waited =
            self.woken.wait_timeout_while(lock(&self.state), limit, |state| !state.is_woken);
        waited.unwrap_or_else(PoisonError::into_inner).0.is_woken = false;
    }

    fn fence_program(&self) {
        self.fence.run();
    }

    fn join(&self) {
        let mut state = lock(&self.state);
        (state.has_started, state.is_woken) = (true, true);
        let handle = state.handle.take();
        drop(state);
        self.woken.notify_one();
        // If the thread panicked, that has been reported already.
        let _ = handle.map(JoinHandle::join);
    }
}
