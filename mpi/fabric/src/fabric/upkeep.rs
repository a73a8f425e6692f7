//! What a rank does for its links whether or not anything has arrived, and how long it may sleep.

use core::time::Duration;

use k2mpi_btl::LinkError;
use k2mpi_bus::Bus;

use super::Fabric;
use crate::path::{Outage, Route};
use crate::rail::Rail;

/// How often the state of every rail is looked at.
const REVIEW_PERIOD: Duration = Duration::from_millis(10);

/// The clock can cost a system call, so a busy rank reads it once in this many polls.
const POLLS_BETWEEN_LOOKS: u32 = 64;

/// The longest sleep while an engine is at work for us.
const ENGINE_SLEEP: Duration = Duration::from_micros(50);

/// The longest sleep of a rank with a diagonal: nothing can wake it for a write to another node.
const RELAY_SLEEP: Duration = Duration::from_micros(500);

impl<B: Bus + Send> Fabric<B> {
    #[inline]
    pub(super) fn tend(&mut self) -> Result<(), LinkError> {
        let has_slept = self.has_slept.take();
        if has_slept {
            self.diagonals.iter().for_each(|&bond| self.bonds[bond].expect_traffic());
        }
        let has_mishap =
            self.backlog.iter().any(|&bond| self.bonds[bond].rails.iter().any(Rail::needs_review));
        self.polls = self.polls.wrapping_add(1);
        if has_slept || has_mishap || self.polls >= POLLS_BETWEEN_LOOKS {
            self.polls = 0;
            let now = self.common.engines.bus.now();
            if has_mishap || now >= self.next_review {
                self.review(now)?;
            }
        }
        if self.one_sided.needs_tending() {
            self.tend_windows(has_slept)?;
        }
        for bond in self.transfers.exposed() {
            self.bonds[bond]
                .rails
                .iter_mut()
                .for_each(|rail| rail.echo_fence(&mut self.common.engines));
        }
        self.backlog.retain(|&bond| {
            self.bonds[bond].flush(&mut self.common);
            self.bonds[bond].has_backlog()
        });
        Ok(())
    }

    #[cold]
    fn review(&mut self, now: Duration) -> Result<(), LinkError> {
        self.next_review = now + REVIEW_PERIOD;
        self.collect_failures();
        (0..self.bonds.len()).try_for_each(|bond| self.review_bond(bond, now))
    }

    /// Lays each failed LSU command at the door of the rails that it may have belonged to.
    pub(crate) fn collect_failures(&mut self) {
        for (node, failure) in self.common.engines.take_failures() {
            let rails = self.bonds.iter_mut().flat_map(|bond| &mut bond.rails);
            let hit = rails.filter(|rail| {
                rail.path.to == node && matches!(rail.path.route, Route::Srio { .. })
            });
            hit.for_each(|rail| rail.report(Outage::Command(failure)));
        }
    }

    pub(crate) fn review_bond(&mut self, index: usize, now: Duration) -> Result<(), LinkError> {
        let bond = &mut self.bonds[index];
        match bond.review(now, &mut self.common) {
            Some(time) if time >= self.config.patience => {
                return Err(self.reporter.cut_off(bond));
            }
            Some(_) => {}
            None => self.reporter.warn_of_detours(bond),
        }
        self.note_backlog(index);
        Ok(())
    }

    /// Tells the neighbours, and says how long the sleep may be.
    pub(super) fn before_sleep(&self) -> Option<Duration> {
        self.has_slept.set(true);
        self.waker.iter().for_each(|waker| waker.announce_sleep(&self.common.engines.bus));
        let rails = |&bond: &usize| &self.bonds[bond].rails;
        let is_sending = self.transfers.is_sending()
            || self.one_sided.is_sending()
            || self
                .backlog
                .iter()
                .flat_map(rails)
                .any(|rail| rail.is_usable() && rail.has_backlog());
        let limit = if self.one_sided.take_news() {
            Duration::ZERO
        } else if is_sending || self.diagonals.iter().flat_map(rails).any(Rail::is_fetching) {
            ENGINE_SLEEP
        } else if self.diagonals.is_empty() {
            Duration::MAX
        } else {
            RELAY_SLEEP
        };
        (!self.bonds.is_empty()).then_some(limit.min(self.config.sleep_limit))
    }
}
