//! Waking a sleeping rank: who interrupts whom, how often, and how long a rank then dares to sleep.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use k2mpi_btl::{Btl, Capabilities, FastPath, Peer};
use k2mpi_conformance::Harness;
use k2mpi_fabric::{Config, InterruptLine, Interrupts};
use k2mpi_k2h::SHARES;
use k2mpi_model::{LinkKind, Soc};

use crate::job::{Job, hlink, srio};
use crate::rig::Rig;

const LINES: [(InterruptLine, u32); 3] = [
    (InterruptLine::Hyperlink(0), 387),
    (InterruptLine::Hyperlink(1), 388),
    (InterruptLine::Doorbells, 154),
];

const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// A rank's handler, which takes interrupts only when the test says so. It is leaked, so it must not
/// hold the cluster.
#[derive(Default)]
struct Handler {
    counts: [AtomicU32; 3],
    local_wakes: AtomicU32,
}

impl Handler {
    /// Returns how many there were.
    fn take(&self, soc: &Soc) -> u32 {
        let take = |((line, spi), count): (&(InterruptLine, u32), &AtomicU32)| {
            let now = soc.interrupt_count(*spi);
            let new = now - count.swap(now, Relaxed);
            soc.enable_interrupt(*spi);
            if new > 0 {
                line.clear(soc);
            }
            new
        };
        LINES.iter().zip(&self.counts).map(take).sum()
    }
}

impl Interrupts for Handler {
    fn count(&self, line: InterruptLine) -> Option<&AtomicU32> {
        LINES.iter().position(|it| it.0 == line).map(|index| &self.counts[index])
    }

    fn takes_forwarded_doorbells(&self) -> bool {
        true
    }

    fn wake_on_node(&self, index: u32) {
        self.local_wakes.fetch_add(1 << (8 * index), Relaxed);
    }
}

struct Pair {
    rig: Rig,
    job: Job,
    handlers: [&'static Handler; 2],
    nodes: [u16; 2],
}

impl Pair {
    fn new(seed: u64, nodes: [u16; 2], config: &Config) -> Self {
        let rig = Rig::new("cartridge", seed);
        let handlers = [(); 2].map(|()| &*Box::<Handler>::leak(Box::default()));
        let open = |rank| rig.open(&nodes, rank, config, 0..SHARES).with_interrupts(handlers[rank]);
        let mut job = Harness::new(vec![open(0), open(1)], seed);
        job.skips_turns = false;
        Self { rig, job, handlers, nodes }
    }

    /// Lets everything land, and returns how many interrupts rank 1 has had.
    fn interrupts(&self) -> u32 {
        let take = |_| {
            self.rig.cluster.settle();
            let soc = |rank: usize| self.rig.cluster.soc(self.nodes[rank].into());
            [0, 1].map(|rank| self.handlers[rank].take(&soc(rank)))[1]
        };
        (0..3).map(take).sum()
    }

    /// How long rank 1 would sleep, after a silence of `time`.
    fn sleep_after(&mut self, time: Duration) -> Duration {
        self.job.ranks[1].sleep_limit();
        self.job.round().unwrap();
        self.job.ranks[1].sleep_limit();
        self.rig.pass(time);
        self.job.ranks[1].sleep_limit().unwrap()
    }

