//! The RDMA protocol: a rendezvous in which the BTL puts the message from buffer to buffer.
//!
//! ```text
//! sender                                         receiver
//!   can_put?     |-------- RTS (can put) -------->|  match
//!                |<------- CTS (remote key) ------|  expose the buffer
//!   put, put ... |========== the bytes ==========>|  (on hlink and srio it polls, to acknowledge fences)
//!                |-------------- FIN ------------>|  unexpose the buffer
//!   complete     |<----------- FIN_ACK -----------|  complete
//! ```
//!
//! The BTL delivers the FIN only after the bytes have landed. A BTL may return from `put` before
//! they have, and read the buffer again, so the send completes only at the FIN_ACK.
//!
//! If the receiver cannot expose its buffer to a link's DMA engine, the message takes the pipeline
//! (`pipeline.rs`). With any other BTL, or if the message would be truncated, the CTS has no key and
//! the message goes in data packets. If the sender's BTL declines the first put, the sender says so,
//! and gets a second CTS with no key.
//!
//! Between ranks of one node, and from a rank to itself, the node's DMA engine can do the put while
//! `sm` or `self` carries the packets.

use core::mem;
use core::ptr::NonNull;

use k2mpi_btl::{Peer, Rdma, RemoteKey, StridedBuffer};

use super::fragment::FragmentWriter;
use super::peers::Outgoing;
use super::receive::RecvRequest;
use super::send::{Handshake, SendRequest};
use super::wire::{Control, PutBy, Transfer};
use super::{Engine, Protocol, RequestId, garbled, trace};
use crate::{Completion, Result};

/// The tag of a message that is received into an MPI window. A program's own message with this tag is
/// treated with the same care, which does no harm.
pub(crate) const WINDOW_DATA_TAG: i32 = i32::MAX;

/// Has bare-metal firmware link RDMA, which it does only if its code refers to this symbol.
#[inline]
fn link_rdma() {
    #[cfg(target_os = "none")]
    {
        unsafe extern "Rust" {
            static K2MPI_ADD_RDMA: u8;
        }
        core::hint::black_box(&raw const K2MPI_ADD_RDMA);
    }
}

impl Engine {
    /// Memory that a BTL can move by RDMA (`MPI_Alloc_mem`), if any has such to spare.
    pub fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        self.free_unused_scratch();
        self.btls.iter_mut().find_map(|btl| btl.rdma()?.allocate(len))
    }

    /// As [`Engine::allocate`], for the program's own `call`, which will fall back on ordinary
    /// memory. The first time that it must, this tells the user why.
    pub fn allocate_or_warn(&mut self, len: usize, call: &str) -> Option<NonNull<u8>> {
        link_rdma();
        let memory = self.allocate(len);
        if memory.is_none() && !core::mem::replace(&mut self.has_lacked_dma_memory, true) {
            let explain =
                |btl: &mut dyn Rdma| btl.has_remote_peers().then(|| btl.explain_shortage(len))?;
            let why = self.dma_btls().find_map(explain)?;
            self.runtime.warn(&alloc::format!(
                "{call} gives a rank {len} bytes of ordinary memory, whose messages are copied, \
                 for want of DMA memory. {why}"
            ));
        }
        memory
    }

    /// Frees `memory` if it came from [`Engine::allocate`], and says whether it did.
    pub fn free(&mut self, memory: NonNull<u8>) -> bool {
        self.dma_btls().any(|rdma| rdma.free(memory))
    }

    /// The BTLs that move bytes with a DMA engine, and so need registered memory.
    pub fn dma_btls(&mut self) -> impl Iterator<Item = &mut dyn Rdma> {
        let all = self.btls.iter_mut().filter_map(|btl| btl.rdma());
        all.filter_map(|it| it.is_dma().then_some(it))
    }

    /// The BTL to `peer`, if it has RDMA and the engine has not stopped.
    pub(crate) fn rdma_to(&mut self, peer: Peer) -> Option<&mut dyn Rdma> {
        self.btls.get_mut(self.protocol.peers[peer].btl)?.rdma()
    }
}

impl SendRequest {
    /// Puts as much as the BTL takes, and then sends the FIN. Says whether that, or the packet that
    /// declines the put, has been sent; if not, the next call resumes.
    pub(super) fn put(
        &mut self,
        writer: &mut FragmentWriter,
        transfer: Transfer,
        rkey: &RemoteKey,
    ) -> Result<bool> {
        let to = writer.to;
        let (last, next) = loop {
            if self.sent >= self.buffer.size() {
                break (Control::Fin(transfer), Handshake::AwaitingFinAck);
            }
            let (source, rdma) = (self.buffer.blocks(), writer.rdma(self.put));
            let (source, rdma) = source.zip(rdma).ok_or_else(|| garbled(to))?;
            // SAFETY: the buffer is this send's until it completes, which is at the FIN_ACK.
            match unsafe { rdma.put(to, source, rkey, self.sent) }? {
                0 if rdma.has_declined(to) => {
                    break (Control::PutDeclined(transfer), Handshake::AwaitingCts);
                }
                0 => return Ok(false),
                taken => {
                    (self.sent, writer.has_sent) = (self.sent + taken, true);
                    writer.counters.inspect(|it| it.count_put(writer.to, taken));
                }
            }
        };
        let is_sent = writer.send_control(last)?;
        if is_sent {
            self.handshake = next;
        }
        Ok(is_sent)
    }
}

