//! The modex: the exchange of BTL addresses by which processes find each other.
//!
//! Each process describes itself in a [`ModexBlob`] (MPICH's business card). At `MPI_Init` the
//! [`Runtime`] allgathers the blobs out of band: through the launcher on Linux, and through the
//! bootstrap on bare metal. Each rank then picks a [`Route`](super::Route) to every peer. The two
//! ends of a pair apply the same rule to the same blobs, so they agree without a handshake.
//!
//! ```text
//! BTLs               rank A                 launcher                 rank B
//!  |<--- address() ----|                       |                       |
//!  |                   |------ blob of A ----->|<----- blob of B ------|
//!  |                   |            waits for every rank               |
//!  |                   |<----- all blobs ------|------ all blobs ----->|
//!  |<---- query(B) ----| of each BTL           |                       | likewise, for A
//!  |<-- connect(B) ----| on the fastest        |                       |
//! ```
//!
//! Gateways exchange the same blobs, and so do jobs that connect to each other.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use k2mpi_btl::Btl;
use serde::{Deserialize, Serialize};

use crate::{Identity, Result, Runtime, ensure, error};

/// The version of the blob, of the PML's packets and of the links' checksums.
const PROTOCOL_VERSION: u8 = 5;

/// What a process tells all others about itself.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModexBlob {
    /// The name of its node.
    pub node: String,
    pub(super) module: u32,
    /// The bytes of unexpected messages that it holds for each peer: a sender's first credit.
    pub(super) budget: u32,
    /// The name and address of each of its BTLs.
    addresses: Vec<(String, Vec<u8>)>,
}

impl ModexBlob {
    pub(super) fn new(identity: Identity, btls: &[Box<dyn Btl>], budget: u32) -> Self {
        let addresses = btls.iter().map(|btl| (btl.name().into(), btl.address())).collect();
        Self { node: identity.node, module: identity.module, budget, addresses }
    }

    /// The address of the process's BTL called `name`, if it has one.
    pub(super) fn address(&self, name: &str) -> Option<&[u8]> {
        self.addresses.iter().find(|it| it.0 == name).map(|it| &*it.1)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(&(PROTOCOL_VERSION, self)).expect("a vector has room")
    }

    /// `None` if `bytes` are cut short, or from another version.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(&[PROTOCOL_VERSION])?).ok()
    }
}

/// Publishes the addresses of `btls` and each peer's credit `budget`, waits for all the job's
/// processes to do so, and returns their blobs in rank order.
pub fn exchange(
    runtime: &dyn Runtime,
    btls: &[Box<dyn Btl>],
    budget: u32,
) -> Result<Vec<ModexBlob>> {
    let identity = runtime.identity();
    let size = identity.size as usize;
    let blobs = runtime.modex(&ModexBlob::new(identity, btls, budget).encode())?;
    ensure!(blobs.len() == size, Intern, "the launcher lost some ranks");
    let mut decoded = Vec::with_capacity(size);
    for (rank, blob) in blobs.iter().enumerate() {
        let mismatch = || error!(Other, "rank {rank} runs another version of k2mpi");
        decoded.push(ModexBlob::decode(blob).ok_or_else(mismatch)?);
    }
    Ok(decoded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_is_read_back_unless_cut_off_or_of_another_version() {
        let addresses = [("sm".into(), b"slot".into())].into();
        let blob = ModexBlob { node: "c1n1".into(), module: 3, budget: 7, addresses };
        let mut bytes = blob.encode();
        assert_eq!(ModexBlob::decode(&bytes), Some(blob));
        assert_eq!(ModexBlob::decode(&bytes[..bytes.len() - 1]), None);
        bytes[0] += 1;
        assert_eq!(ModexBlob::decode(&bytes), None);
    }
}
