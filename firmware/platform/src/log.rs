//! defmt's frames, on the second UART.

use core::cell::{Cell, RefCell};

use critical_section::{CriticalSection, Mutex, RestoreState};
use k2mpi_boot::image::LOAD_ADDRESS;
use k2mpi_boot::{LOG_PREFIX, LOG_PREFIX_END};

use crate::uart::Uart;
use crate::{clock, cores, shared};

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
        shared::node().log.acquire();
        ENCODER.borrow_ref_mut(section).start_frame(send);
        // Only a program's own ELF file can decode its frames.
        if cores::layout().cores[cores::number()].loaded > LOAD_ADDRESS {
            send(LOG_PREFIX);
            send(&[cores::number() as u8, LOG_PREFIX_END]);
        }
    }

    unsafe fn write(bytes: &[u8]) {
        critical_section::with(|section| ENCODER.borrow_ref_mut(section).write(bytes, send));
    }

    unsafe fn flush() {}

    unsafe fn release() {
        let restore = critical_section::with(|section| {
            ENCODER.borrow_ref_mut(section).end_frame(send);
            shared::node().log.release();
            RESTORE.borrow(section).take()
        });
        // SAFETY: `acquire` gave this state.
        restore.into_iter().for_each(|restore| unsafe { critical_section::release(restore) });
    }
}

fn send(bytes: &[u8]) {
    Uart::SECOND.write(bytes);
}
