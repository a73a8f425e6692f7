//! A job's gateways: processes that `mpirun` starts after the last rank. The launcher and the
//! transports take them for ranks, and the core never hears of them.
//!
//! All first swap addresses, and each rank connects to each gateway that it reaches. The gateways
//! then say whom they reach, from which both ranks of a pair work out the same route.

use std::time::Duration;

use k2mpi_btl::gateway::{Gateway, Trunk, Tunnel};
use k2mpi_btl::{Btl, BtlAttr, Peer};
use k2mpi_core::{Result, Runtime};

use crate::site::gather;

/// A sleep starts this short, since a wake-up can be lost in the instant of arming, and then doubles.
const FIRST_SLEEP: Duration = Duration::from_micros(250);
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// A process's node, and the address of each of its BTLs.
type Card = (String, Vec<(String, Vec<u8>)>);

/// For each rank, the latency and bandwidth between it and a gateway that reaches it.
type Coverage = Vec<Option<(Duration, u32)>>;

fn swap_cards(runtime: &dyn Runtime, btls: &[Box<dyn Btl>]) -> Result<Vec<Card>> {
    let addresses = btls.iter().map(|btl| (btl.name().to_owned(), btl.address()));
    gather(runtime, &(runtime.identity().node, addresses.collect()))
}

/// Connects the BTL that the core would choose for a rank, and gives its place.
fn connect(btls: &mut [Box<dyn Btl>], peer: Peer, card: &Card) -> Result<Option<(usize, BtlAttr)>> {
    let offers = btls.iter().enumerate().filter_map(|(index, btl)| {
        let (name, address) = card.1.iter().find(|(name, _)| name == btl.name())?;
        Some((index, btl.reach(address)?, name, address))
    });
    let best = offers.min_by_key(|&(_, reach, name, _)| (reach.latency, name));
    let Some((index, reach, _, address)) = best else { return Ok(None) };
    btls[index].connect(peer, address)?;
    Ok(Some((index, reach)))
}

/// Gives a rank's `btls` their trunks. Of the job's processes, the first `ranks` are ranks.
pub fn tunnel(
    runtime: &dyn Runtime,
    mut btls: Vec<Box<dyn Btl>>,
    ranks: usize,
) -> Result<Vec<Box<dyn Btl>>> {
    let (me, cards) = (runtime.identity().rank as usize, swap_cards(runtime, &btls)?);
    let coverages = gather(runtime, &Coverage::new())?;
    let way = |gateway: usize, rank: usize| {
        let (near, far) = coverages[gateway][me].zip(coverages[gateway][rank])?;
        Some((gateway, (Peer(rank as u32), near.0 + far.0, near.1.min(far.1))))
    };
    // Pairs take the gateways that serve them in turn.
    let route = |rank| {
        let ways: Vec<_> = (ranks..cards.len()).filter_map(|gateway| way(gateway, rank)).collect();
        Some(ways[(me + rank).checked_rem(ways.len())?])
    };
    let routes: Vec<_> = (0..ranks).filter_map(route).collect();

    let mut trunks: Vec<Vec<_>> = btls.iter().map(|_| Vec::new()).collect();
    for (gateway, card) in cards.iter().enumerate().skip(ranks) {
        let peer = Peer(gateway as u32);
        if let Some((btl, reach)) = connect(&mut btls, peer, card)? {
            let name = format!("{} and the gateway on {}", btls[btl].name_towards(peer), card.0);
            trunks[btl].push((gateway, Trunk::new(peer, reach.max_fragment), &*name.leak()));
        }
    }
    let wrap = |(btl, trunks): (Box<dyn Btl>, Vec<_>)| {
        if trunks.is_empty() {
            return btl;
        }
        let mut tunnel = Tunnel::new(btl);
        for (gateway, trunk, name) in trunks {
            tunnel.add((trunk, name), routes.iter().filter(|it| it.0 == gateway).map(|it| it.1));
        }
        Box::new(tunnel)
    };
    Ok(btls.into_iter().zip(trunks).map(wrap).collect())
}

/// The life of a gateway, which ends when all the ranks are finalising.
pub fn serve(runtime: &dyn Runtime, mut btls: Vec<Box<dyn Btl>>, ranks: usize) -> Result<()> {
    let (mut trunks, mut coverage) = (Vec::new(), Coverage::new());
    for (peer, card) in (0..).map(Peer).zip(&swap_cards(runtime, &btls)?[..ranks]) {
        let link = connect(&mut btls, peer, card)?;
        trunks.extend(link.map(|(btl, reach)| (btl, Trunk::new(peer, reach.max_fragment))));
        coverage.push(link.map(|(_, reach)| (reach.latency, reach.bandwidth)));
    }
    gather(runtime, &coverage)?;
    // The core's own exchange, and the job's last barrier, wait for every process.
    runtime.exchange(&[])?;
    runtime.begin_finalize()?;

    let mut gateway = Gateway::new(btls, trunks);
    let (mut last_busy, mut sleep) = (runtime.now(), FIRST_SLEEP);
    loop {
        let ticket = (runtime.now() - last_busy > runtime.spin_time()).then(|| runtime.arm());
        match ticket {
            _ if gateway.progress()? => (last_busy, sleep) = (runtime.now(), FIRST_SLEEP),
            None => runtime.yield_now(),
            Some(_) if runtime.all_finalizing()? => return Ok(()),
            Some(ticket) => {
                runtime.sleep(ticket, gateway.sleep_limit().map_or(sleep, |it| it.min(sleep)));
                sleep = LONGEST_SLEEP.min(sleep * 2);
            }
        }
    }
}
