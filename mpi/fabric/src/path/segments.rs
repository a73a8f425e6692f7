//! The cache of what this rank's [buffer segments](k2mpi_k2h::segments) show of its Hyperlink
//! neighbours' memory.
//!
//! A transfer *reserves* a segment from its request until its last chunk there has started. Others
//! to the same node wait for that. But the transfer's receiver may be computing, so a reservation
//! that stays unused can be taken over.

use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::plan::{HYPERLINK_WINDOWS, SEGMENT_BYTES};
use k2mpi_k2h::segments::SegmentRequest;

/// How long a reservation may stay unused while another transfer waits. It doubles with each
/// takeover until a chunk is sent, so that two slow receivers cannot undo each other for ever.
const PATIENCE: Duration = Duration::from_millis(10);

/// The segments of one port.
pub struct SegmentCache {
    window: BusAddress,
    /// Least recently used first.
    entries: Vec<Entry>,
    serial: u32,
    /// Since when a transfer has waited for a segment while no chunk was sent.
    stalled_since: Option<Duration>,
    /// Whether a transfer is waiting for one.
    is_contended: bool,
    patience: Duration,
}

struct Entry {
    index: u8,
    /// The latest request, unless the neighbour's table is in doubt.
    request: Option<SegmentRequest>,
    is_granted: bool,
    is_reserved: bool,
}

impl SegmentCache {
    pub fn new(port: usize, segments: Range<u8>) -> Self {
        let entry = |index| Entry { index, request: None, is_granted: false, is_reserved: false };
        Self {
            window: BusAddress(HYPERLINK_WINDOWS[port]),
            entries: segments.map(entry).collect(),
            serial: 0,
            stalled_since: None,
            is_contended: false,
            patience: PATIENCE,
        }
    }

    /// Where the window shows the neighbour's `address`, if it does. That segment is then reserved.
    pub fn reserve(&mut self, address: BusAddress) -> Option<BusAddress> {
        let place = self.find(address)?;
        let entry = Some(&mut self.entries[place]).filter(|entry| entry.is_granted)?;
        entry.is_reserved = true;
        Some(self.window + u32::from(entry.index) * SEGMENT_BYTES + address.0 % SEGMENT_BYTES)
    }

    /// Notes that a chunk has started for `address`. The segment stays reserved if the transfer's
    /// `next` byte lies in it too.
    pub fn note_chunk(&mut self, address: BusAddress, next: Option<BusAddress>) {
        let Some(place) = self.find(address) else { return };
        let mut entry = self.entries.remove(place);
        entry.is_reserved = next.map(base_of) == Some(base_of(address));
        self.entries.push(entry);
        (self.stalled_since, self.patience) = (None, PATIENCE);
    }

    /// The request for an address that a transfer is waiting for, if a segment can be had.
    pub fn request(&mut self, address: BusAddress, bus: &impl Bus) -> Option<SegmentRequest> {
        // Another transfer has asked already, but its receiver may be slow to answer.
        if let Some(place) = self.find(address) {
            return self.entries[place].request;
        }
        let place = self.unreserved().or_else(|| self.take_over(bus.now()));
        self.is_contended = place.is_none();
        Some(self.assign(place?, address))
    }

    /// The request for an address that a transfer will need later, if a segment is spare.
    pub fn request_ahead(&mut self, address: BusAddress) -> Option<SegmentRequest> {
        let is_wanted = !self.is_contended && self.find(address).is_none();
        self.unreserved().filter(|_| is_wanted).map(|place| self.assign(place, address))
    }

    /// Notes that the neighbour has seen `request`.
    pub fn confirm(&mut self, request: SegmentRequest) {
        let latest = self.entries.iter_mut().filter(|entry| entry.request == Some(request));
        latest.for_each(|entry| entry.is_granted = true);
    }

    /// Forgets all mappings, after a fault that may have reset the neighbour's port.
    pub fn clear(&mut self) {
        for entry in &mut self.entries {
            (entry.request, entry.is_granted, entry.is_reserved) = (None, false, false);
        }
    }

    fn find(&self, address: BusAddress) -> Option<usize> {
        let shows = |request: SegmentRequest| request.base == base_of(address);
        self.entries.iter().position(|entry| entry.request.is_some_and(shows))
    }

    fn unreserved(&self) -> Option<usize> {
        self.entries.iter().position(|entry| !entry.is_reserved)
    }

    fn take_over(&mut self, now: Duration) -> Option<usize> {
        let is_due = now - *self.stalled_since.get_or_insert(now) >= self.patience;
        (is_due && !self.entries.is_empty()).then(|| {
            (self.stalled_since, self.patience) = (None, self.patience.saturating_mul(2));
            0
        })
    }

    fn assign(&mut self, place: usize, address: BusAddress) -> SegmentRequest {
        self.serial = self.serial.wrapping_add(1);
        let index = self.entries.remove(place).index;
        let request = SegmentRequest { index, base: base_of(address), serial: self.serial };
        self.entries.push(Entry {
            index,
            request: Some(request),
            is_granted: false,
            is_reserved: true,
        });
        request
    }
}

fn base_of(address: BusAddress) -> BusAddress {
    BusAddress(address.0 - address.0 % SEGMENT_BYTES)
}
