//! The RDMA pipeline, for a long message of which DMA reaches only one buffer. The other side copies
//! it through a bounce buffer in DMA memory, so that the first copies nothing.
//!
//! The message moves in *pieces*, each of them a put with a remote key of its own. The receiver gives
//! out two keys at a time, and a bounce buffer has two halves. So one piece is copied while the next
//! crosses the link.
//!
//! ```text
//! sender                                         receiver
//!             |------ RTS (can put, or bounce) ---->|  match
//!             |<--------- PIECE 1, PIECE 2 ---------|  expose two parts of the buffer, or both halves
//!   put       |============= piece 1 ==============>|
//!             |------------ PIECE_FIN ------------->|  unexpose, and copy it if it is in a half
//!   put       |============= piece 2 ==============>|
//!             |<-------------- PIECE 3 -------------|  so the sender's first half is free too
//!             |                 ...                 |
//!   complete  |<-------------- FIN_ACK -------------|  complete
//! ```
//!
//! The side that does not copy cuts the pieces, so that they suit its buffer's runs. A receiver takes
//! one such message at a time from each peer.
//!
//! If the receiver can expose no more, it waits for the pieces that are out, and then sends a CTS with
//! no key. It does the same if the sender declines. The rest then goes in data packets, as all of a
//! message does between two buffers that DMA cannot reach.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::ptr::NonNull;
use core::slice;

use k2mpi_btl::{Btl, Peer, Rdma, RemoteKey, StridedBuffer};

use super::fragment::FragmentWriter;
use super::peers::{Clearance, Outgoing, PeerState};
use super::send::{Handshake, SendRequest};
use super::wire::{Control, PutBy, Transfer};
use super::{Protocol, garbled};
use crate::{Buffer, Result};

/// The shortest message for which a sender offers to use a bounce buffer. Its RTS then has no eager
/// bytes to hide the round trip, even if the offer is of no use. At this length that costs about 2%.
pub const LEAST_BOUNCED: usize = 256 << 10;

/// The most bounce buffers that a rank has at once, of up to 256 KiB each.
const MOST_BOUNCE_BUFFERS: u8 = 32;

/// Pieces are cut at multiples of this, so that two never share a cache line.
const ALIGNMENT: usize = 128;

/// The longest piece of a message. The copy of one piece overlaps nothing, so there are at least four,
/// unless they would be too short to repay their round trips.
fn longest_piece(size: usize) -> usize {
    (size / 4).clamp(32 << 10, 128 << 10).next_multiple_of(ALIGNMENT)
}

/// A bounce buffer, as two runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounce(StridedBuffer);

/// How many bounce buffers a rank has.
#[derive(Default)]
pub(super) struct Bounces(u8);

impl Bounces {
    fn allocate(&mut self, rdma: &mut dyn Rdma, size: usize) -> Option<Bounce> {
        let len = (self.0 < MOST_BOUNCE_BUFFERS).then(|| longest_piece(size))?;
        let start = rdma.allocate(2 * len)?.as_ptr();
        self.0 += 1;
        Some(Bounce(StridedBuffer { start, len, count: 2, stride: len as isize }))
    }

    pub fn free(&mut self, btl: &mut dyn Btl, Bounce(halves): Bounce) {
        if let Some((rdma, start)) = btl.rdma().zip(NonNull::new(halves.start)) {
            rdma.free(start);
        }
        self.0 -= 1;
    }
}

impl Bounce {
    /// The first `len` bytes of the half for the piece with this `number`, or all of it.
    fn half(self, number: usize, len: usize) -> StridedBuffer {
        run(self.0.start.wrapping_add(number % 2 * self.0.len), len.min(self.0.len))
    }
}

fn run(start: *mut u8, len: usize) -> StridedBuffer {
    StridedBuffer { start, len, count: 1, stride: 0 }
}

fn bytes(piece: &StridedBuffer) -> usize {
    piece.len * piece.count
}

