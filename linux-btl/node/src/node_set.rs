//! Bringing up many virtual nodes from one thread. Both ends of a link wait for each other, so the
//! nodes must be polled in turn.

use std::collections::BTreeMap;
use std::time::Duration;

use k2mpi_bus::Bus;
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::{Port, PortState};

use crate::{Attachment, Error};

/// The pause between rounds while ports are coming up.
const ROUND: Duration = Duration::from_micros(500);

/// The rounds in which a port that has timed out may still come up. On a busy machine, time limits
/// run out through no fault of the link.
const ROUNDS_OF_GRACE: u32 = 400;

/// One process's attachments to several nodes.
pub struct NodeSet<B: Bus>(pub BTreeMap<NodeId, Attachment<B>>);

impl<B: Bus + Clone + Send + Sync + 'static> NodeSet<B> {
    /// Polls every node until each of `ports` is up or has timed out.
    pub fn await_ports(&mut self, ports: &[(NodeId, Port)]) -> Result<(), Error> {
        let Some(clock) = self.0.values().next().map(|attachment| attachment.bus.clone()) else {
            return Ok(());
        };
        let (start, mut grace) = (clock.now(), ROUNDS_OF_GRACE);
        loop {
            self.0.values_mut().try_for_each(|attachment| attachment.poll_ports().map(drop))?;
            let (mut all_are_up, mut any_is_starting) = (true, false);
            for (node, port) in ports {
                let attachment = &self.0[node];
                let state = attachment.port(*port);
                let is_up =
                    state.map_or(attachment.status().port(*port).is_up(), |it| it == PortState::Up);
                let is_early = clock.now() - start < attachment.board.link_timeout;
                all_are_up &= is_up;
                any_is_starting |= !is_up && state.map_or(is_early, |it| it == PortState::Starting);
            }
            grace -= u32::from(!any_is_starting);
            if all_are_up || grace == 0 {
                return Ok(());
            }
            clock.delay(ROUND);
        }
    }
}
