//! Endpoints: SRIO devices with fixed IDs, which never forward.

use k2mpi_k2h::reroute::along_tree;
use k2mpi_topology::check::{check, check_routing};
use k2mpi_topology::{
    Device, Endpoint, EndpointId, Link, LinkKind, NodeId, Plan, PlanOptions, Topology, draw,
    reroute,
};
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::fabrics::{self, seeded};
use crate::failures::Fabric;

const PIPELINE: &str = include_str!("../../../examples/dsp/pipeline.json");

fn parse(text: &str) -> Result<Topology, String> {
    Topology::parse("t.json", text.as_bytes()).map_err(|error| error.to_string())
}

fn plan(topology: &Topology) -> Plan {
    Plan::new(topology, &PlanOptions::default()).unwrap()
}

/// A random fabric, with endpoints of one or two cables on some of its free ports.
fn random(seed: u64) -> Topology {
    let rng = &mut seeded(seed);
    let nodes = rng.random_range(2..8);
    let mut wiring = fabrics::with_switches(nodes, seed as usize % 2, rng.random_range(0..4), rng);
    let topology = Topology::new(wiring.clone()).unwrap();
    let ports = topology.devices().flat_map(|device| (0..4).map(move |port| device.port(port)));
    let mut free =
        Vec::from_iter(ports.filter(|it| wiring.links.iter().all(|l| !l.ends.contains(it))));
    free.shuffle(rng);
    for (index, ends) in (0..3).zip(free.chunks(rng.random_range(1..3))) {
        let (name, srio_id) = (format!("fpga{index}"), [1, 200, 0x1234][usize::from(index)]);
        wiring.endpoints.push(Endpoint { name, srio_id, ports: ends.len() as u8 });
        let own = |port| Device::Endpoint(EndpointId(index)).port(port);
        let link = |(port, &far)| Link { kind: LinkKind::Srio, ends: [own(port), far] };
        wiring.links.extend((0..).zip(ends).map(link));
    }
    Topology::new(wiring).unwrap()
}

#[test]
fn every_node_gets_a_route_to_every_endpoint_under_its_own_id() {
    for topology in (0..30).map(random) {
        let (plan, nodes) = (plan(&topology), topology.nodes().len());
        for (endpoint, number) in topology.endpoints().iter().zip(nodes as u16..) {
            for srio in plan.nodes().iter().map(|it| it.srio.as_ref().unwrap()) {
                assert_eq!(srio.routes_to(NodeId(number))[0].id, endpoint.srio_id);
                assert_ne!(srio.id, endpoint.srio_id);
            }
        }
        assert_eq!(plan.summary().endpoints.len(), topology.endpoints().len());
        assert!(plan.summary().endpoints.values().all(|it| it.0 == nodes));
        let stored = Plan::from_bytes(&topology, &PlanOptions::default(), &plan.to_bytes());
        assert_eq!(stored.unwrap().nodes(), plan.nodes());
        assert!(draw(&plan).to_string().contains(">fpga0<"));
    }
}

#[test]
fn repaired_routes_still_reach_the_endpoints() {
    for seed in 0..30 {
        let topology = random(seed);
        let mut fabric = Fabric::new(&plan(&topology));
        fabric.members = (0..fabric.map.ids.len() as u16).map(NodeId).collect();
        let cable = *fabric.cables().choose(&mut seeded(seed)).unwrap();
        fabric.set_cable(cable, false);
        fabric.keep_first_part();
        let is_node = |it: &NodeId| usize::from(it.0) < topology.nodes().len();
        for routing in [reroute(&fabric.request()), along_tree(&fabric.request())] {
            check_routing(&fabric.request(), &routing).unwrap();
            let lost = fabric.left_out(&routing).into_iter().find(|(from, _)| is_node(from));
            assert_eq!(lost, None, "seed {seed}");
        }
    }
}

#[test]
fn the_checker_misses_no_lost_route_to_an_endpoint() {
    let topology = parse(PIPELINE).unwrap();
    let plan = plan(&topology);
    let mut nodes = plan.nodes().to_vec();
    nodes[0].srio.as_mut().unwrap().forward.retain(|entry| !entry.covers(64));
    let error = check(&topology, &nodes, plan.members()).unwrap_err().to_string();
    assert!(error.contains("to fpga matches no entry of c1n1"), "{error}");
}

#[test]
fn a_faulty_endpoint_is_refused_with_its_cause() {
    let bridged = r#"{
        "endpoints": [{"name": "e", "srio_id": 9, "connections": [{"port0": "a"}, {"port1": "b"}]}],
        "cartridges": [{"name": "c", "nodes": [
            {"name": "a", "connections": [{"port0": "e"}]},
            {"name": "b", "connections": [{"port0": "e"}]}]}]}"#;
    let clash = r#"{"name": "c1n3", "srio_id": 64,"#;
    let by_hyperlink = r#""hyperlink": [{"port0": "fpga"}"#;
    for (text, cause) in [
        (bridged.to_owned(), "endpoints never forward"),
        (PIPELINE.replace(r#""srio_id": 64, "#, ""), "srio_id"),
        (PIPELINE.replace(r#"{"name": "c1n3","#, clash), "64"),
        (PIPELINE.replace(r#""hyperlink": [{"port0": "c1n2"}"#, by_hyperlink), "no Hyperlink"),
        (
            PIPELINE
                .replace(r#"2": "fpga""#, r#"2": "none""#)
                .replace(r#"[{"port0": "c1n1"}]}]"#, "[]}]"),
            "has no link",
        ),
    ] {
        let error = parse(&text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
