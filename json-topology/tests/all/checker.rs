//! The checker refuses each kind of broken plan, and says why.

use k2mpi_k2h::plan::{Forward, HyperlinkPlan, SrioPlan};
use k2mpi_topology::{NodeId, NodePlan, Plan, PlanOptions, Topology, check};

#[track_caller]
fn refuses(name: &str, cause: &str, damage: impl FnOnce(&mut [NodePlan])) {
    let topology = Topology::load(name).unwrap();
    let plan = Plan::new(&topology, &PlanOptions::default()).unwrap();
    let mut nodes = plan.nodes().to_vec();
    damage(&mut nodes);
    let error = check::check(&topology, &nodes, plan.members()).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

fn srio(node: &mut NodePlan) -> &mut SrioPlan {
    node.srio.as_mut().unwrap()
}

fn hyperlink(node: &mut NodePlan) -> &mut HyperlinkPlan {
    node.hyperlink.as_mut().unwrap()
}

/// In moonshot-12 this is c4n1, through which the end cartridges talk by its ports 2 and 3.
const HUB: usize = 4;

#[test]
fn lost_requests() {
    refuses("moonshot-12", "matches no entry of c4n1", |nodes| {
        srio(&mut nodes[HUB]).forward.clear()
    });
    refuses("moonshot-12", "loops through", |nodes| {
        srio(&mut nodes[HUB]).forward = vec![Forward { lo: 0, hi: 11, port: 3 }];
    });
    refuses("moonshot-12", "leaves c1n1 by port 3, which has no cable", |nodes| {
        srio(&mut nodes[0]).routes[0].port = 3;
    });
    refuses("mesh-4", "c1n1: a request to c1n4 has no route", |nodes| {
        _ = srio(&mut nodes[0]).routes.pop()
    });
}

#[test]
fn a_response_that_cannot_get_back() {
    // Only c1n1's request to c1n3 passes c1n2, which then knows no way back.
    refuses("mesh-4", "c1n1: a response from c1n3 matches no entry of c1n2", |nodes| {
        let route = &mut srio(&mut nodes[0]).routes[1];
        (route.port, route.hops) = (0, 2);
        let id = route.id;
        srio(&mut nodes[1]).forward = vec![Forward { lo: id, hi: id, port: 1 }];
    });
}

#[test]
fn routes_that_all_run_one_way_round_a_ring() {
    refuses("cartridge", "can deadlock: c1n1:0, c1n2:0, c1n3:0, c1n4:0", |nodes| {
        for (node, index) in nodes.iter_mut().zip(0..) {
            srio(node).forward = vec![Forward { lo: 0, hi: 3, port: 0 }];
            for route in &mut srio(node).routes {
                (route.port, route.hops) = (0, (route.to.0 + 4 - index) % 4);
            }
        }
    });
}

#[test]
fn what_the_hardware_cannot_hold() {
    let spare = |id| Forward { lo: id, hi: id, port: 0 };
    refuses("mesh-4", "needs 9 entries", |nodes| {
        srio(&mut nodes[0]).forward = (0..9).map(spare).collect()
    });
    refuses("mesh-4", "entries of c1n1 overlap", |nodes| {
        srio(&mut nodes[0]).forward = vec![spare(9); 2]
    });
    refuses("mesh-4", "ID 255 is reserved", |nodes| srio(&mut nodes[0]).id = 255);
    refuses("mesh-4", "has the same ID as c1n1", |nodes| {
        srio(&mut nodes[1]).id = srio(&mut nodes[0]).id
    });
    refuses("mesh-4", "from another plan", |nodes| nodes[2].fabric ^= 1);
}

#[test]
fn a_switch_that_nobody_programs() {
    refuses("star-8", "matches no entry of sw", |nodes| srio(&mut nodes[0]).switches.clear());
    refuses("star-8", "no switch lies at", |nodes| srio(&mut nodes[0]).switches[0].path.push(1));
}

#[test]
fn wrong_segments_and_windows() {
    let segment = |cause, index, offset| {
        refuses("cartridge", cause, |nodes| {
            let segment = &mut hyperlink(&mut nodes[0]).ports[0].as_mut().unwrap().segments[1];
            (segment.index, segment.offset) = (index, offset);
        });
    };
    segment("is not aligned", 1, 0x41_0000);
    segment("overlaps another", 0, 0x40_0000);
    segment("overlaps another", 1, 0);
    segment("outside the arena", 1, 1 << 30);
    segment("outside the window", 32, 0x40_0000);
    segment("c1n2: its Hyperlink window for c1n1 shows something else", 20, 0x40_0000);
    refuses("cartridge", "window for c1n2 shows something else", |nodes| {
        hyperlink(&mut nodes[0]).routes[0].port = 1;
    });
    refuses("cartridge", "c1n1: has no Hyperlink route to c1n3", |nodes| {
        hyperlink(&mut nodes[0]).routes.retain(|route| route.to != NodeId(2));
    });
}
