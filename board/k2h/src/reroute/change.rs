//! Choosing new routes, changing to them step by step, and telling the ranks.

use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_bus::Bus;
use k2mpi_srio::{FORWARDING_ENTRIES, PORTS};

use super::state::{Decision, Link, Step, digest};
use super::{DRAIN, FINAL, LONGEST_REPAIR, Rerouter, STEADY};
use crate::bring_up::srio::route;
use crate::plan::{NodeId, Request, Routing};
use crate::status::routes::{ROUTING_ROOM, encode};
use crate::{Outage, Reach, map};

impl<B: Bus> Rerouter<B> {
    /// As the leader, decides on the routes for a view that has stopped changing.
    pub(super) fn decide(&mut self) {
        let (view, map, last) = (&self.view, &self.map, self.state.decision());
        let is_due = view.is_complete && view.inputs != last.inputs;
        if view.leader != self.me || !is_due || self.now - self.view_changed < STEADY {
            return;
        }
        let routing = if view.is_served(map, &map.routing, last.epoch == 0) {
            map.routing.clone()
        } else if view.failures == last.failures && view.is_served(map, &self.target, false) {
            self.target.clone()
        } else {
            let (current, usable, members) = (&self.target, &view.usable[..], &view.members[..]);
            let request = Request { map, current, usable, members };
            let Some(routing) = self.planner.plan(view.inputs, &request) else { return };
            routing
        };
        let (serial, inputs, failures) = (last.serial + 1, view.inputs, view.failures);
        let (decision, words) = (Decision { serial, inputs, failures, ..last }, encode(&routing));
        // A switch may have lost its table, or its programmer, whether or not the routes change.
        let has_switches = self.names.len() > map.ids.len();
        if (has_switches || routing != self.target) && words.len() as u32 <= ROUTING_ROOM {
            let (routing_words, routing_digest) = (words.len() as u32, digest(&words));
            let epoch = last.next_epoch(self.me);
            self.begin_epoch(
                Decision { epoch, routing_words, routing_digest, ..decision },
                routing,
            );
        } else {
            self.state.decide(decision);
        }
    }

    /// Pauses the routes that are to change, and withdraws the entries that `routing` lacks.
    pub(super) fn begin_epoch(&mut self, decision: Decision, routing: Routing) {
        self.status().store_routing(decision.epoch, &routing);
        self.state.decide(decision);
        self.live = self.live.kept(&routing);
        (self.target, self.step) = (routing, Step::Paused);
        self.publish_routes();
        self.set_table(false);
        self.paused = self.bus.now();
    }

    /// Takes the next steps of the change that are safe now.
    pub(super) fn advance(&mut self) {
        loop {
            self.step = match self.step {
                Step::Paused if self.now >= self.paused + DRAIN => {
                    // The node's last owner may have died before it could.
                    self.set_table(false);
                    Step::Withdrawn
                }
                Step::Withdrawn if self.view.is_complete => {
                    let switches = self.own_switches();
                    let may_set = switches.is_empty() || self.all_have_taken(Step::Withdrawn);
                    if !may_set || !self.set_switches(&switches) {
                        return;
                    }
                    Step::SwitchesSet
                }
                Step::SwitchesSet if self.all_have_taken(Step::SwitchesSet) => {
                    self.set_table(true);
                    Step::Installed
                }
                Step::Installed if self.all_have_taken(Step::Installed) => {
                    self.live = self.target.clone();
                    self.status().set_generation(self.state.decision().epoch);
                    self.publish_routes();
                    Step::Resumed
                }
                _ => return,
            };
            self.state.note_step(self.me, self.step);
        }
    }

    /// Whether the routes were chosen for the present view. If not, they may cross a node that has
    /// left it with its old table.
    fn is_decided(&self) -> bool {
        self.view.is_complete && self.view.inputs == self.state.decision().inputs
    }

    fn all_have_taken(&self, step: Step) -> bool {
        let mut nodes = (0..self.map.nodes()).filter(|&node| self.view.inside[node]);
        self.is_decided() && nodes.all(|node| self.state.has_taken(node, step))
    }

