//! The warnings and errors that users see when links fail. Each names the link and the nodes.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use k2mpi_btl::LinkError;
use k2mpi_k2h::Port;
use k2mpi_k2h::plan::{NodeId, NodePlan};

use crate::endpoint::Endpoint;
use crate::path::{Carrier, Path, PathError, Route};

type Warn = Box<dyn FnMut(&str) + Send>;

pub struct Diagnostics {
    /// Node names, indexed by [`NodeId`].
    pub names: Vec<String>,
    pub warn: Option<Warn>,
    node: NodeId,
    /// The local ports that have had their one warning.
    warned: Vec<Port>,
    /// Whether a tunnel has had its one warning.
    has_warned_of_tunnel: bool,
}

impl Diagnostics {
    pub fn new(plan: &NodePlan) -> Self {
        let (names, warn, warned) = Default::default();
        Self { names, warn, node: plan.node, warned, has_warned_of_tunnel: false }
    }

    /// Warns of each failed rail of an endpoint that still has a working one.
    pub fn warn_of_failover(&mut self, ep: &Endpoint) {
        for rail in &ep.rails {
            if let (Some(error), Some(port)) = (rail.error(), rail.path.port())
                && error != PathError::Moving
                && !self.warned.contains(&port)
            {
                self.warned.push(port);
                let warning =
                    format!("{}; its traffic goes another way", self.describe(&rail.path, error));
                self.warn.iter_mut().for_each(|warn| warn(&warning));
            }
        }
    }

    /// Warns of the first endpoint that is tunnelled. `fallback` is that BTL's name.
    pub fn warn_of_tunnel(
        &mut self,
        ep: &Endpoint,
        carrier: Carrier,
        fallback: &str,
        losses: &str,
    ) {
        if !core::mem::replace(&mut self.has_warned_of_tunnel, true) {
            let by = if carrier == Carrier::Relays { "other ranks" } else { fallback };
            let (peer, causes) = (self.peer(ep), self.causes(ep, losses));
            let warning = format!("traffic to {peer} goes by way of {by}: {causes}");
            self.warn.iter_mut().for_each(|warn| warn(&warning));
        }
    }

    /// The error for a peer that has already reported this rank lost.
    pub fn closed_by_peer(&self, ep: &Endpoint) -> LinkError {
        let cause = "is cut off: it gave this rank up while their links were down";
        LinkError::lost(ep.peer, format_args!("{} {cause}", self.peer(ep)))
    }

    /// The error for a peer whose checks of RDMA writes keep failing.
    pub fn never_delivered(&self, ep: &Endpoint) -> LinkError {
        let cause = "never finds the bytes that DMA writes to it; does something overwrite them?";
        LinkError::new(format_args!("{} {cause}", self.peer(ep)))
    }

    /// The error for an endpoint with no working rail. Normally only that peer is lost. But if the
    /// peer `may_still_write` to a buffer of this rank, no MPI call could safely hand the buffer
    /// back, so the whole BTL fails.
    pub fn cut_off(&self, ep: &Endpoint, may_still_write: bool, losses: &str) -> LinkError {
        let text = format!("{} is cut off: {}", self.peer(ep), self.causes(ep, losses));
        if may_still_write { LinkError::new(text) } else { LinkError::lost(ep.peer, text) }
    }

    /// What is wrong with each rail, and the `losses` that the owners have found.
    fn causes(&self, ep: &Endpoint, losses: &str) -> String {
        let causes =
            ep.rails.iter().filter_map(|rail| Some(self.describe(&rail.path, rail.error()?)));
        let causes = causes.collect::<Vec<_>>().join(", and ");
        if losses.is_empty() { causes } else { format!("{causes}; the fabric has lost {losses}") }
    }

    fn peer(&self, ep: &Endpoint) -> String {
        format!("rank {} on {}", ep.peer.0, self.name(ep.rails[0].path.to))
    }

    fn describe(&self, path: &Path, error: PathError) -> String {
        let (here, there) = (self.name(self.node), self.name(path.to));
        match error {
            PathError::Port(port) => {
                // The far end of the port is unknown if the route is forwarded.
                let (to, next) = match path.route {
                    Route::Relay { via, .. } => ("to", self.name(via)),
                    Route::Srio { hops: 2.., .. } => ("towards", there),
                    _ => ("to", there),
                };
                format!("the link from {here} ({port}) {to} {next} is down")
            }
            PathError::RelayPort(via, port) => {
                format!("the link from {} ({port}) to {there} is down", self.name(via))
            }
            PathError::RelayPlan(via) => {
                format!("the relay {} does not hold the job's plan", self.name(via))
            }
            PathError::Route | PathError::Moving => {
                format!("an SRIO link on the way between {here} and {there} is down")
            }
            PathError::Bus(error) => format!("Hyperlink from {here} towards {there} met a {error}"),
            PathError::Command(failure) => format!("from {here} to {there}, {failure}"),
        }
    }

    fn name(&self, node: NodeId) -> String {
        self.names.get(usize::from(node.0)).cloned().unwrap_or_else(|| format!("node {}", node.0))
    }
}
