//! The receiving half of the protocols.

use core::time::Duration;

use k2mpi_btl::{DataHeader, Fragment, Peer, Sink};
use smallvec::SmallVec;

use super::matching::{Indexed, MessageId};
use super::peers::{INLINE_BYTES, Inflow, Outgoing, charge};
use super::request_table::Operation;
use super::wire::{Control, Head, Packet};
use super::{Engine, Envelope, Protocol, RequestId, garbled};
use crate::{Buffer, Completion, Error, Result, Status, error};

#[derive(Debug)]
pub(super) struct Receiving {
    pub buffer: Buffer,
    /// The pattern at first; once matched, the message's own.
    pub envelope: Envelope,
    /// The peer that the pattern names.
    pub awaited: Option<Peer>,
    /// Known once matched.
    pub from: Option<Peer>,
    pub size: u64,
    /// Whether the sender may be putting into the buffer.
    pub exposed: bool,
    received: u64,
}

/// A message that came before its receive.
#[derive(Debug)]
pub(super) struct Early {
    pub from: Peer,
    pub head: Head,
    /// What has arrived of the pushed bytes. Those of a one-line message need no allocation.
    bytes: SmallVec<[u8; INLINE_BYTES]>,
}

impl Indexed for Early {
    fn envelope(&self) -> Envelope {
        self.head.envelope
    }

    fn send(&self) -> Option<(Peer, RequestId)> {
        Some((self.from, self.head.token?))
    }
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
        if let Some(message) = self.protocol.unexpected.find(pattern) {
            self.protocol.unexpected.claim(message);
            return self.receive_claimed(message, buffer);
        }
        match from.map(|peer| (peer, self.check_reachable(peer))) {
            Some((peer, Err(error))) => return self.refuse(peer, pattern, error),
            Some(_) => {}
            None => self.losses.idle = Duration::ZERO,
        }
        Ok(self.protocol.post(from, pattern, || buffer.clone()))
    }

    /// A receive from a lost peer starts, and fails, just as if it had been posted before the loss.
    #[cold]
    fn refuse(&mut self, from: Peer, envelope: Envelope, error: Error) -> Result<RequestId> {
        if self.loss_of(from).is_none() {
            return Err(error);
        }
        let completion = Completion { status: envelope.status(0), error: Some(error) };
        Ok(self.protocol.requests.insert(|| Operation::Done(completion)))
    }

    /// Describes the message that a receive with `pattern` would get now.
    pub(crate) fn probe(&mut self, pattern: Envelope) -> Option<Status> {
        let message = self.protocol.probe(pattern)?;
        let Head { envelope, size, .. } = self.protocol.unexpected.get(message).head;
        Some(envelope.status(size))
    }

    /// Like [`Engine::probe`], but keeps the message for [`Engine::receive_claimed`].
    #[inline]
    pub(crate) fn claim(&mut self, pattern: Envelope) -> Option<(MessageId, Status)> {
        let message = self.protocol.probe(pattern)?;
        let unexpected = &mut self.protocol.unexpected;
        unexpected.claim(message);
        let Head { envelope, size, .. } = unexpected.get(message).head;
        Some((message, envelope.status(size)))
    }

    /// Who sent a message that was claimed.
    pub(crate) fn sender_of(&mut self, message: MessageId) -> Peer {
        self.protocol.unexpected.get(message).from
    }

    /// Starts to receive a message that was claimed.
    pub(crate) fn receive_claimed(
        &mut self,
        message: MessageId,
        buffer: &Buffer,
    ) -> Result<RequestId> {
        let Early { from, head, bytes } = self.protocol.unexpected.remove(message);
        if let Err(error) = self.check_reachable(from)
            && (self.failure.is_some() || (bytes.len() as u64) < head.size || head.puttable)
        {
            return self.refuse(from, head.envelope, error);
        }
        let id = self.protocol.open_receive(None, head.envelope, || buffer.clone());
        self.protocol.start_receiving(id, from, head, &bytes);
        self.flush_now()?;
        Ok(id)
    }
}

impl Envelope {
    #[inline]
    pub(crate) fn status(self, size: u64) -> Status {
        Status { source: self.source, tag: self.tag, size, cancelled: false }
    }
}

