//! Carries the datagrams of tunnels (`path/tunnel.rs`), for peers to which the hardware has no path.
//!
//! If links still join two nodes but the forwarding tables hold no route, other ranks of the job
//! relay. A datagram is then a fragment that starts with [`k2mpi_btl::RESERVED_PREFIX`], and the PML never sees
//! it. Failing that, the *fallback* BTL carries it.
//!
//! ```text
//! rank A                    rank R                    rank B
//!   |-- datagram for B ------->|                         |
//!   |                          |-- datagram for B ------>|  copies it into its inbox or buffer
//! ```
//!
//! The owners tell both ends that there is no route, so each turns to a carrier by itself.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use k2mpi_btl::{Btl, LinkError, Peer};
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::Reach;
use zerocopy::IntoBytes;

use super::Fabric;
use crate::path::{Carrier, HAS_TUNNELS, Header, Write};
use crate::rail::TunnelOffer;

/// How long every rail must have been down before the fallback is used. Most outages are shorter.
const FALLBACK_AFTER: Duration = Duration::from_millis(500);

/// The fallback takes at least this long to report a failure, so that much of the patience has gone.
const FALLBACK_TRIAL: Duration = Duration::from_secs(3);

/// Another BTL, which is connected to a peer only once that needs it.
pub(super) struct Fallback {
    btl: Box<dyn Btl>,
    /// By rank.
    peers: Vec<FallbackPeer>,
}

enum FallbackPeer {
    /// With its address.
    Unconnected(Vec<u8>),
    /// With the longest fragment.
    Connected(usize),
    /// It has been tried in the present outage.
    Failed,
    Unreachable,
}

impl Fallback {
    /// Connects `peer` if it is not yet, and returns whether that has worked.
    fn connect(&mut self, peer: Peer) -> bool {
        let Some(state) = self.peers.get_mut(peer.index()) else { return false };
        if let FallbackPeer::Unconnected(address) = state {
            let attr = self.btl.query(address).filter(|_| self.btl.connect(peer, address).is_ok());
            *state = attr
                .map_or(FallbackPeer::Unreachable, |it| FallbackPeer::Connected(it.max_fragment));
        }
        matches!(state, FallbackPeer::Connected(_))
    }

    /// Gives up the peers that `error` concerns. Their rails then go down again.
    fn fail(&mut self, error: &LinkError) {
        match error.lost_peer() {
            Some(peer) => self.peers[peer.index()] = FallbackPeer::Failed,
            None => self.peers.clear(),
        }
    }

    fn send(&mut self, to: Peer, queue: &mut VecDeque<Write>) {
        let Some(&FallbackPeer::Connected(longest)) = self.peers.get(to.index()) else {
            return queue.clear();
        };
        if let Err(error) = send_writes(&mut *self.btl, to, longest, queue) {
            self.fail(&error);
        }
    }
}

/// Sends `queue` to `next` in datagrams, for as long as `btl` has room.
fn send_writes(
    btl: &mut dyn Btl,
    next: Peer,
    longest: usize,
    queue: &mut VecDeque<Write>,
) -> Result<(), LinkError> {
    while let Some(Write { header, bytes, sent }) = queue.front_mut() {
        let room = longest.min(btl.fragment_limit(next)) - size_of::<Header>();
        let part = &bytes[*sent..][..room.min(bytes.len() - *sent)];
        if !btl.send(next, header.as_bytes(), part)? {
            break;
        }
        header.address += part.len() as u32;
        *sent += part.len();
        queue.pop_front_if(|it| it.sent == it.bytes.len());
    }
    Ok(())
}

impl<B: Bus + Send> Fabric<B> {
    /// Lets `btl` carry the traffic to a peer that the fabric no longer reaches. `addresses` has that
    /// of the same BTL in each rank that has one.
    #[must_use]
    pub fn with_fallback(mut self, btl: Box<dyn Btl>, addresses: Vec<Option<Vec<u8>>>) -> Self {
        let peer = |it: Option<_>| it.map_or(FallbackPeer::Unreachable, FallbackPeer::Unconnected);
        self.fallback = Some(Fallback { btl, peers: addresses.into_iter().map(peer).collect() });
        self
    }

    /// For how long endpoint `index` may be cut off from now on.
    pub(super) fn patience_with(&mut self, index: usize) -> Duration {
        let ep = &self.endpoints[index];
        let fallback = self.fallback.as_mut().filter(|_| HAS_TUNNELS);
        match fallback.and_then(|it| it.peers.get_mut(ep.peer.index())) {
            Some(FallbackPeer::Failed) if ep.is_cut_off() || ep.carrier().is_some() => {
                return self.config.patience.saturating_sub(FALLBACK_TRIAL);
            }
            Some(state @ FallbackPeer::Failed) => *state = FallbackPeer::Unreachable,
            _ => {}
        }
        self.config.patience
    }

    /// The tunnel to endpoint `index`, if that needs one and there is a carrier. `reach` is what SRIO
    /// does for it, if it has such rails.
    pub(super) fn offer_tunnel(
        &mut self,
        index: usize,
        reach: Option<Reach>,
    ) -> Option<TunnelOffer> {
        let ep = &self.endpoints[index];
        if ep.rails.iter().any(|rail| !rail.path.is_tunnel() && rail.error().is_none()) {
            return None;
        }
        let (to, arena, current) = (ep.peer, ep.attr.arena, ep.carrier());
        let is_due = current.is_some() || ep.cut_off_for() >= FALLBACK_AFTER;
        let carrier = match reach {
            Some(Reach::Direct | Reach::Repairing) => current?,
            Some(Reach::Relayed) if self.next_relay(to).is_some() => Carrier::Relays,
            _ if is_due && self.fallback.as_mut()?.connect(to) => Carrier::Fallback,
            _ => return None,
        };
        if current != Some(carrier) {
            let name = self.fallback.as_ref().map_or("", |it| it.btl.name());
            let losses = self.common.engines.status().losses();
            self.diagnostics.warn_of_tunnel(&self.endpoints[index], carrier, name, &losses);
        }
        Some(TunnelOffer { carrier, from: self.wireup.me(), to, arena })
    }

