//! Opening the BTLs that a rank offers. After the modex, the core picks one of them for each peer.

use std::time::Duration;

use k2mpi_btl::{Btl, Loopback, Peer};
use k2mpi_core::Result;
use k2mpi_linux::sm::{Segment, Sm, default_direct_threshold};
use k2mpi_linux::tcp::{Config, Tcp};

use crate::process::Process;
use crate::runtime::LinuxRuntime;

/// A node whose links have all gone may have lost its power, and the job must then end soon.
const FALLBACK_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Opens each BTL that `--mca btl` allows and that could reach some peer, and tells `runtime` of
/// the fabric's links. This is collective.
pub fn open(runtime: &mut LinuxRuntime, segment: Option<Segment>) -> Result<Vec<Box<dyn Btl>>> {
    let process = runtime.process;
    let Process { info, params, doorbells, .. } = process;
    let me = Peer(info.rank);
    // `self` is opened whatever `btl` says, since a rank has no other way to reach itself.
    let mut btls: Vec<Box<dyn Btl>> = vec![Box::new(Loopback::new(me))];
    let segment = segment.filter(|_| params.btl.allows("sm"));
    let lacks_sm = doorbells.len() > 1 && (segment.is_none() || info.some_lack_sm);
    if let Some(segment) = segment {
        // SAFETY: the launcher gives each local rank of a node to one process.
        let sm = unsafe { Sm::new(segment, info.local_rank as usize, doorbells.clone()) };
        let threshold = params.btl_sm_direct_threshold.or_else(default_direct_threshold);
        btls.push(Box::new(sm.with_direct_threshold(threshold.filter(|&bytes| bytes > 0))));
    }
    let has_other_nodes = doorbells.len() < info.size as usize;
    let mut config = process.tcp_config(info.spans_machines);
    let open_tcp =
        |config: &Config| Tcp::open(me, &info.secret, config, process.doorbell().clone());
    // It comes first, so that where ports are few, the fabric's fallback gets only what is left.
    let wants_tcp = params.btl.allows("tcp") && (has_other_nodes || lacks_sm);
    let tcp = wants_tcp.then(|| open_tcp(&config)).transpose()?;
    config.connect_timeout = config.connect_timeout.min(FALLBACK_CONNECT_TIMEOUT);
    let open_fallback = || (wants_tcp && has_other_nodes).then(|| open_tcp(&config))?.ok();
    if info.seeks_fabric
        && let Some((btl, networks)) = crate::fabric::open(process, open_fallback)?
    {
        btls.push(btl);
        runtime.networks = Some(networks);
    }
    btls.extend(tcp.map(|tcp| Box::new(tcp) as Box<dyn Btl>));

    for name in ["hlink", "srio"] {
        let is_open = btls.iter().any(|btl| btl.name().contains(name));
        if has_other_nodes && params.btl.names(name) && !is_open {
            process.warn(&format!("{name} was asked for, but {} has none", info.node));
        }
    }
    Ok(btls)
}
