//! Reaching a switch, and programming it.
//!
//! Maintenance packets are addressed to the ID of all ones, and each switch on the way is told
//! where to send that ID next. Several nodes may be at work on the same switches, so each holds
//! the host lock of every switch on its path.

use core::time::Duration;

use k2mpi_bus::{Bus, pause};
use k2mpi_srio::{Destination, Error, Forwarding, Remote, Route};

use super::srio::{Setup, route};
use crate::plan::SwitchPlan;
use crate::{Board, PortError, Status, map};

/// Each attempt at a locked path is followed by a pause of 1 to 8 times this.
const BACK_OFF: Duration = Duration::from_millis(2);
const ATTEMPTS: u16 = 2000;

/// The device at the end of `path`: a local port, then the way out of each switch between.
pub fn remote<'a, B: Bus>(
    bus: &'a B,
    board: &Board,
    own: &Forwarding,
    path: &[u8],
) -> Remote<'a, B> {
    Remote {
        lsu: map::srio(bus).lsu(board.owner_lsu),
        to: Destination { id: own.size.anyone(), size: own.size, port: path[0] },
        hops: (path.len() - 1) as u8,
        // SAFETY: the status area keeps this word for the port's maintenance packets.
        scratch: unsafe { k2mpi_bus::Trusted::new(Status::new(bus).scratch(path[0])) },
    }
}

/// A route for one ID.
pub fn only(id: u16, port: u8) -> Route {
    Route { lo: id, hi: id, port }
}

/// Locks each switch on `path`, and opens the way to the next. `back` has the port by which each is
/// to send this node's ID, unless they do already. Returns false if another node holds a lock.
/// Either way, `held` counts those to [`leave`].
pub async fn enter(
    bus: &impl Bus,
    board: &Board,
    own: &Forwarding,
    path: &[u8],
    back: &[u8],
    held: &mut usize,
) -> Result<bool, Error> {
    for hops in 0..path.len() {
        let switch = remote(bus, board, own, &path[..=hops]);
        if !switch.try_lock(own.id).await? {
            return Ok(false);
        }
        *held += 1;
        let Some(&onward) = path.get(hops + 1) else { break };
        for (id, port) in [(own.id, back.get(hops).copied()), (own.size.anyone(), Some(onward))] {
            if let Some(port) = port {
                switch.set_route(only(id, port)).await?;
            }
        }
    }
    Ok(true)
}

/// Unlocks the switches on `path`, the furthest first.
pub async fn leave(
    bus: &impl Bus,
    board: &Board,
    own: &Forwarding,
    path: &[u8],
) -> Result<(), Error> {
    let mut released = Ok(());
    for hops in (0..path.len()).rev() {
        released = released.and(remote(bus, board, own, &path[..=hops]).unlock(own.id).await);
    }
    released
}

/// Gives a switch its routes. Those before it on its path must have theirs, for the answers.
pub async fn program(
    bus: &impl Bus,
    board: &Board,
    setup: &Setup,
    plan: &SwitchPlan,
) -> Result<(), PortError> {
    let own = &setup.forwarding(bus);
    for attempt in 0..ATTEMPTS {
        let lsu = setup.lock_lsu().await;
        let mut held = 0;
        let outcome: Result<bool, Error> = async {
            let is_locked = enter(bus, board, own, &plan.path, &[], &mut held).await?;
            for &entry in plan.forward.iter().filter(|_| is_locked) {
                remote(bus, board, own, &plan.path).set_route(route(entry)).await?;
            }
            Ok(is_locked)
        }
        .await;
        let released = leave(bus, board, own, &plan.path[..held]).await;
        drop(lsu);
        if outcome.and_then(|done| released.map(|()| done))? {
            return Ok(());
        }
        // Two nodes that each hold what the other wants must not come back together.
        let spread =
            u32::from(own.id).wrapping_mul(u32::from(attempt) + 1).wrapping_mul(0x9E37_79B1) >> 29;
        pause(bus, BACK_OFF * (1 + spread)).await;
    }
    Err(PortError::SwitchLocked)
}
