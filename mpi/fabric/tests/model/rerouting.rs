//! Rails that follow repaired routes, and tunnels where there are none.
//!
//! A script stands in for the owners, so that a test can choose what they publish and when.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k2mpi_btl::{Btl, BtlAttr, Capabilities, FastPath, Fragment, LinkError, Peer, Sink};
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_conformance::{Failure, Harness, Rng};
use k2mpi_fabric::Config;
use k2mpi_k2h::plan::{Forward, NodeId, Routing, SrioMap};
use k2mpi_k2h::{Reach, SHARES, Status};
use k2mpi_model::{Behaviour, Cluster, LinkKind};

use crate::job::{Job, hlink, pooled, srio};
use crate::outages::{cuts, store};
use crate::rdma::{Buffer, GAP, PLAIN, put};
use crate::rig::Rig;

const MIB: usize = 1 << 20;
const MILLISECOND: Duration = Duration::from_millis(1);
const NAMES: [&str; 4] = ["c1n1", "c1n2", "c1n3", "c1n4"];

/// What the owners of a cartridge's ring make of it.
#[derive(Clone, Copy)]
struct Repair {
    /// The nodes whose cable to the next is dead.
    dead: &'static [u16],
    /// Pairs that are further apart get no route.
    longest: u16,
}

const WHOLE: Repair = Repair { dead: &[], longest: 3 };
const ROUND: Repair = Repair { dead: &[0], longest: 3 };
const NEIGHBOURS_ONLY: Repair = Repair { dead: &[0], longest: 1 };
/// Leaves the first node by itself.
const SPLIT: Repair = Repair { dead: &[0, 3], longest: 3 };

impl Repair {
    /// The next node and the hops of the shortest way round.
    fn way(self, from: u16, to: u16) -> Option<(u16, u16)> {
        let is_whole =
            |start: u16, hops| (start..start + hops).all(|it| !self.dead.contains(&(it % 4)));
        let hops = (to + 4 - from) % 4;
        let up = is_whole(from, hops).then_some(((from + 1) % 4, hops));
        let down = is_whole(to, 4 - hops).then_some(((from + 3) % 4, 4 - hops));
        up.into_iter().chain(down).min_by_key(|it| it.1)
    }

    fn publish(self, cluster: &Cluster, map: &SrioMap) {
        let mut routing = Routing::default();
        for from in 0..4 {
            let soc = cluster.soc(from.into());
            let status = Status::new(&soc);
            let entry = |slot: u32, word, value| {
                soc.write(BusAddress(0x0290_00E0 + 8 * slot + word), value)
            };
            soc.barrier();
            (0..8).for_each(|slot| entry(slot, 4, 0x0003_FFFF));
            for to in (0..4).filter(|&to| to != from) {
                let (id, way) = (map.ids[usize::from(to)].unwrap(), self.way(from, to));
                status.set_reach(NodeId(to), way.map_or(Reach::NoPath, |_| Reach::Relayed));
                let Some((next, hops)) = way.filter(|it| it.1 <= self.longest) else { continue };
                let port =
                    map.links.iter().find(|it| (it.from, it.to) == (from, next)).unwrap().port;
                soc.barrier();
                entry(to.into(), 4, (u32::from(port) << 16) | (u32::from(id) * 0x101));
                routing.send.push((from, Forward { lo: id, hi: id, port }));
                status.set_route(NodeId(to), port, hops);
            }
        }
        for soc in (0..4).map(|node| cluster.soc(node)) {
            let status = Status::new(&soc);
            assert!(status.store_routing(status.generation() + 1, &routing));
            status.set_generation(status.generation() + 1);
        }
    }
}

fn pause_routes(cluster: &Cluster) {
    for (soc, to) in (0..16).map(|it| (cluster.soc(it / 4), NodeId(it as u16 % 4))) {
        Status::new(&soc).set_reach(to, Reach::Repairing);
        (0..4).for_each(|port| Status::new(&soc).set_route(to, port, 0));
    }
}