    /// The rank to which a datagram for `to` goes next.
    fn next_relay(&mut self, to: Peer) -> Option<Peer> {
        let status = self.common.engines.status();
        let next = self.relays.next_rank(&self.wireup, &status, to)?;
        self.endpoints[self.index_of(next).ok()?].is_open.then_some(next)
    }

    /// Takes in what the fallback has received, and sends what the carriers have room for.
    #[cold]
    pub(super) fn progress_tunnels(&mut self) {
        if let Some(mut fallback) = self.fallback.take() {
            loop {
                let received = match fallback.btl.peek(&mut ()) {
                    Ok(None) => break,
                    Ok(Some(fragment)) => {
                        Header::parse(fragment.bytes).map(|(it, bytes)| self.carry_out(it, bytes));
                        fallback.btl.release()
                    }
                    Err(error) => Err(error),
                };
                if let Err(error) = received {
                    fallback.fail(&error);
                    break;
                }
            }
            self.fallback = Some(fallback);
        }
        self.flush_tunnels();
    }

    /// Sends the queued datagrams, as far as their carriers have room.
    #[inline]
    pub(super) fn flush_tunnels(&mut self) {
        if HAS_TUNNELS && !self.common.engines.tunnels.queues.is_empty() {
            self.send_datagrams();
        }
    }

    #[cold]
    fn send_datagrams(&mut self) {
        // Sending to a relay is a send like any other, which comes here again.
        if mem::replace(&mut self.is_sending_datagrams, true) {
            return;
        }
        for ((to, carrier), mut queue) in mem::take(&mut self.common.engines.tunnels.queues) {
            match (carrier, &mut self.fallback) {
                (Carrier::Fallback, Some(fallback)) => fallback.send(to, &mut queue),
                _ => self.send_to_relay(to, &mut queue),
            }
            if !queue.is_empty() {
                let newer = self.common.engines.tunnels.queues.entry((to, carrier)).or_default();
                queue.append(newer);
                *newer = queue;
            }
        }
        self.is_sending_datagrams = false;
    }

    /// With no way on, the writes are lost. Their sender learns of that from its own owner.
    fn send_to_relay(&mut self, to: Peer, queue: &mut VecDeque<Write>) {
        let sent = self.next_relay(to).and_then(|next| {
            let longest = self.endpoints[self.index_of(next).ok()?].attr.max_fragment;
            send_writes(self, next, longest, queue).ok()
        });
        if sent.is_none() {
            queue.clear();
        }
    }

    /// Consumes the datagram that endpoint `index` has found.
    #[cold]
    pub(super) fn receive_datagram(&mut self, index: usize) {
        match Header::parse(self.endpoints[index].fragment()) {
            Some((header, bytes)) if header.to == self.wireup.me().0 => {
                self.carry_out(header, bytes);
            }
            Some((mut header, bytes)) if header.relays_left > 0 => {
                header.relays_left -= 1;
                self.common.engines.tunnels.push(Carrier::Relays, header, bytes.to_vec());
            }
            _ => {}
        }
        self.endpoints[index].release(&mut self.common);
        self.update_backlog(index);
        self.flush_tunnels();
    }

    /// Makes a peer's write to this rank's memory, unless it is late.
    fn carry_out(&self, header: Header, bytes: &[u8]) -> Option<()> {
        let (index, stamp) = (self.index_of(Peer(header.from)).ok()?, header.stamp());
        let (ep, engines) = (&self.endpoints[index], &self.common.engines);
        let is_void = ep.peer_failovers.wrapping_sub(stamp.failovers).cast_signed() > 0;
        let rail = ep.rails.iter().find(|rail| rail.accepts(header.key, stamp));
        let rail = rail.filter(|_| ep.is_open && !is_void)?;

        let (address, len) = (BusAddress(header.address), bytes.len() as u32);
        let rings = engines.arena.slice(engines.resources.memory.start, self.memory_bytes())?;
        let (target, coherence) = match rings.at(address, len) {
            Some(target) => (target, rail.path.inbound),
            None => {
                let target = self.memories().find_map(|memory| memory.at(address, len))?;
                (target, self.coherence(index, target, |path| path.inbound))
            }
        };
        // Its reader expects a write by DMA, and so may invalidate the cache first.
        coherence.invalidate(&engines.bus, target);
        // SAFETY: the peer writes only to its inbox, and to buffers that are open to it.
        unsafe { target.cpu().as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        coherence.clean(&engines.bus, target);
        // No interrupt comes with the write, so the rank must poll again before it sleeps.
        self.rdma.has_completions.set(true);
        Some(())
    }

    /// How soon the rank must poll for its tunnels' sake, if nothing wakes it.
    pub(super) fn tunnel_sleep_limit(&mut self, poll_period: Duration) -> Option<Duration> {
        let tunnels = &self.common.engines.tunnels;
        let fallback = self.fallback.as_mut().filter(|_| tunnels.is_active());
        let limit = fallback.and_then(|it| it.btl.sleep_limit());
        if HAS_TUNNELS && !tunnels.queues.is_empty() { Some(poll_period) } else { limit }
    }
}
