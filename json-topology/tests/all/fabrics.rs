//! Seeded fabrics, for the tests and the planner's benchmark.

use k2mpi_topology::{Device, End, Link, LinkKind, Node, NodeId, Topology, Wiring, generate};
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