impl Rig {
    /// Once there have been so many `cuts`, pauses all routes for a `time`, and publishes `repair`.
    fn script(&mut self, cuts: u64, time: Duration, repair: Repair) {
        let (cluster, map, mut paused) = (self.cluster.clone(), self.plan.srio_map(), None);
        self.on_tick = Some(Box::new(move |now| {
            if cluster.report().links.iter().map(|row| row.cuts).sum::<u64>() < 2 * cuts {
                return false;
            }
            let since = *paused.get_or_insert_with(|| (pause_routes(&cluster), now).1);
            (now - since >= time).then(|| repair.publish(&cluster, &map)).is_some()
        }));
    }

    /// Cuts what `repair` goes round after some `bytes`, and has the script follow.
    fn break_ring(&mut self, bytes: u64, repair: Repair) {
        let before = cuts(self);
        for &node in repair.dead {
            let [a, b] = [node, node + 1].map(|it| NAMES[usize::from(it % 4)]);
            self.cluster.cut(LinkKind::Srio, a, b, if node == 0 { bytes } else { 0 }).unwrap();
        }
        self.script(before + repair.dead.len() as u64, 60 * MILLISECOND, repair);
    }

    fn mend_ring(&mut self) {
        (0..4).for_each(|it| {
            self.cluster.mend(LinkKind::Srio, NAMES[it], NAMES[(it + 1) % 4]).unwrap()
        });
        self.script(0, 60 * MILLISECOND, WHOLE);
    }

    fn written(&self, from: &str, to: &str) -> u64 {
        self.cluster.report().link(LinkKind::Srio, from, to).unwrap().write_bytes
    }
}

type Incoming = VecDeque<(Peer, Vec<u8>)>;

/// Each rank's incoming fragments.
#[derive(Default)]
struct Wire {
    queues: Mutex<[Incoming; 4]>,
    is_held: AtomicBool,
    /// Has the first rank lose the second.
    fails: AtomicBool,
    bytes: Mutex<usize>,
}

/// A fallback BTL, whose fragments a test can hold back.
struct Fallback {
    me: Peer,
    wire: Arc<Wire>,
    fragment: Vec<u8>,
}

impl FastPath for Fallback {}
impl Capabilities for Fallback {}

impl Btl for Fallback {
    fn name(&self) -> &'static str {
        "wire"
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn query(&self, _: &[u8]) -> Option<BtlAttr> {
        Some(BtlAttr { max_fragment: 5000, ..BtlAttr::default() })
    }

    fn connect(&mut self, _: Peer, _: &[u8]) -> Result<(), LinkError> {
        Ok(())
    }

    fn reserve(&mut self, _: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        self.fragment = vec![0; len];
        Ok(Some(&mut self.fragment))
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        *self.wire.bytes.lock().unwrap() += self.fragment.len();
        self.wire.queues.lock().unwrap()[to.index()].push_back((self.me, self.fragment.clone()));
        Ok(())
    }

    fn peek(&mut self, _: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        if self.me == Peer(0) && self.wire.fails.swap(false, Ordering::Relaxed) {
            return Err(LinkError::lost(Peer(1), "no answer"));
        }
        let queue = &mut self.wire.queues.lock().unwrap()[self.me.index()];
        let next = queue.pop_front_if(|_| !self.wire.is_held.load(Ordering::Relaxed));
        Ok(next.map(|(from, bytes)| {
            self.fragment = bytes;
            Fragment { from, bytes: &self.fragment }
        }))
    }

    fn release(&mut self) -> Result<(), LinkError> {
        Ok(())
    }
}

