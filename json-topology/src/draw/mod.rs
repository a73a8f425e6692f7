//! A plan as an SVG: the cabling, with each SRIO link as thick and as dark as it is busy.
//! Pointing at a link or a node shows its ports, loads, table and windows.

mod layout;

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use euclid::vec2;
use layout::{Frame, Layout, LinkShape, NODE_RADIUS, Point};

use crate::{Device, Link, LinkKind, Plan, report};

/// Up to this many nodes, the links within a module are labelled too.
const MOST_DETAILED: usize = 32;

const HEADING_HEIGHT: f64 = 92.0;
const LEAST_WIDTH: f64 = 640.0;

/// From idle to busiest: light to dark, so that it survives grey print and colour blindness.
const LOAD_COLOURS: [&str; 5] = ["#f3cf7a", "#f0a04b", "#de6532", "#b0302f", "#69132f"];

const STYLE: &str = "text{font:11px sans-serif;fill:#1f2933;text-anchor:middle}\
.heading{font-size:13px;text-anchor:start}.title{font-size:17px;font-weight:bold}\
.module{font-size:13px;font-weight:bold;fill:#7b8794}.load{font-size:10px}\
.frame{fill:#f1f4f7}.device{fill:#fff;stroke:#3e4c59;stroke-width:1.3}.idle{opacity:.35}\
path{fill:none}.hyperlink{stroke:#2680c2;stroke-width:1.6;stroke-dasharray:4 3}";

/// The drawing of `plan`.
pub fn draw(plan: &Plan) -> impl Display {
    let busiest = plan.summary().busiest().map_or(0, |(_, load)| load);
    Drawing { plan, layout: Layout::new(plan.topology()), busiest }
}

struct Drawing<'a> {
    plan: &'a Plan,
    layout: Layout<'a>,
    busiest: u64,
}

impl Display for Drawing<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let topology = self.plan.topology();
        let (width, height) =
            (self.layout.size.x.max(LEAST_WIDTH), self.layout.size.y + HEADING_HEIGHT);
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">"#
        )?;
        writeln!(f, r##"<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>"##)?;
        self.heading(f)?;
        let indent = (width - self.layout.size.x) / 2.0;
        writeln!(f, r#"<g transform="translate({indent} {HEADING_HEIGHT})">"#)?;
        for &Frame { centre, half_width, .. } in &self.layout.frames {
            rectangle(f, "frame", centre, vec2(half_width, half_width))?;
        }
        let mut labels = Vec::new();
        let mut earlier = BTreeMap::new();
        for link in topology.links() {
            let lane: &mut u8 = earlier.entry(link.ends.map(|end| end.device)).or_default();
            self.link(f, link, *lane, &mut labels)?;
            *lane = lane.saturating_add(1);
        }
        for &Frame { name, centre, half_width } in &self.layout.frames {
            let corner =
                centre + vec2(6.0 + 4.0 * name.len() as f64 - half_width, half_width - 12.0);
            text(f, "module", corner, name)?;
        }
        for (place, label) in labels {
            rectangle(f, "frame", place, vec2(2.0 + 3.3 * label.len() as f64, 6.5))?;
            text(f, "load", place, &label)?;
        }
        self.devices(f)?;
        writeln!(f, "</g></svg>")
    }
}

