//! Long messages by RDMA.

use std::ptr::NonNull;
use std::time::Duration;

use k2mpi_btl::{Capabilities, Peer, Rdma, StridedBuffer};
use k2mpi_conformance::{Rng, contents};
use k2mpi_fabric::Config;
use k2mpi_model::{Behaviour, Generation, InjectedFault, LinkKind};

use crate::job::{Job, hlink, srio, start};
use crate::rig::{Rig, TWIN};
use crate::transfers::{Outside, Transfer, rig_with_memory, run};
use crate::unconfirmed::rig_with;

const MIB: usize = 1 << 20;
const LINE: usize = 64;

/// What the gaps of a strided buffer hold.
pub const GAP: u8 = 0xEE;

/// Runs of `len` bytes, `stride` apart.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    pub len: usize,
    pub stride: isize,
}

pub const PLAIN: Pattern = Pattern { len: 0, stride: 0 };

/// A buffer in a rank's DMA memory.
pub struct Buffer {
    pub memory: &'static mut [u8],
    pub blocks: StridedBuffer,
}

impl Buffer {
    /// The runs have `margin` bytes on either side.
    pub fn new(rank: &mut dyn Rdma, bytes: usize, pattern: Pattern, margin: usize) -> Self {
        Self::in_memory(
            |len| rank.allocate(len).expect("the lease has room"),
            bytes,
            pattern,
            margin,
        )
    }

    /// The same in the memory that `allocate` gives.
    pub fn in_memory(
        allocate: impl FnOnce(usize) -> NonNull<u8>,
        bytes: usize,
        pattern: Pattern,
        margin: usize,
    ) -> Self {
        let Pattern { len, stride } = pattern;
        let (len, count) = if len == 0 { (bytes, 1) } else { (len, bytes / len) };
        let reach = (count - 1) * stride.unsigned_abs();
        let start = allocate(reach + len + 2 * margin);
        // SAFETY: the memory was just allocated, and the tests look at it only while no put runs.
        let memory =
            unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), reach + len + 2 * margin) };
        memory.fill(GAP);
        let first = margin + if stride < 0 { reach } else { 0 };
        Self {
            memory,
            blocks: StridedBuffer { start: start.as_ptr().wrapping_add(first), len, count, stride },
        }
    }

    /// What the memory holds once the runs have the bytes of message `serial`.
    pub fn filled(&self, serial: usize) -> Vec<u8> {
        let StridedBuffer { start, len, count, stride } = self.blocks;
        let first = start.addr() - self.memory.as_ptr().addr();
        let places =
            (0..count as isize).flat_map(|run| (first.strict_add_signed(run * stride)..).take(len));
        let mut filled = vec![GAP; self.memory.len()];
        places.zip(contents(0, 1, serial, len * count)).for_each(|(at, byte)| filled[at] = byte);
        filled
    }
}

/// Has every rank poll as after a sleep, and then lets some `microseconds` pass.
pub fn poll_all(job: &mut Job, rig: &mut Rig, microseconds: u64) {
    job.ranks.iter_mut().for_each(|rank| _ = rank.sleep_limit());
    job.round().unwrap();
    rig.pass(Duration::from_micros(microseconds));
}

/// Puts `bytes` from rank 0 to rank 1, and checks that they have arrived as soon as it says so.
pub fn put(
    job: &mut Job,
    rig: &mut Rig,
    bytes: usize,
    patterns: [Pattern; 2],
    mut each_round: impl FnMut(&mut Rig, usize),
) {
    // Where a master does not snoop, a target of whole lines needs no bounce buffer.
    let margins = [1, if rig.cluster.generation() == Generation::Sdk { 1 } else { LINE }];
    let [source, target] =
        [0, 1].map(|rank| Buffer::new(&mut job.ranks[rank], bytes, patterns[rank], margins[rank]));
    let serial = rig.now().as_nanos() as usize;
    source.memory.copy_from_slice(&source.filled(serial));
    assert!(job.ranks[0].can_put(Peer(1), source.blocks), "{patterns:?}");
    // SAFETY: the buffer is freed only after `unexpose`.
    let region = unsafe { job.ranks[1].expose(Peer(0), target.blocks) }.unwrap();
    for round in 0.. {
        assert!(round < 200_000, "the put never ends");
        each_round(rig, round);
        // SAFETY: the buffer is freed only after the put has ended.
        match unsafe { job.ranks[0].put(Peer(1), source.blocks, &region, 0) }.unwrap() {
            0 => poll_all(job, rig, round as u64 / 16),
            taken if taken == bytes => break,
            taken => panic!("{taken} of {bytes} bytes were taken"),
        }
    }
    job.ranks[1].unexpose(Peer(0), target.blocks);
    assert!(*target.memory == *target.filled(serial), "{patterns:?}");

    target.memory.fill(0);
    job.idle(rig, Duration::from_millis(20)).unwrap();
    assert!(target.memory.iter().all(|&byte| byte == 0), "nothing arrives after `unexpose`");
    for (rank, buffer) in job.ranks.iter_mut().zip([source, target]) {
        assert!(rank.free(NonNull::from(buffer.memory).cast()));
    }
}

