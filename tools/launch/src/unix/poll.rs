//! One wait for many descriptors.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Instant;

use nix::libc;

/// Descriptors to wait for, each with a tag that says what to do about it.
pub struct PollSet<T> {
    entries: Vec<libc::pollfd>,
    tags: Vec<T>,
}

impl<T> Default for PollSet<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), tags: Vec::new() }
    }
}

impl<T> PollSet<T> {
    pub fn readable(&mut self, descriptor: impl AsFd, tag: T) {
        self.add(descriptor, libc::POLLIN, tag);
    }

    pub fn writable(&mut self, descriptor: impl AsFd, tag: T) {
        self.add(descriptor, libc::POLLOUT, tag);
    }

    /// The tags of those that are ready, closed or broken, in order; none if `deadline` comes first.
    pub fn wait(mut self, deadline: Instant) -> io::Result<Vec<T>> {
        let left = deadline.saturating_duration_since(Instant::now());
        let millis = left.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX);
        // SAFETY: the pointer and the length are one vector's.
        if unsafe { libc::poll(self.entries.as_mut_ptr(), self.entries.len() as _, millis) } < 0 {
            let error = io::Error::last_os_error();
            return if error.kind() == io::ErrorKind::Interrupted {
                Ok(vec![])
            } else {
                Err(error)
            };
        }
        let ready = self.entries.iter().zip(self.tags).filter(|(entry, _)| entry.revents != 0);
        Ok(ready.map(|(_, tag)| tag).collect())
    }

    fn add(&mut self, descriptor: impl AsFd, events: i16, tag: T) {
        self.entries.push(libc::pollfd { fd: descriptor.as_fd().as_raw_fd(), events, revents: 0 });
        self.tags.push(tag);
    }
}
