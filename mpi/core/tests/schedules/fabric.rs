//! Collectives on a known fabric: the load on the links, what a rank spends, and what is chosen.

use k2mpi_core::Peer;
use k2mpi_core::coll::fabric::{Fabric, Wiring};
use k2mpi_core::coll::{Algorithm, Compute, Member, Step};

use super::wiring::{unbacked, unbacked_call};
use super::*;

const MIB: usize = 1 << 20;

/// A job with so many ranks on each node of a built-in fabric.
fn job(fabric: &str, each: usize, config: &Config) -> Job {
    let plan = plan(fabric);
    let nodes: Vec<_> = plan.topology().node_ids().flat_map(|node| vec![node; each]).collect();
    Job::new(&plan, &nodes, config, Costs::DEFAULT).unwrap()
}

/// The load of the busiest link under `multi_tree`, in whole vectors on the slowest kind of link.
fn load(job: &Job, call: &Collective, bytes: usize) -> f64 {
    let slowest = job.network.links.iter().map(|link| link.rate).min().unwrap();
    let forced = Tuning::from_iter(Family::ALL.map(|family| (family, Algorithm::MultiTree)));
    job.busiest_link(call, &forced) * f64::from(slowest) / bytes as f64
}

#[test]
fn the_busiest_link_is_near_the_cut_bound() {
    let (both, hlink) = (Config::default(), Config { srio: false, ..Config::default() });
    // What the two kinds of link carry together, against SRIO alone.
    let striped = (2777.0 + 312.0) / 312.0;
    for (fabric, each, config, [rooted, allreduce, blocks]) in [
        ("torus-16", 1, &both, [0.25, 15.0 / 32.0, 15.0 / 64.0]),
        ("cartridge", 1, &hlink, [0.5, 0.75, 0.375]),
        ("cartridge", 3, &both, [0.5 / striped, 0.75 / striped, 0.375 / striped]),
        ("moonshot-12", 4, &both, [1.0, 1.0, 2.0 / 3.0]),
        ("star-8", 1, &both, [1.0, 1.75, 0.875]),
    ] {
        use Family::*;
        let job = job(fabric, each, config);
        let bounds = [rooted, rooted, allreduce, blocks, blocks];
        for (family, bound) in
            [Bcast, Reduce, Allreduce, Allgather, ReduceScatter].iter().zip(bounds)
        {
            let ratio = load(&job, &unbacked_call(*family, 3 * MIB), 3 * MIB) / bound;
            assert!((0.999..1.19).contains(&ratio), "{fabric}, {family:?}: {ratio}");
        }
    }
}

#[test]
fn a_broadcast_along_a_row_takes_no_detours() {
    let nodes = [10, 5, 3].map(NodeId);
    let job = Job::new(&plan("moonshot-12"), &nodes, &Config::default(), Costs::DEFAULT).unwrap();
    let forced = Tuning::from_iter([(Family::Bcast, Algorithm::MultiTree)]);
    let call = unbacked_call(Family::Bcast, MIB);
    // SAFETY: the schedule is never run.
    let last = unsafe { Schedule::new(&call, &job.team(2, &forced)) }.unwrap();
    assert!(!last.steps().iter().any(|step| matches!(step, Step::Send(..))));
}

#[test]
fn one_large_block_among_small_ones_gets_most_of_the_trees() {
    let job = job("torus-16", 1, &Config::default());
    let blocks = (0..16).map(|rank| unbacked(if rank == 5 { 4 * MIB } else { rank * 100 }));
    let call = Collective::Allgather { send: None, recv: Blocks::Varied(blocks.collect()) };
    assert!(load(&job, &call, 4 * MIB) < 0.3);
}

#[test]
fn requests_in_flight_and_scratch_memory_do_not_grow_with_the_data() {
    let (job, tuning) = (job("torus-16", 2, &Config::default()), Tuning::default());
    for family in [Family::Reduce, Family::Allreduce, Family::ReduceScatter, Family::Allgather] {
        let call = unbacked_call(family, 256 * MIB);
        // SAFETY: the schedule is never run.
        let schedule = unsafe { Schedule::new(&call, &job.team(3, &tuning)) }.unwrap();
        let (mut in_flight, mut most, mut scratch) = (0, 0, BTreeMap::new());
        for step in schedule.steps() {
            match step {
                Step::Send(..) | Step::Recv(..) => in_flight += 1,
                Step::Await(_) => in_flight -= 1,
                // Only scratch memory lies beyond the call's buffers, which start near address 0.
                Step::Compute(Compute::Reduce { left, right, .. }) => {
                    let places =
                        [left, right].map(|it| (it.contiguous().unwrap().addr(), it.size()));
                    scratch.extend(places.into_iter().filter(|it| it.0 > 257 * MIB));
                }
                _ => {}
            }
            most = most.max(in_flight);
        }
        let scratch: usize = scratch.values().sum();
        assert!(most <= 256 && scratch <= 4 * MIB, "{family:?}: {most} requests, {scratch} bytes");
    }
}