impl Protocol {
    /// Finds an unexpected message. A task that finds none is woken when one may have come.
    #[inline]
    fn probe(&mut self, pattern: Envelope) -> Option<MessageId> {
        let found = self.unexpected.find(pattern);
        if found.is_none() {
            self.requests.note_probe(pattern.context);
        }
        found
    }

    /// Acts on a fragment. Whatever must be said in answer joins the backlog.
    #[inline(always)]
    pub(super) fn deliver(&mut self, Fragment { from, bytes }: Fragment<'_>) -> Result<()> {
        match Packet::parse_whole(bytes) {
            Some((envelope, bytes)) => self.on_whole(from, envelope, bytes),
            None => self.deliver_any(from, bytes),
        }
    }

    #[inline(never)]
    fn deliver_any(&mut self, from: Peer, bytes: &[u8]) -> Result<()> {
        match Packet::parse(bytes).ok_or_else(|| garbled(from))? {
            Packet::Whole(envelope, bytes) => self.on_whole(from, envelope, bytes),
            Packet::Head(head, bytes) => self.on_head(from, head, bytes),
            Packet::Data(None, bytes) => self.on_pushed(from, bytes),
            Packet::Data(Some(id), bytes) => self.on_data(from, id, bytes),
            Packet::Control(Control::Accept { send, receive, region }) => {
                self.on_accept(from, send, receive, region)
            }
            Packet::Control(Control::Declined { send, receive }) => {
                self.on_declined(from, send, receive)
            }
            Packet::Control(Control::Landed { send, receive }) => {
                self.on_landed(from, send, receive)
            }
            Packet::Control(Control::Confirmed(send)) => self.on_confirmed(from, send),
            Packet::Control(Control::Cancel(send)) => self.on_cancel(from, send),
            Packet::Control(Control::Cancelled(send)) => self.on_cancelled(from, send),
            Packet::Control(Control::Credit(more)) => {
                let credit = &mut self.peers[from].credit;
                *credit = credit.checked_add(more).ok_or_else(|| garbled(from))?;
                Ok(())
            }
        }
    }

    #[inline(always)]
    fn open_receive(
        &mut self,
        awaited: Option<Peer>,
        envelope: Envelope,
        buffer: impl FnOnce() -> Buffer,
    ) -> RequestId {
        self.requests.insert(
            #[inline(always)]
            || {
                Operation::Receive(Receiving {
                    buffer: buffer(),
                    envelope,
                    awaited,
                    from: None,
                    size: 0,
                    exposed: false,
                    received: 0,
                })
            },
        )
    }

    #[inline(always)]
    pub(super) fn post(
        &mut self,
        from: Option<Peer>,
        pattern: Envelope,
        buffer: impl FnOnce() -> Buffer,
    ) -> RequestId {
        let id = self.open_receive(from, pattern, buffer);
        self.posted.post(pattern, id);
        id
    }

    #[inline(always)]
    fn on_whole(&mut self, from: Peer, envelope: Envelope, bytes: &[u8]) -> Result<()> {
        let (size, pushed) = (bytes.len() as u64, bytes.len() as u32);
        let head = || Head { envelope, size, pushed, token: None, puttable: false };
        match self.posted.take(envelope) {
            Some(id) => match self.requests.receive(id) {
                Some(Receiving { buffer, .. }) if bytes.len() <= buffer.size() => {
                    buffer.write(0, bytes);
                    self.requests.complete(id, envelope.status(size).into());
                    self.peers.refund(from, charge(bytes.len()));
                }
                _ => self.start_receiving(id, from, head(), bytes),
            },
            None => self.keep(from, head(), bytes),
        }
        Ok(())
    }

    fn on_head(&mut self, from: Peer, head: Head, bytes: &[u8]) -> Result<()> {
        if self.peers[from].inflow.is_some() {
            return Err(garbled(from));
        }
        match self.posted.take(head.envelope) {
            Some(id) => self.start_receiving(id, from, head, bytes),
            None => self.keep(from, head, bytes),
        }
        Ok(())
    }

    /// Files a message that no receive takes yet, of which `bytes` have come so far.
    #[inline(never)]
    fn keep(&mut self, from: Peer, head: Head, bytes: &[u8]) {
        let early = Early { from, head, bytes: SmallVec::from_slice(bytes) };
        let message = self.unexpected.file(early);
        self.requests.wake_probers(head.envelope.context);
        self.expect_pushed(from, Inflow::Unexpected(message), head.pushed as usize - bytes.len());
    }

