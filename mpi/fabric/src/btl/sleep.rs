//! How long a waiting rank may sleep, and who will wake it.

use core::time::Duration;

use k2mpi_btl::Peer;
use k2mpi_bus::Bus;

use super::Fabric;
use crate::interrupts::{HAS_INTERRUPTS, InterruptLine, Interrupts};
use crate::path::Route;
use crate::rail::{Rail, RailPlan};
use crate::wireup::Address;

/// The longest sleep while EDMA or an LSU is working for this rank.
const ENGINE_SLEEP: Duration = Duration::from_micros(50);

/// How often a rank polls if no interrupt will wake it, and how often if it has a diagonal.
const POLL_PERIOD: Duration = Duration::from_millis(1);
const RELAY_POLL_PERIOD: Duration = Duration::from_micros(500);

/// In a long silence, that period grows to this fraction of the silence, up to a limit.
const SILENCE_PER_PERIOD: u32 = 16;
const LONGEST_POLL_PERIOD: Duration = Duration::from_millis(10);

/// A rank that will be woken sleeps for as long as the silence has lasted, within these limits. So a
/// wake-up that is lost at most doubles a wait.
const WOKEN_SLEEP: [Duration; 2] = [Duration::from_micros(250), Duration::from_millis(250)];

/// The bits of an address that say by which routes its rank can be woken.
const ON_NODE: u32 = 1;
const BY_HYPERLINK: u32 = 2;
const BY_SRIO: u32 = 4;
const BY_FORWARDED_SRIO: u32 = 8;

/// A time without traffic.
#[derive(Default)]
pub(super) struct Silence {
    since: Duration,
    /// The count of bytes copied, at its start. `None` before the first sleep.
    copied: Option<u64>,
}

impl<B: Bus + Send> Fabric<B> {
    /// Has peers that do the same wake this rank through `interrupts`, so that it need not poll.
    /// With an [`SrioWriter`](crate::SrioWriter), that must not handle the doorbells.
    #[must_use]
    pub fn with_interrupts(mut self, interrupts: &'static dyn Interrupts) -> Self {
        let handles = |line| interrupts.count(line).is_some();
        let mut lines = self.wireup.layout.near.iter().filter_map(|it| it.path.interrupt_line());
        let by_hyperlink = lines.all(|line| line == InterruptLine::Doorbells || handles(line));
        let by_srio =
            BY_SRIO | if interrupts.takes_forwarded_doorbells() { BY_FORWARDED_SRIO } else { 0 };
        let routes = ON_NODE
            | if by_hyperlink { BY_HYPERLINK } else { 0 }
            | if handles(InterruptLine::Doorbells) { by_srio } else { 0 };
        self.wireup.address.header.wake_routes = routes.into();
        self.interrupts = Some(interrupts);
        self
    }

    /// Starts waking on those rails of a new endpoint on which both ends can be woken.
    pub(super) fn connect_wakers(&mut self, peer: Peer, theirs: &Address, plans: &[RailPlan]) {
        let Some(interrupts) = self.interrupts.filter(|_| HAS_INTERRUPTS) else { return };
        let (own, index) = (&self.wireup.address.header, self.indices[peer.index()] as usize);
        let routes = own.wake_routes.get() & theirs.header.wake_routes.get();
        let their_rank = theirs.header.rank.get();
        let is_next = their_rank == (own.rank.get() + 1) % own.ranks.get();
        let engines = &mut self.common.engines;
        for (rail, &plan) in self.endpoints[index].rails.iter_mut().zip(plans) {
            // All of a node's ranks see its interrupts, so one doorbell for each node is proof.
            let (route, is_proof) = match plan.path.route {
                Route::Local => (ON_NODE, false),
                Route::Window { .. } | Route::Relay { .. } => (BY_HYPERLINK, true),
                Route::Srio { hops: ..=1, .. } => (BY_SRIO, is_next),
                Route::Srio { .. } | Route::Tunnel { .. } => (BY_FORWARDED_SRIO, is_next),
            };
            if routes & route != 0 {
                let peer_index = self.wireup.placement.below(plan.path.to, their_rank);
                let may_forward = routes & BY_FORWARDED_SRIO != 0;
                rail.enable_waking(plan, (interrupts, peer_index), may_forward, &engines.bus);
                if is_proof {
                    rail.prove_interrupt(engines);
                }
            }
        }
        self.update_backlog(index);
    }

    /// Announces a sleep to the peers, and returns how long it may last.
    pub(super) fn before_sleep(&mut self) -> Option<Duration> {
        self.has_slept.set(true);
        let period = if self.diagonals.is_empty() { POLL_PERIOD } else { RELAY_POLL_PERIOD };
        let idle_limit = match HAS_INTERRUPTS && self.interrupts.is_some() {
            true => self.announce_sleep(period),
            false => period,
        };
        let idle_limit =
            self.tunnel_sleep_limit(period).map_or(idle_limit, |it| it.min(idle_limit));
        let rails = |&index: &usize| &self.endpoints[index].rails;
        let has_backlog = |rail: &Rail| rail.is_usable() && rail.has_backlog();
        let is_sending = self.rdma.are_busy(&self.endpoints)
            || self.backlog.iter().flat_map(rails).any(has_backlog);
        let limit = if self.rdma.has_completions.take() {
            Duration::ZERO
        } else if is_sending || self.diagonals.iter().flat_map(rails).any(Rail::is_fetching) {
            ENGINE_SLEEP
        } else {
            idle_limit
        };
        (!self.endpoints.is_empty()).then_some(limit)
    }

    /// Sends the tokens that are due. Returns the limit for a rank whose engines are idle, and which
    /// polls every `period` unless it will be woken.
    fn announce_sleep(&mut self, period: Duration) -> Duration {
        let (mut has_announced, mut is_woken) = (false, true);
        for index in 0..self.endpoints.len() {
            let (ep, mut is_new) = (&mut self.endpoints[index], false);
            for rail in ep.rails.iter_mut().filter(|rail| ep.is_open && rail.is_usable()) {
                is_new |= rail.announce_sleep(&mut self.common.engines) | rail.has_error();
                is_woken &= rail.is_woken();
            }
            is_woken &= !ep.rails.iter().any(Rail::is_moving);
            if is_new {
                has_announced = true;
                self.update_backlog(index);
            }
        }
        let (now, copied) = (self.common.engines.bus.now(), Some(self.rdma.counters.copied));
        if has_announced || copied != self.silence.copied {
            self.silence = Silence { since: now, copied };
        }
        let silence = now.saturating_sub(self.silence.since);
        match is_woken {
            true => silence.clamp(WOKEN_SLEEP[0], WOKEN_SLEEP[1]),
            false => (silence / SILENCE_PER_PERIOD).clamp(period, LONGEST_POLL_PERIOD),
        }
    }
}
