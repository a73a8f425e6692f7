//! The sender's side of the eager and rendezvous protocols.
//!
//! A send that is one eager fragment goes straight to the BTL. Any other becomes a [`SendRequest`],
//! whose RTS joins the peer's queue. [`Engine::flush`] feeds the BTLs from those queues, both at once
//! and from progress, and is the only place that sends control packets.

use alloc::boxed::Box;

use k2mpi_btl::{MIN_FRAGMENT, Peer, RemoteKey};
use zerocopy::IntoBytes;

use super::fragment::{FragmentWriter, send_part};
use super::peers::{Clearance, INLINE_BYTES, Outgoing, credit_cost};
use super::pipeline::Outbound;
use super::request_table::Operation;
use super::wire::{Control, PutBy, Rts, Transfer, data_header, match_header};
use super::{Engine, Envelope, Protocol, RequestId, garbled};
use crate::{Buffer, Completion, Result};

/// When a send may complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As soon as its buffer may be reused (`MPI_Send`).
    Standard,
    /// Not before a receive has matched it (`MPI_Ssend`).
    Synchronous,
}

/// A send in flight.
pub(super) struct SendRequest {
    pub to: Peer,
    pub envelope: Envelope,
    pub buffer: Buffer,
    mode: Mode,
    /// The position of its RTS in the peer's queue.
    position: usize,
    /// How many bytes go before the CTS. `None` until the RTS has been sent.
    pub eager_bytes: Option<usize>,
    /// How many bytes the BTL has taken.
    pub sent: usize,
    pub handshake: Handshake,
    /// What its RTS has offered.
    pub put: Option<PutBy>,
    pub pipeline: Option<Box<Outbound>>,
}

/// How far a send's exchange with its receiver has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Handshake {
    /// The RTS has not been sent, or asked for no CTS.
    None,
    AwaitingCts,
    /// The CTS has come, from this receive.
    Cleared(RequestId),
    /// The FIN has been sent, but the bytes may not have landed.
    AwaitingFinAck,
}

impl Engine {
    /// Starts a send. `None` means that it is already complete.
    #[inline]
    pub fn send(
        &mut self,
        to: Peer,
        envelope: Envelope,
        buffer: &Buffer,
        mode: Mode,
    ) -> Result<Option<RequestId>> {
        // SAFETY: the buffer is lent to this send.
        let bytes = unsafe { buffer.as_slice() };
        if mode == Mode::Standard && bytes.is_some_and(|it| self.sendi(to, envelope, it)) {
            return Ok(None);
        }
        let started = self.send_eager_or_queue(to, envelope, buffer, mode);
        self.trace_send(&started, (to, envelope), buffer, mode);
        started
    }

    /// Tries one eager fragment, for a buffer with gaps or a BTL whose `sendi` has declined.
    fn send_eager_or_queue(
        &mut self,
        to: Peer,
        envelope: Envelope,
        buffer: &Buffer,
        mode: Mode,
    ) -> Result<Option<RequestId>> {
        let peer = &mut self.protocol.peers[to];
        let (header, size) = (match_header(envelope), buffer.size());
        let len = header.len() + size;
        if let Some(btl) = self.btls.get_mut(peer.btl)
            && mode == Mode::Standard
            && let Some(credit) = peer.credit_after_eager(size)
            && (len <= MIN_FRAGMENT || len <= btl.fragment_limit(to))
        {
            match send_part(&mut **btl, to, &header, buffer, 0..size) {
                Ok(true) => {
                    peer.credit = credit;
                    return Ok((!btl.is_drained(to)).then(|| self.protocol.await_drain(to)));
                }
                Ok(false) => {}
                Err(error) => return Err(self.fail(error)),
            }
        }
        self.queue_send(to, envelope, buffer, mode).map(Some)
    }

    #[inline(never)]
    fn queue_send(
        &mut self,
        to: Peer,
        envelope: Envelope,
        buffer: &Buffer,
        mode: Mode,
    ) -> Result<RequestId> {
        self.check_reachable(to)?;
        let peer = &self.protocol.peers[to];
        if peer.credit < credit_cost(buffer.size().min(peer.eager_limit)) {
            // A rank that only sends has not yet read the credit that came back.
            self.stop_on_error(Self::poll_btls)?;
            self.check_reachable(to)?;
        }
        let send = SendRequest {
            to,
            envelope,
            buffer: buffer.clone(),
            mode,
            position: self.protocol.peers[to].next_position(),
            eager_bytes: None,
            sent: 0,
            handshake: Handshake::None,
            put: None,
            pipeline: None,
        };
        self.protocol.sends += 1;
        let id = self.protocol.requests.insert(|| Operation::Send(send));
        self.protocol.peers.enqueue(to, Outgoing::Rts(id));
        self.flush_now().map(|()| id)
    }

