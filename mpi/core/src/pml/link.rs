//! Cutting headers and buffers into one transport's fragments.

use core::ops::Range;

use k2mpi_btl::{Btl, Peer};

use crate::{Buffer, Result};

/// The way to one peer, for the length of a flush.
pub(super) struct Link<'a> {
    pub btl: &'a mut dyn Btl,
    pub to: Peer,
    pub max_fragment: usize,
    /// Whether anything has gone.
    pub used: bool,
}

impl Link<'_> {
    /// Sends `header` and as much of `range` as fits. Returns how much, or `None` if the link is full.
    pub fn emit(
        &mut self,
        header: &[u8],
        buffer: &Buffer,
        range: Range<usize>,
    ) -> Result<Option<usize>> {
        let longest = self.max_fragment.min(self.btl.fragment_limit(self.to));
        let len = range.len().min(longest - header.len());
        // SAFETY: the buffer is lent to the send that this is for.
        let is_sent = match unsafe { buffer.as_slice() } {
            Some(bytes) => self.btl.send(self.to, header, &bytes[range.start..][..len])?,
            None => self.pack(header, buffer, range.start..range.start + len)?,
        };
        self.used |= is_sent;
        Ok(is_sent.then_some(len))
    }

    fn pack(&mut self, header: &[u8], buffer: &Buffer, range: Range<usize>) -> Result<bool> {
        let len = header.len() + range.len();
        let Some(room) = self.btl.reserve(self.to, len)? else { return Ok(false) };
        room[..header.len()].copy_from_slice(header);
        buffer.read(range.start, &mut room[header.len()..]);
        self.btl.commit(self.to)?;
        Ok(true)
    }

    /// Sends a packet without payload, and says whether there was room.
    pub fn say(&mut self, packet: &[u8]) -> Result<bool> {
        Ok(self.emit(packet, &Buffer::EMPTY, 0..0)?.is_some())
    }
}
