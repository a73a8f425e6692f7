//! The sending half of the protocols.

use core::ops::Range;

use k2mpi_btl::{Btl, MIN_FRAGMENT, Peer};
use zerocopy::IntoBytes;

use super::peers::{Outgoing, charge};
use super::requests::Operation;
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
    to: Peer,
    envelope: Envelope,
    buffer: Buffer,
    mode: Mode,
    /// How many bytes go without waiting; known once the head has gone.
    pushed: Option<usize>,
    sent: usize,
    answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answer {
    NotAsked,
    Awaited,
    /// The receive that matched.
    Given(RequestId),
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
        let peer = &mut self.protocol.peers[to];
        let size = buffer.size();
        if let Some(index) = peer.btl
            && mode == Mode::Standard
            && size <= peer.max_whole
            && charge(size) <= peer.credit
            && peer.queue.is_empty()
        {
            let btl = &mut *self.btls[index];
            match send_whole(btl, to, envelope, buffer) {
                Ok(true) => {
                    peer.credit -= charge(size);
                    return Ok((!btl.is_drained()).then(|| self.protocol.await_departure(index)));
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
        }
        let (buffer, answer) = (buffer.clone(), Answer::NotAsked);
        let send = Sending { to, envelope, buffer, mode, pushed: None, sent: 0, answer };
        let id = self.protocol.requests.insert(Operation::Send(send));
        self.protocol.peers.enqueue(to, Outgoing::Announcement(id));
        self.flush_now()?;
        Ok(Some(id))
    }

    /// Sends what it can of the backlog, and says whether anything went.
    pub(super) fn flush(&mut self) -> Result<bool> {
        let (mut moved, mut next) = (false, 0);
        while let Some(&to) = self.protocol.peers.backlog.get(next) {
            let peer = &self.protocol.peers[to];
            let index = peer.btl.expect("nothing is queued for a peer out of reach");
            let btl = &mut *self.btls[index];
            let mut link = Link { btl, index, to, max_fragment: peer.max_fragment, used: false };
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

/// The way to one peer, for the length of a flush.
struct Link<'a> {
    btl: &'a mut dyn Btl,
    index: usize,
    to: Peer,
    max_fragment: usize,
    used: bool,
}

impl Link<'_> {
    /// Sends `header` and as much of `range` as fits. Returns how much, or `None` if the link is full.
    fn emit(
        &mut self,
        header: &[u8],
        buffer: &Buffer,
        range: Range<usize>,
    ) -> Result<Option<usize>> {
        let longest = self.max_fragment.min(self.btl.fragment_limit(self.to));
        let len = range.len().min(longest - header.len());
        let Some(room) = self.btl.reserve(self.to, header.len() + len)? else { return Ok(None) };
        room[..header.len()].copy_from_slice(header);
        buffer.read(range.start, &mut room[header.len()..]);
        self.btl.commit(self.to)?;
        self.used = true;
        Ok(Some(len))
    }

    /// Sends the bytes of `send` up to `end`, and says whether all of them went.
    fn pour(&mut self, send: &mut Sending, end: usize, receive: Option<RequestId>) -> Result<bool> {
        let header = data_header(receive);
        while send.sent < end {
            match self.emit(header.as_bytes(), &send.buffer, send.sent..end)? {
                Some(len) => send.sent += len,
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
                Outgoing::Control(control) => {
                    link.emit(control.header().as_bytes(), &Buffer::EMPTY, 0..0)?.is_some()
                }
            };
            if !gone {
                return Ok(false);
            }
            self.peers[link.to].queue.pop_front();
        }
        while let Some(&id) = self.peers[link.to].streams.front() {
            let send = self.requests.send(id).expect("a send leaves its queue before it ends");
            let Answer::Given(receive) = send.answer else { unreachable!("it was accepted") };
            if !link.pour(send, send.buffer.size(), Some(receive))? {
                return Ok(false);
            }
            self.peers[link.to].streams.pop_front();
            self.finish_send(link, id);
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
                let wished = size.min(peer.eager_limit);
                let affordable = charge(wished) <= peer.credit;
                let pushed = if affordable { wished } else { 0 };
                let asks = send.mode == Mode::Synchronous || pushed < size || !affordable;
                let (envelope, token) = (send.envelope, asks.then_some(id));
                let head = Head { envelope, size: size as u64, pushed: pushed as u32, token };
                let Some(len) = link.emit(head.header().as_bytes(), &send.buffer, 0..pushed)?
                else {
                    return Ok(false);
                };
                peer.credit -= head.charge();
                send.answer = if asks { Answer::Awaited } else { Answer::NotAsked };
                send.sent = len;
                *send.pushed.insert(pushed)
            }
        };
        if !link.pour(send, pushed, None)? {
            return Ok(false);
        }
        match send.answer {
            Answer::NotAsked => self.finish_send(link, id),
            Answer::Awaited => {}
            Answer::Given(_) => self.peers.stream(link.to, id),
        }
        Ok(true)
    }

    fn finish_send(&mut self, link: &Link<'_>, id: RequestId) {
        if link.btl.is_drained() {
            self.requests.complete(id, Completion::default());
        } else {
            self.departing.push((link.index, id));
        }
    }

    /// A request that completes when a BTL has let go of what it was given.
    #[cold]
    fn await_departure(&mut self, btl: usize) -> RequestId {
        let id = self.requests.insert(Operation::Task);
        self.departing.push((btl, id));
        id
    }

    pub(super) fn on_accept(
        &mut self,
        from: Peer,
        id: RequestId,
        receive: RequestId,
    ) -> Result<()> {
        let send = self.awaiting_answer(from, id)?;
        send.answer = Answer::Given(receive);
        if send.pushed == Some(send.sent) {
            self.peers.stream(from, id);
        }
        Ok(())
    }

    pub(super) fn on_cancelled(&mut self, from: Peer, id: RequestId) -> Result<()> {
        let send = self.awaiting_answer(from, id)?;
        if send.pushed != Some(send.sent) {
            return Err(garbled(from));
        }
        self.requests.complete(id, Completion::CANCELLED);
        Ok(())
    }

    fn awaiting_answer(&mut self, from: Peer, id: RequestId) -> Result<&mut Sending> {
        let send = self.requests.send(id);
        send.filter(|it| it.to == from && it.answer == Answer::Awaited).ok_or_else(|| garbled(from))
    }

    /// Withdraws a send that has not left, or asks the receiver to drop one that is not matched.
    pub(super) fn cancel_send(&mut self, id: RequestId) {
        let Some(&mut Sending { to, pushed, answer, .. }) = self.requests.send(id) else { return };
        if pushed.is_none() {
            self.peers[to].queue.retain(|&item| item != Outgoing::Announcement(id));
            self.requests.complete(id, Completion::CANCELLED);
        } else if answer == Answer::Awaited {
            self.peers.enqueue(to, Outgoing::Control(Control::Cancel(id)));
        }
    }
}
