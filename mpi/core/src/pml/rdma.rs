//! Long messages that a transport moves from buffer to buffer. [`k2mpi_btl::Direct`] has the steps.

use core::ptr::NonNull;

use k2mpi_btl::{Btl, Direct, Peer, RemoteKey};

use super::link::Link;
use super::peers::Outgoing;
use super::receive::Receiving;
use super::send::{Answer, Sending};
use super::wire::Control;
use super::{Engine, Protocol, RequestId, garbled};
use crate::{Buffer, Completion, Result};

impl Engine {
    /// Memory that a transport can move with no copy, if any has such to spare.
    pub fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        self.btls.iter_mut().find_map(|btl| btl.direct()?.allocate(len))
    }

    /// The transports that move bytes by DMA.
    pub fn dma_transports(&mut self) -> impl Iterator<Item = &mut dyn Direct> {
        self.btls
            .iter_mut()
            .filter_map(|btl| btl.direct())
            .filter_map(|it| it.is_dma().then_some(it))
    }

    /// Takes back `memory` if it came from [`Engine::allocate`], and says whether it did.
    pub fn free(&mut self, memory: NonNull<u8>) -> bool {
        self.dma_transports().any(|direct| direct.free(memory))
    }
}

impl Link<'_> {
    pub fn can_put(&mut self, buffer: &Buffer) -> bool {
        let to = self.to;
        self.btl.direct().is_some_and(|btl| buffer.blocks().is_some_and(|it| btl.can_put(to, it)))
    }
}

impl Sending {
    /// Puts what it can, and says whether it has put all, or declined to, and said so.
    pub(super) fn put(
        &mut self,
        link: &mut Link<'_>,
        send: RequestId,
        receive: RequestId,
        region: &RemoteKey,
    ) -> Result<bool> {
        let (source, direct) = (self.buffer.blocks(), link.btl.direct());
        let (source, direct) = source.zip(direct).ok_or_else(|| garbled(link.to))?;
        while self.sent < self.buffer.size() {
            // SAFETY: the buffer is this send's until it ends, which is when the peer confirms.
            match unsafe { direct.put(link.to, source, region, self.sent) }? {
                0 if direct.declines(link.to) => {
                    return self.end_put(
                        link,
                        Control::Declined { send, receive },
                        Answer::Awaited,
                    );
                }
                0 => return Ok(false),
                taken => (self.sent, link.used) = (self.sent + taken, true),
            }
        }
        self.end_put(link, Control::Landed { send, receive }, Answer::AwaitingConfirmation)
    }

    fn end_put(&mut self, link: &mut Link<'_>, outcome: Control, next: Answer) -> Result<bool> {
        let gone = link.say(&outcome.packet())?;
        if gone {
            self.answer = next;
        }
        Ok(gone)
    }
}

impl Protocol {
    /// Answers a send that could be put: with the receive's buffer, if that can be opened. If it
    /// is open already, the sender has declined it, and it is closed.
    pub(super) fn offer(
        &mut self,
        link: &mut Link<'_>,
        send: RequestId,
        id: RequestId,
    ) -> Result<Control> {
        let receive = self.requests.receive(id).ok_or_else(|| garbled(link.to))?;
        let fits = receive.size <= receive.buffer.size() as u64;
        let region = receive.buffer.blocks().filter(|_| fits).and_then(|target| {
            if receive.exposed {
                link.btl.direct()?.retire(link.to, target);
                return None;
            }
            // SAFETY: the buffer is this receive's until it ends, which is after `confirm`, or the
            // loss of the peer. Any other failure meanwhile ends the job.
            unsafe { link.btl.direct()?.expose(link.to, target) }
        });
        receive.exposed = region.is_some();
        Ok(Control::Accept { send, receive: id, region })
    }

    pub(super) fn on_landed(&mut self, from: Peer, send: RequestId, id: RequestId) -> Result<()> {
        self.exposed_to(from, id)?.exposed = false;
        self.peers.enqueue(from, Outgoing::Confirmation { send, receive: id });
        Ok(())
    }

    pub(super) fn on_declined(&mut self, from: Peer, send: RequestId, id: RequestId) -> Result<()> {
        self.exposed_to(from, id)?;
        self.peers.enqueue(from, Outgoing::Offer { send, receive: id });
        Ok(())
    }

    fn exposed_to(&mut self, from: Peer, id: RequestId) -> Result<&mut Receiving> {
        let expected = |it: &&mut Receiving| it.exposed && it.from == Some(from);
        self.requests.receive(id).filter(expected).ok_or_else(|| garbled(from))
    }

    /// Tells the sender that all has landed, and if there was room to, ends the receive.
    pub(super) fn confirm(
        &mut self,
        link: &mut Link<'_>,
        send: RequestId,
        id: RequestId,
    ) -> Result<bool> {
        if !link.say(&Control::Confirmed(send).packet())? {
            return Ok(false);
        }
        self.finish_put(link.btl, link.to, id);
        Ok(true)
    }

    /// Ends a receive whose bytes have all landed.
    pub(super) fn finish_put(&mut self, btl: &mut dyn Btl, from: Peer, id: RequestId) {
        let receive = self.requests.receive(id).expect("a receive lasts until it is confirmed");
        if let Some((direct, target)) = btl.direct().zip(receive.buffer.blocks()) {
            direct.retire(from, target);
        }
        let status = receive.envelope.status(receive.size);
        self.requests.complete(id, status.into());
    }

    pub(super) fn on_confirmed(&mut self, from: Peer, id: RequestId) -> Result<()> {
        let send = self.requests.send(id);
        send.filter(|it| it.to == from && it.answer == Answer::AwaitingConfirmation)
            .ok_or_else(|| garbled(from))?;
        self.end_send(id, Completion::default());
        Ok(())
    }
}
