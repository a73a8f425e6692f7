//! Cuts a message into one BTL's fragments. All packets but the fast path's leave through here.

use alloc::boxed::Box;
use core::ops::Range;

use k2mpi_btl::{Btl, Peer, Rdma};

use super::peers::PeerState;
use super::pipeline::LEAST_BOUNCED;
use super::stats::Counters;
use super::wire::{Control, PutBy};
use crate::{Buffer, Result};

/// The BTL to one peer, borrowed while that peer's backlog is flushed.
pub(super) struct FragmentWriter<'a> {
    pub btl: &'a mut dyn Btl,
    /// See [`PeerState::node_dma`].
    node_dma: Option<&'a mut Box<dyn Btl>>,
    pub to: Peer,
    pub max_fragment: usize,
    /// Whether the BTL has taken anything.
    pub has_sent: bool,
    pub counters: Option<&'a Counters>,
}

impl<'a> FragmentWriter<'a> {
    /// The writer to `to`, which must be reachable.
    pub fn new(
        btls: &'a mut [Box<dyn Btl>],
        (to, state): (Peer, &PeerState),
        counters: Option<&'a Counters>,
    ) -> Self {
        let (btl, node_dma) = match state.node_dma {
            Some(other) => {
                let [btl, other] = btls.get_disjoint_mut([state.btl, other]).expect("they differ");
                (btl, Some(other))
            }
            None => (&mut btls[state.btl], None),
        };
        let max_fragment = state.max_fragment;
        Self { btl: &mut **btl, node_dma, to, max_fragment, has_sent: false, counters }
    }

    /// Sends one fragment: `header`, and as much of `range` as fits. Returns how much that was, or
    /// `None` if the BTL is full.
    pub fn send(
        &mut self,
        header: &[u8],
        buffer: &Buffer,
        range: Range<usize>,
    ) -> Result<Option<usize>> {
        let longest = self.max_fragment.min(self.btl.fragment_limit(self.to));
        let len = range.len().min(longest - header.len());
        let is_sent = send_part(self.btl, self.to, header, buffer, range.start..range.start + len)?;
        self.has_sent |= is_sent;
        Ok(is_sent.then_some(len))
    }

    pub fn rdma(&mut self, by: Option<PutBy>) -> Option<&mut dyn Rdma> {
        match by? {
            PutBy::Route | PutBy::Bounce => self.btl.rdma(),
            PutBy::NodeDma => self.node_dma.as_mut()?.rdma(),
        }
    }

    /// Which BTL can put `buffer`, and finds it long enough to be worth it.
    pub fn offer_put(&mut self, buffer: &Buffer) -> Option<PutBy> {
        let (to, source) = (self.to, buffer.blocks()?);
        let can_put = |&by: &PutBy| self.rdma(Some(by)).is_some_and(|it| it.can_put(to, source));
        [PutBy::NodeDma, PutBy::Route].into_iter().find(can_put)
    }

    /// Whether the BTL can put a message of `size` bytes from a bounce buffer, and that may be worth it.
    pub fn can_bounce(&mut self, size: usize) -> bool {
        size >= LEAST_BOUNCED && self.btl.rdma().is_some_and(|btl| btl.can_bounce(self.to, size))
    }

    /// Says whether the BTL had room.
    pub fn send_control(&mut self, control: Control) -> Result<bool> {
        Ok(self.send(&control.encode(), &Buffer::EMPTY, 0..0)?.is_some())
    }
}

/// Sends `header` and `range` of `buffer` as a fragment, and says whether the BTL had room. A buffer
/// with gaps is packed straight into the BTL's memory.
#[inline(always)]
pub(super) fn send_part(
    btl: &mut dyn Btl,
    to: Peer,
    header: &[u8],
    buffer: &Buffer,
    range: Range<usize>,
) -> Result<bool> {
    // SAFETY: the buffer is lent to the send that this is for.
    if let Some(bytes) = unsafe { buffer.as_slice() } {
        return Ok(btl.send(to, header, &bytes[range])?);
    }
    let Some(room) = btl.reserve(to, header.len() + range.len())? else { return Ok(false) };
    let (start, payload) = room.split_at_mut(header.len());
    start.copy_from_slice(header);
    buffer.read(range.start, payload);
    btl.commit(to)?;
    Ok(true)
}
