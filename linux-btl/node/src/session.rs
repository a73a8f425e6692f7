//! A process's stay on this machine's node.

use std::time::{Duration, Instant};

use k2mpi_k2h::discover::hyperlink_partner;
use k2mpi_k2h::plan::Neighbours;
use k2mpi_k2h::{Event, PortState};

use crate::{Attachment, Error, JobId};
use crate::{NodeConfig, Soc};

/// The least and the most time between looks at the ports.
const SHORTEST_ROUND: Duration = Duration::from_millis(1);
const ROUND: Duration = Duration::from_millis(50);

/// While a port has no link, the time between looks is that since the last change, divided by this.
/// So a link that is coming up is followed closely, and one with a silent far end costs little.
const BACK_OFF: u32 = 8;

/// The time between readings of all the tables.
const AUDIT_PERIOD: Duration = Duration::from_secs(2);

/// A attachment of this machine's node.
pub struct NodeSession {
    /// The hold on the node.
    pub attachment: Attachment<Soc>,
    /// How the node is set up.
    pub config: NodeConfig,
    /// The job that this process is a rank of.
    pub job: Option<JobId>,
    next_audit: Instant,
    last_change: Instant,
}

impl NodeSession {
    pub(crate) fn new(attachment: Attachment<Soc>, config: NodeConfig) -> Self {
        let now = Instant::now();
        Self { attachment, config, job: None, next_audit: now + AUDIT_PERIOD, last_change: now }
    }

    /// Does the owner's work, if that falls to this process, and says which ports have changed.
    pub fn poll(&mut self) -> Result<Vec<Event>, Error> {
        let mut events = self.attachment.poll()?;
        if Instant::now() >= self.next_audit {
            self.next_audit = Instant::now() + AUDIT_PERIOD;
            events.extend(self.attachment.audit()?);
            // The ports need their owner even so. The next job to start reports the failure.
            _ = self.reclaim();
        }
        if !events.is_empty() {
            self.last_change = Instant::now();
        }
        Ok(events)
    }

    /// How long to wait before the next poll.
    pub fn pause(&self) -> Duration {
        match self.attachment.owned() {
            Some(node) if node.is_busy() => SHORTEST_ROUND,
            Some(node) if node.ports().any(|port| port.state != PortState::Up) => {
                (self.last_change.elapsed() / BACK_OFF).clamp(SHORTEST_ROUND, ROUND)
            }
            _ => ROUND,
        }
    }

    /// Where the Hyperlink ports lead, if that is for the node to find out and `wanted`.
    pub fn probe(&self, wanted: bool) -> Option<Neighbours> {
        let probe = || [0, 1].map(|port| hyperlink_partner(self.attachment.bus(), port));
        (wanted && self.config.assignment.probes).then(probe)
    }
}

impl Drop for NodeSession {
    fn drop(&mut self) {
        // Memory from CMEM goes with its last user, and then no link may lead into it.
        if self.config.arena.is_borrowed() {
            let _ = self.attachment.vacate_if_last();
        }
    }
}