#[test]
fn a_put_is_all_payload_and_is_striped() {
    let cases = [
        ("cartridge", 1, hlink(), 0.0),
        ("cartridge", 2, srio(), 1.0),
        ("cartridge", 1, Config::default(), 312.0 / 3089.0),
        ("cartridge", 1, Config { stripe: false, ..Config::default() }, 0.0),
        ("mesh-4", 1, Config { full_rings: 0, ..srio() }, 1.0),
        (TWIN, 1, hlink(), 0.0),
    ];
    for (seed, (source, to, config, by_srio)) in (0..).zip(cases) {
        let (mut rig, mut job) = start(source, seed, &[0, to], &config);
        // The first put also runs EDMA's self-test, which reads.
        put(&mut job, &mut rig, MIB, [PLAIN; 2], |_, _| ());
        let before = rig.cluster.report();
        put(&mut job, &mut rig, 4 * MIB, [PLAIN; 2], |_, _| ());
        let report = rig.cluster.report().since(&before);
        let sent = |kind| {
            let links = report.links.iter().filter(|link| link.from == "c1n1" && link.kind == kind);
            links.map(|link| link.write_bytes as f64 / (4 * MIB) as f64).sum::<f64>()
        };
        assert!((sent(LinkKind::Srio) - by_srio).abs() < 0.001, "case {seed}");
        assert!((sent(LinkKind::Hyperlink) + by_srio - 1.0).abs() < 0.001, "case {seed}");
        assert!(report.links.iter().all(|link| link.read_bytes == 0));
    }
}

#[test]
fn strided_buffers_of_any_two_shapes_meet() {
    let pattern = |len, stride| Pattern { len, stride };
    let long = [PLAIN, pattern(1200, 1300), pattern(3000, -3001), pattern(20_000, 40_000)];
    let short = [pattern(8, 24), pattern(12, -16), pattern(600, 1000)];
    let mut rng = Rng::new(0);
    for (config, patterns) in
        [(Config::default(), [&long[..], &short].concat()), (srio(), long.to_vec())]
    {
        let (mut rig, mut job) = start("evm-pair", 3, &[0, 1], &config);
        // The buffers straddle the end of a segment, 3.5 MiB into the lease.
        for rank in &mut job.ranks {
            let before_the_end =
                7 * MIB / 2 - rank.memory_bytes() as usize - 50_000 - rng.below(1000);
            rank.allocate(before_the_end).unwrap();
        }
        for &source in &patterns {
            for &target in &patterns {
                put(&mut job, &mut rig, 120_000, [source, target], |_, _| ());
            }
        }
    }
}

#[test]
fn strided_targets_of_whole_lines_need_no_snooping() {
    let pattern = |len, stride| Pattern { len, stride };
    for (seed, config) in [(1, hlink()), (1, srio()), (2, Config::default())] {
        let (mut rig, mut job) = start("evm-pair", seed, &[0, 1], &config);
        for target in [pattern(1280, 1344), pattern(3200, -3264)] {
            put(&mut job, &mut rig, 128_000, [pattern(2000, 2001), target], |_, _| ());
        }
    }
}

