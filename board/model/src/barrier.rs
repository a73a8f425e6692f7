//! Checks that a barrier (DSB) comes between the CPU's stores and the start of a bus master that
//! reads them. Without one, the master may read stale data.
//!
//! The model cannot see stores, so it assumes the worst: a thread has written something since it
//! last started a master, cleaned its cache or ordered its writes.

use std::cell::Cell;

use crate::bits::{bit, element};
use crate::edma;
use crate::fault::{Checked, violation};

thread_local! {
    static HAS_BARRIER: Cell<bool> = const { Cell::new(false) };
}

pub fn note_barrier() {
    HAS_BARRIER.set(true);
}

pub fn note_stores() {
    HAS_BARRIER.set(false);
}

/// Fails if this write starts a master, and the thread has issued no barrier since its last stores.
pub fn check(register: u32, value: u32) -> Checked {
    match started_by(register, value) {
        Some(master) if !HAS_BARRIER.take() => {
            violation!("{master} was started with no barrier since its data was written")
        }
        _ => Ok(()),
    }
}

fn started_by(register: u32, value: u32) -> Option<&'static str> {
    const EDMA: u32 = 0x0270_0000;
    const LSU_REG5: u32 = 0x0290_0D14;
    const DSP_MDCTL: u32 = 0x0235_0A3C;
    const LOCAL_RESET_OFF: u32 = 8;
    const IPCGR: u32 = 0x0262_0240;
    const QUEUE_PUSH: u32 = 0x02A8_000C;
    let is_among = |first, count, stride| element(register, first, count, stride).is_some();
    if value == 0 {
        None
    } else if edma::is_trigger(register.wrapping_sub(EDMA)) {
        Some("EDMA")
    } else if is_among(LSU_REG5, 8, 0x1C) {
        Some("an LSU")
    } else {
        let leaves_reset = is_among(DSP_MDCTL, 8, 4) && bit(value, LOCAL_RESET_OFF);
        (leaves_reset || is_among(IPCGR, 8, 4) || is_among(QUEUE_PUSH, 8192, 16)).then_some("a DSP")
    }
}
