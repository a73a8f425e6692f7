//! The transports that a rank offers. The core then picks among them, peer by peer.

use std::io;
use std::path::PathBuf;

use k2mpi_btl::{Btl, Loopback, Peer};
use k2mpi_core::{Mpi, Result, Route, Runtime};
use k2mpi_linux::sm::{Segment, Sm, default_direct_threshold};
use k2mpi_linux::tcp::Tcp;
use serde::{Deserialize, Serialize};

use crate::launcher::{Seat, say};
use crate::site::{Site, tcp_config};
use k2mpi_params::Params;

/// Whether the ranks of a node share memory, and what backs it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SmConfig {
    is_allowed: bool,
    folder: Option<PathBuf>,
}

impl SmConfig {
    /// As `params` have it.
    pub fn new(params: &Params) -> Self {
        Self {
            is_allowed: params.btl.allows("sm"),
            folder: params.btl_sm_backing_directory.clone(),
        }
    }

    /// The segment for a node of `ranks`, if it needs one.
    pub fn segment(&self, ranks: usize) -> io::Result<Option<Segment>> {
        (self.is_allowed && ranks > 1)
            .then(|| Segment::create(ranks, self.folder.as_deref()))
            .transpose()
    }
}

pub fn open(
    seat: &mut Seat,
    params: &Params,
    runtime: &super::runtime::Linux,
) -> Result<Vec<Box<dyn Btl>>> {
    let site = Site {
        identity: &seat.identity,
        job: k2mpi_node::JobId::of(&seat.secret),
        local_rank: seat.local_rank,
        local_size: seat.doorbells.len(),
        params,
        doorbell: &seat.doorbells[seat.local_rank],
        warn: runtime.warner(),
        simulator: seat.universe.simulator,
    };
    let me = Peer(site.identity.rank);
    // Whatever `btl` says: there is no other way for a rank to reach itself.
    let mut btls: Vec<Box<dyn Btl>> = vec![Box::new(Loopback::new(me))];
    if let Some(segment) = seat.segment.take().filter(|_| params.btl.allows("sm")) {
        // SAFETY: the launcher gives each place on a node to one rank.
        let sm = unsafe { Sm::new(segment, site.local_rank, seat.doorbells.clone()) };
        let threshold = params.btl_sm_direct_threshold.or_else(default_direct_threshold);
        btls.push(Box::new(sm.with_direct_threshold(threshold.filter(|&bytes| bytes > 0))));
    }
    if seat.seeks_fabric {
        btls.extend(crate::lease::btl(&site, runtime)?);
    }

    let has_other_nodes = site.local_size < site.identity.size as usize;
    let lacks_sm = site.local_size > 1 && !btls.iter().any(|btl| btl.name() == "sm");
    if params.btl.allows("tcp") && (has_other_nodes || lacks_sm) {
        let config = tcp_config(params, seat.spans_machines);
        btls.push(Box::new(Tcp::open(me, &seat.secret, &config, site.doorbell.clone())?));
    }

    for name in
        ["hlink", "srio"].into_iter().filter(|name| has_other_nodes && params.btl.names(name))
    {
        if !btls.iter().any(|btl| btl.name().contains(name)) {
            runtime.warn(&format!("{name} was asked for, but {} has none", site.identity.node));
        }
    }
    Ok(btls)
}

/// Prints the transport for each peer, and why it is that one.
pub fn explain(mpi: Mpi) {
    let place = |peer: Peer| format!("rank {} on {}", peer.0, mpi.node_of(peer));
    for peer in (0..mpi.identity().size).map(Peer).filter(|&peer| peer != mpi.me()) {
        let choice = match mpi.route(peer) {
            None => "nothing: no transport in use joins them".to_owned(),
            Some(Route { btl, others, .. }) if others.is_empty() => {
                format!("{btl}: no other transport in use joins them")
            }
            Some(Route { btl, others, .. }) => {
                format!("{btl}: it is faster than {}", others.join(" and "))
            }
        };
        say(&format!("{} reaches {} by {choice}", place(mpi.me()), place(peer)));
    }
}