    /// Rank 1 goes to sleep, rank 0 sends, and rank 1 receives. Returns the interrupts between.
    fn send_to_sleeper(&mut self, bytes: usize) -> u32 {
        self.sleep_after(Duration::ZERO);
        self.interrupts();
        let sender = &mut self.job.ranks[0];
        let is_sent = bytes == 8 && sender.sendi(Peer(1), &[0; 16], &[0; 8]);
        assert!(is_sent || sender.send(Peer(1), &[0; 16], &vec![0; bytes]).unwrap());
        for _ in 0..3 {
            self.rig.cluster.settle();
            assert!(self.job.ranks[0].peek(&mut ()).unwrap().is_none());
        }
        let interrupts = self.interrupts();
        let has_arrived = |_| {
            self.rig.cluster.settle();
            self.job.ranks[1].peek(&mut ()).unwrap().is_some()
        };
        assert!((0..100).any(has_arrived));
        self.job.ranks[1].release().unwrap();
        interrupts
    }
}

/// A neighbour and a diagonal, by each kind of link and by both, on each generation of board.
fn pairs() -> impl Iterator<Item = Pair> {
    let configs = [hlink(), srio(), Config::default()].into_iter();
    let cases = configs.flat_map(|config| [1, 2].map(|far| (far, config.clone())));
    cases.flat_map(|(far, config)| (0..3).map(move |seed| Pair::new(seed, [0, far], &config)))
}

#[test]
fn a_sleeper_is_interrupted_once_for_each_sleep() {
    for mut pair in pairs() {
        for bytes in [8, 8, 200, 8000, 8, 8000] {
            assert_eq!(pair.send_to_sleeper(bytes), 1);
        }
    }
}

#[test]
fn a_rank_that_is_awake_is_not_interrupted() {
    for mut pair in pairs() {
        let mut stream = || {
            for (from, to) in [(0, 1), (1, 0)].repeat(300) {
                pair.job.post(from, to, 24);
            }
            while !pair.job.is_finished() {
                pair.job.round().unwrap();
            }
            pair.interrupts()
        };
        assert!(stream() > 0, "the first message interrupts");
        assert_eq!(stream(), 0);
    }
}

#[test]
fn a_rank_polls_until_it_has_seen_the_interrupt_work() {
    for mut pair in pairs() {
        assert!(pair.sleep_after(Duration::ZERO) <= Duration::from_millis(1));
        assert_eq!(pair.sleep_after(Duration::from_secs(1)), Duration::from_millis(10));
        pair.interrupts();
        assert_eq!(pair.sleep_after(Duration::from_secs(1)), LONGEST_SLEEP);
    }
}

#[test]
fn waking_resumes_after_a_link_has_lost_a_token_or_an_interrupt() {
    for (kind, config) in [(LinkKind::Hyperlink, hlink()), (LinkKind::Srio, srio())] {
        for loses_token in [true, false] {
            let mut pair = Pair::new(0, [0, 1], &config);
            pair.send_to_sleeper(8);
            if !loses_token {
                pair.sleep_after(Duration::ZERO);
                pair.interrupts();
            }
            pair.rig.cluster.cut(kind, "c1n1", "c1n2", 0).unwrap();
            pair.job.ranks[1].sleep_limit();
            pair.job.post(0, 1, 24);
            pair.job.round().unwrap();
            assert_eq!(pair.interrupts(), 0);
            assert!(pair.sleep_after(Duration::from_millis(500)) <= LONGEST_SLEEP);
            pair.rig.cluster.mend(kind, "c1n1", "c1n2").unwrap();
            pair.job.run(&mut pair.rig).unwrap();
            pair.job.idle(&mut pair.rig, Duration::from_millis(200)).unwrap();
            assert_eq!([pair.send_to_sleeper(8), pair.send_to_sleeper(8)], [1, 1]);
        }
    }
}

#[test]
fn a_doorbell_that_is_told_to_retry_causes_no_retransmission() {
    for seed in 0..3 {
        let mut pair = Pair::new(seed, [0, 1], &srio());
        // Nobody clears the latches.
        for _ in 0..100 {
            pair.job.post(0, 1, 24);
            pair.job.idle(&mut pair.rig, Duration::from_millis(4)).unwrap();
        }
        pair.job.run(&mut pair.rig).unwrap();
        assert!(pair.rig.cluster.report().nodes[0].lsu_commands > 140);
        assert_eq!(pair.job.ranks[0].resends(Peer(1)), 0);
    }
}

#[test]
fn a_rank_of_the_same_node_is_woken_without_an_interrupt() {
    let mut pair = Pair::new(0, [0, 0], &hlink());
    assert_eq!([pair.send_to_sleeper(8), pair.send_to_sleeper(200)], [0, 0]);
    assert_eq!(pair.handlers[0].local_wakes.load(Relaxed), 2 << 8);
}
