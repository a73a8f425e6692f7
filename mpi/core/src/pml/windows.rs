//! What the engine does for one-sided communication, besides carrying its messages.

use k2mpi_btl::{Peer, Windows};

use super::Engine;

impl Engine {
    /// The transport that can open this rank's windows to DMA, if one can.
    pub(crate) fn windows(&mut self) -> Option<&mut dyn Windows> {
        self.btls.iter_mut().find_map(|btl| btl.windows())
    }

    /// The same, if it is the way to `peer` and the engine has not stopped.
    pub(crate) fn windows_of(&mut self, peer: Peer) -> Option<&mut dyn Windows> {
        self.btls.get_mut(self.protocol.peers[peer].btl)?.windows()
    }
}
