//! The sending half of the protocols.

use k2mpi_btl::{Btl, MIN_FRAGMENT, Peer, RemoteKey};
use zerocopy::IntoBytes;

use super::link::Link;
use super::peers::{INLINE_BYTES, Outgoing, Stream, charge};
use super::request_table::Operation;
use super::wire::{Control, Head, WHOLE_HEADER, WholeHeader, data_header};
use super::{Engine, Envelope, Protocol, RequestId, garbled};
use crate::{Buffer, Completion, Result};

/// When a send may complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As soon as its buffer may be reused.
    Standard,
    /// Not before a receive has matched it.
    Synchronous,
}

#[derive(Debug)]
pub(super) struct Sending {
    pub to: Peer,
    pub envelope: Envelope,
    pub buffer: Buffer,
    mode: Mode,
    /// Its announcement's place in the peer's queue.
    place: usize,
    /// How many bytes go without waiting; known once the head has gone.
    pushed: Option<usize>,
    pub sent: usize,
    pub answer: Answer,
    pub is_departing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    NotAsked,
    Awaited,
    /// The receive that matched.
    Given(RequestId),
    /// All has been put, but may not have landed.
    AwaitingConfirmation,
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
        self.send_whole_or_in_steps(to, envelope, buffer, mode)
    }

    fn send_whole_or_in_steps(
        &mut self,
        to: Peer,
        envelope: Envelope,
        buffer: &Buffer,
        mode: Mode,
    ) -> Result<Option<RequestId>> {
        let peer = &mut self.protocol.peers[to];
        let size = buffer.size();
        if let Some(btl) = self.btls.get_mut(peer.btl)
            && mode == Mode::Standard
            && size <= peer.max_whole
            && charge(size) <= peer.credit
            && peer.queue.is_empty()
        {
            match send_whole(&mut **btl, to, envelope, buffer) {
                Ok(true) => {
                    peer.credit -= charge(size);
                    return Ok((!btl.is_drained(to)).then(|| self.protocol.await_departure(to)));
                }
                Ok(false) => {}
                Err(error) => return Err(self.fail(error)),
            }
        }
        self.send_in_steps(to, envelope, buffer, mode)
    }

    #[inline(never)]
    fn send_in_steps(
        &mut self,
        to: Peer,
        envelope: Envelope,
        buffer: &Buffer,
        mode: Mode,
    ) -> Result<Option<RequestId>> {
        self.check_reachable(to)?;
        let peer = &self.protocol.peers[to];
        if peer.credit < charge(buffer.size().min(peer.eager_limit)) {
            // A rank that only sends has not looked at the credit that came back.
            self.guarded(Self::poll_links)?;
            self.check_reachable(to)?;
        }
        let (buffer, answer) = (buffer.clone(), Answer::NotAsked);
        let send = Sending {
            to,
            envelope,
            buffer,
            mode,
            place: self.protocol.peers[to].next_place(),
            pushed: None,
            sent: 0,
            answer,
            is_departing: false,
        };
        self.protocol.sends += 1;
        let id = self.protocol.requests.insert(|| Operation::Send(send));
        self.protocol.peers.enqueue(to, Outgoing::Announcement(id));
        self.flush_now()?;
        Ok(Some(id))
    }

    /// Sends what it can of the backlog, and says whether anything went.
    pub(super) fn flush(&mut self) -> Result<bool> {
        let (mut moved, mut next) = (false, 0);
        while let Some(&to) = self.protocol.peers.backlog.get(next) {
            let peer = &self.protocol.peers[to];
            let btl = &mut *self.btls[peer.btl];
            let mut link = Link { btl, to, max_fragment: peer.max_fragment, used: false };
            if self.protocol.flush(&mut link)? {
                self.protocol.peers[to].in_backlog = false;
                self.protocol.peers.backlog.swap_remove(next);
            } else {
                next += 1;
            }
            moved |= link.used;
        }
        Ok(moved)
    }

    /// Completes the sends that their BTLs have let go of, and says whether there were any.
    pub(super) fn complete_departed(&mut self) -> bool {
        let (before, mut next) = (self.protocol.sends, 0);
        while let Some(&to) = self.protocol.departing.get(next) {
            if self.btls[self.protocol.peers[to].btl].is_drained(to) {
                while let Some(send) = self.protocol.peers[to].departing.pop() {
                    self.protocol.end_send(send, Completion::default());
                }
                self.protocol.departing.swap_remove(next);
            } else {
                next += 1;
            }
        }
        self.protocol.sends < before
    }
}

#[inline]
fn send_whole(btl: &mut dyn Btl, to: Peer, envelope: Envelope, buffer: &Buffer) -> Result<bool> {
    let len = WHOLE_HEADER + buffer.size();
    if len > MIN_FRAGMENT && len > btl.fragment_limit(to) {
        return Ok(false);
    }
    let Some(room) = btl.reserve(to, len)? else { return Ok(false) };
    let (header, payload) = room.split_at_mut(WHOLE_HEADER);
    header.copy_from_slice(WholeHeader::new(envelope).as_bytes());
    buffer.read(0, payload);
    btl.commit(to)?;
    Ok(true)
}

