//! Where things go in a drawing.
//!
//! Fabrics are mostly grids, listed row by row. So this tries each row length, first for single
//! nodes and then for modules, and takes the one under which the most links join neighbours. A
//! module's nodes stand in a circle, and endpoints and switches in a row above everything.

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::TAU;

use euclid::vec2;

use super::svg::{Area, Point, area, half_width_of};
use crate::{Device, Link, LinkKind, NodeId, Topology};

/// Up to this many nodes, the links within a module are labelled too.
const MOST_DETAILED: usize = 32;

/// Half the least size of a device.
const HALF_DEVICE: Point = vec2(14.0, 11.0);

/// Each device has this much free space around it to itself, so that a link can always get by.
pub(super) const CLEARANCE: f64 = 8.0;

/// Between modules, and around the whole: room for a load, or for a stub and its label.
const GAP: f64 = 40.0;
const MARGIN: f64 = 34.0;

/// The row lengths that are tried.
const LONGEST_ROW: usize = 64;

/// How a link lies in the grid.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LinkShape {
    /// Within one cell.
    Inside,
    /// To the next cell, or to the top row.
    Straight,
    /// Off one edge and in at the opposite one. It leaves its first end in this direction.
    Wraps(Point),
    /// Anywhere else.
    Far,
}

/// A module, by its name, centre and half its width.
pub(super) struct Frame<'a> {
    pub name: &'a str,
    pub centre: Point,
    pub half_width: f64,
}

/// A device.
pub(super) struct Place<'a> {
    pub label: &'a str,
    pub area: Area,
}

pub(super) struct Layout<'a> {
    pub size: Point,
    pub frames: Vec<Frame<'a>>,
    pub places: BTreeMap<Device, Place<'a>>,
    is_detailed: bool,
    grid: Grid,
}

impl<'a> Layout<'a> {
    /// `spread` is 1, or more where links need room for more than one label.
    pub fn new(topology: &'a Topology, spread: f64) -> Self {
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

        let label = |node: NodeId| {
            let name = topology.name(node);
            let rest = name.strip_prefix(&topology.node(node).module);
            rest.filter(|it| !is_flat && !it.is_empty()).unwrap_or(name)
        };
        let half_size = |label| vec2(half_width_of(label) + 2.0, 0.0).max(HALF_DEVICE);
        let largest = topology.node_ids().map(label).map(half_size).fold(HALF_DEVICE, Point::max);
        let top_row = top_row(topology);
        // Beneath other devices, the circle is turned so that no node hides behind another.
        let tilt = if top_row.is_empty() { 0.0 } else { -0.25 };
        // A small fabric is spread out, to make room for the load of every link.
        let is_detailed = topology.nodes().len() <= MOST_DETAILED;
        let spacing = spread * if is_detailed { 15.0 } else { 9.0 };
        let circles: Vec<_> =
            modules.iter().map(|it| circle(it.1.len(), tilt, spacing, largest)).collect();
        let radius = circles.iter().flatten().map(|it| it.length()).fold(0.0, f64::max);
        let half_width = radius.round() + largest.x + 6.0;

        let pitch = 2.0 * half_width + spread * if is_flat { 1.5 * GAP } else { GAP };
        let stub_label = topology.nodes().iter().map(|it| half_width_of(&it.name));
        let margin =
            vec2(stub_label.fold(0.0, f64::max) * 2.0, 16.0) + Point::splat(MARGIN * spread);
        let top = margin.y + if top_row.is_empty() { 0.0 } else { 2.0 * GAP * spread };
        let width = 2.0 * (margin.x + half_width) + pitch * grid.last.0 as f64;
        let height = top + margin.y + 2.0 * half_width + pitch * grid.last.1 as f64;
        let (mut frames, mut places) = (Vec::new(), BTreeMap::new());
        for ((name, nodes), circle) in modules.into_iter().zip(circles) {
            let (x, y) = grid.cells[usize::from(nodes[0].0)];
            let centre =
                vec2(margin.x + half_width + pitch * x as f64, top + half_width + pitch * y as f64);
            for (node, offset) in nodes.into_iter().zip(circle) {
                let label = label(node);
                let area = area(centre + offset, half_size(label));
                places.insert(node.into(), Place { label, area });
            }
            frames.extend((!is_flat).then_some(Frame { name, centre, half_width }));
        }

        let half_wide = |name| half_size(name) + vec2(HALF_DEVICE.x, 0.0);
        let widest = top_row.iter().map(|&it| half_wide(topology.name(it)).x).fold(0.0, f64::max);
        let width = width.max((2.0 * widest + GAP * spread) * top_row.len() as f64);
        for (index, &device) in top_row.iter().enumerate() {
            let label = topology.name(device);
            let centre = vec2(width * (index as f64 + 0.5) / top_row.len() as f64, margin.y);
            places.insert(device, Place { label, area: area(centre, half_wide(label)) });
        }
        Self { size: vec2(width, height).ceil(), frames, places, is_detailed, grid }
    }

    pub fn shape(&self, link: &Link) -> LinkShape {
        self.grid.shape(link)
    }

    pub fn has_room_to_label(&self, link: &Link) -> bool {
        self.is_detailed || self.shape(link) != LinkShape::Inside
    }

    pub fn centre(&self, device: Device) -> Point {
        self.places[&device].area.center().to_vector()
    }
}

/// The endpoints and the switches.
fn top_row(topology: &Topology) -> Vec<Device> {
    topology.devices().skip(topology.nodes().len()).collect()
}

/// Where a module's nodes stand, from its centre. The radius is `spacing` for each node, or more if
/// nodes of that `half_size` would otherwise lack their clearance.
fn circle(nodes: usize, tilt: f64, spacing: f64, half_size: Point) -> Vec<Point> {
    let direction = |index: usize| {
        let (sin, cos) = (TAU * (index as f64 + tilt) / nodes as f64).sin_cos();
        vec2(sin, -cos)
    };
    let directions: Vec<Point> = (0..nodes).map(direction).collect();
    let needed = (half_size + Point::splat(CLEARANCE + 1.0)) * 2.0;
    let mut radius = if nodes < 2 { 0.0 } else { spacing * nodes.max(4) as f64 };
    for (index, &a) in directions.iter().enumerate() {
        for &b in &directions[..index] {
            let enough = needed.component_div((a - b).abs());
            radius = radius.max(enough.x.min(enough.y));
        }
    }
    directions.into_iter().map(|it| it * radius).collect()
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
        // that is a single line, so that few links must go round a node.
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
            apart if apart == (self.last.0, 0) || apart == (0, self.last.1) => {
                let outwards = vec2(a.0 as f64 - b.0 as f64, a.1 as f64 - b.1 as f64);
                LinkShape::Wraps(outwards.normalize())
            }
            _ => LinkShape::Far,
        }
    }
}
