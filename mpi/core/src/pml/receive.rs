//! The receiver's side of the eager and rendezvous protocols, and the dispatch of incoming packets.
//!
//! A new receive takes the oldest unexpected message that it matches, or else is posted. An incoming
//! eager message or RTS takes the oldest posted receive that it matches, or else becomes an
//! unexpected message. Either way the pair meets in [`Protocol::on_match`], which queues the CTS.

use core::time::Duration;

use k2mpi_btl::{DataHeader, Fragment, Peer, Sink};
use smallvec::SmallVec;

use super::matching::UnexpectedMessage;
use super::peers::{EagerTarget, Outgoing, credit_cost};
use super::request_table::Operation;
use super::wire::{Control, Packet, PutBy, Rts, Transfer, data_header};
use super::{Engine, Envelope, MessageId, Protocol, RequestId, garbled, trace};
use crate::{Buffer, Completion, Error, Result, Status, error};

/// A receive in flight.
pub(super) struct RecvRequest {
    pub buffer: Buffer,
    /// The pattern at first; once matched, the message's own envelope.
    pub envelope: Envelope,
    /// The peer that the pattern names. `None` for `MPI_ANY_SOURCE`.
    source: Option<Peer>,
    /// The sender, once matched.
    pub from: Option<Peer>,
    /// The size of the message, once matched.
    pub size: u64,
    /// Whether the sender holds a remote key to the buffer, and so may be putting into it.
    pub is_exposed: bool,
    /// How the sender has offered to put.
    pub put: Option<PutBy>,
    pub received: u64,
}

impl Engine {
    /// Starts a receive. `from` is the peer that the pattern's source names, if it names one.
    #[inline]
    pub fn receive(
        &mut self,
        from: Option<Peer>,
        pattern: Envelope,
        buffer: &Buffer,
    ) -> Result<RequestId> {
        let id = self.match_or_post(from, pattern, buffer)?;
        self.trace(move |it| it.receive(from, pattern, Some(id)));
        Ok(id)
    }

    #[inline]
    fn match_or_post(
        &mut self,
        from: Option<Peer>,
        pattern: Envelope,
        buffer: &Buffer,
    ) -> Result<RequestId> {
        if let Some(message) = self.protocol.unexpected.find(pattern) {
            self.protocol.unexpected.claim(message);
            return self.match_unexpected(message, buffer);
        }
        match from.map(|peer| (peer, self.check_reachable(peer))) {
            Some((peer, Err(error))) => return self.receive_unreachable(peer, pattern, error),
            Some(_) => {}
            None => self.losses.idle = Duration::ZERO,
        }
        Ok(self.protocol.post(from, pattern, || buffer.clone()))
    }

    /// A receive from a lost peer starts and then fails, as if it had been posted before the loss.
    /// For a peer that is unreachable for any other reason, the call itself fails.
    #[cold]
    fn receive_unreachable(
        &mut self,
        from: Peer,
        envelope: Envelope,
        error: Error,
    ) -> Result<RequestId> {
        if self.loss_of(from).is_none() {
            return Err(error);
        }
        let completion = Completion { status: envelope.status(0), error: Some(error) };
        Ok(self.protocol.requests.insert(|| Operation::Done(completion)))
    }

    /// Describes the unexpected message that a receive with `pattern` would get (`MPI_Iprobe`).
    pub(crate) fn probe(&mut self, pattern: Envelope) -> Option<Status> {
        self.protocol.probe(pattern).map(|(_, status)| status)
    }

    /// Like [`Engine::probe`], and reserves the message for [`Engine::receive_claimed`]
    /// (`MPI_Improbe`).
    #[inline]
    pub(crate) fn claim(&mut self, pattern: Envelope) -> Option<(MessageId, Status)> {
        self.protocol.probe(pattern).inspect(|it| self.protocol.unexpected.claim(it.0))
    }

    /// The sender of a message that was claimed.
    pub(crate) fn sender_of(&mut self, message: MessageId) -> Peer {
        self.protocol.unexpected.get(message).from
    }

