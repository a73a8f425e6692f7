//! The two ends of the shared ring, joined by a path.

use alloc::vec::Vec;

use k2mpi_btl::MatchHeader;
use k2mpi_btl::ring::{Checksummed, Consumer, Credit, Cursor, Garbled, Geometry, LINE, Producer};
use k2mpi_bus::{Bus, BusAddress};

use crate::DmaMemory;
use crate::engines::{DmaTicket, Engines};
use crate::head::HEAD_BYTES;
use crate::path::{Outage, Path, Piece};

/// The most polls that a diagonal skips between two looks at a quiet relay.
const LONGEST_BACK_OFF: u8 = 32;

/// The size of a ring's body, from which its number of cells follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RingSize(u32);

impl RingSize {
    /// It holds the least fragment that a BTL must carry, and a sequence number.
    pub const LEAST: Self = Self(2 << 10);

    pub const fn new(bytes: u32) -> Option<Self> {
        if bytes.is_power_of_two() && Self::LEAST.0 <= bytes && bytes <= 2 << 20 {
            Some(Self(bytes))
        } else {
            None
        }
    }

    pub const fn bytes(self) -> u32 {
        self.0
    }

    /// The size of a box: its head, the ring, and then the sentinels.
    pub fn slot_bytes(self) -> u32 {
        HEAD_BYTES + self.geometry().buffer_bytes() + self.sentinel_bytes()
    }

    pub fn sentinel_bytes(self) -> u32 {
        (self.0 / 128).clamp(LINE, 16 * LINE)
    }

    pub fn max_fragment(self) -> u32 {
        self.geometry().max_fragment()
    }

    fn geometry(self) -> Geometry {
        Geometry::new((self.0 / 512).clamp(16, 256), self.0).expect("every size has a geometry")
    }

    /// The ring in a box.
    fn image(self, slot: Piece) -> Piece {
        slot.part(HEAD_BYTES..self.slot_bytes() - self.sentinel_bytes())
    }
}

/// What stops a ring from being read.
#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    Outage(Outage),
    Garbled(Garbled),
}

impl From<Outage> for Trouble {
    fn from(outage: Outage) -> Self {
        Self::Outage(outage)
    }
}

impl From<Garbled> for Trouble {
    fn from(garbled: Garbled) -> Self {
        Self::Garbled(garbled)
    }
}

/// A short fragment: its label, its payload, and its number if its bond has several rails.
pub type Short<'a> = (&'a MatchHeader, &'a [u8], Option<u32>);

/// One that is awaited, with room for its payload.
pub type Awaited<'a> = (&'a MatchHeader, &'a mut [u8], Option<u32>);

/// The length of a payload taken, and any credit that is then due.
pub type Taken = (usize, Option<u32>);

/// The end that writes.
pub struct Outgoing {
    producer: Producer<Checksummed>,
    image: Piece,
    size: RingSize,
    /// The first fragment that has not left.
    next: Cursor,
    /// A fragment whose body has left and whose cell has not, by the place after it.
    half_sent: Option<Cursor>,
    last_dma: Option<DmaTicket>,
    is_repeating: bool,
}

