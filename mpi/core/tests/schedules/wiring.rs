//! Jobs on planned fabrics, with no processes: their networks, and what their schedules put on each
//! link.

use k2mpi_core::coll::fabric::{Fabric, Wiring};
use k2mpi_core::coll::{
    Blocks, Collective, Family, Hierarchy, Locality, Member, Schedule, Step, Team, Tuning,
};
use k2mpi_core::costs::Costs;
use k2mpi_core::network::Network;
use k2mpi_core::{Buffer, Datatype, Op, Peer, Reduction};
use k2mpi_fabric::{Config, NodeRails};
use k2mpi_topology::{NodeId, Plan};

/// The world communicator of a job.
pub struct Job {
    pub network: &'static Network,
    pub wiring: Wiring,
    /// Its ranks by node.
    nodes: Option<Hierarchy>,
}

impl Job {
    /// A rank on each of `nodes`. `None` unless they are at least two different ones.
    pub fn new(plan: &Plan, nodes: &[NodeId], config: &Config, costs: Costs) -> Option<Self> {
        let job = |rank| k2mpi_fabric::Job { rank, nodes };
        let tell = |(rank, &node)| Some(NodeRails::new(plan.node(node), job(rank), config));
        let all: Vec<_> = (0..).zip(nodes).map(tell).collect();
        let network = all.first()?.as_ref()?.network(&plan.srio_map(), nodes, &all);
        let network = &*Box::leak(network.into());
        // SAFETY: each test keeps its jobs to itself.
        let fabric = unsafe { Fabric::without_job(network, Box::leak(costs.into())) };
        let members: Vec<_> = (0..nodes.len() as u32).map(Peer).collect();
        let names: Vec<_> = nodes.iter().map(|node| node.0.to_string()).collect();
        let nodes = Hierarchy::of(&Vec::from_iter(names.iter().map(|name| (0, &**name))));
        Some(Self { network, wiring: Wiring::new(Box::leak(fabric.into()), &members)?, nodes })
    }

    pub fn size(&self) -> usize {
        self.network.placement.len()
    }

    pub fn team<'a>(&'a self, rank: usize, tuning: &'a Tuning) -> Team<'a> {
        let nested = |level| Locality::Hierarchical { level, has_shm: false };
        Team {
            rank,
            size: self.size(),
            remote_size: None,
            topology: None,
            locality: self.nodes.as_ref().map_or(Locality::Flat, nested),
            wiring: Some(&self.wiring),
            expects_shm: false,
            tuning,
        }
    }

    /// The microseconds for which `call` keeps the busiest link busy.
    pub fn busiest_link(&self, call: &Collective, tuning: &Tuning) -> f64 {
        let network = self.network;
        let host = |rank: usize| network.host_of(Peer(rank as u32)).unwrap();
        let mut busy = vec![0.0; network.links.len()];
        for rank in 0..self.size() {
            // SAFETY: the schedule is never run.
            let schedule = unsafe { Schedule::new(call, &self.team(rank, tuning)) }.unwrap();
            for step in schedule.steps() {
                let Step::Send(Member::Local(to), data, _) = step else { continue };
                for (link, share) in network.shares(host(rank), host(*to)) {
                    let rate = f64::from(network.links[link].rate);
                    busy[link] += data.size() as f64 * f64::from(share) / rate;
                }
            }
        }
        busy.into_iter().fold(0.0, f64::max)
    }
}

/// A buffer with no memory behind it, for a schedule that is never run.
pub fn unbacked(bytes: usize) -> Buffer {
    // SAFETY: no operation uses it.
    unsafe { Buffer::bytes(std::ptr::dangling_mut::<u64>().cast(), bytes) }
}

/// A call on a whole vector of `bytes` that every rank can build. Its root is rank 0.
pub fn unbacked_call(family: Family, bytes: usize) -> Collective {
    let (recv, root) = (unbacked(bytes), 0.into());
    // SAFETY: as above.
    let send = Some(unsafe { Buffer::bytes(std::ptr::dangling_mut::<u32>().cast(), bytes) });
    let reduction = Reduction::new(&Op::SUM, &Datatype::UINT32_T).unwrap();
    match family {
        Family::Bcast => Collective::Bcast { data: recv, root, is_exact: true },
        Family::Allgather => Collective::Allgather { send: None, recv: Blocks::Even(recv) },
        Family::Reduce => Collective::Reduce { send, recv, reduction, root },
        Family::Allreduce => Collective::Allreduce { send, recv, reduction },
        Family::ReduceScatter => Collective::ReduceScatter { send, recv, counts: None, reduction },
        _ => panic!("trees do not serve {family:?}"),
    }
}
