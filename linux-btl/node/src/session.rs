//! A process's use of this machine's node. `monitor.rs`, `lease.rs` and `reclaim.rs` add methods.

use std::sync::{Arc, OnceLock};

use k2mpi_k2h::discover::hyperlink_partner;
use k2mpi_k2h::plan::Neighbours;
use k2mpi_linux_k2h::Soc;

use crate::monitor::Schedule;
use crate::pool::IdleMarks;
use crate::{Attachment, JobId, NodeConfig};

/// An [`Attachment`] to this machine's node, with the configuration that all its users share.
pub struct NodeSession {
    /// This process's locks on the node, and the node's ports if this process is the Owner.
    pub attachment: Attachment<Soc>,
    /// How the node is configured.
    pub config: NodeConfig,
    /// The job that this process is a rank of.
    pub(crate) job: Option<JobId>,
    /// Present once the pool has been used.
    pub(crate) idle_marks: OnceLock<Arc<IdleMarks>>,
    /// When the node monitor next runs.
    pub schedule: Schedule,
}

impl NodeSession {
    /// Asks the hardware where each Hyperlink port leads. Returns `None` if a topology file gives
    /// the wiring, or if the caller does not use Hyperlink.
    pub fn probe(&self, uses_hyperlink: bool) -> Option<Neighbours> {
        let probe = || [0, 1].map(|port| hyperlink_partner(&self.attachment.bus, port));
        (uses_hyperlink && self.config.assignment.probes).then(probe)
    }
}

impl Drop for NodeSession {
    fn drop(&mut self) {
        // CMEM takes a borrowed arena back when its last user exits. No link may lead into it then.
        if self.config.arena.is_borrowed() {
            let _ = self.attachment.reset_if_last();
        }
    }
}