#[test]
fn only_the_ends_of_a_target_that_shares_lines_are_copied_and_only_where_masters_do_not_snoop() {
    let [sdk, mainline, m800] = [0, 1, 2];
    for (seed, config, to, snoops) in [
        (sdk, hlink(), 1, true),
        (mainline, srio(), 1, false),
        (mainline, srio(), 2, false),
        (mainline, hlink(), 2, false),
        (m800, hlink(), 1, false),
        (m800, srio(), 1, true),
    ] {
        let (mut rig, mut job) = start("cartridge", seed, &[0, to], &config);
        for (pattern, runs) in [(PLAIN, 1), (Pattern { len: 3000, stride: -3001 }, 40)] {
            let [source, target] = [(0, PLAIN), (1, pattern)]
                .map(|(rank, it)| Buffer::new(&mut job.ranks[rank], 120_000, it, 9));
            let (before, first) = (job.ranks[1].counters().copied, target.memory.as_mut_ptr());
            let mut transfers = [Transfer::begin(&mut job, [0, 1], source, target)];
            // The program keeps changing the byte before the buffer, and leaves it as it was.
            run(&mut job, &mut rig, &mut transfers, |_, _| {
                // SAFETY: the byte is allocated, and outside the runs.
                unsafe { first.write_volatile(GAP) }
            });
            let copied = job.ranks[1].counters().copied - before;
            assert_eq!(copied, if snoops { 0 } else { 2 * LINE as u64 * runs }, "seed {seed}");
        }
    }
}

#[test]
fn a_message_that_is_shorter_than_its_buffer_leaves_the_rest() {
    let (mut rig, mut job) = start("evm-pair", 1, &[0, 1], &Config::default());
    let source = Buffer::new(&mut job.ranks[0], 50_000, PLAIN, 0);
    let target = Buffer::new(&mut job.ranks[1], 50_030, PLAIN, 9);
    source.memory.fill(1);
    // SAFETY: the buffers are never freed.
    let key = unsafe { job.ranks[1].expose(Peer(0), target.blocks) }.unwrap();
    // SAFETY: as above.
    while unsafe { job.ranks[0].put(Peer(1), source.blocks, &key, 0) } == Ok(0) {
        poll_all(&mut job, &mut rig, 10);
    }
    job.ranks[1].unexpose(Peer(0), target.blocks);
    assert!(*target.memory == [&[GAP; 9][..], &[1; 50_000], &[GAP; 39]].concat());
}

#[test]
fn edma_steps_through_a_column_by_itself() {
    let (mut rig, mut job) = start("evm-pair", 2, &[0, 1], &hlink());
    rig.owners.clear();
    // The first put also runs the self-tests.
    put(&mut job, &mut rig, 160_000, [PLAIN; 2], |_, _| ());
    let before = rig.cluster.report();
    // Polls of an engine that is at work do not count.
    let finish = |rig: &mut Rig, _| rig.cluster.settle();
    put(&mut job, &mut rig, 160_000, [Pattern { len: 8, stride: 64 }, PLAIN], finish);
    // Each chunk of 4096 rows takes three sets.
    assert!(rig.cluster.report().since(&before).nodes[0].register_accesses < 20_000 / 50);
}

#[test]
fn a_put_survives_faults() {
    let faults = [
        InjectedFault::UncorrectableEcc(0),
        InjectedFault::EdmaBusError,
        InjectedFault::StoppedPort(0),
        InjectedFault::LsuTimeout,
    ];
    for (seed, config) in (0..48).zip([hlink(), srio(), Config::default()].into_iter().cycle()) {
        println!("seed {seed}");
        let (mut rig, mut rng) = (Rig::new("evm-pair", seed), Rng::new(seed));
        let mut job = rig.job(&[0, 1], &config);
        job.post_all_pairs(20, 50_000);
        let when = rng.below(3);
        put(&mut job, &mut rig, MIB, [PLAIN; 2], |rig, round| {
            if round == when || round < 300 && rng.below(200) == 0 {
                rig.cluster.inject(rng.below(3) / 2, faults[(seed as usize + round) % 4]).unwrap();
            }
        });
        job.run(&mut rig).unwrap();
    }
}

