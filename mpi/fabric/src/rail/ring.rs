//! The two ends of a ring ([`k2mpi_btl::ring`]) that spans a path.
//!
//! The ring exists twice, in the sender's outbox and in the receiver's inbox. Both are bounce
//! buffers between user memory and the link, since DMA cannot reach ordinary user memory. A
//! fragment is a 64-byte *cell* and, if it does not fit there, a *body*. [`SendRing::flush`] copies
//! the body and then the cell. The cell's checksum covers both, so the receiver never takes a
//! fragment of which a part is late or lost. Each end sums a body in the pass that copies it.

use alloc::vec::Vec;

use k2mpi_btl::MatchHeader;
use k2mpi_btl::ring::{Checksummed, Consumer, Credit, Cursor, Garbled, LINE, Producer, Summary};
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_edma::Transfer;

use super::slot::RingSize;
use crate::DmaMemory;
use crate::path::{DmaTicket, Engines, MappedRange, Path, PathError};

/// The most polls that a diagonal skips between two reads of an idle relay.
const LONGEST_BACK_OFF: u8 = 32;

/// Why a receive ring cannot be polled.
#[derive(Clone, Copy, Debug)]
pub enum PollError {
    Path(PathError),
    Garbled(Garbled),
}

impl From<PathError> for PollError {
    fn from(error: PathError) -> Self {
        Self::Path(error)
    }
}

/// A fragment that fits in its cell: its match header, its payload, and its sequence number if the
/// endpoint has several rails.
pub type InlineSend<'a> = (&'a MatchHeader, &'a [u8], Option<u32>);

/// The same for an expected fragment, with a buffer for its payload.
pub type InlineReceive<'a> = (&'a MatchHeader, &'a mut [u8], Option<u32>);

/// Bytes that have yet to be copied into a reserved fragment, and their offset there.
pub type Payload<'a> = (usize, &'a [u8]);

/// The length of a received payload, and any credit that is now due.
pub type Received = (usize, Option<u32>);

/// The sender's end, in the outbox.
pub struct SendRing {
    producer: Producer<Checksummed>,
    buffer: MappedRange,
    size: RingSize,
    /// The first fragment that has not been sent.
    next: Cursor,
    /// The position after a fragment whose body has been sent, but not yet its cell.
    half_sent: Option<Cursor>,
    last_dma: Option<DmaTicket>,
    is_resending: bool,
}

impl SendRing {
    /// An empty ring. Only this rank may write `outbox` while the ring exists.
    pub fn new(outbox: MappedRange, size: RingSize, key: u32) -> Self {
        let buffer = size.buffer(outbox);
        // SAFETY: slots are aligned to lines and stay mapped, `size.buffer` checked the size, and
        // credits come only from control blocks with a valid checksum.
        let producer = unsafe { Producer::new(buffer.local.cpu(), size.geometry()) }.with_key(key);
        let (next, half_sent, last_dma) = Default::default();
        Self { producer, buffer, size, next, half_sent, last_dma, is_resending: false }
    }

    pub fn max_fragment(&self) -> u32 {
        self.size.max_fragment()
    }

