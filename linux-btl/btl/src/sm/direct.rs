//! Long messages that the kernel copies once, with both ranks at work.
//!
//! The sender offers the receiver the back half of each stretch, and writes the front half. If the
//! receiver has not taken up the offer by then, or fails at it, the sender writes that half too.

use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize};

use k2mpi_btl::{LinkError, Peer, Rdma, RemoteKey, StridedBuffer};
use nix::unistd::Pid;
use zerocopy::transmute;

use super::attach::Process;
use super::maker::{MAKER, Maker};
use super::{Neighbour, Sm};

/// The most that one offer shares out, so that a receiver that comes late can still help.
const STRETCH: usize = 4 << 20;

// The states of an offer. Only from `OPEN` can both ranks move it.
const CLOSED: u32 = 0;
const OPEN: u32 = 1;
const TAKEN: u32 = 2;
const DONE: u32 = 3;

/// The shortest message for which this way is quicker than the ring, if any is known to be.
pub fn default_direct_threshold() -> Option<usize> {
    (*MAKER == Maker::Intel).then_some(1 << 20)
}

/// Where a sender says who it is, and makes its offers to one receiver.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Desk {
    /// Zero until the sender has connected.
    pid: AtomicI32,
    /// Where the sender's own memory holds its badge.
    badge: AtomicUsize,
    state: AtomicU32,
    source: AtomicUsize,
    target: AtomicUsize,
    len: AtomicUsize,
}

impl Desk {
    pub fn introduce(&self, badge: &u64) {
        self.badge.store((&raw const *badge).addr(), Relaxed);
        self.pid.store(Pid::this().as_raw(), Release);
    }

    fn open(&self, source: &[u8], target: usize) {
        self.source.store(source.as_ptr().addr(), Relaxed);
        self.target.store(target, Relaxed);
        self.len.store(source.len(), Relaxed);
        self.state.store(OPEN, Release);
    }

    fn claim(&self, state: u32) -> Result<u32, u32> {
        self.state.compare_exchange(OPEN, state, Acquire, Acquire)
    }
}

impl Neighbour {
    fn process(&self) -> Process {
        Process(Pid::from_raw(self.their_desk.get().pid.load(Acquire)))
    }

    /// Whether the kernel allows it, and the number is that rank's in this namespace too.
    fn is_attachable(&self) -> bool {
        let (process, mut badge) = (self.process(), [0; 8]);
        process.read(self.their_desk.get().badge.load(Relaxed), &mut badge).is_ok()
            && u64::from_ne_bytes(badge) == self.badge
    }

    /// Reads the half that was offered, if it lies in a buffer that is open to this neighbour.
    fn fetch(&self, exposed: &[(Peer, StridedBuffer)]) -> Option<()> {
        let desk = self.their_desk.get();
        let (target, len) = (desk.target.load(Relaxed), desk.len.load(Relaxed));
        let start = exposed.iter().filter(|it| it.0 == self.peer).find_map(|(_, buffer)| {
            let offset = target.checked_sub(buffer.start.addr())?;
            (len <= buffer.len.checked_sub(offset)?).then(|| buffer.start.wrapping_add(offset))
        })?;
        // SAFETY: the bytes lie in an exposed buffer, and the sender leaves a taken half alone.
        let bytes = unsafe { slice::from_raw_parts_mut(start, len) };
        self.is_attachable().then(|| self.process().read(desk.source.load(Relaxed), bytes).ok())?
    }
}

impl Sm {
    /// Does this rank's share of the messages that it is waiting for.
    #[inline(never)]
    pub(super) fn take_offers(&self) {
        for (from, _) in &self.exposed {
            let neighbour = &self.neighbours[self.places[from.index()] as usize];
            let desk = neighbour.their_desk.get();
            if desk.state.load(Relaxed) == OPEN && desk.claim(TAKEN).is_ok() {
                desk.state.store(neighbour.fetch(&self.exposed).map_or(CLOSED, |()| DONE), Release);
                neighbour.doorbell.ring();
            }
        }
    }

    fn suits(&mut self, peer: Peer, buffer: StridedBuffer) -> bool {
        buffer.count == 1 && self.find(peer).is_some() && Process(Pid::this()).lends(buffer.start)
    }
}

fn region(address: usize, len: usize) -> RemoteKey {
    let (address, len) = (address as u64, len as u64);
    transmute!([address, len, !address, !len])
}

impl Rdma for Sm {
    fn can_put(&mut self, to: Peer, source: StridedBuffer) -> bool {
        self.direct_threshold.is_some_and(|shortest| source.len >= shortest.max(1))
            && self.suits(to, source)
            && self.neighbour(to).is_attachable()
    }

    unsafe fn expose(&mut self, from: Peer, target: StridedBuffer) -> Option<RemoteKey> {
        self.suits(from, target).then(|| {
            self.exposed.push((from, target));
            region(target.start.addr(), target.len)
        })
    }

