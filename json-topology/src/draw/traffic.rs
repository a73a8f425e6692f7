//! The drawing of a job's traffic. A link is two arrows that meet in its middle, and each shows the
//! bytes that went its way. The scale never depends on the job, so any two drawings can be compared.

use std::fmt::{self, Display, Formatter};
use std::num::NonZeroU64;

use euclid::vec2;

use super::polyline::{end, length, start_of};
use super::svg::{Pen, Point, load_ramp, text};
use super::tracks::{Labels, Track};
use super::{Drawing, LEGEND, ROW, SAMPLE, Subject, describe, file_name, sample_line};
use crate::{Device, End, Link, LinkKind, Topology, Traffic};

/// The ends of the logarithmic scale, as powers of two.
const POWERS: (i32, i32) = (10, 30);

const UNUSED: Pen = Pen { colour: [190, 198, 207], width: 1.0, is_dashed: false };
const ARROWHEAD_LENGTH: f64 = 9.0;
const RAMP_LENGTH: f64 = 420.0;

/// How bytes become a link's width and colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scale {
    /// From 1 KiB to 1 GiB.
    #[default]
    Logarithmic,
    /// From nothing to this many bytes.
    Linear(NonZeroU64),
}

impl Scale {
    fn share(self, bytes: u64) -> f64 {
        match self {
            Self::Logarithmic => {
                ((bytes as f64).log2() - f64::from(POWERS.0)) / f64::from(POWERS.1 - POWERS.0)
            }
            Self::Linear(most) => bytes as f64 / most.get() as f64,
        }
    }

    /// Evenly spaced, from one end to the other.
    fn ticks(self) -> Vec<f64> {
        match self {
            Self::Logarithmic => (POWERS.0..=POWERS.1).step_by(2).map(|it| 2f64.powi(it)).collect(),
            Self::Linear(most) => {
                (0..=4).map(|it| most.get() as f64 * f64::from(it) / 4.0).collect()
            }
        }
    }
}

/// The drawing of `traffic`.
pub fn draw_traffic(traffic: &Traffic, scale: Scale) -> impl Display {
    Drawing(Loads { traffic, scale })
}

struct Loads<'a> {
    traffic: &'a Traffic<'a>,
    scale: Scale,
}

impl Loads<'_> {
    fn pen(&self, kind: LinkKind, bytes: u64) -> Pen {
        let pen = if bytes == 0 { UNUSED } else { Pen::for_load(self.scale.share(bytes)) };
        Pen { is_dashed: kind == LinkKind::Hyperlink, ..pen }
    }

    fn busy_time(&self, kind: LinkKind, near: End) -> String {
        let busy = self.traffic.ports[&(kind, near)].busy_seconds;
        busy.map_or(String::new(), |it| format!(", busy for a modelled {}", time(it)))
    }

    /// The legend's row for each kind of link that the fabric has.
    fn busiest(&self) -> impl Iterator<Item = (LinkKind, String)> {
        [(LinkKind::Srio, "SRIO"), (LinkKind::Hyperlink, "Hyperlink")].into_iter().filter_map(
            |(kind, name)| {
                let links = self.topology().links().iter().filter(|link| link.kind == kind);
                let loads = links
                    .flat_map(Link::directions)
                    .map(|(near, far)| (self.traffic.bytes(kind, near, far), near, far));
                let (bytes, near, far) = loads.rev().max_by_key(|it| it.0)?;
                if bytes == 0 {
                    return Some((kind, format!("{name}: unused")));
                }
                let [from, to] = [near, far].map(|it| self.topology().name(it.device));
                let (most, busy) = (size(bytes as f64), self.busy_time(kind, near));
                let port = near.port;
                Some((
                    kind,
                    format!("{name}: at most {most} bytes, {from} port {port} to {to}{busy}"),
                ))
            },
        )
    }
}

impl Subject for Loads<'_> {
    const SPREAD: f64 = 1.9;

    fn topology(&self) -> &Topology {
        self.traffic.topology
    }

    fn legend(&self) -> Vec<String> {
        let time = self.traffic.modelled_seconds.map(time);
        let time = time.map_or("no modelled time".to_owned(), |it| format!("modelled time {it}"));
        let mut rows = vec![format!("Traffic of {}: {time}", file_name(&self.traffic.origin))];
        rows.extend(self.busiest().map(|(_, row)| row));
        rows.push("An arrow has the bytes that went its way (1K is 1024). Grey is none.".into());
        // The scale and its numbers.
        rows.extend([String::new(), String::new()]);
        rows
    }

    fn legend_samples(&self, f: &mut Formatter) -> fmt::Result {
        let mut row = 1;
        for (kind, _) in self.busiest() {
            let pen = Pen { is_dashed: kind == LinkKind::Hyperlink, ..Pen::for_load(0.4) };
            pen.draw(f, &[sample_line(row)], "")?;
            row += 1;
        }
        arrow(f, &Pen::for_load(0.4), &sample_line(row), "")?;
        let (start, ticks) = (LEGEND + ROW * (row + 1) as f64 + SAMPLE, self.scale.ticks());
        load_ramp(f, start, RAMP_LENGTH)?;
        ticks.iter().enumerate().try_for_each(|(index, &bytes)| {
            let along = RAMP_LENGTH * index as f64 / (ticks.len() - 1) as f64;
            text(f, "tick", start + vec2(along, 15.0), &size(bytes))
        })
    }

    fn link(
        &self,
        f: &mut Formatter,
        link: &Link,
        track: &Track,
        mut labels: Option<&mut Labels>,
    ) -> fmt::Result {
        for ((near, far), half) in link.directions().into_iter().zip(track.halves()) {
            let bytes = self.traffic.bytes(link.kind, near, far);
            let (ends, pen) =
                (describe(self.topology(), link, (near, far)), self.pen(link.kind, bytes));
            let about = format!("{ends}; {bytes} bytes{}", self.busy_time(link.kind, near));
            if bytes == 0 {
                pen.draw(f, &[half], &about)?;
                continue;
            }
            if let Some(labels) = &mut labels {
                labels.put_on(&half, &size(bytes as f64));
            }
            arrow(f, &pen, &half, &about)?;
        }
        Ok(())
    }

    fn about(&self, device: Device) -> String {
        self.topology().name(device).to_owned()
    }

    fn is_idle(&self, device: Device) -> bool {
        self.topology().is_left_out(device)
    }
}

fn arrow(f: &mut Formatter, pen: &Pen, line: &[Point], about: &str) -> fmt::Result {
    let shaft = start_of(line, length(line) - ARROWHEAD_LENGTH);
    pen.arrowhead(f, end(&shaft), end(line))?;
    pen.draw(f, &[shaft], about)
}

fn size(bytes: f64) -> String {
    let (number, prefix) = rounded(bytes, 1024.0, &["", "K", "M", "G", "T", "P", "E"]);
    format!("{number}{prefix}")
}

fn time(seconds: f64) -> String {
    let (number, unit) = rounded(seconds * 1e9, 1000.0, &["ns", "µs", "ms", "s"]);
    format!("{number} {unit}")
}

/// `value` to three digits, in the fitting one of `units`. Each is `base` of the one before.
fn rounded(mut value: f64, base: f64, units: &[&'static str]) -> (f64, &'static str) {
    let mut unit = 0;
    while value.round() >= base && unit + 1 < units.len() {
        (value, unit) = (value / base, unit + 1);
    }
    let shift = if value < 10.0 {
        100.0
    } else if value < 100.0 {
        10.0
    } else {
        1.0
    };
    ((value * shift).round() / shift, units[unit])
}