    /// Whether there is room for `len` bytes, by the credits so far.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        self.reserve(len).is_some()
    }

    #[inline]
    pub fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        self.producer.reserve(len, || Credit::NONE)
    }

    /// Completes and checksums the fragment just reserved. The next [`Self::flush`] sends it.
    pub fn publish(&mut self, (offset, payload): Payload<'_>) {
        self.producer.publish_with(offset, payload);
    }

    /// The fast path: sends a fragment that fits in its cell, unless others are queued. On an error
    /// the fragment stays in the ring, for retransmission.
    #[inline(always)]
    pub fn sendi(
        &mut self,
        (header, payload, sequence): InlineSend<'_>,
        path: &Path,
        engines: &mut Engines<impl Bus>,
    ) -> Result<bool, PathError> {
        if self.is_resending || !self.producer.ends_at(self.next) {
            return Ok(false);
        }
        let Some(cell) = self.producer.prepare_inline(header, payload, sequence) else {
            return Ok(false);
        };
        let pushed = path.push_line(engines, self.buffer.part(cell));
        match pushed {
            Ok(false) => {}
            Ok(true) => {
                self.producer.commit_inline();
                self.next = self.producer.end();
            }
            Err(_) => self.producer.commit_inline(),
        }
        pushed
    }

    pub fn accept(&mut self, credit: u32) {
        self.producer.accept(Credit::from_word(credit));
    }

    /// Whether the peer has credited every fragment.
    pub fn is_credited(&self) -> bool {
        self.producer.outstanding() == 0
    }

    /// The first fragment that the peer may not have, if there is one.
    pub fn oldest_uncredited(&self) -> Option<Cursor> {
        (!self.is_credited()).then(|| self.producer.oldest())
    }

    /// The position after the last fragment.
    pub fn end(&self) -> Cursor {
        self.producer.end()
    }

    /// Whether every fragment has been handed to the hardware.
    pub fn is_flushed(&self) -> bool {
        !self.is_resending && self.producer.revisit(self.next).is_none()
    }

    /// Whether EDMA is still sending a fragment.
    pub fn is_with_edma(&self, engines: &mut Engines<impl Bus>) -> bool {
        self.last_dma.is_some_and(|ticket| !engines.has_ended(ticket))
    }

    /// The fragments that the peer may not have, oldest first.
    pub fn uncredited(&self) -> impl Iterator<Item = &[u8]> {
        let mut cursor = self.producer.oldest();
        core::iter::from_fn(move || {
            let (_, bytes, after) = self.producer.revisit(cursor)?;
            cursor = after;
            Some(bytes)
        })
    }

    /// Makes [`Self::flush`] start again from the oldest uncredited fragment.
    pub fn rewind(&mut self) {
        (self.next, self.half_sent) = (self.producer.oldest(), None);
        self.is_resending = !self.is_credited();
    }

    /// Copies queued fragments to the peer's inbox, as far as the engines have room. EDMA copies
    /// long bodies over Hyperlink. The CPU or the LSU copies the rest.
    #[inline]
    pub fn flush(&mut self, path: &Path, engines: &mut Engines<impl Bus>) -> Result<(), PathError> {
        // A duplicate must arrive before the fragment that reuses its space, whether the CPU or
        // EDMA writes that. So the CPU retransmits, after EDMA has finished, and ends with a
        // read-back.
        if self.is_resending && self.is_with_edma(engines) {
            return Ok(());
        }
        while let Some((extent, _, after)) = self.producer.revisit(self.next) {
            let cell = self.buffer.part(extent.cell);
            let body = extent
                .body
                .filter(|_| self.half_sent != Some(after))
                .map(|body| self.buffer.part(body));
            match body {
                Some(body)
                    if path.is_hyperlink()
                        && !self.is_resending
                        && engines.suits_dma(path, body.local.size()) =>
                {
                    let Some(ticket) = path.push_by_dma(engines, &[body, cell])? else {
                        return Ok(());
                    };
                    (self.last_dma, self.next) = (Some(ticket), after);
                }
                Some(body) if path.push(engines, body)? => self.half_sent = Some(after),
                None if path.push(engines, cell)? => self.next = after,
                _ => return Ok(()),
            }
        }
        if self.is_resending && path.is_hyperlink() {
            path.read_word(engines, self.buffer.remote)?;
        }
        self.is_resending = false;
        Ok(())
    }
}

/// The receiver's end, in the inbox.
pub struct ReceiveRing {
    consumer: Consumer<Checksummed>,
    buffer: DmaMemory,
    /// Whether the next fragment's cell has passed its checksum, and its body can be checked.
    is_ready: bool,
    /// Whether `reader` or `bounce` is present, which rules out the fast path.
    is_staged: bool,
    reader: Option<RelayReader>,
    /// A private bounce buffer for the current fragment, if a late write could overwrite the inbox.
    bounce: Option<Vec<u8>>,
}