    /// Starts to receive a message that was claimed (`MPI_Imrecv`).
    pub(crate) fn receive_claimed(
        &mut self,
        message: MessageId,
        buffer: &Buffer,
    ) -> Result<RequestId> {
        let traced = trace::with(self.protocol.requests.trace, |_| {
            let UnexpectedMessage { from, rts, .. } = self.protocol.unexpected.get(message);
            (*from, rts.envelope)
        });
        let id = self.match_unexpected(message, buffer)?;
        traced.map(|(from, envelope)| self.trace(|it| it.receive(Some(from), envelope, Some(id))));
        Ok(id)
    }

    fn match_unexpected(&mut self, message: MessageId, buffer: &Buffer) -> Result<RequestId> {
        let UnexpectedMessage { from, rts, bytes } = self.protocol.unexpected.remove(message);
        // A message that arrived whole can be received even if its sender is lost.
        if let Err(error) = self.check_reachable(from)
            && (self.failure.is_some() || (bytes.len() as u64) < rts.size || rts.put.is_some())
        {
            return self.receive_unreachable(from, rts.envelope, error);
        }
        let id = self.protocol.new_receive(None, rts.envelope, || buffer.clone());
        self.protocol.on_match(id, from, rts, &bytes);
        self.flush_now().map(|()| id)
    }
}

impl Protocol {
    /// Finds an unexpected message. A task that finds none is woken when one may have come.
    #[inline]
    fn probe(&mut self, pattern: Envelope) -> Option<(MessageId, Status)> {
        let Some(message) = self.unexpected.find(pattern) else {
            self.requests.note_probe(pattern.context);
            return None;
        };
        let Rts { envelope, size, .. } = self.unexpected.get(message).rts;
        trace::with(self.requests.trace, move |it| it.probe(pattern, envelope.source));
        Some((message, envelope.status(size)))
    }

    /// Handles an incoming fragment. Its BTL is borrowed meanwhile, so any answer is only queued.
    #[inline(always)]
    pub(super) fn on_fragment(&mut self, Fragment { from, bytes }: Fragment<'_>) -> Result<()> {
        match Packet::parse_eager(bytes) {
            Some((envelope, bytes)) => self.on_eager(from, envelope, bytes),
            None => self.on_packet(from, bytes),
        }
    }

    #[inline(never)]
    fn on_packet(&mut self, from: Peer, bytes: &[u8]) -> Result<()> {
        let control = match Packet::parse(bytes).ok_or_else(|| garbled(from))? {
            Packet::Eager(envelope, bytes) => return self.on_eager(from, envelope, bytes),
            Packet::Rts(rts, bytes) => return self.on_rts(from, rts, bytes),
            Packet::Data(None, bytes) => return self.on_eager_data(from, bytes),
            Packet::Data(Some(id), bytes) => return self.on_data(from, id, bytes),
            Packet::Control(control) => control,
        };
        match control {
            Control::Cts(transfer, rkey) => self.on_cts(from, transfer, rkey),
            Control::Fin(transfer) => self.on_fin(from, transfer),
            Control::FinAck(send) => self.on_fin_ack(from, send),
            Control::PutDeclined(transfer) => self.on_put_declined(from, transfer),
            Control::Piece(transfer, most, rkey) => self.on_piece(from, transfer, most, rkey),
            Control::PieceFin(transfer, len) => {
                self.peers.enqueue(from, Outgoing::Landed(transfer, Some(len as usize)));
                Ok(())
            }
            Control::Cancel(send) => self.on_cancel(from, send),
            Control::CancelAck(send) => self.on_cancel_ack(from, send),
            Control::Credit(more) => {
                let credit = &mut self.peers[from].credit;
                *credit = credit.checked_add(more).ok_or_else(|| garbled(from))?;
                Ok(())
            }
        }
    }

    /// `buffer` is a closure so that the buffer is built in the table, rather than copied there.
    #[inline(always)]
    fn new_receive(
        &mut self,
        source: Option<Peer>,
        envelope: Envelope,
        buffer: impl FnOnce() -> Buffer,
    ) -> RequestId {
        self.requests.insert(
            #[inline(always)]
            || {
                Operation::Receive(RecvRequest {
                    buffer: buffer(),
                    envelope,
                    source,
                    from: None,
                    size: 0,
                    is_exposed: false,
                    put: None,
                    received: 0,
                })
            },
        )
    }

