//! The processes of other jobs that this rank has met.
//!
//! Each becomes a peer, after the job's own ranks, and stays one for good. So whether two processes
//! know each other is the same at both, and there is nothing to agree on when they part.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::slice;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use k2mpi_btl::{Btl, Peer};
use once_cell::race::OnceBox;

use super::{Card, Route, Routes, connect};
use crate::{Mpi, Result, error};

/// What all processes call a process, whatever its place among their peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub job: u64,
    pub rank: u32,
}

impl Name {
    /// A short form, to stand as the source in an envelope. Those of one job all differ.
    pub fn alias(self) -> i32 {
        (self.job as u32).wrapping_add(self.rank) as i32 & i32::MAX
    }
}

#[derive(Debug)]
pub(crate) struct Guest {
    name: Name,
    pub(super) module: u32,
    pub(super) entry: (String, Option<Route>),
    /// How many communicators it is in.
    ties: AtomicU32,
    has_left: AtomicBool,
    later: [Guests; 2],
}

/// A list that grows while it is read, with no lock: a tree in which the bits of a guest's number
/// are the way to it.
#[derive(Debug, Default)]
pub(super) struct Guests(OnceBox<Guest>);

impl Routes {
    /// What this rank tells another job, if `door` is its transport to other jobs.
    pub fn card_for_guests(&self, door: &dyn Btl) -> Vec<u8> {
        let address = door.address();
        let addresses = [(door.name(), &*address)].into();
        Card {
            node: self.node(self.me),
            module: self.module(self.me),
            budget: self.budget,
            addresses,
        }
        .encode()
    }

    /// Makes the process with this `card` the next peer, and connects the engine's BTL at `index`.
    pub fn admit(
        &self,
        (peer, name): (Peer, Name),
        card: &[u8],
        (door, index): (&mut Box<dyn Btl>, usize),
    ) -> Result<Option<&Route>> {
        let alien = || error!(Other, "the other job runs another version of k2mpi");
        let card = Card::decode(card).ok_or_else(alien)?;
        let route = connect(slice::from_mut(door), peer, &card)?.map(|it| Route { index, ..it });
        // Ranks share memory if their nodes have one name, which those of two jobs must not.
        let node = format!("{} (job {:08x})", card.node, name.job as u32);
        self.enter(peer, name, card.module, (node, route));
        Ok(self.route(peer))
    }

    /// Makes `peer`, which must be the next, one with this module, node and route.
    pub fn enter(&self, peer: Peer, name: Name, module: u32, entry: (String, Option<Route>)) {
        let (ties, has_left, later) = Default::default();
        let place = self.place_of(peer).expect("guests are numbered in turn");
        place.0.get_or_init(|| Box::new(Guest { name, module, entry, ties, has_left, later }));
    }

    /// `None` for a rank of this job.
    pub fn guest(&self, peer: Peer) -> Option<&Guest> {
        self.place_of(peer)?.0.get()
    }

    pub fn name(&self, peer: Peer) -> Name {
        self.guest(peer).map_or(Name { job: self.job, rank: peer.0 }, |guest| guest.name)
    }

    /// The peer of that name, if it is a rank of this job.
    pub fn own_rank(&self, name: Name) -> Option<Peer> {
        (name.job == self.job && (name.rank as usize) < self.peers.len()).then_some(Peer(name.rank))
    }

    fn place_of(&self, peer: Peer) -> Option<&Guests> {
        let (mut way, mut place) = (peer.index().checked_sub(self.peers.len())? + 1, &self.guests);
        while way > 1 {
            place = &place.0.get()?.later[way & 1];
            way >>= 1;
        }
        Some(place)
    }
}

/// A communicator's hold on the guests in it.
pub(crate) struct Ties(Vec<&'static Guest>);

impl Ties {
    pub fn new<'a>(mpi: Mpi, peers: impl Iterator<Item = &'a Peer>) -> Self {
        let guests: Vec<_> = peers.filter_map(|&peer| mpi.routes().guest(peer)).collect();
        for guest in &guests {
            guest.ties.fetch_add(1, Relaxed);
        }
        Self(guests)
    }
}

impl Drop for Ties {
    fn drop(&mut self) {
        for guest in &self.0 {
            guest.ties.fetch_sub(1, Relaxed);
        }
    }
}

impl Mpi {
    /// Whether a process of another job shares a communicator with this one, so that its death is
    /// this rank's failure too. This takes no lock.
    pub fn is_tied_to(self, guest: Peer) -> bool {
        self.routes().guest(guest).is_some_and(|it| it.ties.load(Relaxed) > 0)
    }

    /// Notes that a process of another job has finalised. This takes no lock.
    pub fn note_departure(self, guest: Peer) {
        self.routes().guest(guest).iter().for_each(|it| it.has_left.store(true, Relaxed));
    }
}

impl Guest {
    pub fn has_left(&self) -> bool {
        self.has_left.load(Relaxed)
    }
}
