//! Memory-to-memory copies with EDMA3.
//!
//! A channel controller (CC) has 64 channels and 512 parameter (PaRAM) sets. Triggering a channel
//! queues its set for a transfer controller (TC), which moves the bytes. A set can link to another
//! and trigger the channel again when it is done, so a list runs in order with no help from the
//! CPU. Completion is a bit, not a count; here channel c reports in bit c, and runs one list at
//! a time. Each set of a list joins the back of the queue, so other channels' sets come between them.
//!
//! EDMA is always powered. Interrupts, hardware events and QDMA are not used. Only DSPs use shadow
//! regions.

#![no_std]
#![forbid(unsafe_code)]

mod registers;
mod transfer;

use core::ops::Range;

use arbitrary_int::{u3, u9};
use k2mpi_bus::{Block, Bus, BusAddress, Register, Trusted};

use registers::*;
pub use transfer::Transfer;

/// The channels of a controller.
pub const CHANNELS: u8 = 64;

/// Its PaRAM sets.
pub const SETS: u16 = 512;

/// The events that a queue holds. Further ones wait outside it, and enter lowest channel first.
pub const QUEUE_EVENTS: usize = 16;

/// A list was empty, or longer than its channel's sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an EDMA list of {transfers} transfers does not suit a channel with {sets} sets")]
pub struct BadList {
    /// Its length.
    pub transfers: usize,
    /// The most allowed.
    pub sets: usize,
}

/// One of a channel controller's queues, with the transfer controller that serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue {
    /// The channel controller.
    pub controller: BusAddress,
    /// The queue's number there.
    pub number: u8,
    /// The transfer controller.
    pub engine: BusAddress,
}

/// A channel, and the sets that are its alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Channel {
    /// Below [`CHANNELS`].
    pub number: u8,
    /// Below [`SETS`], and at least one.
    pub sets: Range<u16>,
}

impl Channel {
    /// Whether one write can trigger both, and then queues `next` right behind this one.
    pub fn can_start_with(&self, next: &Self) -> bool {
        next.number == self.number + 1 && !next.number.is_multiple_of(32)
    }
}

/// The channels of one queue.
pub struct Edma<'a, B> {
    controller: Block<'a, B>,
    engine: Block<'a, B>,
    queue: u8,
}

impl<'a, B: Bus> Edma<'a, B> {
    /// Queue number `queue` of a channel `controller`, which the transfer controller `engine` serves.
    pub fn new(controller: Block<'a, B>, queue: u8, engine: Block<'a, B>) -> Self {
        Self { controller, engine, queue }
    }

    /// Makes `channel` feed this queue. Eight channels share a register, so only the owner of
    /// them all may call this.
    pub fn assign(&self, channel: u8) {
        let assign =
            |numbers: QueueNumbers| numbers.with_queue((channel % 8).into(), u3::new(self.queue));
        self.controller.modify(dmaqnum(channel), assign);
    }

    /// Disarms any QDMA channel that a write to one of `sets` would trigger. U-Boot leaves one.
    pub fn disarm_quick_channels(&self, sets: &Range<u16>) {
        for quick in 0..QUICK_CHANNELS {
            if sets.contains(&self.controller.read(qchmap(quick)).set().value()) {
                self.controller.write(QEECR, 1 << quick);
            }
        }
    }

    /// Readies a channel, whatever its last user left behind.
    pub fn claim(&self, channel: &Channel) {
        for leftover in [EECR, IECR, ECR, SECR, EMCR, ICR] {
            self.strobe(leftover, channel);
        }
        self.controller
            .write(dchmap(channel.number), ChannelMap::ZERO.with_set(u9::new(channel.sets.start)));
    }