impl Sending {
    /// Sends the bytes up to `end` in fragments, and says whether all of them went.
    fn pour(
        &mut self,
        link: &mut Link<'_>,
        end: usize,
        receive: Option<RequestId>,
    ) -> Result<bool> {
        let header = data_header(receive);
        while self.sent < end {
            match link.emit(header.as_bytes(), &self.buffer, self.sent..end)? {
                Some(len) => self.sent += len,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

impl Protocol {
    /// Sends what waits for one peer, and says whether all of it went.
    fn flush(&mut self, link: &mut Link<'_>) -> Result<bool> {
        while let Some(&item) = self.peers[link.to].queue.front() {
            let gone = match item {
                Outgoing::Announcement(id) => self.announce(link, id)?,
                Outgoing::Withdrawn => true,
                Outgoing::Control(control) => link.say(&control.packet())?,
                Outgoing::Offer { send, receive } => {
                    self.peers[link.to].queue[0] =
                        Outgoing::Control(self.offer(link, send, receive)?);
                    continue;
                }
                Outgoing::Confirmation { send, receive } => self.confirm(link, send, receive)?,
            };
            if !gone {
                return Ok(false);
            }
            self.peers[link.to].dequeue();
        }
        while let Some(&Stream { send: id, receive, region }) = self.peers[link.to].streams.front()
        {
            let send = self.requests.send(id).expect("a send leaves its queue before it ends");
            match region {
                Some(region) if send.put(link, id, receive, &region)? => {}
                None if send.pour(link, send.buffer.size(), Some(receive))? => {
                    self.finish_send(link, id)
                }
                _ => return Ok(false),
            }
            self.peers[link.to].streams.pop_front();
        }
        Ok(true)
    }

    /// Sends a message's head and the bytes pushed behind it, and says whether all of that went.
    fn announce(&mut self, link: &mut Link<'_>, id: RequestId) -> Result<bool> {
        let send = self.requests.send(id).expect("a send leaves its queue before it ends");
        let peer = &mut self.peers[link.to];
        let pushed = match send.pushed {
            Some(pushed) => pushed,
            None => {
                let size = send.buffer.size();
                let puttable = link.can_put(&send.buffer);
                let wished = size.min(peer.eager_limit);
                let pushes = !puttable && charge(wished) <= peer.credit;
                // Even without credit, a tiny message goes whole: its receive then needs no round trip.
                let pushed = if pushes || !puttable && size <= INLINE_BYTES { wished } else { 0 };
                let asks = send.mode == Mode::Synchronous || pushed < size || !pushes;
                let (envelope, token) = (send.envelope, asks.then_some(id));
                let head =
                    Head { envelope, size: size as u64, pushed: pushed as u32, token, puttable };
                // A long message's head goes alone, so that it is answered while the push goes on.
                let enclosed = if pushed < size { 0..0 } else { 0..pushed };
                let Some(len) = link.emit(head.header().as_bytes(), &send.buffer, enclosed)? else {
                    return Ok(false);
                };
                peer.credit -= head.charge();
                send.answer = if asks { Answer::Awaited } else { Answer::NotAsked };
                send.sent = len;
                *send.pushed.insert(pushed)
            }
        };
        if !send.pour(link, pushed, None)? {
            return Ok(false);
        }
        match send.answer {
            Answer::NotAsked => self.finish_send(link, id),
            Answer::Awaited | Answer::AwaitingConfirmation => {}
            Answer::Given(receive) => {
                self.peers.stream(link.to, Stream { send: id, receive, region: None })
            }
        }
        Ok(true)
    }

    fn finish_send(&mut self, link: &Link<'_>, id: RequestId) {
        if link.btl.is_drained(link.to) {
            self.end_send(id, Completion::default());
        } else if let Some(send) = self.requests.send(id) {
            send.is_departing = true;
            self.note_departing(link.to, id);
        }
    }

    fn note_departing(&mut self, to: Peer, send: RequestId) {
        let departing = &mut self.peers[to].departing;
        if departing.is_empty() {
            self.departing.push(to);
        }
        departing.push(send);
    }

    pub(super) fn end_send(&mut self, id: RequestId, completion: Completion) {
        self.sends -= 1;
        self.requests.complete(id, completion);
    }

    /// A request that completes when a BTL has let go of what it was given.
    #[cold]
    fn await_departure(&mut self, to: Peer) -> RequestId {
        let send = self.requests.insert(|| Operation::External);
        self.sends += 1;
        self.note_departing(to, send);
        send
    }

    pub(super) fn on_accept(
        &mut self,
        from: Peer,
        id: RequestId,
        receive: RequestId,
        region: Option<RemoteKey>,
    ) -> Result<()> {
        let send = self.awaiting_answer(from, id)?;
        send.answer = Answer::Given(receive);
        if send.pushed == Some(send.sent) {
            self.peers.stream(from, Stream { send: id, receive, region });
        }
        Ok(())
    }

    pub(super) fn on_cancelled(&mut self, from: Peer, id: RequestId) -> Result<()> {
        let send = self.awaiting_answer(from, id)?;
        if send.pushed != Some(send.sent) {
            return Err(garbled(from));
        }
        self.end_send(id, Completion::CANCELLED);
        Ok(())
    }

    fn awaiting_answer(&mut self, from: Peer, id: RequestId) -> Result<&mut Sending> {
        let send = self.requests.send(id);
        send.filter(|it| it.to == from && it.answer == Answer::Awaited).ok_or_else(|| garbled(from))
    }

    /// Withdraws a send that has not left, or asks the receiver to drop one that is not matched.
    pub(super) fn cancel_send(&mut self, id: RequestId) {
        let Some(&mut Sending { to, place, pushed, answer, .. }) = self.requests.send(id) else {
            return;
        };
        if pushed.is_none() {
            self.peers[to].withdraw(place);
            self.end_send(id, Completion::CANCELLED);
        } else if answer == Answer::Awaited {
            self.peers.enqueue(to, Outgoing::Control(Control::Cancel(id)));
        }
    }
}