#[test]
fn a_put_moves_to_another_rail() {
    for (seed, kind) in (0..8).zip([LinkKind::Hyperlink, LinkKind::Srio].into_iter().cycle()) {
        let (mut rig, mut job) = start("evm-pair", seed, &[0, 1], &Config::default());
        rig.cluster.cut(kind, "c1n1", "c1n2", seed * 50_000).unwrap();
        (0..2).for_each(|_| put(&mut job, &mut rig, MIB, [PLAIN; 2], |_, _| ()));
        assert_eq!(rig.ports_down().len(), 2);
    }
}

#[test]
fn what_dma_cannot_move_well_is_declined() {
    let (_rig, mut job) = start("cartridge", 3, &[0, 1, 2, 0], &Config::default());
    let rank = &mut job.ranks[0];
    let blocks = Buffer::new(rank, 100_000, PLAIN, 1).blocks;
    assert_eq!([1, 2, 3].map(|peer| rank.can_put(Peer(peer), blocks)), [true; 3]);
    let mut ordinary = vec![0; 100_000];
    for unfit in [
        StridedBuffer { len: 1000, ..blocks },
        StridedBuffer { start: ordinary.as_mut_ptr(), ..blocks },
        StridedBuffer { len: 8 * MIB, ..blocks },
        StridedBuffer { count: 0, ..blocks },
        StridedBuffer { count: 100, stride: -100_000, ..blocks },
        StridedBuffer { len: 8, count: 10_000, stride: isize::MAX, ..blocks },
    ] {
        assert!(!rank.can_put(Peer(1), unfit), "{unfit:?}");
    }

    let short = Buffer::new(&mut job.ranks[1], 99_999, PLAIN, 1).blocks;
    // SAFETY: the buffers are never freed.
    let region = unsafe { job.ranks[1].expose(Peer(0), short) }.unwrap();
    for region in [region, [0; 32]] {
        // SAFETY: as above.
        assert!(unsafe { job.ranks[0].put(Peer(1), blocks, &region, 0) }.is_err());
    }
}

#[test]
fn memory_is_aligned_reused_and_finite() {
    let (_rig, mut job) = start("evm-pair", 4, &[0, 1], &Config::default());
    let rank = job.ranks[0].rdma().unwrap();
    let buffers: Vec<_> = std::iter::from_fn(|| rank.allocate(MIB - 1)).collect();
    assert!(buffers.len() >= 5 && buffers.iter().all(|buffer| buffer.addr().get() % 128 == 0));
    assert!(buffers.windows(2).all(|pair| pair[1].addr().get() - pair[0].addr().get() == MIB));
    assert!(rank.free(buffers[1]) && !rank.free(buffers[1]) && rank.free(buffers[2]));
    assert_eq!(rank.allocate(usize::MAX), None);
    assert_eq!(rank.allocate(2 * MIB), Some(buffers[1]));
    assert!(!rank.free(NonNull::from(&mut 0)));
}

/// Whether rank 0 would now put a long message to `peer`.
fn would_put(job: &mut Job, peer: u32) -> bool {
    let blocks = Buffer::new(&mut job.ranks[0], 100_000, PLAIN, 0).blocks;
    job.ranks[0].can_put(Peer(peer), blocks)
}

#[test]
fn an_srio_flow_that_reorders_takes_puts_if_it_is_answered() {
    for seed in 0..9 {
        let mut rig = rig_with("cartridge", Behaviour::ReorderedWrites, seed);
        let mut job = rig.job(&[0, 1], &srio());
        put(&mut job, &mut rig, 200_000, [PLAIN; 2], |_, _| ());
        assert!(would_put(&mut job, 1), "seed {seed}");
    }
}

