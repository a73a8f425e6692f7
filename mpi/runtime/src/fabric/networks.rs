//! The job's [`Network`] under each set of routes that the fabric's owners publish.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use k2mpi_btl::network::Network;
use k2mpi_fabric::rerouted;
use k2mpi_k2h::Status;
use k2mpi_k2h::plan::{Routing, SrioMap};
use k2mpi_linux_k2h::Soc;

/// The routes that a node uses.
pub struct Routes {
    generation: u32,
    routing: Routing,
    /// The same on any two nodes that use the same routes, even in parts of the fabric that have lost
    /// touch and count generations each by itself.
    pub digest: u32,
}

impl Routes {
    /// `None` while they are changing.
    pub fn in_use(bus: &Soc, map: &SrioMap) -> Option<Self> {
        let status = Status::new(bus);
        let is_first = map.links.is_empty() || status.generation() == 0;
        let (generation, routing) =
            if is_first { (0, map.routing.clone()) } else { status.routing()? };
        Some(Self { generation, digest: digest(&routing), routing })
    }
}

fn digest(Routing { forward, send }: &Routing) -> u32 {
    let mut hasher = DefaultHasher::new();
    for (device, entry) in forward.iter().chain(send) {
        [*device, entry.lo, entry.hi, entry.port.into()].hash(&mut hasher);
    }
    // The highest value stands for routes that are not known.
    hasher.finish() as u32 >> 1
}

/// The networks that a rank has met. Trees are kept for each, so none is ever freed.
pub struct Networks {
    bus: &'static Soc,
    map: SrioMap,
    /// That of the first plan, and that at the job's start if it differs. Each is with the digest of
    /// its routes.
    planned: (u32, Network),
    at_launch: Option<(u32, Network)>,
    later: Mutex<Later>,
}

#[derive(Default)]
struct Later {
    /// With the digest of each one's routes.
    networks: Vec<(u32, &'static Network)>,
    /// The generation that was last looked at, and its digest.
    last: Option<(u32, u32)>,
}

impl Networks {
    /// `at_launch` has the routes that all ranks found as they started, if they agree.
    pub fn new(
        bus: &'static Soc,
        map: SrioMap,
        planned: Network,
        at_launch: Option<Routes>,
    ) -> Self {
        let at_launch = at_launch.filter(|it| it.routing != map.routing);
        let at_launch = at_launch.map(|it| (it.digest, rerouted(&planned, &map, &it.routing)));
        let planned = (digest(&map.routing), planned);
        Self { bus, map, planned, at_launch, later: Mutex::default() }
    }

    /// The network of the first plan.
    pub fn planned(&self) -> &Network {
        &self.planned.1
    }

    /// The network at the job's start, if its routes had been repaired.
    pub fn at_launch(&self) -> Option<&Network> {
        self.at_launch.as_ref().map(|it| &it.1)
    }

    /// Leaves out the processes from number `size` on.
    pub fn truncate(&mut self, size: usize) {
        self.planned.1.placement.truncate(size);
        self.at_launch.iter_mut().for_each(|it| it.1.placement.truncate(size));
    }

    /// The network as it is, and the digest of its routes. `None` while they are changing.
    pub fn latest(&self) -> Option<(u32, &Network)> {
        let mut later = self.later.lock().unwrap_or_else(PoisonError::into_inner);
        let find = |later: &Later, digest| {
            let first = [&self.planned].into_iter().chain(&self.at_launch).map(|it| (it.0, &it.1));
            first.chain(later.networks.iter().map(|it| (it.0, it.1))).find(|it| it.0 == digest)
        };
        if let Some((generation, digest)) = later.last
            && generation == Status::new(self.bus).generation()
        {
            return find(&later, digest);
        }
        let Routes { generation, routing, digest } = Routes::in_use(self.bus, &self.map)?;
        if find(&later, digest).is_none() {
            let network = Box::new(rerouted(self.planned(), &self.map, &routing));
            later.networks.push((digest, Box::leak(network)));
        }
        later.last = Some((generation, digest));
        find(&later, digest)
    }
}
