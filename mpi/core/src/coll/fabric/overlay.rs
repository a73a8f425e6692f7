//! The overlay graph: the pairs of a communicator's hosts that its trees may join.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use k2mpi_btl::network::Network;

use super::cache::Cached;

/// How many of the routes that cross a link are kept for its sake, the shortest first.
const ROUTES_PER_LINK: u16 = 8;

/// A sparse, connected choice among the routes between some hosts, which are numbered by their
/// places in the list that it was made from.
///
/// A route that passes through another of the hosts is seldom worth having, since that host needs
/// the data too and can forward it. So where every node is a host, about one edge is left for each
/// link. Where nodes or switches only forward, each link keeps a few of the routes that cross it.
#[derive(Debug)]
pub(super) struct Overlay {
    /// Edges come in pairs: the opposite of edge `e` is `e ^ 1`.
    edges: Vec<Edge>,
    /// By host, the edges that leave it.
    pub exits: Vec<Vec<usize>>,
    /// A link, and the microseconds for which each byte sent along an edge keeps it busy.
    uses: Vec<(usize, f64)>,
    pub link_count: usize,
}

#[derive(Debug)]
struct Edge {
    to: usize,
    uses: Range<usize>,
}

/// A route, with what makes it preferable in falling order of weight.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    passes_a_host: bool,
    /// The bits of the time that a byte takes on all links together, which sort as the time does.
    time: u32,
    /// Among equals, as around a switch, hosts a power of two apart make the shallowest trees.
    distance: (u8, u16),
    from: u16,
    to: u16,
}

impl Overlay {
    /// `None` if the fabric does not join all of `hosts`, even through each other.
    pub fn new(network: &Network, hosts: &[usize]) -> Option<Self> {
        let (count, link_count) = (hosts.len(), network.links.len());
        let exits = vec![Vec::new(); count];
        let mut overlay = Self { edges: Vec::new(), exits, uses: Vec::new(), link_count };
        let mut routes_on = vec![0u16; link_count];
        let mut component: Vec<_> = (0..count).collect();
        for Candidate { passes_a_host, from, to, .. } in candidates(network, hosts) {
            let (from, to) = (usize::from(from), usize::from(to));
            let wanted = if passes_a_host { 1 } else { ROUTES_PER_LINK };
            let (own, other) = (component[from], component[to]);
            let mut links = network.shares(hosts[from], hosts[to]);
            if own == other && links.all(|(link, _)| routes_on[link] >= wanted)
                || overlay.exits[from].iter().any(|&edge| overlay.head(edge) == to)
                || network.rails(hosts[to], hosts[from]).next().is_none()
            {
                continue;
            }
            for (from, to) in [(from, to), (to, from)] {
                let first = overlay.uses.len();
                for (link, share) in network.shares(hosts[from], hosts[to]) {
                    let rate = network.links[link].rate;
                    overlay.uses.push((link, f64::from(share) / f64::from(rate)));
                    routes_on[link] = routes_on[link].saturating_add(1);
                }
                overlay.exits[from].push(overlay.edges.len());
                overlay.edges.push(Edge { to, uses: first..overlay.uses.len() });
            }
            if own != other {
                component.iter_mut().filter(|it| **it == other).for_each(|it| *it = own);
            }
        }
        component.iter().all(|&it| it == component[0]).then_some(overlay)
    }

    pub fn host_count(&self) -> usize {
        self.exits.len()
    }

    pub fn edge_count(&self) -> usize {
        self.edges.len()
    }

    /// The host that `edge` leads to.
    pub fn head(&self, edge: usize) -> usize {
        self.edges[edge].to
    }

    /// The host that `edge` leaves.
    pub fn tail(&self, edge: usize) -> usize {
        self.head(edge ^ 1)
    }

    /// The links under `edge`, each with the microseconds that a byte takes of it.
    pub fn uses(&self, edge: usize) -> &[(usize, f64)] {
        &self.uses[self.edges[edge].uses.clone()]
    }
}

impl Cached for Option<Overlay> {
    fn heap_bytes(&self) -> usize {
        let edge = size_of::<Edge>() + size_of::<usize>();
        self.as_ref().map_or(0, |it| size_of_val(&*it.uses) + it.edges.len() * edge)
    }
}

/// The routes between `hosts` that pass through at most one other of them, the best first.
fn candidates(network: &Network, hosts: &[usize]) -> Vec<Candidate> {
    let is_host = |device| hosts.binary_search_by_key(&device, |&it| network.hosts[it].device);
    let ends_at_host: Vec<_> = network.links.iter().map(|link| is_host(link.to).is_ok()).collect();
    let candidate = |from: usize, to: usize| {
        let mut most = 0;
        for rail in network.rails(hosts[from], hosts[to]) {
            // In a dense job this gives up on most routes within a few hops.
            let reached = rail.links().filter(|&link| ends_at_host[link]).take(3).count();
            most = most.max(reached);
        }
        let shares = (1..=2).contains(&most).then(|| network.shares(hosts[from], hosts[to]))?;
        let time: f32 = shares.map(|(link, share)| share / network.links[link].rate as f32).sum();
        let distance = ((to + hosts.len() - from) % hosts.len()) as u16;
        let distance = (distance.count_ones() as u8, distance);
        let (from, to) = (from as u16, to as u16);
        Some(Candidate { passes_a_host: most > 1, time: time.to_bits(), distance, from, to })
    };
    let pairs = (0..hosts.len()).flat_map(|from| (0..hosts.len()).map(move |to| (from, to)));
    let mut all: Vec<_> = pairs.filter_map(|(from, to)| candidate(from, to)).collect();
    all.sort_unstable();
    all
}