#[test]
fn an_unanswered_flow_that_reorders_writes_nothing_to_a_buffer() {
    let routes = [(srio(), 2), (hlink(), 1)];
    for (seed, (config, to)) in (0..18).zip(routes.iter().cycle()) {
        let mut rig = rig_with("cartridge", Behaviour::ReorderedWrites, seed);
        let mut job = rig.job(&[0, *to], config);
        let [source, target] = [0, 1].map(|rank| Buffer::new(&mut job.ranks[rank], MIB, PLAIN, 0));
        source.memory.fill(1);
        let is_offered = job.ranks[0].can_put(Peer(1), source.blocks);
        assert!(is_offered || config.hlink, "SRIO's self-test has no result yet");
        // SAFETY: the buffers are never freed.
        let region = unsafe { job.ranks[1].expose(Peer(0), target.blocks) }.unwrap();
        for _ in 0..300 {
            // SAFETY: as above.
            assert_eq!(unsafe { job.ranks[0].put(Peer(1), source.blocks, &region, 0) }, Ok(0));
            job.idle(&mut rig, Duration::from_millis(1)).unwrap();
        }
        job.ranks[1].unexpose(Peer(0), target.blocks);
        assert!(target.memory.iter().all(|&byte| byte == GAP), "seed {seed}");
        assert!(job.ranks[0].has_declined(Peer(1)), "seed {seed}");
        assert!(!would_put(&mut job, 1), "seed {seed}");
    }
}

#[test]
fn a_flow_that_keeps_order_is_trusted_even_if_its_self_test_meets_a_fault() {
    let faults =
        [(hlink(), 1, InjectedFault::EdmaBusError), (srio(), 2, InjectedFault::LsuTimeout)];
    for (seed, (config, to, fault)) in (0..12).zip(faults.into_iter().cycle()) {
        let (mut rig, mut job) = start("cartridge", seed, &[0, to], &config);
        put(&mut job, &mut rig, 64 << 10, [PLAIN; 2], |rig, round| {
            if round == seed as usize / 2 {
                rig.cluster.inject(0, fault).unwrap();
            }
        });
        assert!(would_put(&mut job, 1), "seed {seed}");
    }
}

#[test]
fn only_a_window_that_edma_reaches_takes_puts() {
    let rig = rig_with("cartridge", Behaviour::NoEdmaToPort0, 0);
    let mut job = rig.job(&[0, 1, 3], &hlink());
    assert_eq!([1, 2].map(|peer| would_put(&mut job, peer)), [false, true]);
}

#[test]
fn a_rail_that_fails_its_self_test_leaves_rdma_to_the_other_while_that_lasts() {
    let mut rig = rig_with("cartridge", Behaviour::NoEdmaToPort0, 0);
    let mut job = rig.job(&[0, 1], &Config::default());
    put(&mut job, &mut rig, MIB, [PLAIN; 2], |_, _| ());

    rig.cluster.cut(LinkKind::Srio, "c1n1", "c1n2", 300_000).unwrap();
    let [source, target] = [0, 1].map(|rank| Buffer::new(&mut job.ranks[rank], MIB, PLAIN, 0));
    let (mut transfer, deadline) =
        (Transfer::begin(&mut job, [0, 1], source, target), rig.now() + Duration::from_secs(1));
    while !job.ranks[0].has_declined(Peer(1)) {
        assert!(!transfer.advance(&mut job) && rig.now() < deadline);
        poll_all(&mut job, &mut rig, 100);
    }
    job.post(0, 1, MIB);
    job.run(&mut rig).unwrap();
}

#[test]
fn a_rank_that_polls_between_sleeps_keeps_a_hyperlink_full() {
    let mut rig = rig_with_memory("evm-pair", 0);
    let mut job = rig.job(&[0, 1], &hlink());
    put(&mut job, &mut rig, 64 << 10, [PLAIN; 2], |_, _| ());
    let mut memory = [0, 1].map(|node| Outside::ddr(&rig, &mut job, node, node, 0));
    let [source, target] = memory.each_mut().map(|it| it.buffer(16 * MIB, PLAIN));
    let mut transfer = Transfer::begin(&mut job, [0, 1], source, target);
    let mut times = Vec::new();
    job.skips_turns = false;
    // A rank whose engines have work sleeps for 50 microseconds.
    for pause in [2, 50] {
        let start = rig.now();
        while !transfer.advance(&mut job) {
            poll_all(&mut job, &mut rig, pause);
        }
        times.push((rig.now() - start).as_secs_f64());
        transfer = transfer.repeat(&mut job);
    }
    // The model's EDMA moves 1389 bytes a microsecond.
    let use_of_link = times.iter().map(|time| (16 * MIB) as f64 / 1389e6 / time);
    println!("the link is in use for {:.3?} of the time", Vec::from_iter(use_of_link));
    assert!(times[0] / times[1] > 0.95);
}
