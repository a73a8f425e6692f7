//! Short messages, in as few instructions as possible. What is rare stays out of line.

use k2mpi_btl::{MatchHeader, Peer};
use k2mpi_bus::Bus;

use super::Fabric;

impl<B: Bus + Send> Fabric<B> {
    #[inline(always)]
    pub(super) fn send_short(
        &mut self,
        to: Peer,
        label: &MatchHeader,
        payload: &[u8],
    ) -> Option<()> {
        let place = *self.places.get(to.index())? as usize;
        let engines = &mut self.common.engines;
        let rail = self.bonds.get_mut(place)?.send_at_once(label, payload, engines)?;
        self.transfers.traffic.copied += (label.len() + payload.len()) as u64;
        if let Some(waker) = &mut self.waker {
            waker.wake(&engines.bus, rail.path.to);
        }
        if rail.needs_review() || !self.diagonals.is_empty() {
            self.follow_up(place);
        }
        Some(())
    }

    #[inline(always)]
    pub(super) fn receive_short(
        &mut self,
        from: Peer,
        label: &MatchHeader,
        payload: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        self.polls = self.polls.wrapping_add(1);
        let place = *self.places.get(from.index()).filter(|_| self.backlog.is_empty())? as usize;
        let bond = self.bonds.get_mut(place)?;
        let len = match bond.take_at_once(label, payload, &self.common.engines.bus) {
            Some((len, None)) => len,
            Some((len, Some(credit))) => {
                self.give(place, credit);
                len
            }
            None => self.await_fragment(place, label, payload, polls)?,
        };
        self.transfers.traffic.copied += (label.len() + len) as u64;
        Some(len)
    }

    #[inline(never)]
    fn follow_up(&mut self, bond: usize) {
        self.bonds[bond].expect_traffic();
        if self.bonds[bond].rails.iter().any(|rail| rail.needs_review()) {
            self.note_backlog(bond);
        }
    }

    #[cold]
    fn give(&mut self, bond: usize, credit: u32) {
        self.bonds[bond].give(credit, &mut self.common);
        self.note_backlog(bond);
    }

    /// Waits for a fragment of any length, by any rail.
    #[inline(never)]
    fn await_fragment(
        &mut self,
        place: usize,
        label: &MatchHeader,
        payload: &mut [u8],
        mut polls: u32,
    ) -> Option<usize> {
        let bond = &mut self.bonds[place];
        while !bond.poll(&mut self.common).ok()? {
            polls = polls.checked_sub(1)?;
        }
        let rest = bond.fragment().strip_prefix(label)?;
        let len = rest.len();
        payload.get_mut(..len)?.copy_from_slice(rest);
        bond.release(&mut self.common);
        self.note_backlog(place);
        Some(len)
    }
}