    /// Joins a receive to the message that it matched, of which `bytes` have come so far.
    #[inline(never)]
    fn start_receiving(&mut self, id: RequestId, from: Peer, head: Head, bytes: &[u8]) {
        self.peers.refund(from, head.charge());
        if let Some(send) = head.token {
            let answer = match head.puttable {
                true => Outgoing::Offer { send, receive: id },
                false => Outgoing::Control(Control::Accept { send, receive: id, region: None }),
            };
            self.peers.enqueue(from, answer);
        }
        self.expect_pushed(from, Inflow::Receive(id), head.pushed as usize - bytes.len());
        let receive = self.requests.receive(id).expect("only receives are posted");
        (receive.envelope, receive.from, receive.size) = (head.envelope, Some(from), head.size);
        if let Some(completion) = receive.store(bytes) {
            self.requests.complete(id, completion);
        }
    }

    #[inline]
    fn expect_pushed(&mut self, from: Peer, inflow: Inflow, bytes: usize) {
        if bytes > 0 {
            self.peers[from].inflow = Some((inflow, bytes));
        }
    }

    fn on_pushed(&mut self, from: Peer, bytes: &[u8]) -> Result<()> {
        let inflow = self.peers[from].inflow.take().filter(|&(_, due)| bytes.len() <= due);
        let (inflow, due) = inflow.ok_or_else(|| garbled(from))?;
        self.expect_pushed(from, inflow, due - bytes.len());
        match inflow {
            Inflow::Receive(id) => return self.on_data(from, id, bytes),
            Inflow::Unexpected(message) => {
                self.unexpected.get(message).bytes.extend_from_slice(bytes)
            }
        }
        Ok(())
    }

    fn on_data(&mut self, from: Peer, id: RequestId, bytes: &[u8]) -> Result<()> {
        let fits = |it: &&mut Receiving| bytes.len() as u64 <= it.size - it.received;
        let receive = self.fed_by(from, id).filter(fits).ok_or_else(|| garbled(from))?;
        if let Some(completion) = receive.store(bytes) {
            self.requests.complete(id, completion);
        }
        Ok(())
    }

    /// The receive `id`, if it takes its bytes from the fragments of `from`.
    #[inline]
    fn fed_by(&mut self, from: Peer, id: RequestId) -> Option<&mut Receiving> {
        self.requests.receive(id).filter(|it| it.from == Some(from) && !it.exposed)
    }

    fn named_by(&mut self, from: Peer, docket: &DataHeader) -> Option<&mut Receiving> {
        let Packet::Data(id, _) = Packet::parse(docket)? else { return None };
        self.fed_by(from, id?)
    }

    /// Drops a message whose sender has thought better of it, unless it is already matched.
    fn on_cancel(&mut self, from: Peer, send: RequestId) -> Result<()> {
        if self.peers[from].inflow.is_some() {
            return Err(garbled(from));
        }
        if let Some(message) = self.unexpected.find_send(from, send) {
            self.unexpected.claim(message);
            let early = self.unexpected.remove(message);
            self.peers.refund(from, early.head.charge());
            self.peers.enqueue(from, Outgoing::Control(Control::Cancelled(send)));
        }
        Ok(())
    }

    /// Withdraws a receive that is not matched yet.
    pub(super) fn withdraw(&mut self, id: RequestId, completion: Completion) {
        if let Some(Receiving { from: None, .. }) = self.requests.receive(id) {
            self.posted.withdraw(id);
            self.requests.complete(id, completion);
        }
    }
}

/// A receive still ends in `on_data`, with what is left of its last fragment.
impl Sink for Protocol {
    fn room(&mut self, from: Peer, docket: &DataHeader) -> Option<&mut [u8]> {
        let Receiving { buffer, received, size, .. } = self.named_by(from, docket)?;
        let due = usize::try_from(*received).ok()?..usize::try_from(*size).ok()?;
        // SAFETY: the buffer is lent to this receive.
        unsafe { buffer.as_mut_slice() }?.get_mut(due)
    }

    fn advance(&mut self, from: Peer, docket: &DataHeader, len: usize) {
        self.named_by(from, docket).expect("it had room").received += len as u64;
    }
}

impl Receiving {
    /// Takes the message's next bytes, and if they are its last, says how the receive ended.
    /// Those beyond the buffer are dropped.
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
