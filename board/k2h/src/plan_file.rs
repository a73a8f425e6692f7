//! A whole fabric's plan as a file, for boards and firmware that do not plan for themselves.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 8 | `k2mpiPLN` |
//! | 4 | the version, little-endian |
//! | 8 | the FNV-1a hash of the rest, little-endian |
//! | the rest | a list of [`Entry`], in postcard's encoding |
//!
//! Each share is encoded by itself, so a node spends memory only on its own.

use alloc::vec::Vec;
use core::hash::Hasher;

use serde::{Deserialize, Serialize};

use crate::plan::NodePlan;

const MAGIC: [u8; 8] = *b"k2mpiPLN";

/// Goes up with any change to [`Entry`] or [`NodePlan`].
const VERSION: u32 = 1;

/// Why a plan file cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanFileError {
    /// It is some other kind of file.
    #[error("not a plan file; `k2mpi topo plan --output` writes one")]
    Foreign,
    /// Another release wrote it.
    #[error("the plan file has version {0}, and this k2mpi reads {VERSION}")]
    Version(u32),
    /// Its contents do not match its hash.
    #[error("the plan file is damaged or cut off")]
    Damaged,
}

/// One node in a plan file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Entry<'a> {
    /// What the topology file calls it.
    pub name: &'a str,
    /// What the network calls it.
    pub hostname: &'a str,
    share: &'a [u8],
}

impl Entry<'_> {
    /// The node's share of the plan.
    pub fn plan(&self) -> Result<NodePlan, PlanFileError> {
        postcard::from_bytes(self.share).map_err(|_| PlanFileError::Damaged)
    }
}

/// A file of these nodes: the name, hostname and share of each, in the topology's order.
pub fn encode(nodes: &[(&str, &str, &NodePlan)]) -> Vec<u8> {
    let shares: Vec<_> = nodes.iter().map(|(_, _, plan)| to_bytes(plan)).collect();
    let entries = nodes.iter().zip(&shares);
    let entries = entries.map(|(&(name, hostname, _), share)| Entry { name, hostname, share });
    let body = to_bytes(&entries.collect::<Vec<_>>());
    [&MAGIC[..], &VERSION.to_le_bytes(), &hash(&body), &body].concat()
}

/// A file's nodes, indexed by [`NodeId`](crate::plan::NodeId).
pub fn decode(file: &[u8]) -> Result<Vec<Entry<'_>>, PlanFileError> {
    let rest = file.strip_prefix(&MAGIC).ok_or(PlanFileError::Foreign)?;
    let (&version, rest) = rest.split_first_chunk().ok_or(PlanFileError::Damaged)?;
    match u32::from_le_bytes(version) {
        VERSION => {}
        other => return Err(PlanFileError::Version(other)),
    }
    let intact = rest.split_first_chunk().filter(|&(&stated, body)| stated == hash(body));
    intact.and_then(|(_, body)| postcard::from_bytes(body).ok()).ok_or(PlanFileError::Damaged)
}

fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("a plan is plain data, and its lists know their lengths")
}

fn hash(bytes: &[u8]) -> [u8; 8] {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    hasher.finish().to_le_bytes()
}
