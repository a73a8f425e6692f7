//! Where links and their labels lie.
//!
//! A link takes the flattest arc that meets no other device, and does not run along another link of
//! its own devices. If every arc meets a device, it takes the one that meets fewest and goes round
//! them. A link that wraps round the grid is two stubs, which end at the page's edges with the name
//! of the far end.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use euclid::vec2;

use super::layout::{CLEARANCE, Layout, LinkShape};
use super::polyline::{arc, crosses, detoured, length, point_at, start_of};
use super::svg::{self, Area, Point, across, area, half_width_of};
use crate::{Device, Link, Topology};

/// Between the middles of neighbouring arcs, unless they are very short or very long.
const ARC_STEP: f64 = 14.0;

/// The arcs that are tried on each side of the straight line.
const ARCS: usize = 8;

/// Lines that are nearer than this look like one.
const NEAR: Point = vec2(4.0, 4.0);

const HALF_LABEL_HEIGHT: f64 = 6.5;

/// A link's line from its first end to its second, or a stub from each end.
pub(super) struct Track {
    pub lines: Vec<Vec<Point>>,
}

impl Track {
    /// From each end to the middle, or to its stub's tip.
    pub fn halves(&self) -> [Vec<Point>; 2] {
        if let [a, b] = &self.lines[..] {
            return [a.clone(), b.clone()];
        }
        let line = &self.lines[0];
        let back: Vec<_> = line.iter().rev().copied().collect();
        [line, &back].map(|it| start_of(it, length(line) / 2.0))
    }
}

/// The track of each of the topology's links, in their order, and the labels of their stubs.
pub(super) fn tracks(topology: &Topology, layout: &Layout, spread: f64) -> (Vec<Track>, Labels) {
    let taken = layout.places.values().map(|it| it.area).collect();
    let labels = Labels { taken, lines: Vec::new(), placed: Vec::new() };
    let mut router = Router { topology, layout, spread, labels, lines: BTreeMap::new() };
    let tracks = topology.links().iter().map(|link| router.track(link)).collect();
    (tracks, router.labels)
}

struct Router<'a> {
    topology: &'a Topology,
    layout: &'a Layout<'a>,
    spread: f64,
    labels: Labels,
    /// Those that end at each device, so far.
    lines: BTreeMap<Device, Vec<Vec<Point>>>,
}