/// The piece of `buffer` that starts at `offset` in packed order. It has at most `most` of the `left`
/// bytes: whole runs, or else an even share of one, since DMA may refuse a very short remainder.
fn cut(buffer: StridedBuffer, offset: usize, left: usize, most: usize) -> StridedBuffer {
    let StridedBuffer { start, len, stride, .. } = buffer;
    let within = offset % len;
    let start = start.wrapping_offset((offset / len) as isize * stride).wrapping_add(within);
    let count = most.min(left) / len;
    if within == 0 && count > 1 {
        return StridedBuffer { start, len, count, stride };
    }
    let rest = (len - within).min(left);
    run(start, rest.div_ceil(rest.div_ceil(most)).next_multiple_of(ALIGNMENT).min(rest).min(most))
}

/// The sender's state, from the first remote key on.
#[derive(Default)]
pub(super) struct Outbound {
    pub bounce: Option<Bounce>,
    /// How many pieces have been put, and how many bytes of the next.
    pieces: usize,
    put: usize,
    /// How many of the message's bytes have been copied to the bounce buffer.
    packed: usize,
    /// Whether the sender has declined. Any keys that are still on their way are void.
    has_declined: bool,
}

impl Outbound {
    /// Copies the piece with this `number`, which starts at `offset`, unless that has been done.
    fn pack(
        &mut self,
        buffer: &Buffer,
        number: usize,
        offset: usize,
        most: usize,
    ) -> Option<StridedBuffer> {
        let half = self.bounce?.half(number, most.min(buffer.size() - offset));
        if self.packed == offset {
            // SAFETY: the half is this send's. The piece before last is out of it, since the
            // receiver's key for this one was the answer to that one's PIECE_FIN.
            buffer.read(offset, unsafe { slice::from_raw_parts_mut(half.start, half.len) });
            self.packed += half.len;
        }
        Some(half)
    }
}

impl SendRequest {
    /// Puts the next piece, of at most `most` bytes, and then sends its PIECE_FIN. Meanwhile it packs
    /// the one after, if that has its key and so a length, `next`. Says whether it is done with this
    /// key; if not, the next call resumes.
    pub(super) fn put_piece(
        &mut self,
        writer: &mut FragmentWriter,
        bounces: &mut Bounces,
        transfer: Transfer,
        (most, rkey): (usize, &RemoteKey),
        next: Option<usize>,
    ) -> Result<bool> {
        let (to, size) = (writer.to, self.buffer.size());
        let is_bounced = self.put == Some(PutBy::Bounce);
        let state = self.pipeline.as_deref_mut().filter(|_| self.sent < size);
        let (state, rdma) = state.zip(writer.btl.rdma()).ok_or_else(|| garbled(to))?;
        if state.has_declined {
            return Ok(true);
        }
        let source = if is_bounced {
            state.bounce = state.bounce.or_else(|| bounces.allocate(rdma, size));
            state.pack(&self.buffer, state.pieces, self.sent, most)
        } else {
            self.buffer.blocks().map(|it| cut(it, self.sent, size - self.sent, most))
        };
        let len = loop {
            let Some(source) = source else { break None };
            let len = bytes(&source);
            if state.put >= len {
                break Some(len);
            }
            // SAFETY: the buffer is this send's until the FIN_ACK, and a half stays as it is until
            // the answer to its PIECE_FIN.
            match unsafe { rdma.put(to, source, rkey, state.put) }? {
                0 if rdma.has_declined(to) => break None,
                0 => {
                    if let Some(most) = next {
                        state.pack(&self.buffer, state.pieces + 1, self.sent + len, most);
                    }
                    return Ok(false);
                }
                taken => {
                    (state.put, writer.has_sent) = (state.put + taken, true);
                    writer.counters.inspect(|it| it.count_put(to, taken));
                    if is_bounced {
                        rdma.count_bounced(taken, true);
                    }
                }
            }
        };
        let Some(len) = len else {
            state.has_declined = writer.send_control(Control::PutDeclined(transfer))?;
            return Ok(state.has_declined);
        };
        if !writer.send_control(Control::PieceFin(transfer, len as u32))? {
            return Ok(false);
        }
        (self.sent, state.pieces, state.put) = (self.sent + len, state.pieces + 1, 0);
        if self.sent == size {
            self.handshake = Handshake::AwaitingFinAck;
        }
        Ok(true)
    }
}

