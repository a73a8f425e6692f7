//! Long collectives over packed trees: the load on the links, and what a rank spends on them.

use k2mpi_core::coll::Step;
use k2mpi_core::coll::trees::HostMap;
use k2mpi_core::costs::Costs;
use k2mpi_core::{Peer, coll::Compute};

use super::wiring::{unbacked, unbacked_call};
use super::*;

const MIB: usize = 1 << 20;

/// A job with so many ranks on each node of a built-in fabric.
fn job(fabric: &str, each: usize, config: &Config) -> Job {
    let plan = plan(fabric);
    let nodes: Vec<_> = plan.topology().node_ids().flat_map(|node| vec![node; each]).collect();
    Job::new(&plan, &nodes, config).unwrap()
}

/// The load of the busiest link, in whole vectors on the slowest kind of link.
fn load(job: &Job, call: &Collective, bytes: usize) -> f64 {
    let slowest = job.network.links.iter().map(|link| link.rate).min().unwrap();
    job.busiest_link(call) * f64::from(slowest) / bytes as f64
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

#[test]
fn the_estimate_is_the_busiest_links_time_unless_the_processors_are_slower() {
    let (job, tuning) = (job("moonshot-12", 4, &Config::default()), Tuning::default());
    for family in [Family::Bcast, Family::Allreduce, Family::ReduceScatter] {
        let call = unbacked_call(family, 48 * MIB);
        let ratio = |rate| {
            let costs =
                Costs { copy_rate: rate, checksum_rate: rate, reduce_rate: rate, ..Costs::DEFAULT };
            let time = job.team(7, &tuning).multi_tree_time(&call, &costs).unwrap();
            time.as_secs_f64() * 1e6 / job.busiest_link(&call)
        };
        let [fast, slow] = [100_000, 100].map(ratio);
        assert!((1.0..1.2).contains(&fast) && slow > 5.0, "{family:?}: {fast}, {slow}");
    }
}

#[test]
fn a_team_that_the_fabric_does_not_join_has_no_trees() {
    let (job, tuning) =
        (job("moonshot-12", 1, &Config { srio: false, ..Config::default() }), Tuning::default());
    let call = unbacked_call(Family::Allreduce, MIB);
    assert_eq!(job.team(0, &tuning).multi_tree_time(&call, &Costs::DEFAULT), None);
    // The last is of another job.
    assert!(HostMap::new(&job.network, &[0, 1, 12].map(Peer)).is_none());
}
