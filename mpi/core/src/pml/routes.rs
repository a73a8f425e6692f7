//! BTL selection: which BTL carries the traffic to each peer, and where each peer runs.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use k2mpi_btl::{Btl, BtlAttr, Peer};

use super::modex::{self, ModexBlob};
use super::remote_procs::RemoteProcs;
use crate::{Config, Error, Result, Runtime, error};

/// How this rank reaches a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// The name, limits and nominal speed of the BTL in use, towards this peer.
    pub attr: BtlAttr,
    /// The slower BTLs that also reach the peer.
    pub others: Vec<&'static str>,
    /// The BTL's index among those that it was selected from.
    pub index: usize,
    /// How many bytes of this rank's unexpected messages the peer will hold.
    pub(crate) budget: u32,
}

impl Route {
    /// Connects the BTL of least latency that reaches `peer`, whose addresses are in `blob`. The
    /// name breaks a tie, so that both ends choose alike. If no BTL reaches the peer directly, one
    /// may know a way through a gateway.
    pub fn select(btls: &mut [Box<dyn Btl>], peer: Peer, blob: &ModexBlob) -> Result<Option<Self>> {
        let candidates = btls.iter().enumerate().filter_map(|(index, btl)| {
            let address = blob.address(btl.name())?;
            Some((btl.query(address)?, btl.name(), index, address))
        });
        let candidates: Vec<_> = candidates.collect();
        let best = candidates.iter().min_by_key(|&&(attr, name, ..)| (attr.latency, name));
        let selected = match best {
            Some(&(attr, _, index, address)) => {
                btls[index].connect(peer, address)?;
                Some((index, attr))
            }
            None => (0..btls.len()).find_map(|it| Some((it, btls[it].connect_via_gateway(peer)?))),
        };
        let Some((index, attr)) = selected else { return Ok(None) };
        let others = candidates.iter().filter(|it| it.2 != index).map(|it| it.1).collect();
        Ok(Some(Self { attr, others, index, budget: blob.budget }))
    }
}

/// Where a peer runs, and how it is reached.
pub(crate) struct Proc {
    pub node: String,
    pub module: u32,
    /// `None` if no BTL reaches it, which is an error only once the two communicate.
    pub route: Option<Route>,
}

/// The table of all known processes. Reading it takes no lock.
pub(crate) struct Routes {
    pub(super) me: Peer,
    pub(super) job: u64,
    /// This job's ranks, in order.
    pub(super) ranks: Vec<Proc>,
    pub(super) remote: RemoteProcs,
    /// The names of the BTLs that were open at start-up.
    offered: Vec<&'static str>,
    /// How many bytes of each peer's unexpected messages this rank holds.
    pub(super) budget: u32,
}

impl Routes {
    /// Runs the modex and selects a BTL for every rank. BTLs that serve no rank are closed.
    pub fn connect(
        runtime: &dyn Runtime,
        btls: &mut Vec<Box<dyn Btl>>,
        config: &Config,
    ) -> Result<Self> {
        let identity = runtime.identity();
        let budget = config.credit_budget(identity.size);
        let offered = btls.iter().map(|btl| btl.name()).collect();
        let mut ranks = Vec::with_capacity(identity.size as usize);
        for (peer, blob) in (0..).map(Peer).zip(modex::exchange(runtime, btls, budget)?) {
            let route = Route::select(btls, peer, &blob)?;
            ranks.push(Proc { node: blob.node, module: blob.module, route });
        }
        close_unused(btls, &mut ranks);
        let (me, job, remote) = (Peer(identity.rank), runtime.job_id(), RemoteProcs::default());
        Ok(Self { me, job, ranks, remote, offered, budget })
    }

    /// `None` for a number that no process has.
    pub fn find(&self, peer: Peer) -> Option<&Proc> {
        self.ranks.get(peer.index()).or_else(|| Some(&self.remote_proc(peer)?.proc))
    }

    pub fn get(&self, peer: Peer) -> &Proc {
        self.find(peer).expect("groups hold only known peers")
    }

    /// The error for a peer that has no route.
    #[cold]
    pub fn unreachable(&self, peer: Peer) -> Error {
        error!(
            Other,
            "rank {} on {} is unreachable from rank {} on {}: none of the transports in use ({}) \
             joins them",
            self.name(peer).rank,
            self.get(peer).node,
            self.me.0,
            self.get(self.me).node,
            self.offered.join(", "),
        )
    }
}

/// Drops the BTLs that no route uses, so that progress does not poll them.
fn close_unused(btls: &mut Vec<Box<dyn Btl>>, ranks: &mut [Proc]) {
    for index in (0..btls.len()).rev() {
        if ranks.iter().flat_map(|it| &it.route).all(|route| route.index != index) {
            btls.remove(index);
            let routes = ranks.iter_mut().flat_map(|it| &mut it.route);
            routes.filter(|route| route.index > index).for_each(|route| route.index -= 1);
        }
    }
}
