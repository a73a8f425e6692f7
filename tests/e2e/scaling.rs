//! Cost in proportion to the work, counted in instructions. `benchmarks/scaling.c` has the patterns.

use k2mpi_tests::Sandbox;

const SMALL: u64 = 300;

/// How many times the instructions ten times the work may take, if each step takes constant time.
const LINEAR: f64 = 11.5;
/// The same, if each step looks something up in a tree.
const LOG_LINEAR: f64 = 15.0;

/// The job whose first rank is counted. That rank must never wait, or its spinning would count too.
#[derive(Clone, Copy)]
enum Job {
    OneRank,
    /// With DMA memory.
    TwoNodes,
}

/// The instructions that each of `patterns` takes at `size`.
fn instructions(sandbox: &Sandbox, job: Job, size: u64, patterns: &str) -> Vec<f64> {
    let callgrind = "valgrind -q --tool=callgrind --toggle-collect=counted --dump-after=counted";
    let program = format!("./scaling {size} {patterns}");
    let first = format!("-np 1 {callgrind} --callgrind-out-file=at-{size} {program}");
    // The progress thread would take over a share of the work that depends on timing.
    let mpirun = "mpirun --mca osc_deputy_period 0";
    let line = match job {
        Job::OneRank => format!("{mpirun} {first}"),
        Job::TwoNodes => format!("{mpirun} --sim evm-pair --bynode {first} : -np 1 {program}"),
    };
    sandbox.run(line).succeeds();
    let total = |(part, _)| {
        let dump = sandbox.read(&format!("at-{size}.{part}"));
        dump.lines().find_map(|line| line.strip_prefix("totals: ")?.parse().ok()).unwrap()
    };
    (1..).zip(patterns.split(' ')).map(total).collect()
}

#[track_caller]
fn grow_by_at_most(most: f64, job: Job, patterns: &str) {
    let sandbox = Sandbox::with("benchmarks/scaling.c");
    let [small, large] = [SMALL, 10 * SMALL].map(|it| instructions(&sandbox, job, it, patterns));
    let ratios =
        patterns.split(' ').zip(large.iter().zip(small).map(|(large, small)| large / small));
    let ratios: Vec<_> = ratios.collect();
    assert!(ratios.iter().all(|(_, ratio)| (5.0..=most).contains(ratio)), "{ratios:.1?}");
}

#[test]
fn matching_costs_the_same_however_much_is_waiting() {
    grow_by_at_most(
        LINEAR,
        Job::OneRank,
        "tags tags-anysource posted posted-anysource anysource anytag probes",
    );
}

#[test]
fn a_cancel_costs_the_same_however_many_requests_there_are() {
    grow_by_at_most(LINEAR, Job::OneRank, "cancel cancel-sends");
}

#[test]
fn a_send_costs_the_same_however_many_are_in_flight() {
    grow_by_at_most(
        LINEAR,
        Job::OneRank,
        "issend bsend bsend-flush persistent partitioned isendrecv",
    );
}

#[test]
fn an_array_of_requests_is_drained_in_a_few_passes() {
    grow_by_at_most(LINEAR, Job::OneRank, "testall waitany waitsome");
}

#[test]
fn an_object_costs_the_same_however_many_there_are() {
    grow_by_at_most(LINEAR, Job::OneRank, "communicators iwrite");
    grow_by_at_most(LOG_LINEAR, Job::OneRank, "attributes alloc-mem");
}

#[test]
fn a_block_of_dma_memory_costs_the_same_however_many_there_are() {
    grow_by_at_most(LOG_LINEAR, Job::TwoNodes, "alloc-mem");
}

#[test]
fn every_pattern_gives_the_right_results_among_several_ranks() {
    let sandbox = Sandbox::with("benchmarks/scaling.c");
    let patterns = sandbox.run("./scaling").succeeds().sorted_lines().len();
    let job = sandbox.run(format!("mpirun -np 3 ./scaling {SMALL} $(./scaling | cut -d' ' -f1)"));
    assert_eq!(job.succeeds().sorted_lines().len(), patterns);
}
