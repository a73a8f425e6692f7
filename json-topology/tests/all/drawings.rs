//! Drawings, read back from their SVG.

use std::collections::BTreeSet;

use k2mpi_topology::{
    Device, Effort, Link, LinkKind, Plan, PlanOptions, Scale, Switch, SwitchId, Topology, Traffic,
    draw, draw_traffic, generate,
};
use rand::Rng;
use roxmltree::{Document, Node};
use serde_json::{Value, json};

use crate::fabrics::{chassis, random, seeded};

const SWITCH_RING: &[u8] = include_bytes!("../../../tests/topologies/switch-ring.json");

/// A report in which each row has written 1000 bytes more than the one before.
fn report(topology: &Topology) -> Value {
    let directions =
        topology.links().iter().flat_map(|link| link.directions().map(|it| (link.kind, it)));
    let rows = directions.zip(1..).map(|((kind, (near, far)), row)| {
        json!({"kind": kind.to_string(), "from": topology.name(near.device), "port": near.port,
               "to": topology.name(far.device), "write_bytes": 1000 * row, "read_bytes": 0,
               "busy_seconds": 0.0015})
    });
    json!({"format": 1, "modelled_seconds": 0.25, "links": rows.collect::<Vec<_>>()})
}

fn drawn(topology: &Topology, report: &Value, scale: Scale) -> Result<String, String> {
    let traffic = Traffic::parse(topology, "r.json", report.to_string().as_bytes());
    traffic.map(|it| draw_traffic(&it, scale).to_string()).map_err(|error| error.to_string())
}

fn title<'a>(element: Node<'a, '_>) -> Option<&'a str> {
    element.children().find(|it| it.has_tag_name("title"))?.text()
}

fn number(element: Node, attribute: &str) -> f64 {
    element.attribute(attribute).unwrap().parse().unwrap()
}

/// Each link's element, with its tooltip.
fn links<'a, 'i>(svg: &'a Document<'i>) -> impl Iterator<Item = (Node<'a, 'i>, &'a str)> {
    svg.descendants().filter(|it| it.has_tag_name("path")).filter_map(|it| Some((it, title(it)?)))
}

/// Points along a path, at most a pixel apart.
fn points(path: Node) -> Vec<(f64, f64)> {
    let point = |text: &str| -> (f64, f64) {
        let (x, y) = text.split_once(' ').unwrap();
        (x.parse().unwrap(), y.parse().unwrap())
    };
    let mut points = Vec::new();
    for line in path.attribute("d").unwrap().split('M').skip(1) {
        for piece in line.split('L').map(point).collect::<Vec<_>>().windows(2) {
            let ((x, y), dx, dy) = (piece[0], piece[1].0 - piece[0].0, piece[1].1 - piece[0].1);
            let steps = dx.hypot(dy).ceil().max(1.0);
            let shares = (0..=steps as u32).map(|it| f64::from(it) / steps);
            points.extend(shares.map(|it| (x + dx * it, y + dy * it)));
        }
    }
    points
}

/// Each link's stroke touches its own devices and no others, and has a line to itself on the page.
fn check_geometry(topology: &Topology, text: &str, paths_per_link: usize) {
    let svg = Document::parse(text).unwrap();
    let boxes = svg.descendants().filter(|it| it.attribute("class") == Some("device"));
    let boxes: Vec<_> =
        boxes.map(|it| ["x", "y", "width", "height"].map(|a| number(it, a))).collect();
    assert_eq!(boxes.len(), topology.devices().count());
    let mut lines = BTreeSet::new();
    for (path, about) in links(&svg) {
        let words: Vec<_> = about.split(' ').collect();
        let (from, to, reach) = (words[1], words[5], number(path, "stroke-width") / 2.0 + 1.0);
        let points = points(path);
        for (device, [x, y, width, height]) in topology.devices().zip(&boxes) {
            let (xs, ys) = (x - reach..x + width + reach, y - reach..y + height + reach);
            let touches = points.iter().any(|(x, y)| xs.contains(x) && ys.contains(y));
            let name = topology.name(device);
            if name == from || name == to && paths_per_link == 1 {
                assert!(touches, "{about} misses {name}");
            } else if name != to {
                assert!(!touches, "{about} runs through {name} of {}", topology.to_json());
            }
        }
        let [width, height] = ["width", "height"].map(|it| number(svg.root_element(), it));
        assert!(points.iter().all(|(x, y)| (0.0..width).contains(x) && (0.0..height).contains(y)));
        assert!(lines.insert(path.attribute("d")), "{about} lies on another link");
    }
    assert_eq!(lines.len(), paths_per_link * topology.links().len());
}

/// A random fabric in modules of a random size, with some switches, and names of many lengths.
fn irregular(seed: u64) -> Topology {
    let rng = &mut seeded(seed);
    let nodes = rng.random_range(2..48);
    let mut wiring = random(nodes, rng.random_range(0..nodes), rng);
    let (module, longest) = (rng.random_range(1..12), [1, 1, 8, 30][rng.random_range(0..4)]);
    for (index, node) in wiring.nodes.iter_mut().enumerate() {
        node.name += &"x".repeat(rng.random_range(0..longest));
        node.module = format!("m{}", index / module + 1);
    }
    for id in 0..rng.random_range(0..4).min(wiring.links.len() as u16) {
        wiring.switches.push(Switch { name: format!("switch{id}"), ports: 2 });
        let ([a, b], switch) = (wiring.links.remove(0).ends, Device::Switch(SwitchId(id)));
        let halves = [[a, switch.port(0)], [b, switch.port(1)]];
        wiring.links.extend(halves.map(|ends| Link { kind: LinkKind::Srio, ends }));
    }
    Topology::new(wiring).unwrap()
}

