//! All the RDMA writes to one peer. The writer assigns them to rails, and moves them when a rail
//! fails.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_bus::Bus;

use super::marks;
use super::queue::RailQueue;
use super::span::Span;
use crate::DmaMemory;
use crate::endpoint::Endpoint;
use crate::path::{Engines, Evidence, LEAST_RUN, Route, Shape};
use crate::rail::{Common, Rail};

/// An outage spoils one batch. If this many fail in a row, something else overwrites the data.
const MOST_FAILED_CHECKS: u32 = 100;

/// The least of a message that is worth a second rail's fence and acknowledgement.
const LEAST_STRIPE: u64 = 16 << 10;

/// A one-sided put that is not yet delivered.
pub struct RmaPut {
    pub ticket: u64,
    /// Its bounce buffer, unless the source is read in place.
    pub bounce: Option<DmaMemory>,
}

#[derive(Default)]
pub struct RdmaWriter {
    /// The source and the target of the long message in progress. There is one at a time.
    pub message: Option<(Shape, Shape)>,
    /// In the order of their tickets.
    pub rma_puts: VecDeque<RmaPut>,
    /// One for each of the endpoint's rails.
    queues: Vec<RailQueue>,
    /// The batches in a row that have failed verification.
    failed_checks: u32,
    /// Since when every rail that is up has been one that failed its self-test.
    no_rail_since: Option<Duration>,
}

