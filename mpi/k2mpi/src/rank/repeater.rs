//! A thread that does the same thing now and then.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use k2mpi_linux::spawn_deaf;

/// Dropping it ends the thread, and waits for that.
pub struct Repeater(Option<(Sender<()>, JoinHandle<()>)>);

impl Repeater {
    pub fn start(
        name: &str,
        pause: Duration,
        mut work: Box<dyn FnMut() + Send>,
    ) -> io::Result<Self> {
        let (lifeline, end) = mpsc::channel();
        let thread = spawn_deaf(name, move || {
            while end.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                work();
            }
        })?;
        Ok(Self(Some((lifeline, thread))))
    }
}

impl Drop for Repeater {
    fn drop(&mut self) {
        if let Some((lifeline, thread)) = self.0.take() {
            drop(lifeline);
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}