#[test]
fn no_link_runs_through_a_device_that_it_does_not_join() {
    let builtins = Topology::builtin_names().map(|name| Topology::load(name).unwrap());
    let generated = [generate::ring(13), generate::torus(5, 7), generate::star(24)];
    let switches = Topology::parse("switch-ring", SWITCH_RING);
    let chassis = (0..8).map(|seed| chassis(3 + 2 * seed as usize, &mut seeded(seed)));
    let others = generated.into_iter().chain([switches]).map(Result::unwrap);
    for topology in builtins.chain(others).chain(chassis).chain((0..100).map(irregular)) {
        let plan = Plan::new(&topology, &PlanOptions { effort: Effort::Low, nodes: None }).unwrap();
        check_geometry(&topology, &draw(&plan).to_string(), 1);
        let traffic = drawn(&topology, &report(&topology), Scale::Linear(1.try_into().unwrap()));
        check_geometry(&topology, &traffic.unwrap(), 2);
    }
}

#[test]
fn each_direction_of_each_cable_has_its_own_row() {
    let topology = Topology::parse("switch-ring", SWITCH_RING).unwrap();
    let mut report = report(&topology);
    report["links"][1]["read_bytes"] = json!(7);
    let svg = drawn(&topology, &report, Scale::default()).unwrap();
    for (index, row) in report["links"].as_array().unwrap().iter().enumerate() {
        let [kind, from] = ["kind", "from"].map(|it| row[it].as_str().unwrap());
        // What the second row reads travels the way of the first.
        let bytes = 1000 * (index + 1) + if index == 0 { 7 } else { 0 };
        let start = format!("<title>{kind}: {from} port {} to ", row["port"]);
        let about = svg.split_once(&start).unwrap().1.split_once('<').unwrap().0;
        assert!(
            about.ends_with(&format!("; {bytes} bytes, busy for a modelled 1.5 ms")),
            "{about}"
        );
    }
    assert!(svg.contains("Traffic of r.json: modelled time 250 ms"));

    let mut reversed = report.clone();
    reversed["links"].as_array_mut().unwrap().reverse();
    assert_eq!(drawn(&topology, &reversed, Scale::default()).unwrap(), svg);
    for row in report["links"].as_array_mut().unwrap() {
        row.as_object_mut().unwrap().remove("port");
    }
    assert_eq!(drawn(&topology, &report, Scale::default()).unwrap(), svg);
}

#[test]
fn the_same_bytes_look_the_same_on_any_wiring() {
    for scale in [Scale::Logarithmic, Scale::Linear(8000.try_into().unwrap())] {
        let strokes = |name| {
            let topology = Topology::load(name).unwrap();
            let text = drawn(&topology, &report(&topology), scale).unwrap();
            let svg = Document::parse(&text).unwrap();
            let stroke =
                |it: Node| (number(it, "stroke-width"), it.attribute("stroke").map(String::from));
            links(&svg).take(4).map(|(path, _)| stroke(path)).collect::<Vec<_>>()
        };
        let small = strokes("evm-pair");
        assert_eq!(small, strokes("torus-16"));
        assert!(small.windows(2).all(|it| it[0].0 < it[1].0 && it[0].1 != it[1].1), "{small:?}");
    }
}

#[test]
fn a_report_that_does_not_fit_gets_its_cause() {
    let topology = Topology::load("evm-pair").unwrap();
    let refusal = |change: fn(&mut Value)| {
        let mut report = report(&topology);
        change(&mut report);
        drawn(&topology, &report, Scale::default()).unwrap_err()
    };
    for (error, cause) in [
        (
            refusal(|it| it["links"][0]["to"] = json!("c9")),
            "extra srio link from c1n1 port 0 to c9",
        ),
        (refusal(|it| it["links"][0]["port"] = json!(2)), "another wiring than evm-pair"),
        (refusal(|it| it["links"][1] = it["links"][0].clone()), "extra srio link from c1n1"),
        (refusal(|it| it["links"] = json!([])), "lacks the srio link from c1n1 port 0 to c1n2"),
        (refusal(|it| it["modelled_seconds"] = json!(-1)), "r.json has a negative time"),
        (refusal(|it| it["links"][1]["busy_seconds"] = json!(-1)), "r.json has a negative time"),
        (refusal(|it| *it = json!({"format": 2})), "r.json has format 2"),
        (
            refusal(|it| *it = json!({"format": 1})),
            "not a --sim-report file: missing field `links`",
        ),
    ] {
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn names_stay_text() {
    let name = "<script>&lt;]]>";
    let mut wiring = generate::ring(3).unwrap().wiring().clone();
    (wiring.nodes[0].name, wiring.nodes[0].module) = (name.into(), "</svg>".into());
    let topology = Topology::new(wiring).unwrap();
    let traffic =
        Traffic::parse(&topology, "<b>\x07\u{FFFF}", report(&topology).to_string().as_bytes());
    let plan = Plan::new(&topology, &PlanOptions::default()).unwrap();
    let traffic = draw_traffic(&traffic.unwrap(), Scale::default()).to_string();
    for text in [draw(&plan).to_string(), traffic] {
        let svg = Document::parse(&text).unwrap();
        assert!(svg.descendants().any(|it| it.has_tag_name("text") && it.text() == Some(name)));
    }
}
