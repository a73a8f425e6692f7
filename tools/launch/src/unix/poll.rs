//! `poll(2)`, with a tag for each descriptor.

use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// The descriptors of one wait. An event loop builds a new set for each turn, and each descriptor's
/// tag tells the loop which handler to call.
pub struct PollSet<'a, T>(Vec<(PollFd<'a>, T)>);

impl<T> Default for PollSet<'_, T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'a, T> PollSet<'a, T> {
    /// Adds a descriptor to read from.
    pub fn readable(&mut self, descriptor: &'a impl AsFd, tag: T) {
        self.0.push((PollFd::new(descriptor.as_fd(), PollFlags::POLLIN), tag));
    }

    /// Adds a descriptor to write to.
    pub fn writable(&mut self, descriptor: &'a impl AsFd, tag: T) {
        self.0.push((PollFd::new(descriptor.as_fd(), PollFlags::POLLOUT), tag));
    }

    /// Waits until `deadline`. Returns the tags of the descriptors that are ready, closed or broken,
    /// in the order in which they were added.
    pub fn wait(self, deadline: Instant) -> io::Result<Vec<T>> {
        let (mut descriptors, tags): (Vec<_>, Vec<_>) = self.0.into_iter().unzip();
        // Rounded up, so that the caller does not spin through the last millisecond.
        let millis = deadline.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000);
        match poll(&mut descriptors, PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let ready = descriptors.iter().zip(tags).filter(|(it, _)| it.any() != Some(false));
        Ok(ready.map(|(_, tag)| tag).collect())
    }
}
