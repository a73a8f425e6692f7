//! The geometry of lines made of straight pieces.

use super::svg::{Area, Point, across};

/// The straight pieces in an arc.
const ARC_PIECES: u32 = 12;

/// From `a` to `b`, with its middle `bulge` to one side.
pub(super) fn arc(a: Point, b: Point, bulge: f64) -> Vec<Point> {
    let pieces = if bulge == 0.0 { 1 } else { ARC_PIECES };
    let side = across((b - a).normalize()) * bulge;
    let point = |t: f64| a.lerp(b, t) + side * (4.0 * t * (1.0 - t));
    (0..=pieces).map(|step| point(f64::from(step) / f64::from(pieces))).collect()
}

pub(super) fn length(line: &[Point]) -> f64 {
    line.windows(2).map(|piece| (piece[1] - piece[0]).length()).sum()
}

/// The first `distance` of `line`.
pub(super) fn start_of(line: &[Point], mut distance: f64) -> Vec<Point> {
    let mut start = vec![line[0]];
    for piece in line.windows(2) {
        let length = (piece[1] - piece[0]).length();
        if length > distance {
            start.push(piece[0].lerp(piece[1], distance / length));
            break;
        }
        start.push(piece[1]);
        distance -= length;
    }
    start
}

pub(super) fn end(line: &[Point]) -> Point {
    line[line.len() - 1]
}

/// The point at this `share` of the length of `line`.
pub(super) fn point_at(line: &[Point], share: f64) -> Point {
    end(&start_of(line, length(line) * share))
}

pub(super) fn crosses(line: &[Point], area: &Area) -> bool {
    line.windows(2).any(|piece| overlap(piece[0], piece[1], area).is_some())
}

/// How far along the way from `a` to `b`, from 0 to 1, it enters and leaves `area`.
fn overlap(a: Point, b: Point, area: &Area) -> Option<(f64, f64)> {
    // Along an axis the quotients are infinite, which gives the right answer.
    let [near, far] = [area.min, area.max].map(|it| (it.to_vector() - a).component_div(b - a));
    let (enters, leaves) = (near.min(far), near.max(far));
    let (enters, leaves) = (enters.x.max(enters.y).max(0.0), leaves.x.min(leaves.y).min(1.0));
    (enters < leaves).then_some((enters, leaves))
}

/// `line`, led round the edge of each obstacle that it meets. The obstacles must be a unit apart,
/// and hold neither of its ends.
pub(super) fn detoured(line: &[Point], obstacles: &[Area]) -> Vec<Point> {
    let is_outside = |point: &&Point| !obstacles.iter().any(|it| it.contains(point.to_point()));
    let outside: Vec<_> = line.iter().filter(is_outside).copied().collect();
    // Each point, and whether it is only where the line meets an edge.
    let mut points = Vec::new();
    for piece in outside.windows(2) {
        let (a, b) = (piece[0], piece[1]);
        let mut met: Vec<_> =
            obstacles.iter().filter_map(|it| Some((overlap(a, b, it)?, it))).collect();
        met.sort_by(|x, y| x.0.0.total_cmp(&y.0.0));
        for ((enters, leaves), obstacle) in met {
            points.push((a.lerp(b, enters), true));
            points.extend(corners_passed(a, b, obstacle).into_iter().map(|it| (it, false)));
            points.push((a.lerp(b, leaves), true));
        }
        points.push((b, false));
    }
    let mut smoothed = vec![line[0]];
    for (index, &(point, is_on_edge)) in points.iter().enumerate() {
        let is_needed = || {
            let shortcut = [end(&smoothed), points[index + 1].0];
            obstacles.iter().any(|it| crosses(&shortcut, it))
        };
        if !is_on_edge || is_needed() {
            smoothed.push(point);
        }
    }
    smoothed
}

/// The corners on the shorter way round `obstacle`, going from `a` to `b`.
fn corners_passed(a: Point, b: Point, obstacle: &Area) -> Vec<Point> {
    let Area { min, max } = obstacle.inflate(0.5, 0.5);
    let is_left = |point: Point| (b - a).cross(point - a) < 0.0;
    let centre_is_left = is_left(obstacle.center().to_vector());
    let corners = [(min.x, min.y), (min.x, max.y), (max.x, min.y), (max.x, max.y)].map(Point::from);
    let mut passed: Vec<_> =
        corners.into_iter().filter(|&it| is_left(it) != centre_is_left).collect();
    passed.sort_by(|x, y| x.dot(b - a).total_cmp(&y.dot(b - a)));
    passed
}
