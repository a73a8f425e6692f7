//! What requests cost at fixed prices, if every sender takes its cheapest first hop.
//!
//! A change of one cell then makes senders far upstream turn away from it, or towards it. Counting
//! that finds tables which look bad as long as all senders keep their ways.

use super::graph::Graph;
use super::ranges::{Costs, IMPOSSIBLE, PORTS};
use super::routes::Routes;

/// The label of a channel whose requests do not pass the vertex in question.
const ELSEWHERE: u8 = PORTS as u8;

pub(super) struct OnwardCosts<'a> {
    graph: &'a Graph,
    pub routes: Routes,
    /// The work done so far.
    pub steps: u64,
    /// By turn.
    penalties: Vec<i32>,
    /// By column, then channel: what a request pays from there on.
    costs: Vec<i32>,
    /// By channel: the vertex that it leaves.
    tails: Vec<u16>,
    /// By vertex: the channels that come in.
    entrances: Vec<Vec<u16>>,
    /// The channels that lead through the vertex in question.
    upstream: Vec<u16>,
    /// By channel: which of that vertex's entrances it leads to.
    labels: Vec<u8>,
    /// By vertex.
    is_counted: Vec<bool>,
}

impl<'a> OnwardCosts<'a> {
    pub fn new(graph: &'a Graph, routes: Routes) -> Self {
        let (vertices, channels) = (graph.vertices.len(), graph.channels.len());
        let entrances = |vertex| graph.exits(vertex).map(|it| graph.reverse(it) as u16).collect();
        Self {
            graph,
            penalties: Vec::new(),
            steps: 0,
            costs: vec![0; routes.targets.len() * channels],
            routes,
            tails: (0..channels).map(|channel| graph.tail(channel) as u16).collect(),
            entrances: (0..vertices).map(entrances).collect(),
            upstream: Vec::new(),
            labels: vec![ELSEWHERE; channels],
            is_counted: vec![false; vertices],
        }
    }

    /// Costs all paths afresh, with prices by channel and penalties by turn. Chooses every first hop.
    pub fn reprice(&mut self, prices: &[i64], penalties: impl Iterator<Item = i64>) {
        let graph = self.graph;
        let prices: Vec<_> = prices.iter().map(|&price| price as i32).collect();
        self.penalties = penalties.map(|penalty| penalty as i32).collect();
        for (column, costs) in self.costs.chunks_mut(prices.len()).enumerate() {
            let target = self.routes.targets[column];
            let cells = self.routes.column_mut(column);
            self.upstream.clone_from(&self.entrances[target]);
            self.upstream.iter().for_each(|&it| costs[usize::from(it)] = prices[usize::from(it)]);
            let mut explored = 0;
            while let Some(&channel) = self.upstream.get(explored) {
                explored += 1;
                let tail = usize::from(self.tails[usize::from(channel)]);
                if tail != target && cells[tail].forward == channel {
                    let onward = costs[usize::from(channel)];
                    for &entrance in &self.entrances[tail] {
                        let turn = graph.turn(entrance.into(), channel.into());
                        costs[usize::from(entrance)] =
                            prices[usize::from(entrance)] + self.penalties[turn] + onward;
                        self.upstream.push(entrance);
                    }
                }
            }
            for (vertex, cell) in cells.iter_mut().enumerate() {
                cell.send = graph.exits(vertex).min_by_key(|&it| costs[it]).unwrap_or(0) as u16;
            }
        }
        self.upstream.clear();
        self.steps += 4 * self.costs.len() as u64;
    }

    /// What the column's requests would cost by each exit of a node, less a constant.
    pub fn by_exit(&mut self, column: usize, node: usize) -> Costs {
        let graph = self.graph;
        let shifts = self.label_upstream(column, node);
        let costs = &self.costs[column * self.labels.len()..][..self.labels.len()];
        let mut totals = [0; PORTS];
        for &channel in &self.upstream {
            let sender = usize::from(self.tails[usize::from(channel)]);
            if std::mem::replace(&mut self.is_counted[sender], true)
                || sender == node
                || !self.routes.sends(graph, sender, column)
            {
                continue;
            }
            let mut least = [i32::MAX; PORTS];
            let exits = graph.exits(sender);
            for (&cost, &label) in costs[exits.clone()].iter().zip(&self.labels[exits]) {
                let shift = shifts[usize::from(label)];
                least = std::array::from_fn(|port| least[port].min(cost + shift[port]));
            }
            totals = std::array::from_fn(|port| totals[port] + i64::from(least[port]));
        }
        let exits = graph.exits(node);
        let result = std::array::from_fn(|port| match exits.start + port {
            exit if exit < exits.end && self.labels[exit] == ELSEWHERE => {
                // A cell that no request uses must still point somewhere good, or none ever will.
                totals[port] + i64::from(costs[exit]) / 4
            }
            _ => IMPOSSIBLE,
        });
        self.clear_labels();
        result
    }

    /// Changes a cell to the exit of this index, which must make no loop.
    pub fn set_forward(&mut self, column: usize, node: usize, port: usize) {
        let shifts = self.label_upstream(column, node);
        let costs = &mut self.costs[column * self.labels.len()..];
        for channel in self.upstream.iter().map(|&it| usize::from(it)) {
            costs[channel] += shifts[usize::from(self.labels[channel])][port];
        }
        self.routes.column_mut(column)[node].forward = (self.graph.exits(node).start + port) as u16;
        self.clear_labels();
    }

    /// Returns, by label and then by exit, how a request's cost would change with that exit.
    fn label_upstream(&mut self, column: usize, node: usize) -> [[i32; PORTS]; PORTS + 1] {
        let (cells, target) = (self.routes.column(column), self.routes.targets[column]);
        let costs = &self.costs[column * self.labels.len()..];
        let mut shifts = [[0; PORTS]; PORTS + 1];
        for (label, &entrance) in self.entrances[node].iter().enumerate() {
            let cost = |exit| costs[exit] + self.penalties[self.graph.turn(entrance.into(), exit)];
            let present = cost(cells[node].forward.into());
            for (shift, exit) in shifts[label].iter_mut().zip(self.graph.exits(node)) {
                *shift = cost(exit) - present;
            }
            self.labels[usize::from(entrance)] = label as u8;
            self.upstream.push(entrance);
        }
        let mut explored = 0;
        while let Some(&channel) = self.upstream.get(explored) {
            explored += 1;
            let tail = usize::from(self.tails[usize::from(channel)]);
            if cells[tail].forward == channel && tail != target {
                let label = self.labels[usize::from(channel)];
                for &entrance in &self.entrances[tail] {
                    self.labels[usize::from(entrance)] = label;
                    self.upstream.push(entrance);
                }
            }
        }
        self.steps += 16 + 4 * explored as u64;
        shifts
    }

    fn clear_labels(&mut self) {
        for channel in self.upstream.drain(..).map(usize::from) {
            self.labels[channel] = ELSEWHERE;
            self.is_counted[usize::from(self.tails[channel])] = false;
        }
    }
}