/// The algorithm with the least estimate, and that in microseconds.
fn quickest(job: &Job, family: Family, bytes: usize) -> (Option<Algorithm>, f64) {
    let estimates = job.team(1, &Tuning::default()).estimates(&unbacked_call(family, bytes));
    let (algorithm, time) = estimates.unwrap().times[0];
    (algorithm, time.as_secs_f64() * 1e6)
}

#[test]
fn many_ranks_simulate_only_their_long_calls() {
    let (job, tuning) = (job("moonshot-12", 6, &Config::default()), Tuning::default());
    let (team, short) = (job.team(1, &tuning), unbacked_call(Family::Allreduce, 8));
    assert!(team.estimates(&short).is_none());
    assert!(team.estimates(&unbacked_call(Family::Allreduce, 64 << 10)).is_none());
    assert!(team.estimates(&unbacked_call(Family::Allreduce, MIB)).is_some());
}

#[test]
fn the_choice_follows_the_size_and_the_costs() {
    use Algorithm::*;
    let torus = job("torus-16", 1, &Config::default());
    assert_eq!(quickest(&torus, Family::Bcast, 8).0, Some(LatencyTree));
    assert_eq!(quickest(&torus, Family::Allreduce, 8).0, Some(RecursiveDoubling));
    assert_eq!(quickest(&torus, Family::Allreduce, 64 << 10).0, Some(MultiTree));

    let plan = plan("torus-16");
    let nodes: Vec<_> = plan.topology().node_ids().collect();
    let costs = Costs { send_ns: 1_000_000, ..Costs::DEFAULT };
    let slow_sends = Job::new(&plan, &nodes, &Config::default(), costs).unwrap();
    assert_ne!(quickest(&slow_sends, Family::Allreduce, 64 << 10).0, Some(MultiTree));
}

#[test]
fn a_long_call_is_estimated_at_its_busiest_links_time_where_that_is_the_bound() {
    let plan = plan("moonshot-12");
    let nodes: Vec<_> = plan.topology().node_ids().flat_map(|node| [node; 4]).collect();
    let fast = 100_000;
    let costs = Costs { copy_rate: fast, checksum_rate: fast, reduce_rate: fast, ..Costs::DEFAULT };
    let job = Job::new(&plan, &nodes, &Config::default(), costs).unwrap();
    // The longer have too many messages to be simulated.
    for (family, bytes) in [(Family::Bcast, 8), (Family::Bcast, 64), (Family::Allreduce, 64)] {
        let link = job.busiest_link(&unbacked_call(family, bytes * MIB), &Tuning::default());
        let ratio = quickest(&job, family, bytes * MIB).1 / link;
        assert!((1.06..1.3).contains(&ratio), "{family:?} of {bytes} MiB: {ratio}");
    }
}

#[test]
fn a_short_broadcast_takes_fewer_hops_than_a_binomial_tree_wherever_the_ranks_are() {
    let plan = plan("torus-16");
    let nodes: Vec<_> = (0..16).map(|rank| NodeId(rank * 7 % 16)).collect();
    let job = Job::new(&plan, &nodes, &Config::default(), Costs::DEFAULT).unwrap();
    let hops = |tuning: Tuning| {
        let host = |rank: usize| job.network.host_of(Peer(rank as u32)).unwrap();
        let of_rank = |rank: usize| -> usize {
            let call = unbacked_call(Family::Bcast, 8);
            // SAFETY: the schedule is never run.
            let schedule = unsafe { Schedule::new(&call, &job.team(rank, &tuning)) }.unwrap();
            let hops = |step: &Step| match step {
                Step::Send(Member::Local(to), ..) => {
                    job.network.shares(host(rank), host(*to)).count()
                }
                _ => 0,
            };
            schedule.steps().iter().map(hops).sum()
        };
        (0..16).map(of_rank).sum::<usize>()
    };
    let binomial = hops(Tuning::from_iter([(Family::Bcast, Algorithm::Tree)]));
    assert!(hops(Tuning::default()) * 5 <= binomial * 4, "{} {binomial}", hops(Tuning::default()));
}

#[test]
fn a_long_allgather_among_too_many_ranks_to_estimate_keeps_the_ring() {
    let (job, tuning) = (job("torus-16", 65, &Config::default()), Tuning::default());
    let call = unbacked_call(Family::Allgather, job.size() << 10);
    // SAFETY: the schedule is never run.
    let schedule = unsafe { Schedule::new(&call, &job.team(0, &tuning)) }.unwrap();
    let is_block = |step: &&Step| matches!(step, Step::Send(_, data, _) if data.size() == 1 << 10);
    assert_eq!(schedule.steps().iter().filter(is_block).count(), job.size() - 1);
}

#[test]
fn a_team_that_the_fabric_does_not_join_has_no_estimates() {
    let job = job("moonshot-12", 1, &Config { srio: false, ..Config::default() });
    let call = unbacked_call(Family::Allreduce, MIB);
    assert!(job.team(0, &Tuning::default()).estimates(&call).is_none());
    // SAFETY: only this thread has it.
    let fabric = Box::leak(unsafe { Fabric::without_job(job.network, &Costs::DEFAULT) }.into());
    // The last is of another job.
    assert!(Wiring::new(fabric, &[0, 1, 12].map(Peer)).is_none());
}
