//! A memory fence in every thread of the process, at the cost of only the calling thread. The PML's
//! biased lock uses it, so that the program's thread needs no fence of its own.

use std::sync::atomic::{Ordering, fence};

use nix::libc;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, SysconfVar, sysconf};

// From linux/membarrier.h.
const PRIVATE_EXPEDITED: libc::c_int = 1 << 3;
const REGISTER_PRIVATE_EXPEDITED: libc::c_int = 1 << 4;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// A process-wide fence: `membarrier`, or on a kernel without it, a context switch on every core.
#[derive(Clone, Copy, Debug)]
pub struct ProcessFence {
    /// Linux has had the private expedited `membarrier` since 4.14. TI's kernels for the K2H are
    /// older.
    has_membarrier: bool,
}

impl ProcessFence {
    /// Registers the process. That is quick while it has one thread, and otherwise takes
    /// milliseconds.
    pub fn register() -> Self {
        Self { has_membarrier: membarrier(REGISTER_PRIVATE_EXPEDITED) }
    }

    /// Returns once every other thread has been through a full fence, or has not been running.
    pub fn run(self) {
        fence(Ordering::SeqCst);
        if !(self.has_membarrier && membarrier(PRIVATE_EXPEDITED)) {
            visit_every_core();
        }
        fence(Ordering::SeqCst);
    }
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Migrates to each core in turn. That switches out the thread running there, which is a fence.
fn visit_every_core() {
    let home = sched_getaffinity(THIS_THREAD);
    let cores = sysconf(SysconfVar::_NPROCESSORS_CONF).ok().flatten();
    for core in 0..cores.map_or(CpuSet::count(), |cores| cores as usize) {
        let mut only = CpuSet::new();
        // A core that is refused is off line or outside the cpuset, and so runs none of our threads.
        let _ = only.set(core).and_then(|()| sched_setaffinity(THIS_THREAD, &only));
    }
    let _ = home.and_then(|home| sched_setaffinity(THIS_THREAD, &home));
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};
    use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};
    use std::thread;

    use super::*;

    /// A counter alone in its cache line.
    #[derive(Default)]
    #[repr(align(128))]
    struct Line(AtomicU64);

    /// Each thread stores and then loads. With a fence in both, one of them sees the other's store.
    fn store_buffering(process_fence: ProcessFence) {
        let [light, heavy, missed] = <[Line; 3]>::default().map(Box::new);
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                for round in (1..).take_while(|_| !is_over.load(Relaxed)) {
                    light.0.store(round, Relaxed);
                    compiler_fence(SeqCst);
                    if heavy.0.load(Relaxed) == 0 {
                        missed.0.store(round, Relaxed);
                    }
                }
            });
            let is_ordered = (0..200).all(|_| {
                heavy.0.store(1, Relaxed);
                process_fence.run();
                let seen = light.0.load(Relaxed);
                let is_ordered = (0..1000).all(|_| missed.0.load(Relaxed) <= seen);
                heavy.0.store(0, SeqCst);
                (0..1000).for_each(|_| std::hint::spin_loop());
                is_ordered
            });
            is_over.store(true, Relaxed);
            assert!(is_ordered, "each thread missed the other's store");
        });
    }

    #[test]
    fn either_way_orders_a_thread_that_has_no_fence_and_leaves_the_binding() {
        let home = sched_getaffinity(THIS_THREAD).unwrap();
        store_buffering(ProcessFence::register());
        store_buffering(ProcessFence { has_membarrier: false });
        assert_eq!(sched_getaffinity(THIS_THREAD).unwrap(), home);
    }
}
