//! The conformance suite for BTLs: it checks the rules that `k2mpi_btl` documents, and panics at
//! the first breach. Each BTL's own tests call [`conform`], on the model or in real time.

#![forbid(unsafe_code)]

mod harness;
mod rng;

use std::thread;
use std::time::{Duration, Instant};

pub use harness::{Failure, Harness, contents};
use k2mpi_btl::{Btl, BtlAttr, MIN_FRAGMENT, Peer};
pub use rng::Rng;

/// The network between the ranks, and its clock, which may be simulated.
pub trait World {
    /// The current time.
    fn now(&self) -> Duration;

    /// Lets time pass.
    fn pass(&mut self, time: Duration);

    /// Lets the data in flight arrive.
    fn settle(&mut self);
}

/// Real time, since this instant.
impl World for Instant {
    fn now(&self) -> Duration {
        self.elapsed()
    }

    fn pass(&mut self, time: Duration) {
        thread::sleep(time);
    }

    fn settle(&mut self) {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs the suite on this machine, on jobs of two to five ranks whose BTLs `open` makes.
pub fn conform_in_real_time<B: Btl>(open: impl Fn(usize) -> Vec<B>) {
    for seed in 0..12 {
        println!("seed {seed}");
        conform(&mut Harness::new(open(2 + seed as usize / 3), seed), &mut Instant::now(), seed);
    }
}

/// Runs the whole suite on ranks that all reach each other, or on one that reaches itself.
pub fn conform(job: &mut Harness<impl Btl>, world: &mut impl World, seed: u64) {
    let last = job.ranks.len() - 1;
    let other = seed as usize % last.max(1);
    both_ends_agree(job);
    fragments_arrive_whole_once_and_in_order(job, world);
    a_full_link_pushes_back(job, world, (other, last), [1, 57, 3000, 100_000][seed as usize % 4]);
    what_is_drained_needs_no_more_calls(job, world, (last, other));
    if last >= 2 {
        no_peer_is_starved(job, world, last);
    }
}

fn both_ends_agree(job: &Harness<impl Btl>) {
    let ranks = job.ranks.len();
    let between_two = job.pairs().into_iter().filter(|(a, b)| a != b);
    assert_eq!(between_two.count(), ranks * (ranks - 1));
    for (a, b) in job.pairs() {
        let (ours, theirs) = (job.attrs[a][b].unwrap(), job.attrs[b][a].unwrap());
        assert_eq!(ours, BtlAttr { distance: ours.distance, ..theirs });
        assert!(ours.max_fragment >= MIN_FRAGMENT);
    }
}

fn fragments_arrive_whole_once_and_in_order(job: &mut Harness<impl Btl>, world: &mut impl World) {
    let pairs = job.pairs().len();
    job.post_all_pairs((1200 / pairs).max(3), if pairs < 500 { 100_000 } else { 10_000 });
    job.run(world).unwrap();
}

fn a_full_link_pushes_back(
    job: &mut Harness<impl Btl>,
    world: &mut impl World,
    (from, to): (usize, usize),
    bytes: usize,
) {
    // A kernel's socket buffers hold far more short fragments than any ring, so long ones follow.
    (0..(2_000_000 / bytes).min(2000)).for_each(|_| job.post(from, to, bytes));
    let (mut refusals, mut posted) = (0, 0);
    while refusals < 100 {
        if !job.has_more(from, to) {
            job.post(from, to, 1 << 20);
            posted += 1;
            assert!(posted <= 64, "the link has taken 64 MiB that nobody reads");
        }
        refusals = if job.send(from, to).unwrap() { 0 } else { refusals + 1 };
        if from != to {
            job.receive(from).unwrap();
        }
        if refusals % 10 == 9 {
            world.settle();
        }
    }
    job.run(world).unwrap();
}

fn what_is_drained_needs_no_more_calls(
    job: &mut Harness<impl Btl>,
    world: &mut impl World,
    (from, to): (usize, usize),
) {
    for bytes in [1, 24, 56, MIN_FRAGMENT, 20_000] {
        let bytes = job.ranks[from].fragment_limit(Peer(to as u32)).min(bytes);
        job.post(from, to, bytes.min(job.attrs[from][to].unwrap().max_fragment));
        while job.has_more(from, to) && !job.send(from, to).unwrap() {
            job.round().unwrap();
        }
        while !job.ranks[from].is_drained(Peer(to as u32)) {
            job.receive(from).unwrap();
        }
        let has_arrived = (0..1000).any(|_| {
            job.receive(to).unwrap();
            world.settle();
            job.is_finished()
        });
        assert!(has_arrived);
    }
}

fn no_peer_is_starved(job: &mut Harness<impl Btl>, world: &mut impl World, quiet: usize) {
    job.post(quiet, 0, 8);
    while !job.send(quiet, 0).unwrap() {
        job.receive(quiet).unwrap();
        job.receive(0).unwrap();
        world.settle();
    }
    while !job.ranks[quiet].is_drained(Peer(0)) {
        job.receive(quiet).unwrap();
    }
    // Rank 1 has a fragment waiting at every poll.
    (0..500).for_each(|_| job.post(1, 0, 8));
    job.ranks[0].sleep_limit();
    let is_received = (0..200).any(|_| {
        while job.send(1, 0).unwrap() {}
        job.receive(1).unwrap();
        world.settle();
        job.receive(0).unwrap() == Some(quiet)
    });
    assert!(is_received);
    job.run(world).unwrap();
}
