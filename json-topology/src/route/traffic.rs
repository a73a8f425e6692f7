//! Routes under load, when every member sends one request to every other, and what they cost.
//!
//! A request pays for each channel, more if that is among the busiest, and a penalty on each turn that
//! is not allowed. Every change goes through here, so that the counts stay exact.

use super::graph::Graph;
use super::routes::Routes;

/// The price of an idle channel. Costs are integers, so that all machines agree on them.
pub(super) const HOP: i64 = 1 << 10;

/// The steps of the price curve between no load and the greatest.
const CURVE_STEPS: u64 = 512;

/// The price of congestion goes with this power of the load.
const CURVE_POWER: u32 = 8;

pub(super) struct LoadedRoutes<'a> {
    pub graph: &'a Graph,
    pub routes: Routes,
    /// Requests, by channel.
    pub loads: Vec<u32>,
    /// Requests, by turn.
    pub turn_loads: Vec<u32>,
    /// By turn.
    pub penalties: Vec<i64>,
    /// What a change of a table's cell costs, for the cell and for each request that it moves.
    pub inertia: i64,
    /// The work done so far, in units of about one hop followed.
    pub steps: u64,
    /// By channel, at its present load.
    prices: Vec<i64>,
    curve: Vec<i64>,
    /// Turns a load into a place on the curve, in units of 2^-32.
    curve_scale: u64,
}

impl<'a> LoadedRoutes<'a> {
    pub fn new(graph: &'a Graph, routes: Routes) -> Self {
        let mut traffic = Self {
            graph,
            routes,
            loads: vec![0; graph.channels.len()],
            turn_loads: vec![0; graph.turns.len()],
            penalties: vec![0; graph.turns.len()],
            inertia: 0,
            steps: 0,
            prices: vec![HOP; graph.channels.len()],
            curve: vec![HOP],
            curve_scale: 0,
        };
        for column in traffic.routes.columns() {
            traffic.routes.column_mut(column).iter_mut().for_each(|cell| cell.transit = 0);
            for vertex in 0..graph.vertices.len() {
                if traffic.routes.sends(graph, vertex, column) {
                    traffic.carry(column, traffic.routes.cell(column, vertex).send.into(), 1);
                }
            }
        }
        traffic
    }

    pub fn hops(&self) -> u64 {
        self.loads.iter().map(|&load| u64::from(load)).sum()
    }

    pub fn busiest(&self) -> u64 {
        self.loads.iter().copied().max().unwrap_or(0).into()
    }

    /// Prices channels by a high power of their load, which stands in for the greatest load. In
    /// all, congestion then costs `percent` of what the hops cost.
    pub fn price_congestion(&mut self, percent: u64) {
        self.curve_scale = (CURVE_STEPS << 32) / self.busiest().max(1);
        let shape =
            |step: u64| (0..CURVE_POWER).fold(1 << 16, |value: u64, _| value * step / CURVE_STEPS);
        let shapes: Vec<_> = (0..=CURVE_STEPS * 3 / 2).map(shape).collect();
        let weigh = |&load: &u32| u64::from(load) * shapes[self.place(load)];
        let total: u64 = self.loads.iter().map(weigh).sum();
        let height = self.hops() * percent * HOP as u64 / 100 / (total >> 16).max(1);
        self.curve = shapes.iter().map(|shape| HOP + ((shape * height) >> 16) as i64).collect();
        self.prices = self.loads.iter().map(|&load| self.price(load)).collect();
        self.steps += 4 * CURVE_STEPS;
    }

    fn place(&self, load: u32) -> usize {
        (u64::from(load).saturating_mul(self.curve_scale) >> 32).min(CURVE_STEPS * 3 / 2) as usize
    }

    fn price(&self, load: u32) -> i64 {
        self.curve[self.place(load)]
    }

    /// What a request pays from `exit` onwards, unless that leads back to `vertex`.
    pub fn cost(&mut self, column: usize, vertex: usize, exit: usize) -> Option<i64> {
        let (cells, target) = (self.routes.column(column), self.routes.targets[column]);
        let mut channel = exit;
        let mut cost = self.prices[exit];
        let mut steps = 4;
        let mut here = self.graph.head(exit);
        while here != target && here != vertex {
            let next = usize::from(cells[here].forward);
            cost += self.prices[next] + self.penalties[self.graph.turn(channel, next)];
            (channel, here) = (next, self.graph.head(next));
            steps += 1;
        }
        self.steps += steps;
        (here == target).then_some(cost)
    }

    /// The channel that comes in where `exit` goes out, and the column's requests on it.
    pub fn arrivals(&self, column: usize, exit: usize) -> (usize, u16) {
        let (neighbour, entrance) = (self.graph.head(exit), self.graph.reverse(exit));
        let cell = self.routes.cell(column, neighbour);
        let forwarded = if usize::from(cell.forward) == entrance { cell.transit } else { 0 };
        let sent =
            usize::from(cell.send) == entrance && self.routes.sends(self.graph, neighbour, column);
        (entrance, forwarded + u16::from(sent))
    }

    /// Changes a cell of a table. Returns the change in cost.
    pub fn set_forward(&mut self, column: usize, vertex: usize, exit: usize) -> i64 {
        let cell = &mut self.routes.column_mut(column)[vertex];
        let old = usize::from(std::mem::replace(&mut cell.forward, exit as u16));
        let transit = i32::from(cell.transit);
        if transit == 0 {
            return 0;
        }
        let mut change = self.carry(column, old, -transit) + self.carry(column, exit, transit);
        for side in self.graph.exits(vertex) {
            let (entrance, count) = self.arrivals(column, side);
            change += self.take_turn(self.graph.turn(entrance, old), -i32::from(count));
            change += self.take_turn(self.graph.turn(entrance, exit), count.into());
        }
        change
    }

    /// Changes the way that a member's own request leaves. Returns the change in cost.
    pub fn set_send(&mut self, column: usize, vertex: usize, exit: usize) -> i64 {
        let old = std::mem::replace(&mut self.routes.column_mut(column)[vertex].send, exit as u16);
        self.carry(column, old.into(), -1) + self.carry(column, exit, 1)
    }

    /// Adds `count` requests to the path that starts with `channel`. Returns the change in cost.
    fn carry(&mut self, column: usize, mut channel: usize, count: i32) -> i64 {
        let mut change = 0;
        loop {
            self.steps += 3;
            self.loads[channel] = self.loads[channel].wrapping_add_signed(count);
            let price = self.price(self.loads[channel]);
            let old_price = std::mem::replace(&mut self.prices[channel], price);
            change += i64::from(count) * (old_price + price) / 2;

            let vertex = self.graph.head(channel);
            if vertex == self.routes.targets[column] {
                return change;
            }
            let cell = &mut self.routes.column_mut(column)[vertex];
            cell.transit = cell.transit.wrapping_add_signed(count as i16);
            let next = usize::from(cell.forward);
            change += self.take_turn(self.graph.turn(channel, next), count);
            channel = next;
        }
    }

    fn take_turn(&mut self, turn: usize, count: i32) -> i64 {
        self.turn_loads[turn] = self.turn_loads[turn].wrapping_add_signed(count);
        i64::from(count) * self.penalties[turn]
    }
}
