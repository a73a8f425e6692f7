//! Modules, and collectives that spare the links between them.

use k2mpi_model::Report;
use k2mpi_tests::Sandbox;

use super::{report_of, sandbox_with};

const MIB: u64 = 1 << 20;

/// The bytes on each link between the cartridges of moonshot-12, in both directions together.
fn between_cartridges(report: &Report) -> [u64; 2] {
    [["c1n1", "c4n1"], ["c4n1", "c7n1"]].map(|ends| {
        let is_it = |from: &str, to: &str| ends.contains(&from) && ends.contains(&to);
        let rows = report.links.iter().filter(|row| is_it(&row.from, &row.to));
        rows.map(|row| row.write_bytes + row.read_bytes).sum()
    })
}

#[test]
fn a_broadcast_crosses_each_link_between_cartridges_once() {
    let sandbox = sandbox_with(&["one_bcast"]);
    let carried = |job: &str| {
        between_cartridges(&report_of(&sandbox, &format!("--sim moonshot-12 {job}"), "checked"))
    };
    for job in [
        "-np 48 ./one_bcast 0",
        "-np 48 --bynode ./one_bcast 18 nonblocking",
        "-np 3 -host c4n2,c7n3,c1n4 ./one_bcast 1",
    ] {
        let bytes = carried(job);
        assert!(bytes.iter().all(|it| (MIB..=MIB * 105 / 100).contains(it)), "{job}: {bytes:?}");
    }
    let forced = "--mca coll_bcast_algorithm linear";
    let flat = carried(&format!("-np 3 -host c4n2,c7n3,c1n4 {forced} ./one_bcast 1"));
    assert!(flat[1] > 2 * MIB, "{flat:?}");
}

#[test]
fn the_hybrid_allgather_keeps_one_result_a_node_and_moves_less() {
    let sandbox = Sandbox::with("examples/hybrid_allgather.c");
    // Reads are left out: they are mostly diagonals polling, for as long as the job happens to take.
    let written = |options: &str, ints: u32, mode: &str, results: u32| -> u64 {
        let job = format!("--sim moonshot-12 -np 48 {options} ./hybrid_allgather {ints} {mode}");
        let expected = format!("keep {results} results of {} bytes, with 0 errors", 48 * 4 * ints);
        report_of(&sandbox, &job, &expected).links.iter().map(|row| row.write_bytes).sum()
    };
    // Long blocks go round a ring, which is hard to beat.
    for (ints, algorithm, gain) in [(256, "bruck", 5), (4096, "ring", 1)] {
        let hybrid = written("", ints, "", 12);
        let flat =
            written(&format!("--mca coll_allgather_algorithm {algorithm}"), ints, "flat", 48);
        assert!(gain * hybrid < flat, "{ints}: {hybrid} bytes against {flat}");
    }
}

#[test]
fn nested_collectives_give_the_right_answers() {
    let sandbox = sandbox_with(&["collectives"]);
    for placing in ["-np 7", "-np 9 --bynode"] {
        let job = format!("mpirun --sim moonshot-12 -host c4n1,c4n2,c1n3 {placing} ./collectives");
        sandbox.run(job).succeeds().prints("all checked").quietly();
    }
}

#[test]
fn a_module_is_a_cartridge_unless_the_topology_or_a_parameter_says_otherwise() {
    let sandbox = sandbox_with(&["modules"]);
    let job = "mpirun --sim moonshot-12 -host c7n1,c7n1,c7n2,c1n1 -np 4 ./modules";
    assert_eq!(
        sandbox.run(job).succeeds().sorted_lines(),
        [
            "0 0/1 0/1 0/1 0/0 0/1k2mpi://module 0/0",
            "2 0/3 0/3 0/2 0/0 0/3k2mpi://module 0/2k2mpi://node 0/0",
            "2 1/3 1/3 1/2 0/0 1/3k2mpi://module 1/2k2mpi://node 0/0",
            "2 2/3 2/3 0/1 0/0 2/3k2mpi://module 0/1k2mpi://node 0/0",
        ]
    );

    let modules = |job: &str| -> Vec<String> {
        let outcome = sandbox.run(format!("mpirun {job} ./modules")).succeeds();
        outcome.sorted_lines().iter().map(|line| line[..5].to_owned()).collect()
    };
    let cartridge = k2mpi_topology::Topology::load("cartridge").unwrap().to_json();
    let named = r#""name": "c1n3""#;
    sandbox.write("split.json", cartridge.replace(named, &format!(r#"{named}, "module": "io""#)));
    assert_eq!(modules("--sim split.json -np 4"), ["0 0/3", "0 1/3", "0 2/3", "1 0/1"]);
    assert_eq!(modules("-np 2"), ["0 0/2", "0 1/2"]);
    assert_eq!(modules("--mca msa_module_id 7 -np 1"), ["7 0/1"]);
}
