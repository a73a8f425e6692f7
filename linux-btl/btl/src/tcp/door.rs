//! The transport between jobs, which share no secret and no numbering.
//!
//! Each process makes up a badge and a key, and puts both in its address. Whoever has been given that
//! address may call, and proves it as a rank of the job would.

use k2mpi_btl::Peer;

use super::address::Address;
use super::handshake::Badge;

/// What a caller must know.
pub type Key = [u8; 16];

/// What a door asks and tells its rank, with the rank's engine locked.
pub trait DpmObserver: Send {
    /// Whether the rank fails if `guest` dies.
    fn is_connected_to(&self, guest: Peer) -> bool;

    /// `guest` has said goodbye.
    fn note_departure(&self, guest: Peer);
}

/// How a process presents itself to other jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DpmIdentity {
    /// A number that no other process has.
    pub id: Badge,
    /// Random bytes.
    pub key: Key,
    /// What error messages call it.
    pub label: String,
}

impl DpmIdentity {
    pub(super) fn encode(&self, address: &Address) -> Vec<u8> {
        let head = [&self.id.to_le_bytes()[..], &self.key, self.label.as_bytes(), &[0]];
        [head.concat(), address.encode()].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<(Self, Address)> {
        let (&badge, rest) = bytes.split_first_chunk()?;
        let (&key, rest) = rest.split_first_chunk()?;
        let (label, address) = rest.split_at(rest.iter().position(|&byte| byte == 0)?);
        let label = String::from_utf8_lossy(label).into_owned();
        Some((
            Self { id: Badge::from_le_bytes(badge), key, label },
            Address::decode(&address[1..])?,
        ))
    }
}
