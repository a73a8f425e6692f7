//! The core's [`ProgressThread`] on Linux.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use k2mpi_core::ProgressThread;
use k2mpi_linux::{ProcessFence, spawn_masked};

use crate::site::Warn;

pub struct Thread {
    delay: Duration,
    fence: ProcessFence,
    warn: Warn,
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
    pub fn new(delay: Duration, warn: Warn) -> Self {
        Self {
            delay,
            fence: ProcessFence::new(),
            warn,
            state: Mutex::default(),
            woken: Condvar::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

// SAFETY: `has_started` allows one thread, and the fence is the kernel's.
unsafe impl ProgressThread for Thread {
    fn delay(&self) -> Duration {
        self.delay
    }

    fn wake(&self, run: &dyn Fn() -> Box<dyn FnOnce() + Send>) {
        let mut state = self.state();
        if std::mem::replace(&mut state.has_started, true) {
            state.is_woken = true;
            drop(state);
            return self.woken.notify_one();
        }
        match spawn_masked("k2mpi-progress", run()) {
            Ok(handle) => state.handle = Some(handle),
            Err(cause) => (self.warn)(&format!(
                "messages move only inside MPI calls, for want of a progress thread: {cause}"
            )),
        }
    }

    fn park(&self, limit: Option<Duration>) {
        let limit = limit.unwrap_or(Duration::MAX);
        let waited = self.woken.wait_timeout_while(self.state(), limit, |state| !state.is_woken);
        waited.unwrap_or_else(PoisonError::into_inner).0.is_woken = false;
    }

    fn fence_program(&self) {
        self.fence.run();
    }

    fn join(&self) {
        let mut state = self.state();
        (state.has_started, state.is_woken) = (true, true);
        let handle = state.handle.take();
        drop(state);
        self.woken.notify_one();
        // A panic there has been reported already.
        let _ = handle.map(JoinHandle::join);
    }
}