/// The receiver's state, from the match on.
pub struct Inbound {
    transfer: Transfer,
    /// Whether the sender has the bounce buffer, so that the pieces are parts of the receive buffer.
    is_in_place: bool,
    bounce: Option<Bounce>,
    /// The pieces whose keys are out, oldest first, and how many have ever been.
    exposed: VecDeque<StridedBuffer>,
    pieces: usize,
}

impl Protocol {
    /// A remote key for a piece of at most `most` bytes has come.
    pub(super) fn on_piece(
        &mut self,
        from: Peer,
        transfer: Transfer,
        most: u32,
        rkey: RemoteKey,
    ) -> Result<()> {
        let cleared = Handshake::Cleared(transfer.receive);
        let send = self.requests.send(transfer.send).filter(|it| {
            let is_first = it.handshake == Handshake::AwaitingCts && it.eager_bytes == Some(0);
            let is_further = it.handshake == cleared && it.pipeline.is_some();
            let fits = (1..=longest_piece(it.buffer.size())).contains(&(most as usize));
            it.to == from && (is_first || is_further) && fits
        });
        let send = send.ok_or_else(|| garbled(from))?;
        send.handshake = cleared;
        send.pipeline.get_or_insert_with(Box::default);
        self.peers.enqueue_cleared(from, transfer, Clearance::Piece(most as usize, rkey));
        Ok(())
    }

    /// A CTS with no key has come: the rest of a send is to go in data packets.
    pub(super) fn on_pipeline_end(&mut self, from: Peer, transfer: Transfer) -> Result<()> {
        let send = self.expect_send(from, transfer.send, Handshake::Cleared(transfer.receive))?;
        if let Some(bounce) = send.pipeline.take().and_then(|it| it.bounce) {
            self.peers.enqueue(from, Outgoing::Free(bounce));
        }
        self.peers[from].cleared.retain(|(it, _)| it.send != transfer.send);
        self.peers.enqueue_cleared(from, transfer, Clearance::Data);
        Ok(())
    }

    /// Queues a matched receive for the pipeline. It answers the RTS when its turn comes.
    pub(super) fn start_pipeline(
        &mut self,
        writer: &mut FragmentWriter,
        transfer: Transfer,
        is_in_place: bool,
    ) -> Result<()> {
        let (queue, exposed) = (&mut self.peers[writer.to].inbound, VecDeque::new());
        queue.push_back(Inbound { transfer, is_in_place, bounce: None, exposed, pieces: 0 });
        if queue.len() == 1 { self.grant(writer) } else { Ok(()) }
    }

    /// Whether `transfer` is the one that is in the pipeline from `from`.
    pub(super) fn is_in_pipeline(&self, from: Peer, transfer: Transfer) -> bool {
        self.peers[from].inbound.front().is_some_and(|it| it.transfer == transfer)
    }

    /// Takes the oldest piece, in which `len` bytes have landed. With none, the sender has declined.
    pub(super) fn take_piece(
        &mut self,
        writer: &mut FragmentWriter,
        transfer: Transfer,
        len: Option<usize>,
    ) -> Result<()> {
        let from = writer.to;
        let inbound = self.peers[from].inbound.front_mut().filter(|it| it.transfer == transfer);
        let parts = inbound.zip(self.requests.receive(transfer.receive)).zip(writer.btl.rdma());
        let ((inbound, receive), rdma) = parts.ok_or_else(|| garbled(from))?;
        let Some(len) = len else {
            self.end_pipeline(writer)?;
            return self.grant(writer);
        };
        let piece = inbound.exposed.pop_front_if(|piece| match inbound.is_in_place {
            true => len == bytes(piece),
            false => len <= piece.len && len as u64 <= receive.size - receive.received,
        });
        let piece = piece.ok_or_else(|| garbled(from))?;
        rdma.unexpose(from, piece);
        if !inbound.is_in_place {
            // SAFETY: the bytes are in this receive's bounce buffer, and nobody may write them now.
            let landed = unsafe { slice::from_raw_parts(piece.start, len) };
            receive.buffer.write(receive.received as usize, landed);
            rdma.count_bounced(len, false);
        }
        receive.received += len as u64;
        self.grant(writer)
    }

