//! A fabric as an SVG: the cabling, with each link as thick and as dark as it is busy.
//!
//! [`layout`] places the devices and [`tracks`] the links. What the links show is a [`Subject`]: the
//! routes of a plan ([`routes`]), or the bytes of a job ([`traffic`]).

mod layout;
mod polyline;
mod routes;
mod svg;
mod tracks;
mod traffic;

use std::fmt::{self, Display, Formatter};

use euclid::vec2;
use layout::{Frame, Layout};
pub use routes::draw;
use svg::{Point, STYLE, area, half_width_of, rectangle, text};
use tracks::{Labels, Track};
pub use traffic::{Scale, draw_traffic};

use crate::{Device, End, Link, Topology, report};

/// Where the legend's first row starts, and the step to the next.
const LEGEND: Point = vec2(20.0, 50.0);
const ROW: Point = vec2(0.0, 22.0);

/// From the start of a legend's row to its words.
const SAMPLE: Point = vec2(50.0, 0.0);

/// What a drawing shows on the cabling.
trait Subject {
    /// How much room its labels need, if one for each link is 1.
    const SPREAD: f64;

    fn topology(&self) -> &Topology;

    /// The words of the legend's rows.
    fn legend(&self) -> Vec<String>;

    /// Draws what stands beside those words.
    fn legend_samples(&self, f: &mut Formatter) -> fmt::Result;

    /// `labels` is `None` where there is no room for any.
    fn link(
        &self,
        f: &mut Formatter,
        link: &Link,
        track: &Track,
        labels: Option<&mut Labels>,
    ) -> fmt::Result;

    /// A device's tooltip.
    fn about(&self, device: Device) -> String;

    /// Whether a device is drawn faint.
    fn is_idle(&self, device: Device) -> bool;
}

struct Drawing<S>(S);

impl<S: Subject> Display for Drawing<S> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (subject, topology) = (&self.0, self.0.topology());
        let layout = Layout::new(topology, S::SPREAD);
        let nodes = report::counted(topology.nodes().len(), "node", "nodes");
        let (title, legend) =
            (format!("{}: {nodes}", file_name(topology.origin())), subject.legend());

        // The heading's fonts are larger than that of names.
        let rows = legend.iter().map(|row| SAMPLE.x + 2.2 * half_width_of(row));
        let heading_width = 2.0 * LEGEND.x + rows.fold(3.4 * half_width_of(&title), f64::max);
        let top = (LEGEND + ROW * legend.len() as f64).y;
        let (width, height) = (layout.size.x.max(heading_width.ceil()), top + layout.size.y);
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">"#
        )?;
        writeln!(f, r##"<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>"##)?;
        text(f, "heading title", vec2(LEGEND.x, 24.0), &title)?;
        for (row, words) in legend.iter().enumerate() {
            text(f, "heading", LEGEND + ROW * row as f64 + SAMPLE, words)?;
        }
        subject.legend_samples(f)?;
        writeln!(f, r#"<g transform="translate({} {top})">"#, (width - layout.size.x) / 2.0)?;
        self.fabric(f, &layout)?;
        writeln!(f, "</g></svg>")
    }
}

impl<S: Subject> Drawing<S> {
    fn fabric(&self, f: &mut Formatter, layout: &Layout) -> fmt::Result {
        let (subject, topology) = (&self.0, self.0.topology());
        for &Frame { name, centre, half_width } in &layout.frames {
            rectangle(f, "frame", area(centre, Point::splat(half_width)))?;
            text(f, "module", centre + vec2(6.0 - half_width, half_width - 12.0), name)?;
        }
        let (tracks, mut labels) = tracks::tracks(topology, layout, S::SPREAD);
        for (link, track) in topology.links().iter().zip(&tracks) {
            subject.link(f, link, track, layout.has_room_to_label(link).then_some(&mut labels))?;
        }
        labels.draw(f)?;
        for (&device, place) in &layout.places {
            write!(f, "<g{}>", if subject.is_idle(device) { r#" class="idle""# } else { "" })?;
            svg::title(f, subject.about(device).trim_end())?;
            rectangle(f, "device", place.area)?;
            if device.is_endpoint() {
                // A double outline tells it from a switch.
                svg::outline(f, place.area.inflate(-2.5, -2.5))?;
            }
            text(f, "name", layout.centre(device), place.label)?;
            writeln!(f, "</g>")?;
        }
        Ok(())
    }
}

/// The line that stands before the words in a row of the legend.
fn sample_line(row: usize) -> Vec<Point> {
    let start = LEGEND + ROW * row as f64;
    vec![start, start + vec2(SAMPLE.x - 10.0, 0.0)]
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn describe(topology: &Topology, link: &Link, (near, far): (End, End)) -> String {
    let [near, far] =
        [near, far].map(|it| format!("{} port {}", topology.name(it.device), it.port));
    format!("{}: {near} to {far}", link.kind)
}
