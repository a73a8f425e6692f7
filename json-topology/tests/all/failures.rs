//! A fabric in which cables and devices fail, for the tests and the planner's benchmark.

use k2mpi_k2h::plan::{Request, Routing, SrioMap};
use k2mpi_topology::{NodeId, Plan};

#[derive(Clone)]
pub struct Fabric {
    pub map: SrioMap,
    pub current: Routing,
    pub usable: Vec<bool>,
    pub members: Vec<NodeId>,
}

impl Fabric {
    pub fn new(plan: &Plan) -> Self {
        let map = plan.srio_map();
        let (current, usable) = (map.routing.clone(), vec![true; map.links.len()]);
        Self { map, current, usable, members: plan.members().to_vec() }
    }

    pub fn request(&self) -> Request<'_> {
        let Self { map, current, usable, members } = self;
        Request { map, current, usable, members }
    }

    /// One direction of each usable cable, by its place in the map.
    pub fn cables(&self) -> Vec<usize> {
        let is_first = |&it: &usize| self.map.links[it].from < self.map.links[it].to;
        (0..self.usable.len()).filter(|&it| self.usable[it]).filter(is_first).collect()
    }

    pub fn set_cable(&mut self, link: usize, is_usable: bool) {
        let back = self.map.link_at(self.map.links[link].to, self.map.links[link].to_port).unwrap();
        (self.usable[link], self.usable[back]) = (is_usable, is_usable);
    }

    pub fn fail(&mut self, device: u16) {
        self.map.links_from(device).for_each(|link| self.set_cable(link, false));
        self.members.retain(|member| member.0 != device);
    }

    /// Keeps the members that links still join to the first.
    pub fn keep_first_part(&mut self) {
        let mut reached = vec![self.members[0].0];
        let mut explored = 0;
        while let Some(&device) = reached.get(explored) {
            explored += 1;
            for link in self.map.links_from(device).filter(|&link| self.usable[link]) {
                if !reached.contains(&self.map.links[link].to) {
                    reached.push(self.map.links[link].to);
                }
            }
        }
        self.members.retain(|member| reached.contains(&member.0));
    }

    pub fn sends(&self, routing: &Routing, from: NodeId, to: NodeId) -> bool {
        self.map.ids[usize::from(to.0)].is_some_and(|id| routing.sends(from, id))
    }

    /// The ordered pairs of members that have no route.
    pub fn left_out(&self, routing: &Routing) -> Vec<(NodeId, NodeId)> {
        let pairs = self.members.iter().flat_map(|&a| self.members.iter().map(move |&b| (a, b)));
        pairs.filter(|&(a, b)| a != b && !self.sends(routing, a, b)).collect()
    }

    /// Those of them between which no one member can relay.
    pub fn without_relay(&self, routing: &Routing) -> Vec<(NodeId, NodeId)> {
        let mut pairs = self.left_out(routing);
        pairs.retain(|&(a, b)| {
            !self.members.iter().any(|&it| self.sends(routing, a, it) && self.sends(routing, it, b))
        });
        pairs
    }

    /// The devices whose tables `routing` changes.
    pub fn changed_tables(&self, routing: &Routing) -> usize {
        let devices = 0..=self.map.links.last().map_or(0, |link| link.from);
        devices.filter(|&it| !routing.table(it).eq(self.current.table(it))).count()
    }
}
