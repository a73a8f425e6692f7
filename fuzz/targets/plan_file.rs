//! The decoder and the checker refuse any plan that is not the fabric's own.
#![no_main]

use std::hash::Hasher;
use std::sync::LazyLock;

use k2mpi_topology::{Plan, PlanOptions, Topology};

/// Where a plan file has the hash of what follows.
const HASH: std::ops::Range<usize> = 12..20;

static FABRICS: LazyLock<[Topology; 2]> =
    LazyLock::new(|| ["cartridge", "star-8"].map(|name| Topology::load(name).unwrap()));

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // No change would get past the hash.
    let mut file = file.to_vec();
    if let Some(body) = file.get(HASH.end..) {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(body);
        file[HASH].copy_from_slice(&hasher.finish().to_le_bytes());
    }
    for topology in &*FABRICS {
        if let Ok(plan) = Plan::from_bytes(topology, &PlanOptions::default(), &file) {
            assert_eq!(plan.nodes().len(), topology.nodes().len());
        }
    }
});
