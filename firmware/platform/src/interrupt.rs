//! The program's own interrupts, by their numbers at the GIC: an SPI's is 32 more than in a device tree.
//!
//! A handler runs on the core of the rank that claimed it, with interrupts masked. It may use floating
//! point, the heap and the console. It must not call MPI.
//!
//! ```no_run
//! use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
//! use k2mpi_firmware::interrupt::{self, Trigger};
//!
//! static HAS_FIRED: AtomicBool = AtomicBool::new(false);
//!
//! interrupt::claim(142, Trigger::Edge, || HAS_FIRED.store(true, Relaxed))?;
//! interrupt::wait_until(|| HAS_FIRED.load(Relaxed));
//! # Ok::<(), interrupt::Error>(())
//! ```

use alloc::boxed::Box;
use core::cell::RefCell;
use core::{fmt, mem};

use aarch32_cpu::asm::wfi;
use critical_section::Mutex;

use crate::gic::{self, FIRST_SHARED, MAX_INTERRUPTS, VIRTUAL_TIMER};
use crate::{clock, hardware, program, shared, thread};

/// What makes a shared interrupt fire. For those below 32 the hardware decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// A rising edge, as from the K2H's own peripherals.
    Edge,
    /// A high level. The handler must lower it, or it is called again.
    Level,
}

/// Why an interrupt cannot be used. Each has the interrupt's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The GIC has no such interrupt.
    Unknown(u32),
    /// k2mpi uses it.
    Reserved(u32),
    /// This rank has claimed it already, or another on the node has.
    Claimed(u32),
    /// This rank has not claimed it.
    Unclaimed(u32),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unknown(number) => {
                write!(f, "there is no interrupt {number}; the last is {}", gic::count() - 1)
            }
            Self::Reserved(number) => write!(f, "interrupt {number} is k2mpi's own"),
            Self::Claimed(number) => write!(f, "interrupt {number} has a handler already"),
            Self::Unclaimed(number) => write!(f, "this rank has not claimed interrupt {number}"),
        }
    }
}

impl core::error::Error for Error {}

impl From<Error> for crate::Error {
    fn from(cause: Error) -> Self {
        k2mpi_core::error!(Arg, "{cause}")
    }
}

enum Slot {
    Free,
    /// Free, and the console has said that it fired.
    Reported,
    /// The handler is taken out while it runs.
    Claimed(Option<Box<dyn FnMut() + Send>>),
}

static SLOTS: Mutex<RefCell<[Slot; MAX_INTERRUPTS as usize]>> =
    Mutex::new(RefCell::new([const { Slot::Free }; _]));

fn with_slot<T>(number: u32, work: impl FnOnce(&mut Slot) -> T) -> T {
    critical_section::with(|section| work(&mut SLOTS.borrow_ref_mut(section)[number as usize]))
}

fn check(number: u32) -> Result<(), Error> {
    match number {
        VIRTUAL_TIMER => Err(Error::Reserved(number)),
        _ if number >= gic::count() => Err(Error::Unknown(number)),
        _ => Ok(()),
    }
}

/// Enables an interrupt, and has it call `handler` on this rank's core.
pub fn claim(
    number: u32,
    trigger: Trigger,
    handler: impl FnMut() + Send + 'static,
) -> Result<(), Error> {
    check(number)?;
    let mut handler = Some(Box::new(handler) as Box<dyn FnMut() + Send>);
    let mut install = |slot: &mut Slot| {
        let is_shared = number >= FIRST_SHARED;
        if matches!(slot, Slot::Claimed(_)) || is_shared && gic::is_taken(number) {
            return Err(Error::Claimed(number));
        }
        *slot = Slot::Claimed(handler.take());
        if is_shared {
            gic::disable(number);
            gic::route_here(number, trigger == Trigger::Edge);
        }
        gic::enable(number);
        Ok(())
    };
    with_slot(number, |slot| shared::node().interrupts.hold(|| install(slot)))
}

/// Disables an interrupt that this rank has claimed, and drops its handler. The handler may do so.
pub fn release(number: u32) -> Result<(), Error> {
    check(number)?;
    let released = with_slot(number, |slot| {
        matches!(slot, Slot::Claimed(_)).then(|| {
            gic::disable(number);
            mem::replace(slot, Slot::Free)
        })
    });
    released.map(drop).ok_or(Error::Unclaimed(number))
}

/// Fires an interrupt by software: a shared one at the rank that has claimed it, and any other here.
pub fn raise(number: u32) -> Result<(), Error> {
    check(number).map(|()| gic::raise(number))
}

/// Runs `work` while no handler can. It must not call MPI, and must be short: the node's heartbeats
/// wait too.
pub fn masked<T>(work: impl FnOnce() -> T) -> T {
    critical_section::with(|_| work())
}

/// Sleeps until `is_done`, which is asked after each interrupt, with interrupts [masked].
pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    // A masked interrupt still wakes the core, so none is missed between the test and the sleep.
    while masked(|| (!is_done()).then(wfi)).is_some() {}
}

/// Handles one interrupt.
pub(crate) fn dispatch() {
    match gic::acknowledge() {
        Some(VIRTUAL_TIMER) => {
            program::tick();
            hardware::report_bus_error();
            thread::switch_if_due();
        }
        Some(number) => call_handler(number),
        None => {}
    }
}

fn call_handler(number: u32) {
    let mut handler = with_slot(number, |slot| match slot {
        Slot::Claimed(handler) => handler.take(),
        Slot::Free | Slot::Reported => {
            gic::disable(number);
            if let Slot::Free = mem::replace(slot, Slot::Reported) {
                program::warn(format_args!("interrupt {number} has no handler, and is ignored"));
            }
            None
        }
    });
    let Some(call) = &mut handler else { return };
    call();
    with_slot(number, |slot| {
        // It may have released the interrupt, or claimed it anew.
        if let Slot::Claimed(place @ None) = slot {
            *place = handler.take();
        }
    });
}

/// Keeps the program's interrupts and the progress thread from waking a core that has halted.
pub(crate) fn stop() {
    gic::mask_program();
    clock::set_switch_alarm(clock::NEVER);
}
