//! What tcp needs for dynamic processes (dpm). Different jobs share no secret and no rank
//! numbering.
//!
//! So each process makes up an ID and a key, and puts both in its address. Whoever has been given
//! that address may connect, and authenticates with the key as a rank does with its job's secret.

use k2mpi_btl::Peer;

use super::handshake::ProcId;

/// A secret that a client must know.
pub type Key = [u8; 16];

/// The rank's view of processes of other jobs. It is called with the PML's lock held.
pub trait DpmObserver: Send {
    /// Whether `peer` is connected in MPI's sense, so that its death is this rank's failure too.
    fn is_connected_to(&self, peer: Peer) -> bool;

    /// Reports that `peer` has closed its connections in good order.
    fn note_departure(&self, peer: Peer);
}

/// How a process identifies itself to other jobs.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct DpmIdentity {
    /// A number that no other process has.
    pub id: ProcId,
    /// Random bytes.
    pub key: Key,
    /// The process's name in error messages.
    pub label: String,
}
