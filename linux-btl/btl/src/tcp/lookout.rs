//! How sockets join a rank's one wait.
//!
//! A rank sleeps on a futex, which cannot wait for a socket too. So before it sleeps, or when its
//! sockets have long been quiet, it posts the lookout: the porter then watches them, and rings the
//! doorbell at the first event. Meanwhile a poll costs the rank no system call.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::Doorbell;

const SOCKETS: u64 = 0;
const NUDGE: u64 = 1;

pub struct Lookout {
    /// The rank's connections.
    pub sockets: Epoll,
    /// What the porter watches: `nudge`, and while the lookout is posted `sockets`.
    outer: Epoll,
    nudge: EventFd,
    is_posted: AtomicBool,
    doorbell: Doorbell,
}

impl Lookout {
    pub fn new(doorbell: Doorbell) -> io::Result<Self> {
        let sockets = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let outer = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let nudge = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        outer.add(&sockets.0, EpollEvent::new(EpollFlags::EPOLLONESHOT, SOCKETS))?;
        outer.add(&nudge, EpollEvent::new(EpollFlags::EPOLLIN, NUDGE))?;
        Ok(Self { sockets, outer, nudge, is_posted: AtomicBool::new(false), doorbell })
    }

    /// Whether the porter is watching, and has seen nothing.
    #[inline]
    pub fn is_posted(&self) -> bool {
        self.is_posted.load(Ordering::SeqCst)
    }

    /// Has the porter ring at the next event, or at once if one is waiting.
    pub fn post(&self) -> io::Result<()> {
        if !self.is_posted.swap(true, Ordering::SeqCst) {
            let once = EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT;
            self.outer.modify(&self.sockets.0, &mut EpollEvent::new(once, SOCKETS))?;
        }
        Ok(())
    }

    /// Makes the porter look at its errands.
    pub fn wake_porter(&self) {
        let _ = self.nudge.write(1);
    }

    pub fn wake_rank(&self) {
        self.doorbell.ring_fenced();
    }

    /// The porter's part, whenever it wakes.
    pub fn attend(&self) {
        let mut events = [EpollEvent::empty(); 2];
        let count = self.outer.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for event in &events[..count] {
            if event.data() == NUDGE {
                let _ = self.nudge.read();
            } else {
                self.is_posted.store(false, Ordering::SeqCst);
                self.wake_rank();
            }
        }
    }
}

/// Readable when [`Lookout::attend`] has work.
impl AsFd for Lookout {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.outer.0.as_fd()
    }
}
