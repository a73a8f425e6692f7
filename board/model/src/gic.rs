//! The interrupt controller, for the three lines that other nodes can raise.
//!
//! Each line is edge-triggered. As under Linux's UIO drivers, one that fires is counted and masked,
//! and an edge that comes while it is masked waits until it is unmasked.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use rustix::thread::futex;

use crate::Soc;
use crate::machine::Machine;

/// The lines, by SPI number.
pub const SRIO_INTDST2: u32 = 154;
pub const HYPERLINK: [u32; 2] = [387, 388];
const LINES: [u32; 3] = [SRIO_INTDST2, HYPERLINK[0], HYPERLINK[1]];

// In a line's word. The bits above these count its interrupts.
const ENABLED: u32 = 1;
const PENDING: u32 = 2;
const ONE_INTERRUPT: u32 = 4;

/// One node's lines. They change only under the machine's lock, but are awaited without it.
#[repr(C)]
pub struct Gic {
    /// The futex: the count of all lines together.
    total: AtomicU32,
    lines: [AtomicU32; LINES.len()],
}

impl Gic {
    fn line(&self, spi: u32) -> Option<&AtomicU32> {
        LINES.iter().position(|&it| it == spi).map(|index| &self.lines[index])
    }

    pub fn wake_waiters(&self) {
        _ = futex::wake(&self.total, futex::Flags::empty(), i32::MAX as u32);
    }
}

impl Machine<'_> {
    /// An edge on one of a node's lines.
    pub fn raise_interrupt(&mut self, node: usize, spi: u32) {
        self.change_line(node, spi, PENDING);
    }

    fn change_line(&mut self, node: usize, spi: u32, flag: u32) {
        let Some(line) = self.gics[node].line(spi) else { return };
        let state = line.load(SeqCst) | flag;
        if state % ONE_INTERRUPT != ENABLED | PENDING {
            return line.store(state, SeqCst);
        }
        line.store((state & !(ENABLED | PENDING)).wrapping_add(ONE_INTERRUPT), SeqCst);
        self.gics[node].total.fetch_add(1, SeqCst);
        self.interrupted.push(node);
    }
}

impl Soc {
    /// Unmasks the interrupt with that SPI number, until it next fires.
    pub fn enable_interrupt(&self, spi: u32) {
        self.cluster.operate(|machine| machine.change_line(self.node, spi, ENABLED));
    }

    /// How often it has fired.
    pub fn interrupt_count(&self, spi: u32) -> u32 {
        self.gic().line(spi).map_or(0, |line| line.load(SeqCst) / ONE_INTERRUPT)
    }

    /// Sleeps until `find` finds something. It is asked again after each interrupt of this node.
    pub fn await_interrupt<T>(&self, mut find: impl FnMut() -> Option<T>) -> T {
        loop {
            let total = self.gic().total.load(SeqCst);
            match find() {
                Some(found) => return found,
                None => _ = futex::wait(&self.gic().total, futex::Flags::empty(), total, None),
            }
        }
    }

    fn gic(&self) -> &Gic {
        &self.cluster.state.gics()[self.node]
    }
}