    unsafe fn put(
        &mut self,
        to: Peer,
        source: StridedBuffer,
        target: &RemoteKey,
        offset: usize,
    ) -> Result<usize, LinkError> {
        let [address, room, ..]: [u64; 4] = transmute!(*target);
        let (address, room) = (address as usize, room as usize);
        if *target != region(address, room) || room < source.len {
            return Err(LinkError::new(format_args!("sm: rank {} named a garbled buffer", to.0)));
        }
        // SAFETY: the caller lends the source, which `can_put` found to be one run.
        let rest = &unsafe { slice::from_raw_parts(source.start, source.len) }[offset..];
        let stretch = &rest[..rest.len().min(STRETCH)];
        let (front, back) = stretch.split_at(stretch.len() / 2);
        let (front_at, back_at) = (address + offset, address + offset + front.len());

        let neighbour = self.neighbour(to);
        let (process, desk) = (neighbour.process(), neighbour.our_desk.get());
        let write = |at, bytes| {
            // SAFETY: the peer exposed `room` bytes at `address`, and the source is no longer.
            unsafe { process.write(at, bytes) }.map_err(|cause| {
                LinkError::new(format_args!(
                    "sm: the kernel cannot copy a message to rank {}: {cause}. \
                     With btl_sm_direct_threshold at 0, it is not asked to",
                    to.0
                ))
            })
        };
        if !neighbour.is_helping {
            desk.open(back, back_at);
            neighbour.doorbell.ring();
            write(front_at, front)?;
        }
        let outcome = desk.claim(CLOSED);
        neighbour.is_helping = outcome == Err(TAKEN);
        match outcome {
            Err(TAKEN) => return Ok(0),
            Err(DONE) => {}
            _ => write(back_at, back)?,
        }
        Ok(stretch.len())
    }

    fn unexpose(&mut self, from: Peer, target: StridedBuffer) {
        if let Some(at) = self.exposed.iter().position(|&it| it == (from, target)) {
            self.exposed.swap_remove(at);
        }
    }
}

// qemu-arm has no cross-memory attach.
#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::os::fd::AsFd;

    use k2mpi_btl::Btl;

    use super::*;
    use crate::Doorbells;
    use crate::sm::Segment;

    const SENDER: Peer = Peer(0);
    const RECEIVER: Peer = Peer(1);

    fn pair() -> [Sm; 2] {
        let (segment, bells) = (Segment::create(2, None).unwrap(), Doorbells::create(2).unwrap());
        let bells = [0, 1].map(|slot| bells.get(slot).unwrap());
        let [mut sender, mut receiver] = [0, 1].map(|slot| {
            let segment = Segment::open(segment.as_fd().try_clone_to_owned().unwrap()).unwrap();
            // SAFETY: each slot is taken once.
            unsafe { Sm::new(segment, slot, bells.to_vec()) }.with_direct_threshold(Some(1))
        });
        sender.connect(RECEIVER, &receiver.address()).unwrap();
        receiver.connect(SENDER, &sender.address()).unwrap();
        [sender, receiver]
    }

    fn run(bytes: &mut [u8]) -> StridedBuffer {
        StridedBuffer { start: bytes.as_mut_ptr(), len: bytes.len(), count: 1, stride: 0 }
    }

    #[test]
    fn a_sender_copies_both_halves_for_a_receiver_that_is_away() {
        let [mut sender, mut receiver] = pair();
        let mut sent: Vec<u8> = (1..=255).cycle().take(STRETCH + 5).collect();
        let mut got = vec![0; sent.len()];
        let source = run(&mut sent);
        assert!(sender.can_put(RECEIVER, source));
        // SAFETY: both buffers outlive the transfer.
        unsafe {
            let region = receiver.expose(SENDER, run(&mut got)).unwrap();
            assert_eq!(sender.put(RECEIVER, source, &region, 0), Ok(STRETCH));
            assert_eq!(sender.put(RECEIVER, source, &region, STRETCH), Ok(5));
        }
        assert!(got == sent);
    }

    #[test]
    fn a_receiver_takes_only_offers_that_lie_in_its_buffer() {
        for (at, state, expected) in
            [(2, DONE, [0, 0, 7, 7, 0]), (3, CLOSED, [0; 5]), (0, CLOSED, [0; 5])]
        {
            let ([mut sender, mut receiver], mut got) = (pair(), [0; 5]);
            let target = got.as_ptr().addr() + at;
            // SAFETY: the buffer outlives the transfer.
            unsafe { receiver.expose(SENDER, run(&mut got[1..4])) }.unwrap();
            let desk = sender.neighbour(RECEIVER).our_desk.get();
            desk.open(&[7, 7], target);
            assert!(receiver.peek(&mut ()).unwrap().is_none());
            assert_eq!((desk.state.load(Acquire), got), (state, expected), "at {at}");
        }
    }

    #[test]
    fn a_short_or_garbled_region_is_an_error() {
        let ([mut sender, _receiver], mut sent, mut got) = (pair(), [7; 4], [0; 4]);
        let mut garbled = region(got.as_mut_ptr().addr(), 4);
        garbled[0] ^= 1;
        for region in [region(got.as_mut_ptr().addr(), 3), garbled] {
            // SAFETY: the source outlives the call.
            let error = unsafe { sender.put(RECEIVER, run(&mut sent), &region, 0) }.unwrap_err();
            assert_eq!(error.to_string(), "sm: rank 1 named a garbled buffer");
        }
        assert_eq!(got, [0; 4]);
    }

    #[test]
    fn a_process_without_the_badge_is_not_attached_to() {
        let [mut sender, mut receiver] = pair();
        *receiver.badge += 1;
        assert!(!sender.can_put(RECEIVER, run(&mut [7; 4])));
    }
}
