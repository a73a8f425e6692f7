//! Where things go in a drawing.
//!
//! Fabrics are mostly grids, listed row by row. So this tries each row length, first for single
//! nodes and then for modules, and takes the one under which the most links join neighbours. A
//! module's nodes stand in a circle, and switches in a row above everything.

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::TAU;

use euclid::vec2;

use crate::{Device, Link, LinkKind, NodeId, Topology};

pub(super) const NODE_RADIUS: f64 = 14.0;

/// Between modules, and around the whole: room for a load, or for a stub and its label.
const GAP: f64 = 40.0;
const MARGIN: f64 = 50.0;

/// The row lengths that are tried.
const LONGEST_ROW: usize = 64;

pub(super) type Point = euclid::default::Vector2D<f64>;

/// How a link lies in the grid.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LinkShape {
    /// Within one cell.
    Inside,
    /// To the next cell, or to a switch.
    Straight,
    /// Off one edge and in at the opposite one.
    Wraps,
    /// Anywhere else.
    Far,
}

/// A module, by its name, centre and half its width.
pub(super) struct Frame<'a> {
    pub name: &'a str,
    pub centre: Point,
    pub half_width: f64,
}

pub(super) struct Layout<'a> {
    pub size: Point,
    pub frames: Vec<Frame<'a>>,
    pub places: BTreeMap<Device, Point>,
    grid: Grid,
}

impl<'a> Layout<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let mut modules: Vec<(&str, Vec<NodeId>)> = Vec::new();
        for node in topology.node_ids() {
            let name = &*topology.node(node).module;
            match modules.iter_mut().find(|(known, _)| *known == name) {
                Some((_, nodes)) => nodes.push(node),
                None => modules.push((name, vec![node])),
            }
        }
        let singles =
            Grid::best(topology, topology.node_ids().map(|it| (it, it.0.into())).collect());
        // Hyperlink rings read better as rings.
        let srio_only = topology.links().iter().all(|link| link.kind == LinkKind::Srio);
        let is_flat = srio_only && modules.len() > 1 && singles.far_links(topology) == 0;
        let grid = if is_flat {
            modules = topology.node_ids().map(|node| ("", vec![node])).collect();
            singles
        } else {
            let slots = modules.iter().zip(slots(&modules));
            let slots =
                slots.flat_map(|((_, nodes), slot)| nodes.iter().map(move |&it| (it, slot)));
            Grid::best(topology, slots.collect())
        };

        // A small fabric is spread out, to make room for the load of every link.
        let spacing = if topology.nodes().len() <= super::MOST_DETAILED { 15.0 } else { 9.0 };
        let radius_for = |nodes: usize| if nodes < 2 { 0.0 } else { spacing * nodes.max(4) as f64 };
        let half_width =
            radius_for(modules.iter().map(|it| it.1.len()).max().unwrap_or(0)) + NODE_RADIUS + 6.0;
        let pitch = 2.0 * half_width + if is_flat { 1.5 * GAP } else { GAP };
        let top = MARGIN + if topology.switches().is_empty() { 0.0 } else { 2.0 * GAP };
        let width = 2.0 * (MARGIN + half_width) + pitch * grid.last.0 as f64;
        let height = top + MARGIN + 2.0 * half_width + pitch * grid.last.1 as f64;
        let mut layout =
            Self { size: vec2(width, height), frames: Vec::new(), places: BTreeMap::new(), grid };
        for (name, nodes) in modules {
            let (x, y) = layout.grid.cells[usize::from(nodes[0].0)];
            let centre =
                vec2(MARGIN + half_width + pitch * x as f64, top + half_width + pitch * y as f64);
            // Beneath switches, the circle is turned so that no node hides behind another.
            let tilt = if topology.switches().is_empty() { 0.0 } else { -0.25 };
            for (index, &node) in nodes.iter().enumerate() {
                let (sin, cos) = (TAU * (index as f64 + tilt) / nodes.len() as f64).sin_cos();
                let place = centre + vec2(sin, -cos) * radius_for(nodes.len());
                layout.places.insert(node.into(), place);
            }
            layout.frames.extend((!is_flat).then_some(Frame { name, centre, half_width }));
        }
        let switches = topology.switches().len() as f64;
        layout.size.x = layout.size.x.max(2.0 * GAP * switches);
        for (index, switch) in topology.devices().skip(topology.nodes().len()).enumerate() {
            let x = layout.size.x * (index as f64 + 0.5) / switches;
            layout.places.insert(switch, vec2(x, MARGIN));
        }
        layout
    }

    pub fn shape(&self, link: &Link) -> LinkShape {
        self.grid.shape(link)
    }
}