    /// Flushes the backlog outside progress, so that what was just queued need not wait for it.
    #[inline]
    pub(super) fn flush_now(&mut self) -> Result<()> {
        if !self.protocol.peers.backlog.is_empty() {
            self.stop_on_error(Self::flush)?;
        }
        Ok(())
    }

    /// Gives the BTLs as much of the backlog as they have room for, and says whether they took any.
    pub(super) fn flush(&mut self) -> Result<bool> {
        let (mut has_sent, mut next) = (false, 0);
        while let Some(&to) = self.protocol.peers.backlog.get(next) {
            let (state, counters) = (&self.protocol.peers[to], self.counters.as_ref());
            let mut writer = FragmentWriter::new(&mut self.btls, (to, state), counters);
            if self.protocol.flush_peer(&mut writer)? {
                self.protocol.peers[to].in_backlog = false;
                self.protocol.peers.backlog.swap_remove(next);
            } else {
                next += 1;
            }
            has_sent |= writer.has_sent;
        }
        Ok(has_sent)
    }

    /// Completes the sends whose BTLs have drained, and says whether there were any.
    pub(super) fn complete_drained(&mut self) -> bool {
        let (before, mut next) = (self.protocol.sends, 0);
        while let Some(&to) = self.protocol.draining.get(next) {
            if self.btls[self.protocol.peers[to].btl].is_drained(to) {
                while let Some(send) = self.protocol.peers[to].draining.pop() {
                    self.protocol.complete_send(send, Completion::default());
                }
                self.protocol.draining.swap_remove(next);
            } else {
                next += 1;
            }
        }
        self.protocol.sends < before
    }
}

