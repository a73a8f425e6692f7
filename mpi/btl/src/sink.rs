//! Receiving a long fragment straight into the buffer that it is meant for.

use crate::Peer;

/// The first bytes of a fragment, by which a [`Sink`] knows where the rest belongs.
pub type DataHeader = [u8; 8];

/// The core's buffers, as a BTL that reads from a stream may write them.
///
/// The BTL may move any first part of what follows the docket of a peer's next fragment. It later
/// shows the fragment as usual, less the part that it has moved.
pub trait Sink {
    /// Where the next bytes behind `docket` belong, if they can go straight there.
    fn room(&mut self, from: Peer, docket: &DataHeader) -> Option<&mut [u8]>;

    /// Says that the first `len` bytes of that room have been written.
    fn advance(&mut self, from: Peer, docket: &DataHeader, len: usize);
}

/// A sink with room for nothing.
impl Sink for () {
    fn room(&mut self, _: Peer, _: &DataHeader) -> Option<&mut [u8]> {
        None
    }

    fn advance(&mut self, _: Peer, _: &DataHeader, _: usize) {}
}