impl Router<'_> {
    fn track(&mut self, link: &Link) -> Track {
        let ends = link.ends.map(|end| end.device);
        let [a, b] = ends.map(|end| self.layout.centre(end));
        let stubs = match self.layout.shape(link) {
            LinkShape::Wraps(outwards) => self.stubs(ends, outwards),
            _ => None,
        };
        let lines = stubs.unwrap_or_else(|| vec![self.line(a, b, &ends)]);
        for (end, line) in ends.into_iter().zip(lines.iter().cycle()) {
            self.lines.entry(end).or_default().push(line.clone());
        }
        self.labels.lines.extend_from_slice(&lines);
        Track { lines }
    }

    /// `None` if an edge of the page has no room for another label.
    fn stubs(&mut self, [a, b]: [Device; 2], outwards: Point) -> Option<Vec<Vec<Point>>> {
        let stub = |from, to, outwards: Point| {
            let name = self.topology.name(to);
            let (start, half) = (self.layout.centre(from), label_half_size(name));
            let inset = half + Point::splat(4.0);
            let inside = |it: Point| it.clamp(inset, self.layout.size - inset);
            let step = across(outwards).component_mul(inset) * 2.0;
            let ahead = start + outwards * self.layout.size.length();
            let mut places = alternating(ARCS).map(|steps| inside(ahead + step * steps));
            let place = places.find(|&it| self.labels.is_free(&area(it, half)))?;
            let tip = place - outwards.component_mul(half);
            Some((place, name, self.line(start, tip, &[from])))
        };
        let stubs = [stub(a, b, outwards)?, stub(b, a, -outwards)?];
        let labelled = |(place, name, line): (Point, &str, _)| {
            self.labels.put(place, name);
            line
        };
        Some(stubs.map(labelled).into())
    }

    /// The line from `a` to `b`, which meets no device but `own`.
    fn line(&self, a: Point, b: Point, own: &[Device]) -> Vec<Point> {
        let others = self.layout.places.iter().filter(|(device, _)| !own.contains(device));
        let obstacles: Vec<_> = others.map(|it| it.1.area.inflate(CLEARANCE, CLEARANCE)).collect();
        let page = Area::from_size(self.layout.size.to_size()).inflate(-4.0, -4.0);
        let span = (b - a).length();
        let step = (ARC_STEP * self.spread).clamp(span / 24.0, span / 7.0) * self.inward(a, b);

        let (mut best, mut least) = (vec![a, b], (usize::MAX, 0));
        for bulge in alternating(ARCS).map(|steps| steps * step) {
            let arc = arc(a, b, bulge);
            let bounds = Area::from_points(arc.iter().map(|it| it.to_point())).inflate(1.0, 1.0);
            let met =
                obstacles.iter().filter(|it| it.intersects(&bounds) && crosses(&arc, it)).count();
            if !page.contains_box(&bounds) || (0, met) >= least {
                continue;
            }
            let line = if met == 0 { arc } else { detoured(&arc, &obstacles) };
            let cost = (self.overlap(&line, own), met);
            if cost < least {
                (best, least) = (line, cost);
            }
            if least == (0, 0) {
                break;
            }
        }
        best
    }

    /// How much of `line` runs along the earlier lines of `devices`. To cross one counts as nothing.
    fn overlap(&self, line: &[Point], devices: &[Device]) -> usize {
        let samples = [0.2, 0.35, 0.5, 0.65, 0.8].map(|share| area(point_at(line, share), NEAR));
        let earlier = devices.iter().filter_map(|it| self.lines.get(it)).flatten();
        let shared = |other: &Vec<Point>| samples.iter().filter(|it| crosses(other, it)).count();
        // Squared, since it is worse to hide one link wholly than to follow two for a while.
        earlier.map(|other| shared(other).saturating_sub(1).pow(2)).sum()
    }

    /// The sign of a bulge towards the nearest module's centre.
    fn inward(&self, a: Point, b: Point) -> f64 {
        let offsets = self.layout.frames.iter().map(|it| it.centre - a.lerp(b, 0.5));
        let nearest = offsets.min_by(|x, y| x.square_length().total_cmp(&y.square_length()));
        if nearest.is_some_and(|it| it.dot(across(b - a)) < -1.0) { -1.0 } else { 1.0 }
    }
}

/// 0, 1, -1, 2, -2 and so on, to `-most`.
fn alternating(most: usize) -> impl Iterator<Item = f64> {
    (1..=2 * most + 1).map(|it| (it / 2) as f64 * if it % 2 == 0 { 1.0 } else { -1.0 })
}

fn label_half_size(words: &str) -> Point {
    vec2(half_width_of(words), HALF_LABEL_HEIGHT)
}

/// Words on links. They cover neither devices nor each other.
pub(super) struct Labels {
    taken: Vec<Area>,
    /// Those of all links.
    lines: Vec<Vec<Point>>,
    placed: Vec<(Area, String)>,
}

impl Labels {
    /// Puts `words` on `line`, as near to its middle as there is room, and off other lines if it
    /// can. If there is no room, they are left to the link's tooltip.
    pub fn put_on(&mut self, line: &[Point], words: &str) {
        let half = label_half_size(words);
        let places = alternating(5).map(|steps| point_at(line, 0.5 + steps / 14.0));
        let free: Vec<_> = places.filter(|&place| self.is_free(&area(place, half))).collect();
        let is_on_one_line = |&&place: &&Point| {
            let padded = area(place, half + NEAR);
            self.lines.iter().filter(|it| crosses(it, &padded)).count() == 1
        };
        if let Some(&place) = free.iter().find(is_on_one_line).or(free.first()) {
            self.put(place, words);
        }
    }

    fn is_free(&self, area: &Area) -> bool {
        let padded = area.inflate(2.0, 2.0);
        !self.taken.iter().any(|it| it.intersects(&padded))
    }

    fn put(&mut self, place: Point, words: &str) {
        let area = area(place, label_half_size(words));
        self.taken.push(area);
        self.placed.push((area, words.to_owned()));
    }

    pub fn draw(&self, f: &mut Formatter) -> fmt::Result {
        self.placed.iter().try_for_each(|(area, words)| {
            svg::rectangle(f, "frame", *area)?;
            svg::text(f, "load", area.center().to_vector(), words)
        })
    }
}
