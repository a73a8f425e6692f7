//! A rank's hlink and srio, on whichever bus its node has.

use std::time::Duration;

use k2mpi_btl::Btl;
use k2mpi_bus::Bus;
use k2mpi_fabric::{Config, Error, Fabric, Job};
use k2mpi_k2h::Lease;
use k2mpi_k2h::plan::{NodeId, NodePlan};

use k2mpi_linux_k2h::mport::Mports;

use crate::site::Site;
use k2mpi_params::Params;

/// A rank's place in the fabric.
pub struct Berth {
    /// Its node's plan.
    pub plan: NodePlan,
    /// The node of each rank of the job.
    pub nodes: Vec<NodeId>,
    /// The name of each node of the fabric.
    pub names: Vec<String>,
    /// How long it may sleep, if something wakes it when bytes arrive.
    pub longest_sleep: Option<Duration>,
    /// The kernel's way to send over SRIO, if the rank is not to drive an LSU.
    pub mports: Option<Mports>,
}

/// The BTL, unless the settings or the node's cables leave it nothing to do.
pub fn open(
    lease: Lease<impl Bus + Send + 'static>,
    berth: Berth,
    site: &Site,
) -> Result<Option<Box<dyn Btl>>, Error> {
    let mut config = config(site.params);
    config.sleep_limit = berth.longest_sleep.unwrap_or(config.sleep_limit);
    // The flags stay as they are, since peers know each other's BTLs by the name that they give.
    if !(config.hlink && berth.plan.hyperlink.is_some() || config.srio && berth.plan.srio.is_some())
    {
        return Ok(None);
    }
    let job = Job { rank: site.identity.rank, nodes: &berth.nodes };
    let mut fabric = Fabric::open(lease, &berth.plan, job, config)?;
    if let Some(mports) = berth.mports {
        fabric = fabric.with_srio_writer(mports);
    }
    // `mpirun` sees every virtual link, and names a dead one once. Each rank's own account of it is
    // then only for the curious.
    if site.simulator.is_none() || site.params.btl_base_verbose > 0 {
        let warn = site.warn.clone();
        fabric = fabric.on_warning(move |text| warn(text));
    }
    Ok(Some(Box::new(fabric.with_node_names(berth.names))))
}

/// The settings that the parameters ask for.
pub fn config(params: &Params) -> Config {
    let bytes = |size: usize| u32::try_from(size).unwrap_or(u32::MAX);
    Config {
        hlink: params.btl.allows("hlink"),
        srio: params.btl.allows("srio"),
        stripe: params.btl_fabric_stripe,
        eager_limit: bytes(params.btl_fabric_eager_limit),
        fragment_bytes: bytes(params.btl_fabric_fragment_size),
        ring_bytes: bytes(params.btl_fabric_ring_size),
        full_rings: params.btl_fabric_full_rings,
        pool_rings: params.btl_fabric_pool_rings,
        dma_threshold: bytes(params.btl_hlink_dma_threshold),
        direct_threshold: bytes(params.btl_fabric_direct_threshold),
        pipeline_depth: u8::try_from(params.btl_hlink_pipeline_depth).unwrap_or(u8::MAX),
        interrupts: params.btl_hlink_interrupts,
        patience: params.btl_fabric_patience,
        ..Config::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use k2mpi_params::Settings;

    #[test]
    fn the_parameters_default_to_the_fabrics_own_settings() {
        assert_eq!(config(&Settings::default().params().unwrap()), Config::default());
    }
}