impl SendRequest {
    /// Sends the bytes up to `end` as data packets, and says whether the BTL took them all.
    fn send_data(
        &mut self,
        writer: &mut FragmentWriter,
        end: usize,
        receive: Option<RequestId>,
    ) -> Result<bool> {
        let header = data_header(receive);
        while self.sent < end {
            match writer.send(&header, &self.buffer, self.sent..end)? {
                Some(len) => self.sent += len,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

impl Protocol {
    /// Sends one peer's queue and then its cleared sends, and says whether the BTL took it all.
    fn flush_peer(&mut self, writer: &mut FragmentWriter) -> Result<bool> {
        let to = writer.to;
        while let Some(&item) = self.peers[to].queue.front() {
            let is_sent = match item {
                Outgoing::Rts(id) => self.send_rts(writer, id)?,
                Outgoing::Cancelled => true,
                Outgoing::Control(control) => writer.send_control(control)?,
                Outgoing::RdmaCts(transfer) => {
                    // It replaces the entry, so that a full BTL cannot make it expose twice.
                    let cts = self.rdma_cts(writer, transfer)?;
                    self.peers[to].queue[0] = cts.map_or(Outgoing::Cancelled, Outgoing::Control);
                    continue;
                }
                Outgoing::Landed(transfer, len) => {
                    self.take_piece(writer, transfer, len).map(|()| true)?
                }
                Outgoing::Free(bounce) => {
                    self.bounces.free(writer.btl, bounce);
                    true
                }
                Outgoing::FinAck(transfer) => self.send_fin_ack(writer, transfer)?,
            };
            if !is_sent {
                return Ok(false);
            }
            self.peers[to].dequeue();
        }
        while let Some(&(transfer, clearance)) = self.peers[to].cleared.front() {
            let Transfer { send: id, receive } = transfer;
            let send = self.requests.send(id).ok_or_else(|| garbled(to))?;
            let next = match self.peers[to].cleared.get(1) {
                Some(&(it, Clearance::Piece(most, _))) if it == transfer => Some(most),
                _ => None,
            };
            match clearance {
                Clearance::Put(rkey) if send.put(writer, transfer, &rkey)? => {}
                Clearance::Piece(most, rkey)
                    if send.put_piece(
                        writer,
                        &mut self.bounces,
                        transfer,
                        (most, &rkey),
                        next,
                    )? => {}
                Clearance::Data if send.send_data(writer, send.buffer.size(), Some(receive))? => {
                    self.complete_when_drained(writer, id)
                }
                _ => return Ok(false),
            }
            self.peers[to].cleared.pop_front();
        }
        Ok(true)
    }

    /// Chooses a send's protocol, and sends its RTS and eager bytes. Says whether the BTL took them
    /// all; if not, the next call resumes.
    fn send_rts(&mut self, writer: &mut FragmentWriter, id: RequestId) -> Result<bool> {
        let send = self.requests.send(id).expect("a send leaves its queue before it ends");
        let peer = &mut self.peers[writer.to];
        let eager = match send.eager_bytes {
            Some(eager) => eager,
            None => {
                let (envelope, size) = (send.envelope, send.buffer.size());
                let most = size.min(peer.eager_limit);
                // Programs rely on a short send's not waiting for its receive.
                let is_buffered =
                    send.mode == Mode::Standard && size == most && credit_cost(most) <= peer.credit;
                let put = if is_buffered { None } else { writer.offer_put(&send.buffer) };
                let put = put.or_else(|| {
                    (size > peer.eager_limit && writer.can_bounce(size)).then_some(PutBy::Bounce)
                });
                let can_put = put.is_some();
                let is_eager = !can_put && credit_cost(most) <= peer.credit;
                // Even without credit a tiny message goes whole, so its receive needs no round trip.
                let eager = if is_eager || !can_put && size <= INLINE_BYTES { most } else { 0 };
                let needs_cts = send.mode == Mode::Synchronous || eager < size || !is_eager;
                let (eager_bytes, waiting) = (eager as u32, needs_cts.then_some(id));
                let rts = Rts { envelope, size: size as u64, eager_bytes, send: waiting, put };
                // A long message's RTS goes alone, so that its round trip overlaps the eager bytes.
                let enclosed = if eager < size { 0..0 } else { 0..eager };
                let Some(len) = writer.send(rts.header().as_bytes(), &send.buffer, enclosed)?
                else {
                    return Ok(false);
                };
                peer.credit -= rts.credit_cost();
                send.handshake = if needs_cts { Handshake::AwaitingCts } else { Handshake::None };
                (send.sent, send.put) = (len, put);
                *send.eager_bytes.insert(eager)
            }
        };
        if !send.send_data(writer, eager, None)? {
            return Ok(false);
        }
        match send.handshake {
            Handshake::None => self.complete_when_drained(writer, id),
            Handshake::AwaitingCts | Handshake::AwaitingFinAck => {}
            // The CTS came before the last eager byte had gone.
            Handshake::Cleared(receive) => self.peers.enqueue_cleared(
                writer.to,
                Transfer { send: id, receive },
                Clearance::Data,
            ),
        }
        Ok(true)
    }

    /// Completes a send whose last byte the BTL has taken. If the BTL still needs polling to get that
    /// out, the send waits, since the program might make no further call.
    fn complete_when_drained(&mut self, writer: &mut FragmentWriter, id: RequestId) {
        if writer.btl.is_drained(writer.to) {
            self.complete_send(id, Completion::default());
        } else {
            self.note_draining(writer.to, id);
        }
    }

    /// The same for an eager fragment, which has no request yet.
    #[cold]
    fn await_drain(&mut self, to: Peer) -> RequestId {
        let send = self.requests.insert(|| Operation::External);
        self.sends += 1;
        self.note_draining(to, send);
        send
    }

    fn note_draining(&mut self, to: Peer, send: RequestId) {
        let draining = &mut self.peers[to].draining;
        if draining.is_empty() {
            self.draining.push(to);
        }
        draining.push(send);
    }

    pub(super) fn complete_send(&mut self, id: RequestId, completion: Completion) {
        self.sends -= 1;
        self.requests.complete(id, completion);
    }

    pub(super) fn on_cts(
        &mut self,
        from: Peer,
        transfer: Transfer,
        rkey: Option<RemoteKey>,
    ) -> Result<()> {
        let has_pieces = self.requests.send(transfer.send).is_some_and(|it| it.pipeline.is_some());
        if has_pieces && rkey.is_none() {
            return self.on_pipeline_end(from, transfer);
        }
        let send = self.expect_send(from, transfer.send, Handshake::AwaitingCts)?;
        send.handshake = Handshake::Cleared(transfer.receive);
        // Otherwise `send_rts` does this, once the eager bytes have gone.
        if send.eager_bytes == Some(send.sent) {
            self.peers.enqueue_cleared(
                from,
                transfer,
                rkey.map_or(Clearance::Data, Clearance::Put),
            );
        }
        Ok(())
    }

    pub(super) fn on_cancel_ack(&mut self, from: Peer, id: RequestId) -> Result<()> {
        let send = self.expect_send(from, id, Handshake::AwaitingCts)?;
        if send.eager_bytes != Some(send.sent) {
            return Err(garbled(from));
        }
        self.complete_send(id, Completion::CANCELLED);
        Ok(())
    }

    /// The send that a packet names. It must be to the packet's sender, and at that `stage`.
    pub(super) fn expect_send(
        &mut self,
        from: Peer,
        id: RequestId,
        stage: Handshake,
    ) -> Result<&mut SendRequest> {
        let send = self.requests.send(id);
        send.filter(|it| it.to == from && it.handshake == stage).ok_or_else(|| garbled(from))
    }

    /// Cancels a send whose RTS is still queued, or asks the receiver to drop an unanswered RTS.
    pub(super) fn cancel_send(&mut self, id: RequestId) {
        match self.requests.send(id) {
            Some(&mut SendRequest { to, position, eager_bytes: None, .. }) => {
                self.peers[to].cancel(position);
                self.complete_send(id, Completion::CANCELLED);
            }
            Some(&mut SendRequest { to, handshake: Handshake::AwaitingCts, .. }) => {
                self.peers.enqueue(to, Outgoing::Control(Control::Cancel(id)));
            }
            _ => {}
        }
    }
}