impl RdmaWriter {
    pub fn new(ep: &Endpoint) -> Self {
        let queues = ep.rails.iter().map(RailQueue::new).collect();
        Self { queues, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.message.is_none() && self.rma_puts.is_empty()
    }

    /// Stripes a message over the rails, in proportion to their bandwidth. `whole` is marked if its
    /// receiver allows that.
    pub fn add_message(&mut self, whole: Span, ep: &Endpoint, engines: &Engines<impl Bus>) {
        self.message = Some((whole.source, whole.target));
        let has_long_runs = whole.source.run_bytes().min(whole.target.run_bytes()) >= LEAST_RUN;
        let suits = |rail: &&Rail| rail.can_rdma() && (has_long_runs || rail.path.is_hyperlink());
        let (bytes, widths) = (whole.bytes.len() as u64, ep.rails.iter().filter(suits));
        let width = widths.map(|rail| u64::from(rail.path.bandwidth)).sum::<u64>().max(1);
        // The widest rail that suits takes what the others leave.
        let first = ep.rails.iter().position(|rail| suits(&rail));
        let is_summed = |rail: &Rail| rail.path.evidence(engines) == Evidence::Checksum;
        let mut left = whole.bytes.clone();
        for (index, (queue, rail)) in self.queues.iter_mut().zip(&ep.rails).enumerate().rev() {
            let is_first = index == first.unwrap_or(0);
            let share = bytes * u64::from(rail.path.bandwidth) / width;
            let len = if is_first { left.end - left.start } else { share as u32 };
            // A datagram can end anywhere in a block.
            let may_mark = is_summed(rail) && whole.is_marked && !rail.path.is_tunnel();
            let is_marked = may_mark && marks::suit(whole.source, whole.target, len);
            // A further rail is not worth a pass over its bytes by both CPUs that the first saves.
            let is_as_cheap =
                is_marked == is_summed(rail) || is_summed(&ep.rails[first.unwrap_or(0)]);
            let helps = ep.attr.stripe && suits(&rail) && share >= LEAST_STRIPE && is_as_cheap;
            if is_first || helps {
                queue.push(Span { bytes: left.end - len..left.end, is_marked, ..whole });
                left.end -= len;
            }
        }
    }

    /// Queues a put on the rail that has the earlier ones, so that all arrive in order. The first
    /// avoids relays, for which a target does not poll.
    pub fn add_rma_put(&mut self, put: RmaPut, span: Span, ep: &Endpoint) {
        let has_puts = |queue: &RailQueue| queue.spans().any(|span| span.ticket.is_some());
        let rail = self.queues.iter().position(has_puts);
        let direct = || best_rail(ep, |_, rail| rail.can_rdma() && !rail.path.is_relay());
        self.queues[rail.or_else(direct).unwrap_or(0)].push(span);
        self.rma_puts.push_back(put);
    }

    /// Whether the put with this `ticket` is wholly delivered, or the message if it is `None`.
    pub fn is_delivered(&self, ticket: Option<u64>) -> bool {
        self.queues.iter().flat_map(RailQueue::spans).all(|span| span.ticket != ticket)
    }

    /// Removes the oldest put, if it is delivered.
    pub fn take_delivered(&mut self) -> Option<RmaPut> {
        let oldest = self.rma_puts.front()?.ticket;
        self.is_delivered(Some(oldest)).then(|| self.rma_puts.pop_front())?
    }

    /// Advances each rail's fence, and returns whether a batch is ready to [verify](Self::verify).
    pub fn poll(&mut self, ep: &mut Endpoint, common: &mut Common<impl Bus>) -> bool {
        let queues = self.queues.iter_mut().zip(&mut ep.rails);
        queues.fold(false, |found, (queue, rail)| queue.poll(rail, common) | found)
    }

    /// Verifies the acknowledged batches. Returns false once it is clear that they will never pass.
    pub fn verify(&mut self, ep: &mut Endpoint, engines: &mut Engines<impl Bus>) -> bool {
        for (queue, rail) in self.queues.iter_mut().zip(&mut ep.rails) {
            match queue.verify(rail, engines) {
                Some(true) => self.failed_checks = 0,
                Some(false) => self.failed_checks += 1,
                None => {}
            }
        }
        self.failed_checks < MOST_FAILED_CHECKS
    }

    /// If no rail can do RDMA, self-tests those that are up: one may have been down until now.
    /// Returns for how long all the rails that are up have been ones that failed.
    pub fn test_rails(&mut self, ep: &mut Endpoint, common: &mut Common<impl Bus>) -> Duration {
        let has_no_rail = !ep.rails.iter().any(Rail::can_rdma) && {
            let working = ep.rails.iter_mut().filter(|it| it.is_working());
            working.map(|rail| rail.passes_self_test(common) == Some(false)).min() == Some(true)
        };
        if !has_no_rail {
            self.no_rail_since = None;
            return Duration::ZERO;
        }
        let now = common.engines.bus.now();
        now - *self.no_rail_since.get_or_insert(now)
    }

    /// Whether the message must go in fragments after all, and now can: the only rails that are up
    /// are unfit for RDMA, and nothing of it is on its way.
    pub fn is_stranded(&self, ep: &mut Endpoint) -> bool {
        let is_parked = |(queue, rail): (&RailQueue, &mut Rail)| {
            queue.is_empty() || rail.is_working() && queue.is_drained(rail)
        };
        self.no_rail_since.is_some()
            && self.rma_puts.is_empty()
            && self.queues.iter().zip(&mut ep.rails).all(is_parked)
    }

    /// Moves the writes of any failed rail to another, and sends what the engines have room for.
    pub fn send(&mut self, ep: &mut Endpoint, engines: &mut Engines<impl Bus>) {
        for from in 0..self.queues.len() {
            if self.queues[from].should_move(&ep.rails[from]) {
                self.fail_over(from, ep, engines);
            }
            self.queues[from].send(ep.attr.arena, &mut ep.rails[from], engines);
        }
    }

    /// Moves a rail's writes to the best other one. If the rail is down, that may be one that is
    /// unfit for RDMA: see [`Self::is_stranded`].
    #[cold]
    fn fail_over(&mut self, from: usize, ep: &mut Endpoint, engines: &mut Engines<impl Bus>) {
        let is_down = !ep.rails[from].is_working();
        let to = best_rail(ep, |index, rail| index != from && rail.can_rdma())
            .or_else(|| best_rail(ep, |_, rail| is_down && rail.is_working()));
        let is_to_relay = to.is_some_and(|to| ep.rails[to].path.is_relay());
        if let Some(Ok([queue, to])) = to.map(|to| self.queues.get_disjoint_mut([from, to]))
            && queue.may_move(&mut ep.rails[from], engines)
        {
            queue.move_to(to);
            // A relay's receiver learns from this, too, that it must poll there.
            let old = &ep.rails[from];
            if old.fences.may_still_write() || old.rerouting.has_tunnelled || is_to_relay {
                ep.rails.iter_mut().for_each(Rail::void_fences);
            }
        }
    }

    /// Whether the engines have finished reading all the sources.
    pub fn is_locally_complete(&mut self, ep: &Endpoint, engines: &mut Engines<impl Bus>) -> bool {
        let mut queues = self.queues.iter_mut().zip(&ep.rails);
        queues.all(|(queue, rail)| queue.is_locally_complete(rail, engines))
    }

    /// Whether some write is expected to need the CPU within microseconds.
    pub fn is_busy(&self, ep: &Endpoint) -> bool {
        let is_working = |rail: &Rail| rail.is_usable() && !rail.fences.is_overdue();
        self.queues.iter().zip(&ep.rails).any(|(it, rail)| !it.is_empty() && is_working(rail))
    }
}

/// The widest rail that `suits`. A window comes first even if SRIO is faster, because a put through
/// it completes without the target's help.
fn best_rail(ep: &Endpoint, suits: impl Fn(usize, &Rail) -> bool) -> Option<usize> {
    let suited = ep.rails.iter().enumerate().filter(|&(index, rail)| suits(index, rail));
    let best = suited.min_by_key(|(_, rail)| !matches!(rail.path.route, Route::Window { .. }));
    best.map(|(index, _)| index)
}
