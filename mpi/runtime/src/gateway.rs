//! Start-up of gateways, which forward between ranks that have no BTL in common.
//!
//! `mpirun` numbers the gateway processes after the last rank. The launcher and the BTLs take them
//! for ranks, and the core never sees them. The crate `k2mpi-gateway` does the forwarding.
//!
//! ```text
//! rank (connect)                               gateway (serve)
//!   | <====== modex: BTL addresses ===========> |  connects to each rank that it reaches
//!   | <====== allgather: Coverage ============> |
//!   | picks a gateway for each peer, and        |
//!   | wraps its BTLs in Tunnels                 |
//!   | <====== the core's own modex ===========> |  gives an empty blob, and starts forwarding
//! ```
//!
//! Both ranks of a pair compute the same route from the gateways' coverage.

use std::time::Duration;

use k2mpi_btl::{Btl, Peer};
use k2mpi_core::pml::modex;
use k2mpi_core::{Idle, Result, Route, Runtime, YieldBackoff};
use k2mpi_gateway::{Gateway, Trunk, Tunnel};

use crate::control::THROUGH_GATEWAY;
use crate::runtime::LinuxRuntime;

/// One gateway's latency and bandwidth to each rank. `None` for a rank that it cannot reach.
type Coverage = Vec<Option<(Duration, u32)>>;

/// Connects a rank to the gateways, and wraps each BTL that reaches one in a [`Tunnel`].
pub fn connect(runtime: &LinuxRuntime, mut btls: Vec<Box<dyn Btl>>) -> Result<Vec<Box<dyn Btl>>> {
    let process = runtime.process;
    let (me, ranks) = (process.info.rank as usize, process.info.ranks() as usize);
    let blobs = modex::exchange(runtime, &btls, 0)?;
    let coverages = process.allgather(&Coverage::new())?;
    let way = |gateway: usize, rank: usize| {
        let (near, far) = coverages[gateway][me].zip(coverages[gateway][rank])?;
        Some((gateway, (Peer(rank as u32), near.0 + far.0, near.1.min(far.1))))
    };
    // Pairs are spread over the gateways that reach both of their ranks.
    let route = |rank| {
        let ways: Vec<_> = (ranks..blobs.len()).filter_map(|gateway| way(gateway, rank)).collect();
        Some(ways[(me + rank).checked_rem(ways.len())?])
    };
    let routes: Vec<_> = (0..ranks).filter_map(route).collect();

    let mut trunks: Vec<Vec<_>> = btls.iter().map(|_| Vec::new()).collect();
    for (gateway, blob) in blobs.iter().enumerate().skip(ranks) {
        let peer = Peer(gateway as u32);
        if let Some(Route { attr, index, .. }) = Route::select(&mut btls, peer, blob)? {
            let name = [attr.name, THROUGH_GATEWAY, &blob.node].concat();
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

/// Runs a gateway until all the ranks are finalising.
pub fn serve(runtime: &LinuxRuntime, mut btls: Vec<Box<dyn Btl>>) -> Result<()> {
    let ranks = runtime.process.info.ranks() as usize;
    let (mut trunks, mut coverage) = (Vec::new(), Coverage::new());
    for (peer, blob) in (0..).map(Peer).zip(&modex::exchange(runtime, &btls, 0)?[..ranks]) {
        let link = Route::select(&mut btls, peer, blob)?.map(|it| (it.index, it.attr));
        trunks.extend(link.map(|(btl, attr)| (btl, Trunk::new(peer, attr))));
        coverage.push(link.map(|(_, attr)| (attr.latency, attr.bandwidth)));
    }
    runtime.process.allgather(&coverage)?;
    // The core's own modex, and the job's last barrier, wait for every process.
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
