//! The fast path for short messages. Every instruction counts here, so rare cases stay out of line.

use k2mpi_btl::ring::COMMON_PAYLOAD;
use k2mpi_btl::{FastPath, MatchHeader, Peer};
use k2mpi_bus::Bus;

use super::Fabric;
use crate::rail::ReceiveRing;

/// Whether the commonest length has its own copy of the code. Firmware saves the 2 KB.
const HAS_COMMON_PATH: bool = cfg!(not(target_os = "none"));

impl<B: Bus + Send> FastPath for Fabric<B> {
    fn sendi(&mut self, to: Peer, header: &MatchHeader, payload: &[u8]) -> bool {
        match payload.len() {
            COMMON_PAYLOAD if HAS_COMMON_PATH => {
                self.fast_send(to, header, &payload[..COMMON_PAYLOAD]).is_some()
            }
            _ => self.send_any_length(to, header, payload),
        }
    }

    fn try_receive(
        &mut self,
        from: Peer,
        header: &MatchHeader,
        payload: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        match payload.len() {
            COMMON_PAYLOAD if HAS_COMMON_PATH => {
                self.fast_receive(from, header, &mut payload[..COMMON_PAYLOAD], polls)
            }
            _ => self.receive_any_length(from, header, payload, polls),
        }
    }
}

impl<B: Bus + Send> Fabric<B> {
    #[inline(never)]
    fn send_any_length(&mut self, to: Peer, header: &MatchHeader, payload: &[u8]) -> bool {
        self.fast_send(to, header, payload).is_some()
    }

    #[inline(never)]
    fn receive_any_length(
        &mut self,
        from: Peer,
        header: &MatchHeader,
        payload: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        self.fast_receive(from, header, payload, polls)
    }

    #[inline(always)]
    fn fast_receive(
        &mut self,
        from: Peer,
        header: &MatchHeader,
        payload: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        self.polls = self.polls.wrapping_add(1);
        let index = *self.indices.get(from.index()).filter(|_| self.backlog.is_empty())? as usize;
        let ep = self.endpoints.get_mut(index)?;
        let len = match ep.try_receive(header, payload, &self.common.engines.bus) {
            Some((len, None)) => len,
            Some((len, Some(credit))) => {
                self.return_credit(index, credit);
                len
            }
            None => self.await_fragment(index, header, payload, polls)?,
        };
        self.rdma.counters.copied += (header.len() + len) as u64;
        Some(len)
    }

    #[inline(always)]
    fn fast_send(&mut self, to: Peer, header: &MatchHeader, payload: &[u8]) -> Option<()> {
        let index = *self.indices.get(to.index())? as usize;
        let engines = &mut self.common.engines;
        let rail = self.endpoints.get_mut(index)?.sendi(header, payload, engines)?;
        self.rdma.counters.copied += (header.len() + payload.len()) as u64;
        if rail.may_peer_sleep() || rail.has_error() || !self.diagonals.is_empty() {
            self.after_sendi(index);
        }
        Some(())
    }

    /// Wakes the peer, prepares diagonals for a reply, and has any error of the send checked at the
    /// next poll.
    #[inline(never)]
    fn after_sendi(&mut self, index: usize) {
        let ep = &mut self.endpoints[index];
        ep.expect_traffic();
        let rail = ep.fastest_rail();
        let may_sleep = rail.may_peer_sleep();
        if may_sleep {
            rail.wake_peer(&mut self.common.engines);
        }
        if may_sleep || rail.has_error() {
            self.update_backlog(index);
        }
    }

    #[cold]
    fn return_credit(&mut self, index: usize, credit: u32) {
        self.endpoints[index].return_credit(credit, &mut self.common);
        self.update_backlog(index);
    }

    /// Polls every rail up to `polls` more times, and takes a fragment of any length that matches.
    #[inline(never)]
    fn await_fragment(
        &mut self,
        index: usize,
        header: &MatchHeader,
        payload: &mut [u8],
        mut polls: u32,
    ) -> Option<usize> {
        let ep = &mut self.endpoints[index];
        let mut copied = None;
        // A torn copy does no harm: this is the message that the receive will get in the end.
        let mut check = |ring: &mut ReceiveRing, len: usize| {
            if ring.summary().is_some_and(|it| it.head == *header)
                && let Some(room) = payload.get_mut(..len - header.len())
            {
                copied = ring.check_into(header.len(), room).then_some(room.len());
                return copied.is_some();
            }
            ring.check()
        };
        while !ep.poll(&mut self.common, &mut check).ok()? {
            polls = polls.checked_sub(1)?;
        }
        let len = copied.or_else(|| {
            let rest = ep.fragment().strip_prefix(header)?;
            payload.get_mut(..rest.len())?.copy_from_slice(rest);
            Some(rest.len())
        })?;
        ep.release(&mut self.common);
        self.update_backlog(index);
        Some(len)
    }
}
