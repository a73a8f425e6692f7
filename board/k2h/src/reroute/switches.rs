//! The switches that a node reaches without crossing another node: probing their links, and giving
//! them new tables.
//!
//! Both go along *paths* of links that the node chooses, so they work whatever the tables hold.

use alloc::vec;
use alloc::vec::Vec;

use k2mpi_bus::{Bus, Delay, block_on};
use k2mpi_srio::{NO_ROUTE, Remote};

use super::state::{Link, Role};
use super::{Rerouter, STALL};
use crate::bring_up::switches::{enter, leave, only};
use crate::plan::NodeId;

impl<B: Bus> Rerouter<B> {
    /// Whether the node is to probe the switches' links regularly. Of the owners that a switch
    /// joins, the lowest does.
    pub(super) fn watches_switches(&self) -> bool {
        self.map.links_from(self.me).any(|link| {
            let mut peers = self.peers.iter().filter(|peer| peer.link == link);
            self.leads_to_switch(link)
                && !peers.any(|peer| peer.node < self.me && peer.silence < STALL)
        })
    }

    /// Probes every link of the switches, and finds the owners behind them. It also gives each
    /// switch a route to this node, so that owners can talk before a repair has begun.
    pub(super) fn survey(&mut self) {
        self.must_survey = false;
        if !self.map.links_from(self.me).any(|link| self.leads_to_switch(link)) {
            return;
        }
        let (mut paths, mut next) = (vec![Vec::new()], 0);
        while let Some(path) = paths.get(next).cloned() {
            let surveyed = path.is_empty()
                || self.visit(&path, &mut |this, ports| this.survey_switch(&path, ports));
            self.must_survey |= !surveyed;
            self.extend_paths(&mut paths, next, &|link| self.may_lead_back(link));
            next += 1;
        }
        self.peers.retain(|peer| peer.found == self.now || self.must_survey);
    }

    fn survey_switch(&mut self, path: &[usize], ports: &[u8]) -> Option<()> {
        let arrival = self.map.links[*path.last()?];
        self.set_route(&self.device_at(ports), self.own.id, arrival.to_port)?;
        for link in self.map.links_from(arrival.to) {
            let (port, far) = (self.map.links[link].port, self.map.links[link].to);
            // What lies back along the path would answer by a route that is not the way in.
            let is_behind = path.iter().any(|&it| self.map.links[it].from == far);
            let switch = self.device_at(ports);
            let mut works = block_on(Delay(&self.bus), switch.has_link(port)).ok()?;
            let mut beacon = None;
            if works && !is_behind {
                self.set_route(&switch, self.own.size.anyone(), port)?;
                beacon = self.probe(link, &[ports, &[port]].concat());
                works = beacon.is_some();
            }
            self.observe(link, works);
            // A failed probe says nothing of the node, to which another cable may lead.
            if beacon.is_some() && self.state.role(far).is_some() {
                self.note_owner(far, path[0], beacon);
            }
        }
        Some(())
    }

    /// Whether the switch at the end of `link` may send this node's ID back by it: if the routes
    /// say so, or have no way from there that works.
    fn may_lead_back(&self, link: usize) -> bool {
        let (map, switch) = (&self.map, self.map.links[link].to);
        let exit = self.target.exit(switch, self.own.id).and_then(|port| map.link_at(switch, port));
        let works = &mut |link| self.works(link);
        exit.is_none_or(|exit| {
            exit == map.reverse(link)
                || map.follow(&self.target, exit, NodeId(self.me), works).is_none()
        })
    }

    /// The paths to the switches that this node is to program: those that no lower owner reaches.
    pub(super) fn own_switches(&self) -> Vec<Vec<usize>> {
        let (mut paths, mut next) = (vec![Vec::new()], 0);
        while next < paths.len() {
            self.extend_paths(&mut paths, next, &|_| true);
            next += 1;
        }
        let is_shared = |path: &Vec<usize>| {
            let Some(&last) = path.last() else { return false };
            self.map.links_from(self.map.links[last].to).any(|link| {
                let far = self.map.links[link].to;
                far < self.me && self.works(link) && self.state.role(far) >= Some(Role::Helper)
            })
        };
        let mut others = vec![false; self.names.len()];
        for last in paths.iter().filter(|path| is_shared(path)).filter_map(|path| path.last()) {
            let stays = &mut |link| self.leads_to_switch(link) && self.works(link);
            self.map.flood(self.map.links[*last].to, &mut others, stays);
        }
        paths.retain(|path| {
            path.last().is_some_and(|&it| !others[usize::from(self.map.links[it].to)])
        });
        paths
    }