fn job_with_fallback(rig: &Rig, nodes: &[u16], config: &Config) -> (Job, Arc<Wire>) {
    let wire = Arc::<Wire>::default();
    let open = |rank| {
        let btl = Fallback { me: Peer(rank as u32), wire: wire.clone(), fragment: Vec::new() };
        let addresses = vec![Some(Vec::new()); nodes.len()];
        rig.open(nodes, rank, config, 0..SHARES).with_fallback(Box::new(btl), addresses)
    };
    (Harness::new((0..nodes.len()).map(open).collect(), 1), wire)
}

/// A job on a cartridge with no owners. Ports need no recovery, and the boards take turns.
fn start(seed: u64, nodes: &[u16], config: &Config) -> (Rig, Job, Arc<Wire>) {
    let behaviours = [Behaviour::SelfRecoveringPorts].into_iter().collect();
    let mut rig = Rig::with("cartridge", k2mpi_model::Config { behaviours, ..Rig::config(seed) });
    let (job, wire) = job_with_fallback(&rig, nodes, config);
    rig.owners.clear();
    (rig, job, wire)
}

/// Moves a MiB or more from the first rank to the second: in fragments, by RDMA, or into a window.
fn transfer(kind: u64, job: &mut Job, rig: &mut Rig) {
    match kind % 3 {
        0 => store(job, rig),
        1 => put(job, rig, MIB, [PLAIN; 2], |_, _| ()),
        _ => {
            job.post(0, 1, MIB);
            job.post_all_pairs(10, 3000);
            job.run(rig).unwrap();
        }
    }
}

/// Breaks the first two ranks' link in mid-transfer, and mends it in another. Returns the bytes that
/// the fallback carried.
fn survive(seeds: u64, repair: Repair) -> usize {
    let mut by_fallback = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let config = if seed % 2 == 0 { srio() } else { pooled(2) };
        // Only every third seed's boards are sure to snoop, as windows need.
        let kind = if seed % 3 == 0 { seed / 3 } else { 1 + seed / 3 % 2 };
        let (mut rig, mut job, wire) = start(seed, &[0, 1, 2, 3], &config);
        rig.break_ring(1000 + Rng::new(seed).below(MIB - 2000) as u64, repair);
        transfer(kind, &mut job, &mut rig);
        assert_eq!(cuts(&rig), repair.dead.len() as u64);

        let before = rig.written("c1n1", "c1n2");
        transfer(kind, &mut job, &mut rig);
        assert_eq!(rig.written("c1n1", "c1n2"), before);

        rig.mend_ring();
        transfer(kind, &mut job, &mut rig);
        job.idle(&mut rig, 150 * MILLISECOND).unwrap();
        let before = rig.written("c1n1", "c1n2");
        transfer(kind, &mut job, &mut rig);
        assert!(rig.written("c1n1", "c1n2") - before >= MIB as u64, "the link is used again");
        by_fallback += *wire.bytes.lock().unwrap();
    }
    by_fallback
}

#[test]
fn a_rail_moves_to_a_repaired_route_and_back() {
    assert_eq!(survive(9, ROUND), 0);
}

#[test]
fn a_chain_of_ranks_relays_where_the_tables_hold_no_route() {
    assert_eq!(survive(6, NEIGHBOURS_ONLY), 0);
}

#[test]
fn the_fallback_carries_a_pair_that_no_link_joins() {
    assert!(survive(6, SPLIT) > 6 * MIB);
}

#[test]
fn the_fallback_carries_a_pair_that_has_no_route_and_no_rank_between() {
    let (mut rig, mut job, wire) = start(0, &[0, 1], &srio());
    rig.break_ring(5000, NEIGHBOURS_ONLY);
    transfer(2, &mut job, &mut rig);
    assert!(*wire.bytes.lock().unwrap() > MIB / 2);
}

