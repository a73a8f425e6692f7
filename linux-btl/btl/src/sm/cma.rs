//! Single-copy transfers of long messages by cross-memory attach (CMA), with both ranks' CPUs at
//! work.
//!
//! The sender splits each chunk in two. It offers the back half to the receiver in a shared
//! [`CmaDescriptor`], and writes the front half itself. If the receiver has not taken the offer by
//! then, or its read fails, the sender writes the back half too.
//!
//! ```text
//! sender                      descriptor        receiver
//! offers the back half   -->  OPEN
//! writes the front half       TAKEN        <--  reads the back half
//! goes to the next chunk <--  DONE         <--
//! ```

use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize};

use k2mpi_btl::{LinkError, Peer, Rdma, RemoteKey, StridedBuffer};
use nix::unistd::Pid;
use zerocopy::transmute;

use super::cpu_vendor::{CPU_VENDOR, CpuVendor};
use super::process::Process;
use super::{Endpoint, Segment, Sm};

/// The longest chunk. A receiver that starts to poll late can still help with the later chunks.
const CHUNK: usize = 4 << 20;

// The states of an offer. Only in `OPEN` may both ranks change it.
const CLOSED: u32 = 0;
const OPEN: u32 = 1;
const TAKEN: u32 = 2;
const DONE: u32 = 3;

/// The message size from which CMA beats the ring on this CPU, if it is known to at all.
pub fn default_direct_threshold() -> Option<usize> {
    (*CPU_VENDOR == CpuVendor::Intel).then_some(1 << 20)
}

/// Shared memory in which a sender identifies its process and makes its offers to one receiver.
#[derive(Debug)]
#[repr(C)]
pub(super) struct CmaDescriptor {
    /// Zero until the sender has connected.
    pid: AtomicI32,
    /// The address of the cookie in the sender's own memory.
    cookie: AtomicUsize,
    state: AtomicU32,
    source: AtomicUsize,
    target: AtomicUsize,
    len: AtomicUsize,
}

