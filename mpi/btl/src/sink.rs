//! Receiving a long fragment straight into the posted receive's buffer.

use crate::Peer;

/// The first bytes of a rendezvous data fragment, which identify its receive.
pub type DataHeader = [u8; 8];

/// The PML's receive buffers, for a BTL that would otherwise pass over the bytes twice: because it
/// reads from a stream, or checks a checksum.
///
/// Once the BTL has the [`DataHeader`] of a peer's next fragment, it may move any leading part of
/// the payload to the sink. [`Btl::peek`](crate::Btl::peek) later returns the fragment without that
/// part.
pub trait Sink {
    /// Where the next payload bytes after `header` belong, if they can go straight there.
    fn buffer(&mut self, from: Peer, header: &DataHeader) -> Option<&mut [u8]>;

    /// Whether that buffer may get bytes that have yet to be checked. If they prove wrong, the BTL
    /// does not report them, and writes the right ones later.
    fn takes_unchecked(&mut self, _from: Peer, _header: &DataHeader) -> bool {
        true
    }

    /// Reports that the first `len` bytes of that buffer have been written.
    fn advance(&mut self, from: Peer, header: &DataHeader, len: usize);
}

/// A sink that takes nothing.
impl Sink for () {
    fn buffer(&mut self, _: Peer, _: &DataHeader) -> Option<&mut [u8]> {
        None
    }

    fn advance(&mut self, _: Peer, _: &DataHeader, _: usize) {}
}