impl Protocol {
    /// The CTS for a sender that can put: with a remote key, if the receive buffer can be exposed.
    /// If it is exposed already, the sender has declined to put, and it is unexposed instead. There is
    /// none if the pipeline takes the message.
    pub(super) fn rdma_cts(
        &mut self,
        writer: &mut FragmentWriter,
        transfer: Transfer,
    ) -> Result<Option<Control>> {
        let receive = self.requests.receive(transfer.receive).ok_or_else(|| garbled(writer.to))?;
        let fits = receive.size <= receive.buffer.size() as u64;
        let (from, put) = (writer.to, receive.put);
        let is_bounced = put == Some(PutBy::Bounce);
        if mem::take(&mut receive.is_exposed) {
            receive.unexpose(writer);
        } else if let Some(rdma) = writer.rdma(put).filter(|_| fits) {
            let target = receive.target().filter(|_| !is_bounced);
            // SAFETY: the buffer is this receive's until it completes, which is after the FIN or
            // the loss of the peer. Any other failure meanwhile aborts the job.
            if let Some(rkey) = target.and_then(|it| unsafe { receive.expose(rdma, from, it) }) {
                receive.is_exposed = true;
                return Ok(Some(Control::Cts(transfer, Some(rkey))));
            }
            if rdma.is_dma() && put != Some(PutBy::NodeDma) && receive.size > 0 {
                return self.start_pipeline(writer, transfer, is_bounced).map(|()| None);
            }
        }
        Ok(Some(Control::Cts(transfer, None)))
    }

    pub(super) fn on_fin(&mut self, from: Peer, transfer: Transfer) -> Result<()> {
        self.expect_exposed(from, transfer.receive)?.is_exposed = false;
        self.peers.enqueue(from, Outgoing::FinAck(transfer));
        Ok(())
    }

    pub(super) fn on_put_declined(&mut self, from: Peer, transfer: Transfer) -> Result<()> {
        self.expect_exposed(from, transfer.receive)?;
        let answer = match self.is_in_pipeline(from, transfer) {
            true => Outgoing::Landed(transfer, None),
            false => Outgoing::RdmaCts(transfer),
        };
        self.peers.enqueue(from, answer);
        Ok(())
    }

    /// The receive that a packet names. It must be exposed to the packet's sender.
    fn expect_exposed(&mut self, from: Peer, id: RequestId) -> Result<&mut RecvRequest> {
        let expected = |it: &&mut RecvRequest| it.is_exposed && it.from == Some(from);
        self.requests.receive(id).filter(expected).ok_or_else(|| garbled(from))
    }

    /// Sends the FIN_ACK and completes the receive, if the BTL has room. Says whether it had.
    pub(super) fn send_fin_ack(
        &mut self,
        writer: &mut FragmentWriter,
        transfer: Transfer,
    ) -> Result<bool> {
        let is_sent = writer.send_control(Control::FinAck(transfer.send))?;
        if is_sent {
            self.complete_put(writer, transfer.receive);
        }
        Ok(is_sent)
    }

    /// Completes a receive whose FIN has come.
    pub(super) fn complete_put(&mut self, writer: &mut FragmentWriter, id: RequestId) {
        let receive = self.requests.receive(id).expect("a receive lasts until its FIN_ACK");
        receive.unexpose(writer);
        let status = receive.envelope.status(receive.size);
        self.requests.complete(id, status.into());
    }

    pub(super) fn on_fin_ack(&mut self, from: Peer, id: RequestId) -> Result<()> {
        let pipeline = self.expect_send(from, id, Handshake::AwaitingFinAck)?.pipeline.take();
        let transfer = match pipeline.map(|it| it.bounce) {
            None => trace::Transfer::Direct,
            Some(None) => trace::Transfer::IntoBounce,
            Some(Some(bounce)) => {
                self.peers.enqueue(from, Outgoing::Free(bounce));
                trace::Transfer::Bounced
            }
        };
        trace::with(self.requests.trace, |it| it.moved(id, transfer));
        self.complete_send(id, Completion::default());
        Ok(())
    }
}

impl RecvRequest {
    /// The runs of the buffer that the message fills. Caches need no maintenance beyond them.
    fn target(&self) -> Option<StridedBuffer> {
        let (all, size) = (self.buffer.blocks()?, (self.size as usize).max(1));
        Some(StridedBuffer {
            len: all.len.min(size),
            count: all.count.min(size.div_ceil(all.len.max(1))),
            ..all
        })
    }

    /// Whether the buffer is part of an MPI window, in which no byte may ever hold junk.
    pub(super) fn is_in_window(&self) -> bool {
        self.envelope.tag == WINDOW_DATA_TAG
    }

    /// Opens `target` to puts by `from`.
    ///
    /// # Safety
    /// As for [`Rdma::expose`].
    pub(super) unsafe fn expose(
        &self,
        rdma: &mut dyn Rdma,
        from: Peer,
        target: StridedBuffer,
    ) -> Option<RemoteKey> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.is_in_window() {
                true => rdma.expose_in_window(from, target),
                false => rdma.expose(from, target),
            }
        }
    }

    /// Closes the buffer to puts by the writer's peer, and lets the CPU see what has landed.
    pub(super) fn unexpose(&self, writer: &mut FragmentWriter) {
        let from = writer.to;
        if let Some((rdma, target)) = writer.rdma(self.put).zip(self.target()) {
            rdma.unexpose(from, target);
        }
    }
}