    /// Clears the slots whose entries the new table lacks, and with `installs` fills in the rest.
    /// An entry that stays keeps its slot, so that its traffic is not disturbed.
    pub(super) fn set_table(&mut self, installs: bool) {
        let wanted: Vec<_> =
            self.target.table(self.me).map(route).take(FORWARDING_ENTRIES).collect();
        let table = &mut self.own.table;
        table.iter_mut().for_each(|slot| *slot = slot.filter(|entry| wanted.contains(entry)));
        for &entry in wanted.iter().filter(|_| installs) {
            if !table.contains(&Some(entry))
                && let Some(slot) = table.iter_mut().find(|slot| slot.is_none())
            {
                *slot = Some(entry);
            }
        }
        self.status().set_table(&self.own.table);
        map::srio(&self.bus).join(&self.own);
    }

    /// Publishes which routes may be used. One that crosses a link that has failed since the last
    /// call goes down even if the link is back, since writes may have been lost.
    pub(super) fn publish_routes(&mut self) {
        let (map, status, me) = (&self.map, self.status(), NodeId(self.me));
        for to in (0..map.ids.len() as u16).map(NodeId).filter(|&to| to != me) {
            let (mut hops, mut has_lost, mut has_way_back) = ([0; PORTS as usize], false, false);
            for (from, to) in [(to, me), (me, to)] {
                for first in map.first_links(&self.live, from, to) {
                    let mut is_lossy = false;
                    let crosses = &mut |link: usize| {
                        is_lossy |=
                            self.links[link].has_lost || self.links[map.reverse(link)].has_lost;
                        self.view.cables[link] <= Link::Held
                    };
                    let Some((length, _)) = map.follow(&self.live, first, to, crosses) else {
                        continue;
                    };
                    has_lost |= is_lossy;
                    if from != me {
                        has_way_back = true;
                    } else if has_way_back {
                        hops[usize::from(map.links[first].port)] = length;
                    }
                }
            }
            if hops != [0; PORTS as usize] {
                status.set_reach(to, Reach::Repairing);
            }
            for (port, hops) in (0..).zip(hops) {
                if has_lost {
                    status.set_route(to, port, 0);
                }
                status.set_route(to, port, hops);
            }
        }
        self.has_published.set(true);
        self.links.iter_mut().for_each(|link| link.has_lost = false);
        self.troubled.get_or_insert(self.now);
    }

    /// Publishes how the repair stands. Once it is over, or is getting nowhere, the nodes that have
    /// no route get their reason.
    pub(super) fn conclude(&mut self) {
        let is_settled = self.is_decided() && self.step == Step::Resumed;
        if core::mem::replace(&mut self.is_settled, is_settled) != is_settled {
            self.settled = self.now;
            self.troubled.get_or_insert(self.now);
            self.publish_outages();
            self.status().set_repairing(!is_settled);
        }
        let awaits_help = self.status().awaits_help(self.now);
        let was_awaiting = core::mem::replace(&mut self.awaits_help, awaits_help);
        let is_over = |since: Duration| {
            is_settled && self.now - self.settled.max(since) >= FINAL
                || self.now - self.view_changed.max(since) >= LONGEST_REPAIR
        };
        let is_due = if awaits_help { !was_awaiting } else { self.troubled.is_some_and(is_over) };
        if !is_due {
            return;
        }
        self.troubled = awaits_help.then_some(self.now);
        self.publish_outages();
        let status = self.status();
        for to in (0..self.map.ids.len() as u16).map(NodeId) {
            let reach = match self.view.members.contains(&to) {
                _ if awaits_help || status.reach(to) == Reach::Direct => Reach::Repairing,
                true if is_settled => Reach::Relayed,
                true => Reach::Repairing,
                false => Reach::NoPath,
            };
            status.set_reach(to, reach);
        }
        self.has_published.set(true);
    }

    pub(super) fn publish_outages(&self) {
        let (status, mut outages) = (self.status(), Vec::new());
        let known = status.outages();
        for what in self.view.losses(&self.map, &self.names) {
            let since =
                known.iter().find(|it| what.starts_with(&it.what)).map_or(self.now, |it| it.since);
            outages.push(Outage { what, since });
        }
        status.set_outages(&outages);
    }
}
