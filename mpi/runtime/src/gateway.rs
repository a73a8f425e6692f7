//! A job's gateways: processes that `mpirun` starts after the last rank. The launcher and the
//! transports take them for ranks, and the core never hears of them.
//!
//! All first swap addresses, and each rank connects to each gateway that it reaches. The gateways
//! then say whom they attr, from which both ranks of a pair work out the same route.

use std::time::Duration;

use k2mpi_btl::{Btl, Peer};
use k2mpi_core::pml::modex;
use k2mpi_core::{Idle, Result, Route, Runtime, YieldBackoff};
use k2mpi_gateway::{Gateway, Trunk, Tunnel};

use crate::site::gather;

/// For each rank, the latency and bandwidth between it and a gateway that reaches it.
type Coverage = Vec<Option<(Duration, u32)>>;

/// Gives a rank's `btls` their trunks. Of the job's processes, the first `ranks` are ranks.
pub fn tunnel(
    runtime: &dyn Runtime,
    mut btls: Vec<Box<dyn Btl>>,
    ranks: usize,
) -> Result<Vec<Box<dyn Btl>>> {
    let (me, blobs) = (runtime.identity().rank as usize, modex::exchange(runtime, &btls, 0)?);
    let coverages = gather(runtime, &Coverage::new())?;
    let way = |gateway: usize, rank: usize| {
        let (near, far) = coverages[gateway][me].zip(coverages[gateway][rank])?;
        Some((gateway, (Peer(rank as u32), near.0 + far.0, near.1.min(far.1))))
    };
    // Pairs take the gateways that serve them in turn.
    let route = |rank| {
        let ways: Vec<_> = (ranks..blobs.len()).filter_map(|gateway| way(gateway, rank)).collect();
        Some(ways[(me + rank).checked_rem(ways.len())?])
    };
    let routes: Vec<_> = (0..ranks).filter_map(route).collect();

    let mut trunks: Vec<Vec<_>> = btls.iter().map(|_| Vec::new()).collect();
    for (gateway, blob) in blobs.iter().enumerate().skip(ranks) {
        let peer = Peer(gateway as u32);
        if let Some(Route { btl, attr, index, .. }) = Route::select(&mut btls, peer, blob)? {
            let name = format!("{btl} and the gateway on {}", blob.node);
            trunks[index].push((gateway, Trunk::new(peer, attr), &*name.leak()));
        }
    }
    let wrap = |(btl, trunks): (Box<dyn Btl>, Vec<_>)| {
        if trunks.is_empty() {
            return btl;
        }
        let mut tunnel = Tunnel::new(btl);
        for (gateway, trunk, name) in trunks {
            tunnel.add(trunk, name, routes.iter().filter(|it| it.0 == gateway).map(|it| it.1));
        }
        Box::new(tunnel)
    };
    Ok(btls.into_iter().zip(trunks).map(wrap).collect())
}

/// The life of a gateway, which ends when all the ranks are finalising.
pub fn serve(runtime: &dyn Runtime, mut btls: Vec<Box<dyn Btl>>, ranks: usize) -> Result<()> {
    let (mut trunks, mut coverage) = (Vec::new(), Coverage::new());
    for (peer, blob) in (0..).map(Peer).zip(&modex::exchange(runtime, &btls, 0)?[..ranks]) {
        let link = Route::select(&mut btls, peer, blob)?.map(|it| (it.index, it.attr));
        trunks.extend(link.map(|(btl, attr)| (btl, Trunk::new(peer, attr))));
        coverage.push(link.map(|(_, attr)| (attr.latency, attr.bandwidth)));
    }
    gather(runtime, &coverage)?;
    // The core's own exchange, and the job's last barrier, wait for every process.
    runtime.modex(&[])?;
    runtime.begin_finalize()?;

    let mut gateway = Gateway::new(btls, trunks);
    let (mut idle, backoff) = (Idle::default(), YieldBackoff::default());
    loop {
        if gateway.progress()? {
            idle = Idle::default();
        } else if idle.is_armed() && runtime.all_finalizing()? {
            return Ok(());
        } else {
            idle.pause(runtime, true, &backoff, || gateway.sleep_limit());
        }
    }
}
