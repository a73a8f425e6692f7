//! The settings that differ between boards.

use core::ops::Range;
use core::time::Duration;

use k2mpi_edma::{CHANNELS, Queue, SETS};
use k2mpi_srio::LSUS;
use serde::{Deserialize, Serialize};

use crate::{Error, SerdesTable, map};

/// What differs from one board or site to the next. The defaults suit the virtual K2H.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Board {
    /// The SerDes table for a Hyperlink port that is not yet up. Without one, other software must
    /// start the ports.
    pub hyperlink_serdes: Option<SerdesTable>,
    /// The same for SRIO, if it is not yet running.
    pub srio_serdes: Option<SerdesTable>,
    /// The EDMA channel controller, 0 to 4. By convention the DSPs use all but 0.
    pub edma_controller: u8,
    /// The queue of that controller to use.
    pub edma_queue: u8,
    /// The channels that ranks may lease.
    pub edma_channels: Range<u8>,
    /// The PaRAM sets for those channels, at least three for each.
    pub edma_sets: Range<u16>,
    /// The LSUs that ranks may lease.
    pub lsus: Range<u8>,
    /// The LSU that the owner uses for maintenance packets.
    pub owner_lsu: u8,
    /// How long a link may take to come up before it is reported down. It may still come up later.
    pub link_timeout: Duration,
    /// How long a link must have been good before it is used.
    pub link_settling: Duration,
}

impl Default for Board {
    fn default() -> Self {
        Self {
            hyperlink_serdes: Some(SerdesTable::default()),
            srio_serdes: Some(SerdesTable::default()),
            edma_controller: 0,
            edma_queue: 0,
            edma_channels: 0..CHANNELS,
            edma_sets: 0..SETS,
            lsus: 1..LSUS,
            owner_lsu: 0,
            link_timeout: Duration::from_secs(2),
            link_settling: Duration::from_millis(5),
        }
    }
}

impl Board {
    /// The LSUs that ranks may lease. The owner's is never one: the owner's commands would
    /// overwrite the results of a rank's failed commands unseen.
    pub(crate) fn rank_lsus(&self) -> impl Iterator<Item = u8> + Clone {
        self.lsus.clone().filter(|&lsu| lsu != self.owner_lsu)
    }

    /// Checks the settings, and gives the EDMA queue that they name.
    pub(crate) fn check(&self) -> Result<Queue, Error> {
        let require = |holds: bool, fault| holds.then_some(()).ok_or(Error::Board(fault));
        require(self.edma_channels.end <= CHANNELS, "an EDMA channel above 63")?;
        require(self.edma_sets.end <= SETS, "a PaRAM set above 511")?;
        let has_sets = self.edma_sets.len() >= 3 * self.edma_channels.len();
        require(has_sets, "fewer than three PaRAM sets a channel")?;
        require(self.lsus.end <= LSUS && self.owner_lsu < LSUS, "an LSU above 7")?;
        require(self.rank_lsus().next().is_some(), "no LSU for the ranks but the owner's")?;
        map::edma_queue(self.edma_controller, self.edma_queue)
            .ok_or(Error::Board("an EDMA controller or queue that does not exist"))
    }
}
