//! The `self` BTL: a rank's messages to itself.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::{Btl, BtlAttr, Capabilities, FastPath, Fragment, LinkError, Peer, Sink};

/// The most fragments in flight. The PML unpacks each one soon after packing it, while it is
/// cached.
const DEPTH: usize = 8;

/// The transport from a rank to itself.
#[derive(Debug)]
pub struct Loopback {
    me: Peer,
    /// The first `queued` hold fragments. The rest are kept for reuse, so that sending allocates
    /// nothing.
    buffers: VecDeque<Vec<u8>>,
    queued: usize,
}

impl Loopback {
    /// The transport for the rank `me`.
    pub fn new(me: Peer) -> Self {
        Self { me, buffers: (0..DEPTH).map(|_| Vec::new()).collect(), queued: 0 }
    }
}

impl FastPath for Loopback {}
impl Capabilities for Loopback {}

impl Btl for Loopback {
    fn name(&self) -> &'static str {
        "self"
    }

    fn address(&self) -> Vec<u8> {
        self.me.0.to_le_bytes().into()
    }

    fn query(&self, address: &[u8]) -> Option<BtlAttr> {
        (address == self.me.0.to_le_bytes()).then_some(BtlAttr {
            name: self.name(),
            bandwidth: u32::MAX,
            max_fragment: 16 << 10,
            // Programs often send to themselves before they receive.
            eager_limit: 256 << 10,
            ..BtlAttr::default()
        })
    }

    fn connect(&mut self, _peer: Peer, _address: &[u8]) -> Result<(), LinkError> {
        Ok(())
    }

    fn reserve(&mut self, _to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        Ok(self.buffers.get_mut(self.queued).map(|buffer| {
            buffer.resize(len, 0);
            buffer.as_mut_slice()
        }))
    }

    fn commit(&mut self, _to: Peer) -> Result<(), LinkError> {
        self.queued += 1;
        Ok(())
    }

    fn peek(&mut self, _: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        Ok((self.queued > 0).then(|| Fragment { from: self.me, bytes: &self.buffers[0] }))
    }

    fn release(&mut self) -> Result<(), LinkError> {
        self.buffers.rotate_left(1);
        self.queued -= 1;
        Ok(())
    }
}
