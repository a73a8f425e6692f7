//! The sequences that take a port from any state to up.
//!
//! Each is idempotent: it leaves alone whatever is already right, so a link that is up stays up,
//! whoever started it.

pub mod hyperlink;
pub mod srio;
pub mod switches;

use crate::Error;

fn require(holds: bool, fault: &'static str) -> Result<(), Error> {
    holds.then_some(()).ok_or(Error::Plan(fault))
}