/// Copies a diagonal's fragments from the relay's memory into the local inbox.
struct RelayReader {
    buffer: MappedRange,
    /// The EDMA transfer that is fetching a body.
    body: Option<DmaTicket>,
    /// Whether the last poll found a body to fetch, but no free EDMA channel.
    lacks_channel: bool,
    /// The polls left to skip, out of `back_off`. A read through the window is slow.
    skip: u8,
    back_off: u8,
}

impl ReceiveRing {
    /// An empty ring that only the holder of `key` writes: directly, or on a diagonal through
    /// `relay`.
    pub fn new(inbox: DmaMemory, relay: Option<BusAddress>, size: RingSize, key: u32) -> Self {
        let buffer =
            size.buffer(MappedRange { local: inbox, remote: relay.unwrap_or(inbox.bus()) });
        // SAFETY: slots are aligned to lines and stay mapped, `size.buffer` checked the size, and
        // the key is new to this memory.
        let consumer = unsafe { Consumer::new(buffer.local.cpu(), size.geometry()) }.with_key(key);
        let reader = relay.map(|_| RelayReader::new(buffer));
        let is_staged = reader.is_some();
        Self { consumer, buffer: buffer.local, is_ready: false, is_staged, reader, bounce: None }
    }

    /// From now on, copies each fragment out of the inbox before checking it. A diagonal's
    /// fragments are private copies already.
    pub fn copy_before_checking(&mut self) {
        if !self.is_staged {
            (self.is_staged, self.is_ready, self.bounce) = (true, false, Some(Vec::new()));
        }
    }

    /// Whether the next fragment has been announced. It must pass [`Self::check`] or
    /// [`Self::check_into`] before it is used.
    #[inline]
    pub fn poll(
        &mut self,
        path: &Path,
        engines: &mut Engines<impl Bus>,
    ) -> Result<bool, PollError> {
        if self.is_ready {
            return Ok(true);
        }
        let is_announced = match &mut self.reader {
            Some(reader) => reader.poll(&mut self.consumer, path, engines)?,
            None => {
                self.refresh(path, &engines.bus, self.consumer.next_cell(), LINE);
                self.consumer.poll().map_err(PollError::Garbled)?
            }
        };
        if is_announced {
            if let Some(body) = self.consumer.extent().body {
                self.refresh(path, &engines.bus, body.start, body.end - body.start);
            }
            self.is_ready = match &mut self.bounce {
                Some(bounce) => self.consumer.copy_whole(bounce).map_err(PollError::Garbled)?,
                None => true,
            };
        }
        Ok(self.is_ready)
    }

    /// The length of the announced fragment.
    #[inline]
    pub fn found_len(&self) -> usize {
        self.consumer.found_len()
    }

    /// The two ends of the announced fragment, if its body has yet to be read.
    #[inline]
    pub fn summary(&self) -> Option<Summary> {
        self.consumer.summary().filter(|_| self.bounce.is_none())
    }

    /// The last four bytes of the announced fragment, if it has so many.
    pub fn tail(&self) -> Option<[u8; 4]> {
        self.summary().map_or_else(|| self.fragment().last_chunk().copied(), |it| Some(it.tail))
    }

    /// Whether the announced fragment is whole. If not, the next poll looks at it afresh.
    #[inline]
    pub fn check(&mut self) -> bool {
        self.is_ready = self.bounce.is_some() || self.consumer.is_whole();
        self.is_ready
    }

    /// As [`Self::check`], for a fragment that has a [summary](Self::summary). The same pass fills
    /// `payload` with its bytes from `offset` on, or with junk if it is not whole.
    pub fn check_into(&mut self, offset: usize, payload: &mut [u8]) -> bool {
        self.is_ready = self.consumer.copy_if_whole(offset, payload);
        self.is_ready
    }