    /// Starts `list` on an idle channel. Each transfer begins when the one before has finished.
    /// What they read must have been cleaned from the caches.
    pub fn start(&self, channel: &Channel, list: Trusted<&[Transfer]>) -> Result<(), BadList> {
        if !(1..=channel.sets.len()).contains(&list.len()) {
            return Err(BadList { transfers: list.len(), sets: channel.sets.len() });
        }
        let end = channel.sets.start + list.len() as u16;
        for (set, transfer) in channel.sets.clone().zip(*list) {
            self.fill(
                set,
                transfer.encode(channel.number, Some(set + 1).filter(|&next| next < end)),
            );
        }
        // The CPU's stores to the source come before the trigger.
        self.controller.bus().barrier();
        self.strobe(ESR, channel);
        Ok(())
    }

    /// Starts one transfer on each of some idle channels that [can be](Channel::can_start_with)
    /// triggered together. If the queue has room for them all, they run in order with nothing between.
    pub fn start_together<const N: usize>(
        &self,
        channels: [&Channel; N],
        transfers: Trusted<&[Transfer; N]>,
    ) {
        assert!(channels.is_sorted_by(|first, next| first.can_start_with(next)));
        for (channel, transfer) in channels.iter().zip(*transfers) {
            self.fill(channel.sets.start, transfer.encode(channel.number, None));
        }
        // The CPU's stores to the sources come before the trigger.
        self.controller.bus().barrier();
        let bits = channels.iter().map(|channel| ESR.locate(channel.number).1).sum();
        self.controller.write(ESR.locate(channels[0].number).0, bits);
    }

    /// The events in the queue, of all its users.
    pub fn queued_events(&self) -> usize {
        self.controller.read(qstat(self.queue)).events().value().into()
    }

    /// Whether the channel's list has ended; true only once for each. It may have ended badly:
    /// see [`Self::has_error`].
    pub fn take_completion(&self, channel: &Channel) -> bool {
        let (word, bit) = IPR.locate(channel.number);
        let ended = self.controller.read(word) & bit != 0;
        if ended {
            self.strobe(ICR, channel);
            // The CPU's loads from the destination come after the completion bit.
            self.controller.bus().order();
        }
        ended
    }

    /// Whether every list that anyone has started on the controller has ended.
    pub fn is_idle(&self) -> bool {
        self.controller.read(CCSTAT) & CC_BUSY == 0 && self.engine.read(TCSTAT) & TC_BUSY == 0
    }

    /// Whether this queue and its engine have nothing to do.
    pub fn is_queue_idle(&self) -> bool {
        self.controller.read(CCSTAT) & QUEUE_BUSY << self.queue == 0
            && self.engine.read(TCSTAT) & TC_BUSY == 0
    }

    /// Makes a channel's list end with its next event, by clearing the options that chain its sets.
    pub fn cut_short(&self, channel: &Channel) {
        // Last first, since a link copies a later set over the first.
        for set in channel.sets.clone().rev() {
            self.controller.write(Register::<u32>::at(param(set).into()), 0);
        }
    }

    /// Whether, of the 32 channels that `channels` are among, a shadow region shows just those.
    pub fn is_granted(&self, region: u8, channels: &Range<u8>) -> bool {
        let bits = channels.clone().map(|channel| drae(region).locate(channel).1).sum::<u32>();
        self.controller.read(drae(region).locate(channels.start).0) == bits
    }

    /// Ends such a grant.
    pub fn revoke(&self, region: u8, channels: &Range<u8>) {
        self.controller.write(drae(region).locate(channels.start).0, 0);
    }

    /// Whether any transfer of the whole queue has met an error. It will have carried on, with some
    /// of its bytes missing.
    pub fn has_error(&self) -> bool {
        // TI's headers disagree on one bit's place, so any bit counts.
        self.engine.read(ERRSTAT) != 0
    }

    /// Forgets those errors, for all of the queue's users.
    pub fn clear_errors(&self) {
        self.engine.write(ERRCLR, self.engine.read(ERRSTAT));
    }

    fn fill(&self, set: u16, words: [u32; 8]) {
        let word = |index| Register::nth(param(set).into(), 4, index as u8).holding(words[index]);
        self.controller.write_run::<8>(core::array::from_fn(word));
    }

    fn strobe(&self, bits: Bits, channel: &Channel) {
        let (word, bit) = bits.locate(channel.number);
        self.controller.write(word, bit);
    }
}