    /// Posts a receive that no unexpected message matches.
    #[inline(always)]
    pub(super) fn post(
        &mut self,
        from: Option<Peer>,
        pattern: Envelope,
        buffer: impl FnOnce() -> Buffer,
    ) -> RequestId {
        let id = self.new_receive(from, pattern, buffer);
        self.posted.post(pattern, id);
        id
    }

    #[inline(always)]
    fn on_eager(&mut self, from: Peer, envelope: Envelope, bytes: &[u8]) -> Result<()> {
        // In the rarer cases, it is handled as an RTS that holds all the bytes and needs no CTS.
        let (size, eager_bytes) = (bytes.len() as u64, bytes.len() as u32);
        let rts = || Rts { envelope, size, eager_bytes, send: None, put: None };
        match self.posted.take(envelope) {
            Some(id) => match self.requests.receive(id) {
                Some(RecvRequest { buffer, .. }) if bytes.len() <= buffer.size() => {
                    buffer.write(0, bytes);
                    self.requests.complete(id, envelope.status(size).into());
                    self.peers.return_credit(from, credit_cost(bytes.len()));
                }
                _ => self.on_match(id, from, rts(), bytes),
            },
            None => self.on_unexpected(from, rts(), bytes),
        }
        Ok(())
    }

    fn on_rts(&mut self, from: Peer, rts: Rts, bytes: &[u8]) -> Result<()> {
        if self.peers[from].eager_due.is_some() {
            return Err(garbled(from));
        }
        match self.posted.take(rts.envelope) {
            Some(id) => self.on_match(id, from, rts, bytes),
            None => self.on_unexpected(from, rts, bytes),
        }
        Ok(())
    }

    /// Queues a message that no posted receive matches, of which `bytes` have come so far.
    #[inline(never)]
    fn on_unexpected(&mut self, from: Peer, rts: Rts, bytes: &[u8]) {
        let message = UnexpectedMessage { from, rts, bytes: SmallVec::from_slice(bytes) };
        let target = EagerTarget::Unexpected(self.unexpected.insert(message));
        self.requests.wake_probers(rts.envelope.context);
        self.expect_eager(from, target, rts.eager_bytes as usize - bytes.len());
    }

    /// Joins the receive `id` to the message that it matched, of which `bytes` have come so far.
    #[inline(never)]
    fn on_match(&mut self, id: RequestId, from: Peer, rts: Rts, bytes: &[u8]) {
        self.peers.return_credit(from, rts.credit_cost());
        if let Some(transfer) = rts.send.map(|send| Transfer { send, receive: id }) {
            let cts = match rts.put {
                Some(_) => Outgoing::RdmaCts(transfer),
                None => Outgoing::Control(Control::Cts(transfer, None)),
            };
            self.peers.enqueue(from, cts);
        }
        self.expect_eager(from, EagerTarget::Receive(id), rts.eager_bytes as usize - bytes.len());
        let receive = self.requests.receive(id).expect("only receives are posted");
        (receive.envelope, receive.from, receive.size) = (rts.envelope, Some(from), rts.size);
        receive.put = rts.put;
        if let Some(completion) = receive.store(bytes) {
            self.requests.complete(id, completion);
        }
    }

    #[inline]
    fn expect_eager(&mut self, from: Peer, target: EagerTarget, bytes: usize) {
        if bytes > 0 {
            self.peers[from].eager_due = Some((target, bytes));
        }
    }