/// The numbers that end the modules' names, counted from 1, if those tell them apart. That keeps
/// the gaps of a chassis with empty slots.
fn slots(modules: &[(&str, Vec<NodeId>)]) -> Vec<usize> {
    let number = |name: &str| {
        let digits = name.rsplit(|c: char| !c.is_ascii_digit()).next()?;
        usize::from(digits.parse::<u16>().ok()?).checked_sub(1)
    };
    let numbers: Vec<_> = modules.iter().filter_map(|(name, _)| number(name)).collect();
    let distinct = numbers.iter().collect::<BTreeSet<_>>().len() == modules.len();
    if distinct { numbers } else { (0..modules.len()).collect() }
}

/// A file's rows run down the page, so that a chassis lies on its side.
struct Grid {
    /// By node.
    cells: Vec<(usize, usize)>,
    last: (usize, usize),
}

impl Grid {
    fn best(topology: &Topology, mut slots: Vec<(NodeId, usize)>) -> Self {
        slots.sort_unstable();
        // Of those that fit equally well, the one nearest to the shape of a page. Under switches
        // that is a single line, so that no link passes behind a node.
        let aspect = if topology.switches().is_empty() { 3 } else { LONGEST_ROW };
        let cost = |grid: &Self| {
            (grid.far_links(topology), (grid.last.0 + 1).max(aspect * (grid.last.1 + 1)))
        };
        let grids = (1..=LONGEST_ROW).map(|row| Self::new(&slots, row));
        grids.min_by_key(cost).unwrap_or_else(|| Self::new(&slots, 1))
    }

    /// Empty rows and columns are closed up.
    fn new(slots: &[(NodeId, usize)], row: usize) -> Self {
        let used = |axis: fn(usize, usize) -> usize| -> Vec<_> {
            slots.iter().map(|it| axis(it.1, row)).collect::<BTreeSet<_>>().into_iter().collect()
        };
        let (xs, ys) = (used(|slot, row| slot / row), used(|slot, row| slot % row));
        let cell = |&(_, slot): &(NodeId, usize)| {
            (xs.partition_point(|&x| x < slot / row), ys.partition_point(|&y| y < slot % row))
        };
        Self { cells: slots.iter().map(cell).collect(), last: (xs.len() - 1, ys.len() - 1) }
    }

    fn far_links(&self, topology: &Topology) -> usize {
        let from_nodes = topology.links().iter().filter(|it| it.ends[0].device.node().is_some());
        from_nodes.filter(|link| self.shape(link) == LinkShape::Far).count()
    }

    fn shape(&self, link: &Link) -> LinkShape {
        let [Some(a), Some(b)] = link.ends.map(|end| end.device.node()) else {
            return link.ends[0].device.node().map_or(LinkShape::Far, |_| LinkShape::Straight);
        };
        let (a, b) = (self.cells[usize::from(a.0)], self.cells[usize::from(b.0)]);
        match (a.0.abs_diff(b.0), a.1.abs_diff(b.1)) {
            (0, 0) => LinkShape::Inside,
            (0, 1) | (1, 0) => LinkShape::Straight,
            apart if apart == (self.last.0, 0) || apart == (0, self.last.1) => LinkShape::Wraps,
            _ => LinkShape::Far,
        }
    }
}
