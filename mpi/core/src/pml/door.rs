//! The way to the processes of other jobs: one more BTL, opened at the first meeting.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use k2mpi_btl::{Btl, Peer};

use super::Engine;
use super::meter::metered;
use super::peers::PeerState;
use crate::routes::Name;
use crate::{Result, error};

#[derive(Default)]
pub(super) struct Door {
    /// The BTL's place in the engine, once it is open.
    btl: Option<usize>,
    guests: BTreeMap<Name, Peer>,
}

impl Engine {
    /// What another job needs in order to reach this rank. The first call has `open` make the BTL.
    pub(crate) fn card(&mut self, open: impl FnOnce() -> Result<Box<dyn Btl>>) -> Result<Vec<u8>> {
        self.check()?;
        if self.door.btl.is_none() {
            self.btls.push(metered(open()?, self.tally.as_ref()));
        }
        let index = *self.door.btl.get_or_insert(self.btls.len() - 1);
        Ok(self.routes.card_for_guests(&*self.btls[index]))
    }

    /// The peer called `name`, which becomes one by its `card` if it is new.
    pub(crate) fn admit(&mut self, name: Name, card: &[u8]) -> Result<Peer> {
        self.check()?;
        if let Some(known) = self.routes.own_rank(name).or(self.door.guests.get(&name).copied()) {
            return Ok(known);
        }
        let index = self.door.btl.ok_or_else(|| error!(Intern, "a roster names a stranger"))?;
        let peer = self.protocol.peers.next();
        let route = self.routes.admit((peer, name), card, (&mut self.btls[index], index))?;
        let reachable = |route| PeerState::new(route, self.routes.budget());
        self.protocol.peers.push(route.map_or_else(PeerState::unreachable, reachable));
        self.door.guests.insert(name, peer);
        Ok(peer)
    }

    /// The peer that stands for the regions of persistent windows, and that nothing reaches.
    pub(crate) fn nobody(&mut self) -> Result<Peer> {
        self.check()?;
        let name = Name { job: 0, rank: 0 };
        Ok(*self.door.guests.entry(name).or_insert_with(|| {
            let peer = self.protocol.peers.next();
            self.routes.enter(peer, name, 0, ("a persistent window".into(), None));
            self.protocol.peers.push(PeerState::unreachable());
            peer
        }))
    }

    /// Whether a process of another job still waits for a message from this rank. Those of its own
    /// job finalise together with it, but a guest does not.
    pub(crate) fn owes_guests(&self) -> bool {
        let waits = |peer| self.routes.guest(peer).is_some_and(|guest| !guest.has_left());
        self.door.btl.is_some() && self.protocol.requests.recipients().any(waits)
    }
}
