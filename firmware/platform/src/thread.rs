//! `k2mpi-core`'s [`ProgressThread`] on bare metal: a second stack on the rank's own core.
//!
//! The timer's interrupt switches to the thread when its park or sleep ends, and the thread switches
//! back when it next parks or sleeps. Neither runs for longer than a [`SLICE`] while the other is
//! ready, so the program computes on however busy its peers keep the thread.
//!
//! To `k2mpi-core` this is a thread like Linux's, and the engine's lock keeps the two apart. The
//! heap masks interrupts, so there is no switch inside it. The thread never calls the program's code
//! or the C library.

use alloc::alloc::{Layout, alloc, handle_alloc_error};
use alloc::boxed::Box;
use core::arch::global_asm;
use core::cell::Cell;
use core::sync::atomic::{Ordering, compiler_fence};
use core::time::Duration;

use aarch32_cpu::register::Cpsr;
use critical_section::Mutex;
use k2mpi_boot::layout::BLOCK_BYTES;
use k2mpi_core::ProgressThread;

use crate::clock::{self, NEVER};
use crate::{mmu, program, soc};

const SLICE: Duration = Duration::from_millis(1);

/// A block that is not mapped, and above it the stack. Interrupt handlers run on it too.
const STACK: Layout = match Layout::from_size_align(2 * BLOCK_BYTES as usize, BLOCK_BYTES as usize)
{
    Ok(layout) => layout,
    Err(_) => panic!(),
};

/// Supervisor mode, with only FIQs masked.
const FIRST_CPSR: u32 = 0x53;

global_asm!(include_str!("thread.s"));

unsafe extern "C" {
    fn k2mpi_switch(stack: *mut usize);
}

/// What `k2mpi_switch` leaves on the stack that it switches from.
#[derive(Default)]
#[repr(C)]
struct Frame {
    d8_to_d15: [u64; 8],
    fpscr: u32,
    cpsr: u32,
    r4_to_r12: [u32; 9],
    lr: usize,
}

/// What the thread is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unstarted,
    Running,
    /// It has been switched from, and may hold a lock.
    Ready,
    Parked,
    /// In [`sleep`].
    Asleep,
    Ended,
}

struct State {
    stage: Cell<Stage>,
    /// The stack pointer of whichever is not running.
    other_stack: Cell<usize>,
    /// When the last switch was, in ticks.
    since: Cell<u64>,
    /// Whether the present or next park is to end.
    is_woken: Cell<bool>,
    wakeups: Cell<u32>,
    work: Cell<Option<Box<dyn FnOnce() + Send>>>,
}

static STATE: Mutex<State> = Mutex::new(State {
    stage: Cell::new(Stage::Unstarted),
    other_stack: Cell::new(0),
    since: Cell::new(0),
    is_woken: Cell::new(false),
    wakeups: Cell::new(0),
    work: Cell::new(None),
});

fn with<T>(work: impl FnOnce(&State) -> T) -> T {
    critical_section::with(|section| work(STATE.borrow(section)))
}

/// Like [`with`], for work that may switch. That would open the caller's critical section, if it had one.
fn with_switching<T>(work: impl FnOnce(&State) -> T) -> T {
    if Cpsr::read().i() {
        program::fail(1, "MPI was called from an interrupt handler, or with interrupts masked");
    }
    with(work)
}

impl State {
    /// Runs the other of the two. It is switched from again after `ticks`.
    fn switch(&self, stage: Stage, ticks: u64) {
        self.stage.set(stage);
        self.since.set(clock::ticks());
        clock::set_switch_alarm(self.since.get().saturating_add(ticks));
        // SAFETY: the thread has started, so the other stack has a frame on top. Neither side is in a
        // critical section but this one, in which `State` is only shared.
        soc::is_refused(|| unsafe { k2mpi_switch(self.other_stack.as_ptr()) });
    }