impl Outgoing {
    /// An empty ring in a box that is this rank's alone to write, and will be while the ring lasts.
    pub fn new(outbox: Piece, size: RingSize, key: u32) -> Self {
        let image = size.image(outbox);
        // SAFETY: boxes are aligned to lines and stay mapped, `image` checked the size, and the key
        // on the peer's notes vouches for their credits.
        let producer = unsafe { Producer::new(image.near.cpu(), size.geometry()) }.with_key(key);
        Self {
            producer,
            image,
            size,
            next: Cursor::default(),
            half_sent: None,
            last_dma: None,
            is_repeating: false,
        }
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

    /// Seals the fragment just reserved. It leaves with the next [`Self::flush`].
    #[inline]
    pub fn publish(&mut self) {
        self.producer.publish();
    }

    /// Sends a fragment that fits in its cell, if it can leave at once. One that meets an outage
    /// stays in the ring, to be sent again.
    #[inline(always)]
    pub fn send_at_once(
        &mut self,
        (label, payload, number): Short<'_>,
        path: &Path,
        engines: &mut Engines<impl Bus>,
    ) -> Result<bool, Outage> {
        if self.is_repeating || !self.producer.ends_at(self.next) {
            return Ok(false);
        }
        let Some(cell) = self.producer.prepare_inline(label, payload, number) else {
            return Ok(false);
        };
        let pushed = path.push_line(engines, self.image.part(cell));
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

    /// Whether the peer has taken everything.
    pub fn is_credited(&self) -> bool {
        self.producer.outstanding() == 0
    }

    /// The first fragment that the peer may not have, if there is one.
    pub fn awaited(&self) -> Option<Cursor> {
        (!self.is_credited()).then(|| self.producer.oldest())
    }

    /// The place after the last fragment.
    pub fn end(&self) -> Cursor {
        self.producer.end()
    }

    /// Whether everything has left.
    pub fn is_flushed(&self) -> bool {
        !self.is_repeating && self.producer.revisit(self.next).is_none()
    }

    /// Whether EDMA has yet to finish with a fragment that it was given.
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

    /// Has those fragments sent again.
    pub fn rewind(&mut self) {
        (self.next, self.half_sent) = (self.producer.oldest(), None);
        self.is_repeating = !self.is_credited();
    }

    /// Sends what the engines have room for.
    #[inline]
    pub fn flush(&mut self, path: &Path, engines: &mut Engines<impl Bus>) -> Result<(), Outage> {
        // A copy that is not needed must land before the next lap's, whichever master writes that.
        // So repeats are stores, made when EDMA has finished, and read back.
        if self.is_repeating && self.is_with_edma(engines) {
            return Ok(());
        }
        while let Some((extent, _, after)) = self.producer.revisit(self.next) {
            let cell = self.image.part(extent.cell);
            let body = extent
                .body
                .filter(|_| self.half_sent != Some(after))
                .map(|body| self.image.part(body));
            match body {
                Some(body)
                    if path.is_hyperlink()
                        && !self.is_repeating
                        && engines.suits_dma(path, body.near.size()) =>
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
        if self.is_repeating && path.is_hyperlink() {
            path.read_word(engines, self.image.far)?;
        }
        self.is_repeating = false;
        Ok(())
    }
}

/// The end that reads.
pub struct Incoming {
    consumer: Consumer<Checksummed>,
    image: DmaMemory,
    /// Whether the next fragment has been found whole.
    is_ready: bool,
    /// Whether it has either of the next two, and so cannot be read in place.
    is_staged: bool,
    fetcher: Option<Fetcher>,
    /// The fragment on show, where a late write could land on it in the inbox.
    copy: Option<Vec<u8>>,
}

/// A diagonal's fragments wait in the relay until their receiver fetches them.
struct Fetcher {
    image: Piece,
    body: Option<DmaTicket>,
    /// Whether the last look found a body to fetch, and no channel free.
    lacks_channel: bool,
    skip: u8,
    back_off: u8,
}

impl Incoming {
    /// An empty ring in a box that only the holder of `key` writes: here, or else in a `relay`.
    pub fn new(inbox: DmaMemory, relay: Option<BusAddress>, size: RingSize, key: u32) -> Self {
        let image = size.image(Piece { near: inbox, far: relay.unwrap_or(inbox.bus()) });
        // SAFETY: boxes are aligned to lines and stay mapped, `image` checked the size, and the key
        // is new to this memory.
        let consumer = unsafe { Consumer::new(image.near.cpu(), size.geometry()) }.with_key(key);
        let fetcher = relay.map(|_| Fetcher {
            image,
            body: None,
            lacks_channel: false,
            skip: 0,
            back_off: 0,
        });
        let is_staged = fetcher.is_some();
        Self { consumer, image: image.near, is_ready: false, is_staged, fetcher, copy: None }
    }

    /// From now on shows a copy of each fragment. A relay's are copies anyway.
    pub fn show_copies(&mut self) {
        if !self.is_staged {
            (self.is_staged, self.is_ready, self.copy) = (true, false, Some(Vec::new()));
        }
    }

    /// Whether [`Self::fragment`] has one to show.
    #[inline]
    pub fn poll(&mut self, path: &Path, engines: &mut Engines<impl Bus>) -> Result<bool, Trouble> {
        if self.is_ready {
            return Ok(true);
        }
        let is_announced = match &mut self.fetcher {
            Some(fetcher) => fetcher.poll(&mut self.consumer, path, engines)?,
            None => {
                self.refresh(path, &engines.bus, self.consumer.next_cell(), LINE);
                self.consumer.poll()?
            }
        };
        if is_announced {
            if let Some(body) = self.consumer.extent().body {
                self.refresh(path, &engines.bus, body.start, body.end - body.start);
            }
            self.is_ready = match &mut self.copy {
                Some(copy) => self.consumer.copy_whole(copy)?,
                None => self.consumer.is_whole(),
            };
        }
        Ok(self.is_ready)
    }

    /// Takes the next fragment if it is the short one awaited, and needs no fetching.
    #[inline(always)]
    pub fn take_at_once(
        &mut self,
        (label, payload, number): Awaited<'_>,
        path: &Path,
        bus: &impl Bus,
    ) -> Option<Taken> {
        if self.is_staged {
            return None;
        }
        let cell = self.consumer.cell_for(payload.len() + number.map_or(0, |it| size_of_val(&it)));
        self.refresh(path, bus, cell.start, cell.end - cell.start);
        let (len, credit) = self.consumer.take_checksummed(label, payload, number)?;
        self.is_ready = false;
        Some((len, credit.map(Credit::word)))
    }

    #[inline(always)]
    fn refresh(&self, path: &Path, bus: &impl Bus, offset: u32, len: u32) {
        let memory = self.image.slice(offset, len).expect("a ring stays inside its box");
        path.inbound.invalidate(bus, memory);
    }

    #[inline]
    pub fn fragment(&self) -> &[u8] {
        self.copy.as_deref().unwrap_or_else(|| self.consumer.fragment())
    }

    /// Moves on, and now and then yields a credit.
    #[inline]
    pub fn release(&mut self) -> Option<u32> {
        self.is_ready = false;
        self.consumer.release().map(Credit::word)
    }

    /// The next credit, if anything has been released since the last.
    pub fn owed(&self) -> Option<u32> {
        self.consumer.owed().map(Credit::word)
    }

    /// A credit for all that has been released.
    pub fn credit(&mut self) -> u32 {
        self.consumer.credit().word()
    }

    /// Has a diagonal look at the relay at the next poll, and often for a while.
    pub fn expect_traffic(&mut self) {
        if let Some(fetcher) = &mut self.fetcher {
            (fetcher.skip, fetcher.back_off) = (0, 0);
        }
    }

    /// Whether EDMA is bringing a fragment, or is about to.
    pub fn is_fetching(&self) -> bool {
        self.fetcher.as_ref().is_some_and(|fetcher| fetcher.body.is_some() || fetcher.lacks_channel)
    }
}

impl Fetcher {
    /// Whether the next fragment has been copied into the local image.
    fn poll(
        &mut self,
        consumer: &mut Consumer<Checksummed>,
        path: &Path,
        engines: &mut Engines<impl Bus>,
    ) -> Result<bool, Trouble> {
        if self.body.is_some() {
            return Ok(self.body.take_if(|&mut ticket| engines.has_ended(ticket)).is_some());
        }
        if let Some(skip) = self.skip.checked_sub(1) {
            self.skip = skip;
            return Ok(false);
        }
        self.back_off = (2 * self.back_off).clamp(1, LONGEST_BACK_OFF);
        (self.skip, self.lacks_channel) = (self.back_off, false);

        let word = path.read_word(engines, self.image.far + consumer.next_cell())?;
        let Some(cell) = consumer.cell_announced_by(word) else { return Ok(false) };
        path.fetch(engines, self.image.part(cell))?;
        if !consumer.poll()? {
            return Ok(false);
        }
        (self.skip, self.back_off) = (0, 0);
        let Some(body) = consumer.extent().body.map(|body| self.image.part(body)) else {
            return Ok(true);
        };
        if engines.suits_dma(path, body.near.size()) {
            self.body = path.fetch_by_dma(engines, body)?;
            self.lacks_channel = self.body.is_none();
            return Ok(false);
        }
        path.fetch(engines, body)?;
        Ok(true)
    }
}