#[test]
fn the_fallback_stands_in_for_a_hyperlink() {
    for seed in [0, 3, 4, 6] {
        let mut rig = Rig::new("evm-pair", seed);
        let (mut job, wire) = job_with_fallback(&rig, &[0, 1], &hlink());
        let kind = if seed == 4 { 1 } else { seed / 3 };
        rig.cluster.cut(LinkKind::Hyperlink, "c1n1", "c1n2", 300_000).unwrap();
        transfer(kind, &mut job, &mut rig);
        assert!(*wire.bytes.lock().unwrap() > MIB / 2);

        rig.cluster.mend(LinkKind::Hyperlink, "c1n1", "c1n2").unwrap();
        rig.run_until(|rig| rig.ports_down().is_empty());
        job.idle(&mut rig, 50 * MILLISECOND).unwrap();
        let before = *wire.bytes.lock().unwrap();
        transfer(kind, &mut job, &mut rig);
        assert_eq!(*wire.bytes.lock().unwrap(), before);
    }
}

#[test]
fn a_datagram_that_arrives_after_its_message_has_gone_another_way_is_dropped() {
    let (mut rig, mut job, wire) = start(0, &[0, 1], &srio());
    rig.break_ring(0, SPLIT);
    // The second leaves no drain to be waited for.
    (0..2).for_each(|_| transfer(1, &mut job, &mut rig));
    wire.is_held.store(true, Ordering::Relaxed);
    put(&mut job, &mut rig, MIB, [PLAIN; 2], |rig, round| {
        if round == 100 {
            rig.mend_ring();
        }
    });
    assert!(wire.queues.lock().unwrap()[1].len() > 10, "the first attempt is still on its way");

    let reused = Buffer::new(&mut job.ranks[1], MIB, PLAIN, 1);
    wire.is_held.store(false, Ordering::Relaxed);
    rig.break_ring(0, SPLIT);
    transfer(2, &mut job, &mut rig);
    assert!(reused.memory.iter().all(|&byte| byte == GAP));
}

#[test]
fn a_longer_route_gets_the_order_test_and_draws_no_responses() {
    let (mut rig, mut job, _) = start(0, &[0, 1], &srio());
    transfer(1, &mut job, &mut rig);
    rig.break_ring(0, ROUND);
    job.idle(&mut rig, 150 * MILLISECOND).unwrap();
    let forwarded = |rig: &Rig| rig.cluster.report().nodes[3].forwarded_packets;
    let before = forwarded(&rig);
    transfer(1, &mut job, &mut rig);
    let others = forwarded(&rig) - before - MIB as u64 / 256;
    assert!((32..200).contains(&others), "{others} packets besides the data");
}

#[test]
fn patience_runs_once_no_path_remains_and_not_during_a_repair() {
    let config = Config { patience: 100 * MILLISECOND, ..srio() };
    let mut rig = crate::outages::silent_rig(0);
    let mut job = rig.job(&[0, 1], &config);
    rig.owners.clear();
    rig.cluster.cut(LinkKind::Srio, "c1n1", "c1n2", 0).unwrap();
    rig.script(0, 3000 * MILLISECOND, ROUND);
    transfer(2, &mut job, &mut rig);

    // Neither rank sends anything.
    rig.break_ring(0, SPLIT);
    let (start, outcome) = (rig.now(), job.idle(&mut rig, 2000 * MILLISECOND));
    assert!(matches!(&outcome, Err(Failure::Link(it)) if it.contains("is cut off")), "{outcome:?}");
    assert!(rig.now() - start < 1000 * MILLISECOND);
}

#[test]
fn a_peer_is_given_up_soon_after_the_fallback_has_failed_too() {
    let (mut rig, mut job, wire) = start(0, &[0, 1], &srio());
    wire.is_held.store(true, Ordering::Relaxed);
    rig.break_ring(0, SPLIT);
    job.idle(&mut rig, 5500 * MILLISECOND).unwrap();
    wire.fails.store(true, Ordering::Relaxed);
    let outcome = job.idle(&mut rig, 2000 * MILLISECOND);
    assert!(matches!(&outcome, Err(Failure::Link(it)) if it.contains("is cut off")), "{outcome:?}");
}