    /// Gives the sender keys until two are out. A message for which none is out has ended.
    fn grant(&mut self, writer: &mut FragmentWriter) -> Result<()> {
        let from = writer.to;
        while let Some(inbound) = self.peers[from].inbound.front_mut() {
            let parts = self.requests.receive(inbound.transfer.receive).zip(writer.btl.rdma());
            let (receive, rdma) = parts.ok_or_else(|| garbled(from))?;
            // The message fits in the buffer.
            let (size, most) = (receive.size as usize, longest_piece(receive.size as usize));
            let offset =
                receive.received as usize + inbound.exposed.iter().map(bytes).sum::<usize>();
            let piece = if inbound.exposed.len() == 2 || offset >= size {
                None
            } else if inbound.is_in_place {
                receive.buffer.blocks().map(|it| cut(it, offset, size - offset, most))
            } else {
                inbound.bounce = inbound.bounce.or_else(|| self.bounces.allocate(rdma, size));
                inbound.bounce.map(|it| it.half(inbound.pieces, most))
            };
            // SAFETY: the memory is this receive's until the piece is unexposed, after its PIECE_FIN
            // or the loss of the peer. Any other failure meanwhile aborts the job.
            match piece.and_then(|it| Some((it, unsafe { receive.expose(rdma, from, it) }?))) {
                Some((piece, rkey)) => {
                    (receive.is_exposed, inbound.pieces) = (true, inbound.pieces + 1);
                    inbound.exposed.push_back(piece);
                    let key = Control::Piece(inbound.transfer, bytes(&piece) as u32, rkey);
                    self.peers.enqueue(from, Outgoing::Control(key));
                }
                None if inbound.exposed.is_empty() => self.end_pipeline(writer)?,
                None => break,
            }
        }
        Ok(())
    }

    /// Takes the first message out of the pipeline. It is complete, or else goes on in data packets.
    fn end_pipeline(&mut self, writer: &mut FragmentWriter) -> Result<()> {
        let from = writer.to;
        let inbound = self.peers[from].inbound.pop_front().ok_or_else(|| garbled(from))?;
        let transfer = inbound.transfer;
        self.close_inbound(writer.btl, from, inbound);
        let receive = self.requests.receive(transfer.receive).ok_or_else(|| garbled(from))?;
        receive.is_exposed = false;
        let answer = match receive.received == receive.size {
            true => Outgoing::FinAck(transfer),
            false => Outgoing::Control(Control::Cts(transfer, None)),
        };
        self.peers.enqueue(from, answer);
        Ok(())
    }

    fn close_inbound(&mut self, btl: &mut dyn Btl, from: Peer, inbound: Inbound) {
        if let Some(rdma) = btl.rdma() {
            inbound.exposed.into_iter().for_each(|piece| rdma.unexpose(from, piece));
        }
        inbound.bounce.into_iter().for_each(|it| self.bounces.free(btl, it));
    }

    /// Gives back all that the pipelines hold for a lost peer, whose `state` this was.
    pub(super) fn close_pipelines(&mut self, btl: &mut dyn Btl, peer: Peer, state: &mut PeerState) {
        state.inbound.drain(..).for_each(|inbound| self.close_inbound(btl, peer, inbound));
        for item in &state.queue {
            if let &Outgoing::Free(bounce) = item {
                self.bounces.free(btl, bounce);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_a_buffer_in_order_and_none_of_a_long_run_is_short() {
        let most = 32 << 10;
        for (len, count) in
            [(1, 1), (most + 1, 1), (999_999, 1), (8, 9000), (20_000, 5), (70_001, 3)]
        {
            let stride = -2 * len as isize;
            let buffer = StridedBuffer { start: core::ptr::null_mut(), len, count, stride };
            let address = |it: StridedBuffer, at: usize| {
                it.start
                    .wrapping_offset((at / it.len) as isize * it.stride + (at % it.len) as isize)
            };
            let mut offset = 0;
            while offset < bytes(&buffer) {
                let piece = cut(buffer, offset, bytes(&buffer) - offset, most);
                assert!(bytes(&piece) <= most && piece.len >= len.min(most / 3), "{piece:?}");
                assert!(
                    (0..bytes(&piece)).all(|at| address(piece, at) == address(buffer, offset + at))
                );
                offset += bytes(&piece);
            }
            assert_eq!(offset, bytes(&buffer));
        }
    }
}
