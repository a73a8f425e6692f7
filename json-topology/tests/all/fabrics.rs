//! Seeded fabrics, for the tests and the planner's benchmark.

use k2mpi_topology::{
    Device, End, Link, LinkKind, Node, NodeId, Switch, SwitchId, Topology, Wiring, generate,
};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_xorshift::XorShiftRng;

pub fn seeded(seed: u64) -> XorShiftRng {
    XorShiftRng::seed_from_u64(seed)
}

/// A random tree of `nodes` SoCs, then up to `extra_links` more between random free ports.
pub fn random(nodes: usize, extra_links: usize, rng: &mut impl Rng) -> Wiring {
    let mut wiring = Wiring::default();
    let mut free: Vec<End> = Vec::new();
    let mut take = |free: &mut Vec<End>| free.swap_remove(rng.random_range(0..free.len()));
    for index in 0..nodes {
        wiring.nodes.push(Node::new("c", &format!("n{index}")));
        let mut own: Vec<_> =
            (0..4).map(|port| Device::Node(NodeId(index as u16)).port(port)).collect();
        if index > 0 {
            wiring
                .links
                .push(Link { kind: LinkKind::Srio, ends: [take(&mut own), take(&mut free)] });
        }
        free.extend(own);
    }
    for _ in 0..extra_links.min(free.len() / 2) {
        let ends = [take(&mut free), take(&mut free)];
        if ends[0].device != ends[1].device {
            wiring.links.push(Link { kind: LinkKind::Srio, ends });
        }
    }
    shuffled(&wiring, rng)
}

/// As [`random`], with switches of four ports among the SoCs.
pub fn with_switches(
    nodes: usize,
    switches: usize,
    extra_links: usize,
    rng: &mut impl Rng,
) -> Wiring {
    let mut wiring = random(nodes + switches, extra_links, rng);
    let former_nodes = wiring.nodes.drain(nodes..);
    wiring.switches = former_nodes.map(|node| Switch { name: node.name, ports: 4 }).collect();
    for end in wiring.links.iter_mut().flat_map(|link| &mut link.ends) {
        if let Some(switch) = end.device.node().unwrap().0.checked_sub(nodes as u16) {
            end.device = Device::Switch(SwitchId(switch));
        }
    }
    wiring
}

/// Two SoCs with several cables between them.
pub fn parallel_cables(cables: u8) -> Topology {
    let mut wiring = generate::ring(2).unwrap().wiring().clone();
    let ends = |port| [0, 1].map(|node| Device::Node(NodeId(node)).port(port));
    wiring.links =
        (0..cables).map(|port| Link { kind: LinkKind::Srio, ends: ends(port) }).collect();
    Topology::new(wiring).unwrap()
}

/// SoCs that each have a cable to every switch.
pub fn parallel_switches(nodes: u8, switches: u8) -> Topology {
    let mut wiring = generate::ring(nodes.into()).unwrap().wiring().clone();
    wiring.links.clear();
    for switch in 0..switches {
        wiring.switches.push(Switch { name: format!("sw{switch}"), ports: nodes });
        wiring.links.extend((0..nodes).map(|node| {
            let far = Device::Switch(SwitchId(switch.into())).port(node);
            Link {
                kind: LinkKind::Srio,
                ends: [Device::Node(NodeId(node.into())).port(switch), far],
            }
        }));
    }
    Topology::new(wiring).unwrap()
}

/// A Moonshot chassis with `cartridges` of its slots filled, each beside an earlier one.
pub fn chassis(cartridges: usize, rng: &mut impl Rng) -> Topology {
    let mut filled = vec![rng.random_range(0..45)];
    while filled.len() < cartridges {
        let slot = *filled.choose(rng).unwrap();
        let row = slot - slot % 3;
        let beside =
            [(slot + 3) % 45, (slot + 42) % 45, row + (slot + 1) % 3, row + (slot + 2) % 3];
        filled.extend(beside.choose(rng).filter(|next| !filled.contains(next)));
    }
    generate::moonshot(3, 15, &filled.iter().map(|slot| slot + 1).collect::<Vec<_>>()).unwrap()
}

/// The same cabling of SoCs, with other names and in another order.
pub fn shuffled(wiring: &Wiring, rng: &mut impl Rng) -> Wiring {
    let mut places: Vec<_> = (0..wiring.nodes.len() as u16).collect();
    places.shuffle(rng);
    let mut wiring = wiring.clone();
    wiring.nodes = places.iter().map(|place| Node::new("c", &format!("soc{place}"))).collect();
    for end in wiring.links.iter_mut().flat_map(|link| &mut link.ends) {
        if let Device::Node(NodeId(id)) = &mut end.device {
            *id = places[usize::from(*id)];
        }
    }
    wiring
}
