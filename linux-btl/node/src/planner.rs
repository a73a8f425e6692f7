//! The planner of a node under Linux, for when it leads a repair.

use std::thread::{self, JoinHandle};

use k2mpi_k2h::plan::{Request, Routing};
use k2mpi_k2h::reroute::{Planner, along_tree};

use crate::NodeSession;

/// Plans on a thread of its own. The other owners would go round a leader that stopped answering.
#[derive(Default)]
struct ThreadPlanner {
    /// The digest of the request that is being worked on, and the work.
    running: Option<(u32, JoinHandle<Routing>)>,
}

impl Planner for ThreadPlanner {
    fn plan(&mut self, digest: u32, request: &Request<'_>) -> Option<Routing> {
        if let Some((planned, thread)) = self.running.take_if(|(_, thread)| thread.is_finished())
            && planned == digest
        {
            return Some(thread.join().unwrap_or_else(|_| along_tree(request)));
        }
        if self.running.is_none() {
            let Request { map, current, usable, members } = *request;
            let (map, current) = (map.clone(), current.clone());
            let (usable, members) = (usable.to_vec(), members.to_vec());
            let plan = move || {
                k2mpi_topology::reroute(&Request {
                    map: &map,
                    current: &current,
                    usable: &usable,
                    members: &members,
                })
            };
            match thread::Builder::new().name("planner".into()).spawn(plan) {
                Ok(thread) => self.running = Some((digest, thread)),
                Err(_) => return Some(along_tree(request)),
            }
        }
        None
    }
}

impl NodeSession {
    /// Has this process route SRIO round failures whenever it is the Owner. It must go on polling
    /// for as long as it is attached, since other nodes then wait for it.
    pub fn route_round_failures(&mut self) {
        let assignment = &self.config.assignment;
        self.attachment.rerouting = Some(crate::attachment::Rerouting {
            map: assignment.srio_map.clone(),
            names: [&assignment.names[..], &assignment.switch_names].concat(),
            planner: || Box::new(ThreadPlanner::default()),
        });
    }
}
