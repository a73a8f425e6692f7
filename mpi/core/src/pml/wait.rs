//! Blocking: a wait makes progress until its condition holds, and [idles](crate::idle) in between.

use core::time::Duration;

use super::progress::Demand;
use super::{Engine, Mpi, RequestId};
use crate::idle::{Idle, LONGEST_SLEEP};
use crate::pending::HAS_HANG_REPORT;
use crate::{Completion, Result};

impl Mpi {
    /// Makes progress once, as `MPI_Test` does. A program may call this in a loop, so an idle rank
    /// that shares its core yields.
    pub fn poll(self) -> Result<()> {
        self.poll_and_report().map(drop)
    }

    /// As [`Mpi::poll`], and says whether there was anything to do.
    pub fn poll_and_report(self) -> Result<bool> {
        let has_progressed = self.progress()?;
        if !has_progressed {
            self.report_pending(true);
            if self.should_yield() {
                self.runtime().yield_now();
            }
        }
        Ok(has_progressed)
    }

    /// Makes progress until `ready` returns a value. `ready` runs with no lock held. Another thread
    /// that makes it true must call [`Mpi::wake`].
    #[inline]
    pub fn wait_until<T>(self, ready: impl FnMut() -> Option<T>) -> Result<T> {
        self.wait_checking_every(LONGEST_SLEEP, ready)
    }

    /// Like [`Mpi::wait_until`], for a condition that needs the engine.
    #[inline]
    pub fn wait_on_engine<T>(self, mut ready: impl FnMut(&mut Engine) -> Option<T>) -> Result<T> {
        self.wait_until(|| {
            let engine = &mut self.engine();
            ready(engine).inspect(|_| self.publish_demand(engine))
        })
    }

    /// Wakes the threads that sleep in a wait, so that they test their conditions again.
    #[inline]
    pub fn wake(self) {
        if self.is_threaded() {
            self.runtime().wake();
        }
    }

    pub(crate) fn wait_for(self, id: RequestId) -> Completion {
        self.wait_on_engine(|engine| engine.take(id)).unwrap_or_else(Completion::from)
    }

    /// The wait loop. A short `longest_sleep` is for a condition whose change wakes nobody.
    #[inline]
    pub(crate) fn wait_checking_every<T>(
        self,
        longest_sleep: Duration,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let (mut idle, mut has_slept) = (Idle::default(), false);
        loop {
            if let Some(value) = ready() {
                if has_slept {
                    self.publish_full_demand(&self.engine());
                }
                return Ok(value);
            }
            if self.progress()? {
                idle = Idle::default();
            } else {
                if idle.is_time_for_checks() {
                    self.report_pending(false);
                }
                has_slept |= self.pause(&mut idle, longest_sleep);
            }
        }
    }

    /// Says whether it slept.
    fn pause(self, idle: &mut Idle, longest_sleep: Duration) -> bool {
        idle.pause(self.runtime(), self.should_yield(), &self.0.yield_backoff, || {
            let mut engine = self.engine();
            // A waiting rank makes its own progress, so the progress thread can sleep.
            self.0.async_progress.lower_demand(Demand::None);
            Some(engine.sleep_limit().map_or(longest_sleep, |it| it.min(longest_sleep)))
        })
    }

    fn report_pending(self, is_polling: bool) {
        if HAS_HANG_REPORT {
            self.runtime().report_pending(is_polling, &|| self.pending());
        }
    }

    /// Makes progress once, without yielding, and says whether there was anything to do.
    pub fn progress(self) -> Result<bool> {
        let mut engine = self.engine();
        let mut progress = engine.progress();
        if engine.is_loss_timeout_over() {
            progress = progress.map(|busy| busy | engine.expire_wildcards(&self.contexts()));
        }
        self.0.async_progress.note_poll();
        if !matches!(progress, Ok(false)) {
            self.publish_demand(&engine);
            drop(engine);
            self.wake();
        }
        progress
    }
}