    /// The fast path: takes the next fragment if it is the short one expected.
    #[inline(always)]
    pub fn try_receive(
        &mut self,
        (header, payload, sequence): InlineReceive<'_>,
        path: &Path,
        bus: &impl Bus,
    ) -> Option<Received> {
        if self.is_staged {
            return None;
        }
        let cell =
            self.consumer.cell_for(payload.len() + sequence.map_or(0, |it| size_of_val(&it)));
        self.refresh(path, bus, cell.start, cell.end - cell.start);
        let (len, credit) = self.consumer.take_checksummed(header, payload, sequence)?;
        self.is_ready = false;
        Some((len, credit.map(Credit::word)))
    }

    #[inline(always)]
    fn refresh(&self, path: &Path, bus: &impl Bus, offset: u32, len: u32) {
        let memory = self.buffer.slice(offset, len).expect("a ring stays inside its slot");
        path.inbound.invalidate(bus, memory);
    }

    #[inline]
    pub fn fragment(&self) -> &[u8] {
        self.bounce.as_deref().unwrap_or_else(|| self.consumer.fragment())
    }

    /// Frees the current fragment, and returns a credit if enough has been freed.
    #[inline]
    pub fn release(&mut self) -> Option<u32> {
        self.is_ready = false;
        self.consumer.release().map(Credit::word)
    }

    /// A number that changes as fragments are released.
    pub fn position(&self) -> u32 {
        self.consumer.next_cell()
    }

    /// The next credit, if anything has been released since the last.
    pub fn owed(&self) -> Option<u32> {
        self.consumer.owed().map(Credit::word)
    }

    /// A credit for all that has been released.
    pub fn credit(&mut self) -> u32 {
        self.consumer.credit().word()
    }

    /// Resets a diagonal's back-off, so that the next poll reads the relay.
    pub fn expect_traffic(&mut self) {
        if let Some(reader) = &mut self.reader {
            (reader.skip, reader.back_off) = (0, 0);
        }
    }

    /// Whether EDMA is fetching a fragment from the relay, or is about to.
    pub fn is_fetching(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.body.is_some() || reader.lacks_channel)
    }
}

impl RelayReader {
    fn new(buffer: MappedRange) -> Self {
        Self { buffer, body: None, lacks_channel: false, skip: 0, back_off: 0 }
    }

    /// Whether the next fragment has been copied into the inbox.
    fn poll(
        &mut self,
        consumer: &mut Consumer<Checksummed>,
        path: &Path,
        engines: &mut Engines<impl Bus>,
    ) -> Result<bool, PollError> {
        if self.body.is_some() {
            return Ok(self.body.take_if(|&mut ticket| engines.has_ended(ticket)).is_some());
        }
        if let Some(skip) = self.skip.checked_sub(1) {
            self.skip = skip;
            return Ok(false);
        }
        self.back_off = (2 * self.back_off).clamp(1, LONGEST_BACK_OFF);
        (self.skip, self.lacks_channel) = (self.back_off, false);

        let word = path.read_word(engines, self.buffer.remote + consumer.next_cell())?;
        let Some(cell) = consumer.cell_announced_by(word) else { return Ok(false) };
        path.fetch(engines, self.buffer.part(cell))?;
        if !consumer.poll().map_err(PollError::Garbled)? {
            return Ok(false);
        }
        (self.skip, self.back_off) = (0, 0);
        let Some(body) = consumer.extent().body.map(|body| self.buffer.part(body)) else {
            return Ok(true);
        };
        if engines.suits_dma(path, body.local.size()) {
            let transfer =
                Transfer::contiguous(body.remote, body.local.bus(), body.local.size() as u16);
            self.body = path.start_dma(engines, &[transfer])?;
            self.lacks_channel = self.body.is_none();
            return Ok(false);
        }
        path.fetch(engines, body)?;
        Ok(true)
    }
}
