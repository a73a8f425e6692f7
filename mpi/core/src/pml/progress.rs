//! What the engine needs of the [progress thread](super::async_progress).

use super::{Engine, Tasks};
use crate::Result;

/// How soon the engine must be polled, even if the program makes no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Demand {
    None,
    /// A link may have lost something.
    Occasional,
    /// A peer is waiting for this rank, or may be at any moment.
    Prompt,
}

impl Engine {
    /// The demand now, and after any number of sends by the fast path, which publishes none.
    #[inline]
    pub(crate) fn demand(&self) -> Demand {
        let waits = self.protocol.sends + self.protocol.peers.backlog.len() + self.passive_targets;
        match (waits > 0, self.has_lossy_link) {
            (true, _) => Demand::Prompt,
            (false, true) => Demand::Occasional,
            (false, false) => Demand::None,
        }
    }

    /// Has the transports repeat what they have lost, and says whether all is known to have arrived.
    /// Incoming messages stay where they are, so that their receives can still take the fast path.
    pub(crate) fn mend(&mut self) -> Result<bool> {
        self.check()?;
        self.guarded(|engine| {
            for index in 0..engine.btls.len() {
                engine.btls[index].mend().or_else(|error| engine.on_link_error(index, error))?;
            }
            Ok(engine.btls.iter().all(|btl| btl.is_settled()))
        })
    }

    /// Like [`Engine::progress`], but of the tasks it advances only those that serve peers.
    pub(crate) fn serve_peers(&mut self) -> Result<bool> {
        self.check()?;
        self.guarded(|engine| {
            Ok(engine.move_messages()? | engine.advance_tasks(Tasks::ServingPeers)?)
        })
    }
}