    /// Gives the other of the two a slice.
    fn take_turns(&self) {
        let stage = if self.stage.get() == Stage::Running { Stage::Ready } else { Stage::Running };
        self.switch(stage, clock::ticks_in(SLICE));
    }

    /// Stops the thread, which is the caller, for `limit`, and at least for as long as it has just run.
    fn suspend(&self, stage: Stage, limit: Option<Duration>) {
        let has_run = (clock::ticks() - self.since.get()).min(clock::ticks_in(SLICE));
        self.switch(stage, limit.map_or(NEVER, clock::ticks_in).max(has_run));
    }

    /// Has the thread run as soon as interrupts are unmasked, if it is at `stage`.
    fn resume_from(&self, stage: Stage) {
        if self.stage.get() == stage {
            clock::set_switch_alarm(0);
        }
    }
}

/// Handles the timer's interrupt.
pub fn switch_if_due() {
    if clock::is_switch_due() {
        with(State::take_turns);
    }
}

/// Lets the other of the two run, if it is ready: it may hold a lock that the caller needs.
pub fn yield_now() {
    with_switching(|state| {
        if matches!(state.stage.get(), Stage::Running | Stage::Ready) {
            state.take_turns();
        }
    });
}

/// A number that changes at each [`wake_sleepers`].
pub fn ticket() -> u32 {
    with(|state| state.wakeups.get())
}

/// Ends the [`sleep`] of the program and of the thread.
pub fn wake_sleepers() {
    with(|state| {
        state.wakeups.set(state.wakeups.get().wrapping_add(1));
        state.resume_from(Stage::Asleep);
    });
}

/// Sleeps for at most `limit`, and not at all if [`wake_sleepers`] has run since `ticket`.
pub fn sleep(ticket: u32, limit: Duration) {
    with_switching(|state| match state.stage.get() {
        _ if state.wakeups.get() != ticket => {}
        Stage::Running => state.suspend(Stage::Asleep, Some(limit)),
        Stage::Ready => state.take_turns(),
        _ => program::sleep(limit),
    });
}

extern "C" fn run() -> ! {
    with(|state| state.work.take()).expect("it is given before the thread starts")();
    loop {
        with(|state| state.suspend(Stage::Ended, None));
    }
}

/// Makes a stack from which a switch goes to [`run`], and returns its pointer.
fn new_stack() -> usize {
    let frame = Frame { cpsr: FIRST_CPSR, lr: (run as *const ()).addr(), ..Frame::default() };
    // SAFETY: the size is not 0, the frame lies in the upper block, and the memory is never freed.
    unsafe {
        let guard = alloc(STACK);
        if guard.is_null() {
            handle_alloc_error(STACK);
        }
        mmu::unmap(guard.addr() as u32);
        let top = guard.add(STACK.size()).cast::<Frame>().sub(1);
        top.write(frame);
        top.expose_provenance()
    }
}

pub struct Thread {
    pub delay: Duration,
}

// SAFETY: the stage allows one thread. It shares the program's core, so only the compiler can reorder.
unsafe impl ProgressThread for Thread {
    fn delay(&self) -> Duration {
        self.delay
    }

    fn wake(&self, run: &dyn Fn() -> Box<dyn FnOnce() + Send>) {
        with(|state| {
            if state.stage.get() == Stage::Unstarted {
                state.work.set(Some(run()));
                state.other_stack.set(new_stack());
                state.stage.set(Stage::Parked);
            } else {
                state.is_woken.set(true);
            }
            state.resume_from(Stage::Parked);
        });
    }

    fn park(&self, limit: Option<Duration>) {
        with(|state| {
            if !state.is_woken.get() {
                state.suspend(Stage::Parked, limit);
            }
            state.is_woken.set(false);
        });
    }

    fn fence_program(&self) {
        compiler_fence(Ordering::SeqCst);
    }

    fn join(&self) {
        with_switching(|state| {
            while !matches!(state.stage.get(), Stage::Unstarted | Stage::Ended) {
                state.is_woken.set(true);
                state.take_turns();
            }
        });
    }
}
