//! The node's interrupts, by which a sender ends the sleep of a rank there. `rail/wake.rs` has the
//! protocol.

use core::sync::atomic::AtomicU32;

use k2mpi_bus::Bus;
use k2mpi_k2h::map;

/// An interrupt that other nodes can raise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InterruptLine {
    /// That of Hyperlink port 0 or 1.
    Hyperlink(u8),
    /// That of SRIO's doorbells.
    Doorbells,
}

impl InterruptLine {
    /// Clears the interrupt's cause, so that the next one fires it again. Its peripheral must be on.
    pub fn clear(self, bus: &impl Bus) {
        match self {
            Self::Hyperlink(port) => _ = map::hyperlink(bus, port).take_interrupt(),
            Self::Doorbells => map::srio(bus).clear_doorbells(),
        }
    }
}

impl core::fmt::Display for InterruptLine {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self {
            Self::Hyperlink(port) => write!(f, "Hyperlink port {port}"),
            Self::Doorbells => f.write_str("SRIO's doorbells"),
        }
    }
}

/// A platform's handler of those interrupts. At each it must [clear](InterruptLine::clear) the line,
/// count it, and then wake the rank.
pub trait Interrupts: Sync {
    /// How often `line` has fired, or `None` if it is not handled.
    fn count(&self, line: InterruptLine) -> Option<&AtomicU32>;

    /// Wakes the job's rank that is number `index` among those of this node.
    fn wake_on_node(&self, index: u32);

    /// Whether doorbells may cross forwarders. Each draws a response, and the plan proves only that
    /// requests cannot deadlock, so on boards they do not.
    fn takes_forwarded_doorbells(&self) -> bool;
}

/// Bare metal has a core to itself, so it polls, and has no room for the code.
pub const HAS_INTERRUPTS: bool = cfg!(not(target_os = "none"));