impl Drawing<'_> {
    fn heading(&self, f: &mut Formatter) -> fmt::Result {
        let (topology, summary) = (self.plan.topology(), self.plan.summary());
        let name = topology.origin().rsplit('/').next().unwrap_or_default();
        let nodes = report::counted(topology.nodes().len(), "node", "nodes");
        text(f, "heading title", vec2(20.0, 24.0), &format!("{name}: {nodes}"))?;
        let mut y = 50.0;
        if summary.srio_pairs > 0 {
            for (step, x) in (0..).zip([20, 28, 36, 44, 52]) {
                let stroke = stroke(step, 4);
                writeln!(f, r#"<path d="M{x} {y}h8" {stroke}/>"#)?;
            }
            let (mean, shortest) = (summary.mean_hops(), summary.mean_shortest_hops());
            let about = format!(
                "SRIO, by pairs routed the busier way: up to {}. Mean {mean:.2} hops (shortest {shortest:.2})",
                self.busiest
            );
            text(f, "heading", vec2(70.0, y), &about)?;
            y += 22.0;
        }
        let (adjacent, relayed) = (summary.hyperlink_adjacent, summary.hyperlink_relayed);
        if adjacent + relayed > 0 {
            writeln!(f, r#"<path class="hyperlink" d="M20 {y}h40"/>"#)?;
            let beyond = report::pairs(self.plan) - adjacent - relayed;
            let about = format!(
                "Hyperlink: {adjacent} pairs adjacent, {relayed} by a relay, {beyond} out of reach"
            );
            text(f, "heading", vec2(70.0, y), &about)?;
        }
        Ok(())
    }

    /// `lane` counts the earlier links between the same two devices.
    fn link(
        &self,
        f: &mut Formatter,
        link: &Link,
        lane: u8,
        labels: &mut Vec<(Point, String)>,
    ) -> fmt::Result {
        let topology = self.plan.topology();
        let [a, b] = link.ends.map(|end| self.layout.places[&end.device]);
        let (along, shape) = ((b - a).normalize(), self.layout.shape(link));
        let across = vec2(-along.y, along.x);
        // Further links lie on the side that faces their module's centre.
        let distance = |side: Point| {
            let frames = self.layout.frames.iter();
            frames.map(|it| (it.centre - (a + b) * 0.5 - side).length()).fold(f64::MAX, f64::min)
        };
        let inward = if distance(across) <= distance(-across) { across } else { -across };
        let [a, b] = [a, b].map(|end| end + inward * (7.0 * f64::from(lane)));
        let bulge = if shape == LinkShape::Far { 0.2 * (b - a).length().min(300.0) } else { 0.0 };
        let bend = (a + b) * 0.5 + across * bulge;
        let middle = (a + b) * 0.25 + bend * 0.5;

        let path = if shape == LinkShape::Wraps {
            let tips = [self.stub_tip(a, -along), self.stub_tip(b, along)];
            let peers = link.ends.iter().rev().map(|end| topology.name(end.device).to_owned());
            labels.extend(tips.into_iter().zip(peers).filter(|_| lane == 0));
            format!("M{}L{}M{}L{}", xy(a), xy(tips[0]), xy(b), xy(tips[1]))
        } else {
            format!("M{}Q{} {}", xy(a), xy(bend), xy(b))
        };
        let [near, far] =
            link.ends.map(|end| format!("{} port {}", topology.name(end.device), end.port));
        let about = escaped(&format!("{}: {near} to {far}", link.kind));
        if link.kind == LinkKind::Hyperlink {
            let title = format!("<title>{about}</title>");
            return writeln!(f, r#"<path class="hyperlink" d="{path}">{title}</path>"#);
        }
        let [out, back] =
            link.ends.map(|end| self.plan.summary().loads.get(&end).copied().unwrap_or(0));
        let place = match shape {
            LinkShape::Straight | LinkShape::Far => Some(middle),
            // Off the middle, where a module's diagonals would cross.
            LinkShape::Inside if topology.nodes().len() <= MOST_DETAILED => {
                Some(a * 0.58 + b * 0.42 - inward * 11.0)
            }
            LinkShape::Inside | LinkShape::Wraps => None,
        };
        let (load, shift) = (out.max(back), along * (16.0 * f64::from(lane)));
        labels.extend(place.map(|place| (place + shift, load.to_string())));
        let stroke = stroke(load, self.busiest);
        writeln!(
            f,
            r#"<path d="{path}" {stroke}><title>{about}; {out} pairs, {back} back</title></path>"#
        )
    }

    /// Where a link that leaves the grid in this direction ends, just inside the page.
    fn stub_tip(&self, from: Point, direction: Point) -> Point {
        let (size, inset) = (self.layout.size, 24.0);
        if direction.x.abs() > direction.y.abs() {
            vec2(if direction.x < 0.0 { inset } else { size.x - inset }, from.y)
        } else {
            vec2(from.x, if direction.y < 0.0 { inset } else { size.y - inset })
        }
    }

    fn devices(&self, f: &mut Formatter) -> fmt::Result {
        let topology = self.plan.topology();
        let participants = self.plan.participants();
        for (&device, &place) in &self.layout.places {
            let name = topology.name(device);
            let is_idle = topology.is_left_out(device)
                || device.node().is_some_and(|it| !participants.contains(&it));
            let about = device
                .node()
                .map_or(name.to_owned(), |it| report::node_tables(self.plan, it).to_string());
            let class = if is_idle { r#" class="idle""# } else { "" };
            write!(f, "<g{class}><title>{}</title>", escaped(about.trim_end()))?;
            let label = match device {
                Device::Node(node) if !self.layout.frames.is_empty() => name
                    .strip_prefix(&topology.node(node).module)
                    .filter(|it| !it.is_empty())
                    .unwrap_or(name),
                _ => name,
            };
            let half_width = (4.0 + 3.3 * label.chars().count() as f64).max(NODE_RADIUS);
            let half_width = half_width + if device.node().is_none() { NODE_RADIUS } else { 0.0 };
            rectangle(f, "device", place, vec2(half_width, NODE_RADIUS - 3.0))?;
            text(f, "name", place, label)?;
            writeln!(f, "</g>")?;
        }
        Ok(())
    }
}

/// A point in an SVG path.
fn xy(point: Point) -> String {
    format!("{:.1} {:.1}", point.x, point.y)
}

fn stroke(load: u64, busiest: u64) -> String {
    let share = load as f64 / busiest.max(1) as f64;
    let colour = LOAD_COLOURS[(share * 4.0).round() as usize];
    format!(r#"stroke="{colour}" stroke-width="{:.1}""#, 1.5 + 4.5 * share)
}

fn rectangle(f: &mut Formatter, class: &str, centre: Point, half: Point) -> fmt::Result {
    let ((x, y), (width, height)) = ((centre - half).to_tuple(), (half * 2.0).to_tuple());
    write!(
        f,
        r#"<rect class="{class}" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" rx="6"/>"#
    )
}

/// Centred on `place` from top to bottom.
fn text(f: &mut Formatter, class: &str, place: Point, words: &str) -> fmt::Result {
    let (x, y, words) = (place.x, place.y + 3.8, escaped(words));
    writeln!(f, r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{words}</text>"#)
}

fn escaped(words: &str) -> String {
    words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
