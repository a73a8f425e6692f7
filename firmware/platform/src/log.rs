//! defmt's frames, on the second UART.

use core::cell::{Cell, RefCell};

use critical_section::{CriticalSection, Mutex, RestoreState};

use crate::clock;
use crate::uart::Uart;

static ENCODER: Mutex<RefCell<defmt::Encoder>> = Mutex::new(RefCell::new(defmt::Encoder::new()));

/// Present while a frame is being written.
static RESTORE: Mutex<Cell<Option<RestoreState>>> = Mutex::new(Cell::new(None));

defmt::timestamp!("{=u64:us}", clock::now().as_micros() as u64);

pub fn start() {
    Uart::SECOND.start_like(Uart::CONSOLE);
}

#[defmt::global_logger]
struct Logger;

// SAFETY: a frame is written inside one critical section, and a second `acquire` panics.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        // SAFETY: `release` ends the section, and defmt calls it once for each `acquire`.
        let (restore, section) = unsafe { (critical_section::acquire(), CriticalSection::new()) };
        let outer = RESTORE.borrow(section).replace(Some(restore));
        assert!(outer.is_none(), "defmt was used from inside one of its own messages");
        ENCODER.borrow_ref_mut(section).start_frame(send);
    }

    unsafe fn write(bytes: &[u8]) {
        critical_section::with(|section| ENCODER.borrow_ref_mut(section).write(bytes, send));
    }

    unsafe fn flush() {}

    unsafe fn release() {
        let restore = critical_section::with(|section| {
            ENCODER.borrow_ref_mut(section).end_frame(send);
            RESTORE.borrow(section).take()
        });
        // SAFETY: `acquire` gave this state.
        restore.into_iter().for_each(|restore| unsafe { critical_section::release(restore) });
    }
}

fn send(bytes: &[u8]) {
    Uart::SECOND.write(bytes);
}
