//! All the RDMA writes to one peer. The writer assigns them to rails, and moves them when a rail
//! fails.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_bus::Bus;

use super::queue::{RailQueue, Span};
use crate::DmaMemory;
use crate::endpoint::Endpoint;
use crate::path::{Engines, LEAST_RUN, Shape};
use crate::rail::{Common, Rail};

/// An outage spoils one batch. If this many fail in a row, something else overwrites the data.
const MOST_FAILED_CHECKS: u32 = 100;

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
        let queues = ep.rails.iter().map(|_| RailQueue::default()).collect();
        Self { queues, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.message.is_none() && self.rma_puts.is_empty()
    }

    /// Stripes a message over the rails, in proportion to their bandwidth.
    pub fn add_message(&mut self, whole: Span, ep: &Endpoint) {
        self.message = Some((whole.source, whole.target));
        let has_long_runs = whole.source.run_bytes().min(whole.target.run_bytes()) >= LEAST_RUN;
        let weight = |rail: &Rail| {
            let suits = rail.can_rdma() && (has_long_runs || rail.path.is_hyperlink());
            if suits { u64::from(rail.path.bandwidth) } else { 0 }
        };
        let (mut start, mut left) = (whole.bytes.start, ep.rails.iter().map(weight).sum::<u64>());
        for (queue, rail) in self.queues.iter_mut().zip(&ep.rails) {
            let rest = u64::from(whole.bytes.end - start);
            let takes_all = left == 0 || !ep.attr.stripe && weight(rail) > 0;
            let end = start + if takes_all { rest } else { rest * weight(rail) / left } as u32;
            if start < end {
                queue.push(Span { bytes: start..end, ..whole });
            }
            (start, left) = (end, left - weight(rail));
        }
    }

    /// Queues a put on the rail that has the earlier ones, so that all arrive in order.
    pub fn add_rma_put(&mut self, put: RmaPut, span: Span, ep: &Endpoint) {
        let has_puts = |queue: &RailQueue| queue.spans().any(|span| span.ticket.is_some());
        let rail = self.queues.iter().position(has_puts);
        self.queues[rail.or_else(|| best_rail(ep, None)).unwrap_or(0)].push(span);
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
    pub fn poll(&mut self, ep: &mut Endpoint, engines: &mut Engines<impl Bus>) -> bool {
        let queues = self.queues.iter_mut().zip(&mut ep.rails);
        queues.fold(false, |found, (queue, rail)| queue.poll(rail, engines) | found)
    }

    /// Verifies the acknowledged batches. Returns false once it is clear that they will never pass.
    pub fn verify(&mut self, ep: &mut Endpoint, engines: &Engines<impl Bus>) -> bool {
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
            let working = ep.rails.iter_mut().filter(|it| it.is_usable() && !it.has_dead_link());
            working.map(|rail| rail.passes_self_test(common) == Some(false)).min() == Some(true)
        };
        if !has_no_rail {
            self.no_rail_since = None;
            return Duration::ZERO;
        }
        let now = common.engines.bus.now();
        now - *self.no_rail_since.get_or_insert(now)
    }

    /// Moves the writes of any failed rail to another, and sends what the engines have room for.
    pub fn send(&mut self, ep: &mut Endpoint, engines: &mut Engines<impl Bus>) {
        for from in 0..self.queues.len() {
            if let Some(to) = best_rail(ep, Some(from))
                && self.queues[from].should_move(&mut ep.rails[from], engines)
                && let Ok([from, to]) = self.queues.get_disjoint_mut([from, to])
            {
                from.move_to(to);
            }
            self.queues[from].send(ep.attr.arena, &mut ep.rails[from], engines);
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

/// The rail for puts and for failover. Hyperlink comes first even if SRIO is faster, because a put
/// over Hyperlink completes without the target's help.
fn best_rail(ep: &Endpoint, except: Option<usize>) -> Option<usize> {
    let usable = |&rail: &usize| Some(rail) != except && ep.rails[rail].can_rdma();
    (0..ep.rails.len()).filter(usable).min_by_key(|&rail| !ep.rails[rail].path.is_hyperlink())
}