    fn on_eager_data(&mut self, from: Peer, bytes: &[u8]) -> Result<()> {
        let expected = self.peers[from].eager_due.take().filter(|&(_, due)| bytes.len() <= due);
        let (target, due) = expected.ok_or_else(|| garbled(from))?;
        self.expect_eager(from, target, due - bytes.len());
        match target {
            EagerTarget::Receive(id) => return self.on_data(from, id, bytes),
            EagerTarget::Unexpected(id) => self.unexpected.get(id).bytes.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn on_data(&mut self, from: Peer, id: RequestId, bytes: &[u8]) -> Result<()> {
        let fits = |it: &&mut RecvRequest| bytes.len() as u64 <= it.size - it.received;
        let receive = self.data_receive(from, id).filter(fits).ok_or_else(|| garbled(from))?;
        if let Some(completion) = receive.store(bytes) {
            self.requests.complete(id, completion);
        }
        Ok(())
    }

    /// The receive `id`, if it expects data packets from `from`.
    #[inline]
    fn data_receive(&mut self, from: Peer, id: RequestId) -> Option<&mut RecvRequest> {
        self.requests.receive(id).filter(|it| it.from == Some(from) && !it.is_exposed)
    }

    /// The receive that a data packet with `header` is for, and the most bytes that it may bring.
    fn named_receive(
        &mut self,
        from: Peer,
        header: &DataHeader,
    ) -> Option<(&mut RecvRequest, usize)> {
        let (id, most) = match (Packet::parse(header)?, self.peers[from].eager_due) {
            (Packet::Data(Some(id), _), _) => (id, usize::MAX),
            (Packet::Data(None, _), Some((EagerTarget::Receive(id), due))) => (id, due),
            _ => return None,
        };
        Some((self.data_receive(from, id)?, most))
    }

    /// Drops the unexpected message of a cancelled send. If it has been matched, the send goes on.
    fn on_cancel(&mut self, from: Peer, send: RequestId) -> Result<()> {
        if self.peers[from].eager_due.is_some() {
            return Err(garbled(from));
        }
        if let Some(message) = self.unexpected.find_send(from, send) {
            self.unexpected.claim(message);
            self.peers.return_credit(from, self.unexpected.remove(message).rts.credit_cost());
            self.peers.enqueue(from, Outgoing::Control(Control::CancelAck(send)));
        }
        Ok(())
    }

    /// Ends `id` with `completion`, if it is a posted receive that nothing has matched.
    pub(super) fn cancel_receive(&mut self, id: RequestId, completion: Completion) {
        if let Some(RecvRequest { from: None, .. }) = self.requests.receive(id) {
            self.posted.remove(id);
            self.requests.complete(id, completion);
        }
    }
}

/// Lets a BTL move a data packet straight into the receive buffer. The receive still completes in
/// `on_data`, with what is left of its last fragment.
impl Sink for Protocol {
    fn buffer(&mut self, from: Peer, header: &DataHeader) -> Option<&mut [u8]> {
        let (RecvRequest { buffer, received, size, .. }, most) =
            self.named_receive(from, header)?;
        let (start, end) = (usize::try_from(*received).ok()?, usize::try_from(*size).ok()?);
        // SAFETY: the buffer is lent to this receive.
        unsafe { buffer.as_mut_slice() }?.get_mut(start..end.min(start.saturating_add(most)))
    }

    fn takes_unchecked(&mut self, from: Peer, header: &DataHeader) -> bool {
        self.named_receive(from, header).is_some_and(|(receive, _)| !receive.is_in_window())
    }

    fn advance(&mut self, from: Peer, header: &DataHeader, len: usize) {
        self.named_receive(from, header).expect("it had room").0.received += len as u64;
        if let Some((_, due)) = &mut self.peers[from].eager_due
            && *header == data_header(None)
        {
            *due -= len;
        }
    }
}

impl RecvRequest {
    /// The sender, unless this is an unmatched wildcard receive.
    pub fn peer(&self) -> Option<Peer> {
        self.from.or(self.source)
    }

    /// Unpacks the message's next bytes, and returns the completion if they are its last. Bytes
    /// beyond the buffer are dropped, which is a truncation error.
    #[inline]
    fn store(&mut self, bytes: &[u8]) -> Option<Completion> {
        let room = self.buffer.size() as u64;
        let offset = self.received.min(room);
        let kept = (room - offset).min(bytes.len() as u64) as usize;
        self.buffer.write(offset as usize, &bytes[..kept]);
        self.received += bytes.len() as u64;
        let (size, Envelope { source, tag, .. }) = (self.size, self.envelope);
        (self.received == size).then(|| Completion {
            status: self.envelope.status(size.min(room)),
            error: (size > room).then(|| {
                error!(
                    Truncate,
                    "rank {source} sent {size} bytes with tag {tag}, but the buffer holds {room}"
                )
            }),
        })
    }
}
