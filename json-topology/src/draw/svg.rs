//! The few SVG elements that drawings are made of. All text is escaped here.

use std::fmt::{self, Formatter};

use euclid::vec2;

pub(super) type Point = euclid::default::Vector2D<f64>;
pub(super) type Area = euclid::default::Box2D<f64>;

/// From idle to busiest: light to dark, so that it survives grey print and colour blindness.
const LOAD_COLOURS: [[u8; 3]; 5] =
    [[243, 207, 122], [240, 160, 75], [222, 101, 50], [176, 48, 47], [105, 19, 47]];

pub(super) const STYLE: &str = "text{font:11px sans-serif;fill:#1f2933;text-anchor:middle}\
.heading{font-size:13px;text-anchor:start}.title{font-size:17px;font-weight:bold}\
.module{font-size:13px;font-weight:bold;fill:#7b8794;text-anchor:start}.load{font-size:10px}\
.frame{fill:#f1f4f7}.device{fill:#fff;stroke:#3e4c59;stroke-width:1.3}.idle{opacity:.35}\
path{fill:none;stroke-linejoin:round}.hyperlink{stroke-dasharray:5 2.5}";

/// How a line is drawn.
pub(super) struct Pen {
    pub colour: [u8; 3],
    pub width: f64,
    pub is_dashed: bool,
}

impl Pen {
    /// For a load at this `share` of the scale, from 0 to 1.
    pub fn for_load(share: f64) -> Self {
        let share = share.clamp(0.0, 1.0);
        let steps = share * (LOAD_COLOURS.len() - 1) as f64;
        let [below, above] = [steps.floor(), steps.ceil()].map(|it| LOAD_COLOURS[it as usize]);
        let mix = |a: u8, b: u8| f64::from(a) + (f64::from(b) - f64::from(a)) * steps.fract();
        let colour = std::array::from_fn(|i| mix(below[i], above[i]).round() as u8);
        Self { colour, width: 1.5 + 5.5 * share, is_dashed: false }
    }

    fn colour(&self) -> String {
        let [red, green, blue] = self.colour;
        format!("#{red:02x}{green:02x}{blue:02x}")
    }

    /// Draws `lines` as one element. A browser shows `about` when the pointer is on it.
    pub fn draw(&self, f: &mut Formatter, lines: &[Vec<Point>], about: &str) -> fmt::Result {
        let path: String = lines.iter().map(|line| format!("M{}", joined(line, "L"))).collect();
        let class = if self.is_dashed { r#" class="hyperlink""# } else { "" };
        let (colour, width) = (self.colour(), self.width);
        write!(f, r#"<path{class} d="{path}" stroke="{colour}" stroke-width="{width:.1}">"#)?;
        title(f, about)?;
        writeln!(f, "</path>")
    }

    pub fn arrowhead(&self, f: &mut Formatter, base: Point, tip: Point) -> fmt::Result {
        let side = across((tip - base).normalize()) * (self.width / 2.0 + 3.0);
        let points = joined(&[base + side, tip, base - side], " ");
        writeln!(f, r#"<polygon points="{points}" fill="{}"/>"#, self.colour())
    }
}

/// A legend's line, from the least load to the greatest.
pub(super) fn load_ramp(f: &mut Formatter, start: Point, length: f64) -> fmt::Result {
    let steps = (length / 8.0).ceil();
    let at = |step: f64| start + vec2(length * step / steps, 0.0);
    (0..steps as u32).map(f64::from).try_for_each(|step| {
        Pen::for_load(step / (steps - 1.0)).draw(f, &[vec![at(step), at(step + 1.0)]], "")
    })
}

fn joined(points: &[Point], separator: &str) -> String {
    let points: Vec<_> = points.iter().map(|it| format!("{:.1} {:.1}", it.x, it.y)).collect();
    points.join(separator)
}

/// `direction`, turned by a right angle.
pub(super) fn across(direction: Point) -> Point {
    vec2(-direction.y, direction.x)
}

pub(super) fn area(centre: Point, half_size: Point) -> Area {
    Area::new((centre - half_size).to_point(), (centre + half_size).to_point())
}

/// An estimate, for the font of names and loads. The viewer chooses the real font.
pub(super) fn half_width_of(words: &str) -> f64 {
    2.0 + words.chars().map(|c| if c.is_ascii() { 3.3 } else { 5.5 }).sum::<f64>()
}

pub(super) fn rectangle(f: &mut Formatter, class: &str, area: Area) -> fmt::Result {
    let ((x, y), (width, height)) = (area.min.to_tuple(), area.size().to_tuple());
    write!(
        f,
        r#"<rect class="{class}" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" rx="6"/>"#
    )
}

pub(super) fn outline(f: &mut Formatter, area: Area) -> fmt::Result {
    f.write_str(r##"<g fill="none" stroke="#3e4c59">"##)?;
    rectangle(f, "outline", area)?;
    f.write_str("</g>")
}

/// Centred on `place` from top to bottom.
pub(super) fn text(f: &mut Formatter, class: &str, place: Point, words: &str) -> fmt::Result {
    let (x, y, words) = (place.x, place.y + 3.8, escaped(words));
    writeln!(f, r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{words}</text>"#)
}

pub(super) fn title(f: &mut Formatter, words: &str) -> fmt::Result {
    if words.is_empty() { Ok(()) } else { write!(f, "<title>{}</title>", escaped(words)) }
}

/// A file's name may hold characters that XML has no way to write.
fn escaped(words: &str) -> String {
    let is_illegal = |c: char| c.is_control() && c != '\n' || matches!(c, '\u{FFFE}' | '\u{FFFF}');
    let words = words.replace(is_illegal, "\u{FFFD}");
    words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