impl CmaDescriptor {
    pub fn identify(&self, cookie: &u64) {
        self.cookie.store((&raw const *cookie).addr(), Relaxed);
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

impl Endpoint {
    fn process(&self) -> Process {
        Process(Pid::from_raw(self.from.get().cma.pid.load(Acquire)))
    }

    /// Whether the kernel allows CMA, and the PID means that rank in this PID namespace too.
    fn is_attachable(&self, segment: &Segment) -> bool {
        let (process, mut cookie) = (self.process(), [0; 8]);
        process.read(self.from.get().cma.cookie.load(Relaxed), &mut cookie).is_ok()
            && u64::from_ne_bytes(cookie) == segment.cookie(self.slot.into())
    }

    /// Reads the half that was offered, if its target lies in a buffer exposed to this peer.
    fn fetch(&self, Sm { exposed, segment, .. }: &Sm) -> Option<()> {
        let cma = &self.from.get().cma;
        let (target, len) = (cma.target.load(Relaxed), cma.len.load(Relaxed));
        let start = exposed.iter().filter(|it| it.0 == self.peer).find_map(|(_, buffer)| {
            let offset = target.checked_sub(buffer.start.addr())?;
            (len <= buffer.len.checked_sub(offset)?).then(|| buffer.start.wrapping_add(offset))
        })?;
        // SAFETY: the bytes lie in an exposed buffer, and the sender leaves a taken half alone.
        let bytes = unsafe { slice::from_raw_parts_mut(start, len) };
        self.is_attachable(segment)
            .then(|| self.process().read(cma.source.load(Relaxed), bytes).ok())?
    }
}

impl Sm {
    /// Takes any offers for the receives that this rank has exposed.
    #[inline(never)]
    pub(super) fn take_offers(&self) {
        for (from, _) in &self.exposed {
            let endpoint = &self.endpoints[self.indices[from.index()] as usize];
            let cma = &endpoint.from.get().cma;
            if cma.state.load(Relaxed) == OPEN && cma.claim(TAKEN).is_ok() {
                cma.state.store(endpoint.fetch(self).map_or(CLOSED, |()| DONE), Release);
                endpoint.doorbell.ring();
            }
        }
    }

    fn can_use_cma(&mut self, peer: Peer, buffer: StridedBuffer) -> bool {
        buffer.count == 1
            && self.find(peer).is_some()
            && Process(Pid::this()).can_access(buffer.start)
    }
}

fn remote_key(address: usize, len: usize) -> RemoteKey {
    let (address, len) = (address as u64, len as u64);
    transmute!([address, len, !address, !len])
}

impl Rdma for Sm {
    fn can_put(&mut self, to: Peer, source: StridedBuffer) -> bool {
        self.direct_threshold.is_some_and(|shortest| source.len >= shortest.max(1))
            && self.can_use_cma(to, source)
            && self.endpoints[self.indices[to.index()] as usize].is_attachable(&self.segment)
    }

    unsafe fn expose(&mut self, from: Peer, target: StridedBuffer) -> Option<RemoteKey> {
        self.can_use_cma(from, target).then(|| {
            self.exposed.push((from, target));
            remote_key(target.start.addr(), target.len)
        })
    }

    unsafe fn put(
        &mut self,
        to: Peer,
        source: StridedBuffer,
        target: &RemoteKey,
        offset: usize,
    ) -> Result<usize, LinkError> {
        let [address, capacity, ..]: [u64; 4] = transmute!(*target);
        let (address, capacity) = (address as usize, capacity as usize);
        if *target != remote_key(address, capacity) || capacity < source.len {
            return Err(LinkError::new(format_args!("sm: rank {} named a garbled buffer", to.0)));
        }
        // SAFETY: the caller lends the source, which `can_put` found to be one run.
        let rest = &unsafe { slice::from_raw_parts(source.start, source.len) }[offset..];
        let chunk = &rest[..rest.len().min(CHUNK)];
        let (front, back) = chunk.split_at(chunk.len() / 2);
        let (front_at, back_at) = (address + offset, address + offset + front.len());

        let endpoint = self.endpoint(to);
        let (process, cma) = (endpoint.process(), &endpoint.to.get().cma);
        let write = |at, bytes| {
            // SAFETY: the peer exposed `capacity` bytes at `address`, and the source is no longer.
            unsafe { process.write(at, bytes) }.map_err(|cause| {
                LinkError::new(format_args!(
                    "sm: the kernel cannot copy a message to rank {}: {cause}. \
                     With btl_sm_direct_threshold at 0, it is not asked to",
                    to.0
                ))
            })
        };
        if !endpoint.is_reading {
            cma.open(back, back_at);
            endpoint.doorbell.ring();
            write(front_at, front)?;
        }
        let outcome = cma.claim(CLOSED);
        endpoint.is_reading = outcome == Err(TAKEN);
        match outcome {
            Err(TAKEN) => return Ok(0),
            Err(DONE) => {}
            _ => write(back_at, back)?,
        }
        Ok(chunk.len())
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

    fn contiguous(bytes: &mut [u8]) -> StridedBuffer {
        StridedBuffer { start: bytes.as_mut_ptr(), len: bytes.len(), count: 1, stride: 0 }
    }

    #[test]
    fn a_sender_copies_both_halves_if_the_receiver_does_not_poll() {
        let [mut sender, mut receiver] = pair();
        let mut sent: Vec<u8> = (1..=255).cycle().take(CHUNK + 5).collect();
        let mut got = vec![0; sent.len()];
        let source = contiguous(&mut sent);
        assert!(sender.can_put(RECEIVER, source));
        // SAFETY: both buffers outlive the transfer.
        unsafe {
            let key = receiver.expose(SENDER, contiguous(&mut got)).unwrap();
            assert_eq!(sender.put(RECEIVER, source, &key, 0), Ok(CHUNK));
            assert_eq!(sender.put(RECEIVER, source, &key, CHUNK), Ok(5));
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
            unsafe { receiver.expose(SENDER, contiguous(&mut got[1..4])) }.unwrap();
            let cma = &sender.endpoint(RECEIVER).to.get().cma;
            cma.open(&[7, 7], target);
            assert!(receiver.peek(&mut ()).unwrap().is_none());
            assert_eq!((cma.state.load(Acquire), got), (state, expected), "at {at}");
        }
    }

    #[test]
    fn a_short_or_garbled_remote_key_is_an_error() {
        let ([mut sender, _receiver], mut sent, mut got) = (pair(), [7; 4], [0; 4]);
        let mut garbled = remote_key(got.as_mut_ptr().addr(), 4);
        garbled[0] ^= 1;
        for key in [remote_key(got.as_mut_ptr().addr(), 3), garbled] {
            // SAFETY: the source outlives the call.
            let error =
                unsafe { sender.put(RECEIVER, contiguous(&mut sent), &key, 0) }.unwrap_err();
            assert_eq!(error.to_string(), "sm: rank 1 named a garbled buffer");
        }
        assert_eq!(got, [0; 4]);
    }

    #[test]
    fn a_process_without_the_cookie_is_not_attached_to() {
        let [mut sender, mut receiver] = pair();
        *receiver.cookie += 1;
        assert!(!sender.can_put(RECEIVER, contiguous(&mut [7; 4])));
    }
}
