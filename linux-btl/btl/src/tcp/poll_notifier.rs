//! The bridge from epoll to the rank's doorbell.
//!
//! A rank sleeps on a futex, which cannot wait for a socket too. So before it sleeps, or when its
//! sockets have long been idle, it arms the notifier. The connection manager's thread then watches
//! the sockets, and rings the doorbell at the first event. Meanwhile the rank polls with no system
//! call.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::Doorbell;

const SOCKETS: u64 = 0;
const WAKEUP: u64 = 1;

pub struct PollNotifier {
    /// The rank's connections.
    pub sockets: Epoll,
    /// What the manager watches: `wakeup`, and while the notifier is armed, `sockets`.
    pub outer: Epoll,
    wakeup: EventFd,
    is_armed: AtomicBool,
    doorbell: Doorbell,
}

impl PollNotifier {
    pub fn new(doorbell: Doorbell) -> io::Result<Self> {
        let sockets = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let outer = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let wakeup = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        outer.add(&sockets.0, EpollEvent::new(EpollFlags::EPOLLONESHOT, SOCKETS))?;
        outer.add(&wakeup, EpollEvent::new(EpollFlags::EPOLLIN, WAKEUP))?;
        Ok(Self { sockets, outer, wakeup, is_armed: AtomicBool::new(false), doorbell })
    }

    /// Whether the manager is watching the sockets, and has seen no event.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.is_armed.load(Ordering::SeqCst)
    }

    /// Has the manager ring the doorbell at the next event, or now if one is pending.
    pub fn arm(&self) -> io::Result<()> {
        if !self.is_armed.swap(true, Ordering::SeqCst) {
            let once = EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT;
            self.outer.modify(&self.sockets.0, &mut EpollEvent::new(once, SOCKETS))?;
        }
        Ok(())
    }

    /// Makes the manager check its queue of requests.
    pub fn wake_manager(&self) {
        let _ = self.wakeup.write(1);
    }

    pub fn wake_rank(&self) {
        self.doorbell.ring_fenced();
    }

    /// Called by the manager whenever it wakes.
    pub fn dispatch(&self) {
        let mut events = [EpollEvent::empty(); 2];
        let count = self.outer.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for event in &events[..count] {
            if event.data() == WAKEUP {
                let _ = self.wakeup.read();
            } else {
                self.is_armed.store(false, Ordering::SeqCst);
                self.wake_rank();
            }
        }
    }
}