    /// Gives the switches at the ends of `paths` their new tables, and says whether it could. All
    /// lose the routes that change before any gains one, so that old and new never form a loop.
    pub(super) fn set_switches(&mut self, paths: &[Vec<usize>]) -> bool {
        // The furthest go first, since the way to them needs routes to this node in the others.
        [true, false].into_iter().all(|only_clears| {
            paths.iter().rev().all(|path| {
                self.visit(path, &mut |this, ports| this.set_switch(path, ports, only_clears))
            })
        })
    }

    fn set_switch(&self, path: &[usize], ports: &[u8], only_clears: bool) -> Option<()> {
        let (switch, device) = (self.device_at(ports), self.map.links[*path.last()?].to);
        for (node, id) in (0..).zip(&self.map.ids) {
            let Some(id) = *id else { continue };
            let wanted = self.target.exit(device, id);
            let gossips = node == self.me || self.peers.iter().any(|peer| peer.node == node);
            if gossips && wanted.is_none() || only_clears && node == self.me {
                continue;
            }
            let wanted = wanted.unwrap_or(NO_ROUTE);
            if block_on(Delay(&self.bus), switch.route(id)).ok()? != wanted {
                self.set_route(&switch, id, if only_clears { NO_ROUTE } else { wanted })?;
            }
        }
        Some(())
    }

    /// Adds a path to each switch that has none, and lies one allowed link beyond `paths[index]`.
    fn extend_paths(
        &self,
        paths: &mut Vec<Vec<usize>>,
        index: usize,
        allows: &dyn Fn(usize) -> bool,
    ) {
        let end = |path: &Vec<usize>| path.last().map_or(self.me, |&link| self.map.links[link].to);
        for link in self.map.links_from(end(&paths[index])) {
            let is_new = paths.iter().all(|path| end(path) != self.map.links[link].to);
            if self.leads_to_switch(link)
                && self.state.link(link) <= Link::Held
                && is_new
                && allows(link)
            {
                paths.push([&paths[index][..], &[link]].concat());
            }
        }
    }

    /// Runs `work`, which gets the path's ports, with the switches on `path` locked. Returns false
    /// if one was locked already, or did not answer.
    fn visit(
        &mut self,
        path: &[usize],
        work: &mut dyn FnMut(&mut Self, &[u8]) -> Option<()>,
    ) -> bool {
        let (mut ports, mut back, mut held) = (Vec::new(), Vec::new(), 0);
        for &link in path {
            ports.push(self.map.links[link].port);
            back.push(self.map.links[link].to_port);
        }
        let entered = enter(&self.bus, &self.board, &self.own, &ports, &back, &mut held);
        let entered = block_on(Delay(&self.bus), entered);
        let last = path[path.len() - 1];
        if entered == Ok(false) {
            self.break_stale_lock(last, &ports[..=held]);
        } else {
            self.locked_out = self.locked_out.filter(|locked| locked.0 != last);
        }
        let is_done = entered == Ok(true) && work(self, &ports).is_some();
        _ = block_on(Delay(&self.bus), leave(&self.bus, &self.board, &self.own, &ports[..held]));
        is_done
    }

    /// Frees the switch at `ports`, on the path that ends in `link`, if one owner has kept it locked
    /// and shows no sign of life. One that is killed at work leaves its locks behind.
    fn break_stale_lock(&mut self, link: usize, ports: &[u8]) {
        let Ok(holder) = block_on(Delay(&self.bus), self.device_at(ports).lock_holder()) else {
            return;
        };
        let is_alive = self.peers.iter().any(|peer| {
            self.map.ids[usize::from(peer.node)] == Some(holder) && peer.silence < STALL
        });
        let known = self.locked_out.filter(|locked| locked.1 == holder && !is_alive);
        self.locked_out = known.or(Some((link, holder, self.now)));
        if known.is_some_and(|locked| self.now - locked.2 > STALL) {
            _ = block_on(Delay(&self.bus), self.device_at(ports).unlock(holder));
            self.locked_out = None;
        }
    }

    fn set_route(&self, switch: &Remote<'_, B>, id: u16, port: u8) -> Option<()> {
        block_on(Delay(&self.bus), switch.set_route(only(id, port))).ok()
    }

    pub(super) fn leads_to_switch(&self, link: usize) -> bool {
        usize::from(self.map.links[link].to) >= self.map.ids.len()
    }

    /// Whether both ends of a cable find that it works.
    fn works(&self, link: usize) -> bool {
        self.state.link(link).max(self.state.link(self.map.reverse(link))) <= Link::Held
    }
}
