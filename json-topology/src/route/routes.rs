//! A candidate plan for one network.

use k2mpi_k2h::plan::{FORWARDING_ENTRIES, Forward};

use super::graph::Graph;

/// A matrix with a column for each target, in ID order, and a row for each vertex.
///
/// Followed from any vertex, a column leads to its target: so requests arrive, and so do responses,
/// whatever port they start from. A row is a forwarding table, and needs an entry for each run of
/// equal cells.
#[derive(Clone)]
pub(super) struct Routes {
    /// By column.
    pub targets: Vec<usize>,
    /// By column, and rising.
    pub ids: Vec<u16>,
    rows: usize,
    cells: Vec<Cell>,
}

/// What one vertex does with packets for one target. The target's own cell means nothing.
#[derive(Clone, Copy, Default)]
pub(super) struct Cell {
    /// The channel that its table gives to packets in transit.
    pub forward: u16,
    /// The channel that its own requests leave by.
    pub send: u16,
    /// How many members' requests pass through. [`LoadedRoutes`](super::traffic::LoadedRoutes) counts them.
    pub transit: u16,
}

impl Routes {
    /// `numbering` is each target with its ID, by rising ID. `exits` gives each vertex's way to one.
    pub fn new(numbering: &[(u16, usize)], mut exits: impl FnMut(usize) -> Vec<usize>) -> Self {
        let (ids, targets): (Vec<_>, Vec<_>) = numbering.iter().copied().unzip();
        let cell = |exit: usize| Cell { forward: exit as u16, send: exit as u16, transit: 0 };
        let cells: Vec<_> = targets.iter().flat_map(|&target| exits(target)).map(cell).collect();
        Self { rows: cells.len() / targets.len(), targets, ids, cells }
    }

    /// Puts the columns in this order. The IDs stay in theirs.
    pub fn reorder(&mut self, order: &[usize]) {
        self.targets = order.iter().map(|&it| self.targets[it]).collect();
        self.cells = order.iter().flat_map(|&it| self.column(it)).copied().collect();
    }

    pub fn columns(&self) -> std::ops::Range<usize> {
        0..self.targets.len()
    }

    pub fn column(&self, column: usize) -> &[Cell] {
        &self.cells[column * self.rows..][..self.rows]
    }

    pub fn column_mut(&mut self, column: usize) -> &mut [Cell] {
        &mut self.cells[column * self.rows..][..self.rows]
    }

    pub fn cell(&self, column: usize, vertex: usize) -> Cell {
        self.cells[column * self.rows + vertex]
    }

    /// A vertex's table: (column, channel). It consumes its own ID, so a range may span that.
    pub fn row(&self, vertex: usize) -> impl Iterator<Item = (usize, usize)> {
        let others = self.columns().filter(move |&column| self.targets[column] != vertex);
        others.map(move |column| (column, self.cell(column, vertex).forward.into()))
    }

    /// A vertex's table, as ranges.
    pub fn table(&self, graph: &Graph, vertex: usize) -> Vec<Forward> {
        let is_switch = graph.vertices[vertex].is_switch();
        let mut table = Vec::<Forward>::new();
        for (column, exit) in self.row(vertex) {
            let (id, port) = (self.ids[column], graph.channels[exit].port);
            match table.last_mut() {
                // A switch is programmed ID by ID, so its ranges do not span unused ones.
                Some(last) if last.port == port && (!is_switch || last.hi + 1 == id) => {
                    last.hi = id
                }
                _ => table.push(Forward { lo: id, hi: id, port }),
            }
        }
        table
    }

    /// The ranges that a vertex's table needs.
    pub fn entries(&self, vertex: usize) -> usize {
        let mut last = None;
        self.row(vertex).filter(|&(_, exit)| last.replace(exit) != Some(exit)).count()
    }

    /// The entries that a vertex needs and does not have.
    pub fn excess(&self, graph: &Graph, vertex: usize) -> usize {
        if graph.vertices[vertex].is_switch() {
            return 0;
        }
        self.entries(vertex).saturating_sub(FORWARDING_ENTRIES)
    }

    /// Whether `vertex` sends requests to the column's target.
    pub fn sends(&self, graph: &Graph, vertex: usize, column: usize) -> bool {
        let target = self.targets[column];
        vertex != target && graph.vertices[vertex].is_member && graph.vertices[target].is_member
    }

    /// The channels from `first` on to the column's target.
    pub fn path(&self, graph: &Graph, column: usize, first: usize) -> impl Iterator<Item = usize> {
        let (cells, target) = (self.column(column), self.targets[column]);
        std::iter::successors(Some(first), move |&channel| {
            let vertex = graph.head(channel);
            (vertex != target).then(|| cells[vertex].forward.into())
        })
    }

    /// Whether each switch reaches some node through switches alone. That node can program it.
    pub fn switches_are_programmable(&self, graph: &Graph) -> bool {
        let is_switch = |&vertex: &usize| graph.vertices[vertex].is_switch();
        (0..self.rows).filter(is_switch).all(|switch| {
            self.row(switch).any(|(column, exit)| {
                let mut visited = self.path(graph, column, exit).map(|channel| graph.head(channel));
                let target = self.targets[column];
                visited.find(|vertex| !is_switch(vertex)) == Some(target)
                    && graph.vertices[target].device.node().is_some()
            })
        })
    }

    /// Drops the first part of any request that comes back through its sender.
    pub fn cut_detours(&mut self, graph: &Graph) {
        for column in self.columns() {
            for vertex in 0..self.rows {
                let cell = self.cell(column, vertex);
                if self.sends(graph, vertex, column)
                    && self.path(graph, column, cell.send.into()).any(|it| graph.head(it) == vertex)
                {
                    self.column_mut(column)[vertex].send = cell.forward;
                }
            }
        }
    }
}
