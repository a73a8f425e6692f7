//! Three ranks and a gateway, stepped on one thread over wires that hold a few short fragments.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k2mpi_btl::{Btl, BtlAttr, Capabilities, FastPath, Fragment, LinkError, Peer, Sink};
use k2mpi_gateway::{Gateway, Trunk, Tunnel, WINDOW};

const GATEWAY: Peer = Peer(3);

/// The longest fragment on each rank's trunk. They differ, so that segments are cut twice.
const LONGEST: [usize; 3] = [1000, 256, 20_000];

/// Each process's inbox.
type Inboxes = Arc<Mutex<BTreeMap<Peer, VecDeque<(Peer, Vec<u8>)>>>>;

struct Wire {
    me: Peer,
    inboxes: Inboxes,
    bytes: Vec<u8>,
}

impl Wire {
    fn boxed(me: Peer, inboxes: &Inboxes) -> Box<dyn Btl> {
        Box::new(Self { me, inboxes: inboxes.clone(), bytes: Vec::new() })
    }
}

impl FastPath for Wire {}
impl Capabilities for Wire {}

impl Btl for Wire {
    fn name(&self) -> &'static str {
        "wire"
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn query(&self, _: &[u8]) -> Option<BtlAttr> {
        None
    }

    fn connect(&mut self, _: Peer, _: &[u8]) -> Result<(), LinkError> {
        Ok(())
    }

    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        assert!(len <= LONGEST[self.me.min(to).index()]);
        self.bytes.resize(len, 0);
        let has_room = self.inboxes.lock().unwrap().entry(to).or_default().len() < 3;
        Ok(has_room.then_some(&mut self.bytes))
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        let fragment = (self.me, self.bytes.clone());
        self.inboxes.lock().unwrap().entry(to).or_default().push_back(fragment);
        Ok(())
    }

    fn peek(&mut self, _: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        let next = self.inboxes.lock().unwrap().entry(self.me).or_default().pop_front();
        Ok(next.map(|(from, bytes)| {
            self.bytes = bytes;
            Fragment { from, bytes: &self.bytes }
        }))
    }

    fn release(&mut self) -> Result<(), LinkError> {
        Ok(())
    }
}

fn job(inboxes: &Inboxes) -> ([Tunnel; 3], Gateway) {
    let ranks = [0, 1, 2].map(Peer);
    let trunk = |to, rank: Peer| {
        Trunk::new(to, BtlAttr { max_fragment: LONGEST[rank.index()], ..BtlAttr::default() })
    };
    let tunnels = ranks.map(|me| {
        let mut tunnel = Tunnel::new(Wire::boxed(me, inboxes));
        tunnel.add(trunk(GATEWAY, me), "gateway", ranks.map(|rank| (rank, Duration::ZERO, 1)));
        assert!(ranks.into_iter().all(|rank| tunnel.connect_via_gateway(rank).is_some()));
        tunnel
    });
    let trunks = ranks.map(|rank| (0, trunk(rank, rank)));
    (tunnels, Gateway::new(vec![Wire::boxed(GATEWAY, inboxes)], trunks))
}

fn fragment(number: usize) -> Vec<u8> {
    (0..1 + number * 992 % 16_000).map(|at| (at + number) as u8).collect()
}

/// Sends the pair's next fragment, if there is buffer.
fn send(tunnel: &mut Tunnel, to: usize, sent: &mut usize) {
    let bytes = fragment(*sent);
    if let Some(buffer) = tunnel.reserve(Peer(to as u32), bytes.len()).unwrap() {
        buffer.copy_from_slice(&bytes);
        tunnel.commit(Peer(to as u32)).unwrap();
        *sent += 1;
    }
}

/// Takes a fragment, if one has come, and checks that it is its sender's next.
fn receive(tunnel: &mut Tunnel, received: &mut [usize; 3]) {
    if let Some(Fragment { from, bytes }) = tunnel.peek(&mut ()).unwrap() {
        assert_eq!(bytes, fragment(received[from.index()]));
        received[from.index()] += 1;
        tunnel.release().unwrap();
    }
}

#[test]
fn every_pairs_fragments_arrive_whole_and_in_order() {
    let (mut tunnels, mut gateway) = job(&Inboxes::default());
    let (mut sent, mut received) = ([[0; 3]; 3], [[0; 3]; 3]);
    for step in 0..20_000 {
        for (me, tunnel) in tunnels.iter_mut().enumerate() {
            let to = (me + 1 + step % 2) % 3;
            if sent[me][to] < 60 {
                send(tunnel, to, &mut sent[me][to]);
            }
            receive(tunnel, &mut received[me]);
        }
        gateway.progress().unwrap();
    }
    assert_eq!(received, [[0, 60, 60], [60, 0, 60], [60, 60, 0]]);
}

#[test]
fn a_rank_that_takes_nothing_costs_one_window_and_holds_up_nobody() {
    let ([mut sender, _computing, mut receiver], mut gateway) = job(&Inboxes::default());
    let (mut sent, mut received) = ([0; 3], [0; 3]);
    for _ in 0..2000 {
        [1, 2].into_iter().for_each(|to| send(&mut sender, to, &mut sent[to]));
        assert!(sender.peek(&mut ()).unwrap().is_none());
        gateway.progress().unwrap();
        receive(&mut receiver, &mut received);
    }
    let held: usize = (0..sent[1]).map(|number| fragment(number).len()).sum();
    assert!((WINDOW as usize / 2..=WINDOW as usize).contains(&held), "{held}");
    assert!(received[0] > 200, "{received:?}");
}

#[test]
fn a_segment_with_an_unknown_rank_or_kind_is_an_error() {
    for segment in [&[9, 0, 0, 0, 0, 0, 0, 0, 1][..], &[1, 0, 0, 0, 7, 0, 0, 0, 1], &[1, 0, 0]] {
        let inboxes = Inboxes::default();
        let ([mut rank, ..], mut gateway) = job(&inboxes);
        for (from, to) in [(Peer(0), GATEWAY), (GATEWAY, Peer(0))] {
            inboxes.lock().unwrap().insert(to, [(from, segment.to_vec())].into());
        }
        assert!(gateway.progress().is_err() && rank.peek(&mut ()).is_err());
    }
}
