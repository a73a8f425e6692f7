//! Chooses the ranks that relay between two nodes to which the forwarding tables give no route.
//!
//! Each rank passes a datagram to the next node on a shortest chain of the job's nodes, in which each
//! has a route to the next and back. Under one generation of routes, every step brings it closer.

use alloc::vec::Vec;

use k2mpi_btl::Peer;
use k2mpi_bus::Bus;
use k2mpi_k2h::Status;
use k2mpi_k2h::plan::{NodeId, Routing};

use crate::wireup::Wireup;

/// What a rank has worked out from the routes in use.
#[derive(Default)]
pub struct Relays {
    generation: u32,
    /// For each of the job's nodes that a chain reaches: the chain's first node.
    first_hops: Vec<(NodeId, NodeId)>,
    /// Whether two of this node's neighbours in such chains have no route between them.
    is_between: bool,
}

impl Relays {
    /// The rank to which a datagram for `to` goes next. It may be `to` itself.
    pub fn next_rank(
        &mut self,
        wireup: &Wireup,
        status: &Status<'_, impl Bus>,
        to: Peer,
    ) -> Option<Peer> {
        self.refresh(wireup, status);
        let nodes = &wireup.placement.nodes;
        let goal = *nodes.get(to.index())?;
        let &(_, next) = self.first_hops.iter().find(|it| it.0 == goal)?;
        if next == goal {
            return Some(to);
        }
        // The ranks of a node share its relaying.
        let ranks = (0..).zip(nodes).filter(|it| *it.1 == next).map(|it| Peer(it.0));
        ranks.clone().nth(to.index() % ranks.count())
    }

    /// Whether other ranks may depend on this one to relay.
    pub fn is_needed(&mut self, wireup: &Wireup, status: &Status<'_, impl Bus>) -> bool {
        self.refresh(wireup, status);
        self.is_between
    }

    fn refresh(&mut self, wireup: &Wireup, status: &Status<'_, impl Bus>) {
        if status.generation() == 0 {
            *self = Self::default();
        } else if status.generation() != self.generation
            && let Some((generation, routing)) = status.routing()
        {
            *self = Self { generation, ..Self::search(&wireup.srio_nodes(), &routing) };
        }
    }

    /// A breadth-first search from the first of `nodes`, each of which comes with its ID.
    fn search(nodes: &[(NodeId, u16)], routing: &Routing) -> Self {
        let are_joined = |a: usize, b: usize| {
            routing.sends(nodes[a].0, nodes[b].1) && routing.sends(nodes[b].0, nodes[a].1)
        };
        let (near, mut far): (Vec<_>, Vec<_>) = (1..nodes.len()).partition(|&it| are_joined(0, it));
        let is_between = near.iter().any(|&a| near.iter().any(|&b| a < b && !are_joined(a, b)));
        // Each with the first node of its chain.
        let mut found = Vec::from_iter(near.into_iter().map(|it| (it, it)));
        let mut done = 0;
        while let Some(&(last, first)) = found.get(done) {
            found.extend(far.extract_if(.., |it| are_joined(last, *it)).map(|it| (it, first)));
            done += 1;
        }
        let first_hops = found.iter().map(|&(it, first)| (nodes[it].0, nodes[first].0)).collect();
        Self { generation: 0, first_hops, is_between }
    }
}
