//! Jobs that run, and jobs that are refused.

use k2mpi_tests::Sandbox;
use k2mpi_topology::Topology;

use super::sandbox_with;

/// A sandbox with nbody, and what that prints on one rank.
fn nbody(arguments: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::with("examples/nbody.c");
    let alone =
        sandbox.run(format!("./nbody {arguments}")).succeeds().prints("checksum").stdout.clone();
    (sandbox, alone)
}

#[test]
fn nbody_gives_the_one_rank_result() {
    let (sandbox, alone) = nbody("1000");
    for job in [
        "--sim cartridge --mca btl self,hlink -np 4 -host c1n1,c1n2,c1n3,c1n4",
        "--sim moonshot-12 --mca btl self,srio -np 12",
    ] {
        let outcome = sandbox.run(format!("mpirun {job} ./nbody 1000")).succeeds().quietly();
        assert_eq!(outcome.stdout, alone);
    }
}

#[test]
fn the_result_depends_on_neither_the_seed_nor_the_interrupts() {
    let (sandbox, alone) = nbody("200");
    for seed in 1..=6 {
        let waking =
            format!("--mca btl_hlink_interrupts {0} --mca btl_srio_doorbells {0}", seed % 2);
        let job = format!("--sim moonshot-12 --sim-seed {seed} {waking}");
        let line = format!("mpirun {job} --mca btl ^tcp -np 12 ./nbody 200");
        assert_eq!(sandbox.run(line).succeeds().quietly().stdout, alone);
    }
}

#[test]
fn a_job_runs_on_every_node_of_every_built_in_topology() {
    let (sandbox, alone) = nbody("360 2");
    for name in Topology::builtin_names() {
        let ranks = Topology::load(name).unwrap().nodes().len();
        let line =
            format!("mpirun --sim {name} --mca btl self,hlink,srio -np {ranks} ./nbody 360 2");
        assert_eq!(sandbox.run(line).succeeds().stdout, alone, "on {name}");
    }
}

#[test]
fn four_ranks_share_each_soc() {
    let sandbox = sandbox_with(&["all_pairs"]);
    for (job, ranks) in
        [("cartridge --mca btl self,hlink", 16), ("moonshot-12 --mca btl self,sm,srio", 48)]
    {
        let outcome = sandbox.run(format!("mpirun --sim {job} -np {ranks} ./all_pairs 40000"));
        assert_eq!(outcome.succeeds().quietly().sorted_lines(), vec!["checked 74564"; ranks]);
    }
}

#[test]
fn ranks_fill_the_nodes_evenly_in_file_order() {
    let sandbox = Sandbox::with("examples/hello.c");
    let outcome = sandbox.run("mpirun --sim cartridge -np 8 ./hello").succeeds().quietly();
    let expected = (0..8).map(|rank| format!("Hello from rank {rank} of 8 on c1n{}", 1 + rank / 2));
    assert_eq!(outcome.sorted_lines(), Vec::from_iter(expected));
}

#[test]
fn an_unreachable_peer_is_named() {
    let sandbox = sandbox_with(&["stream"]);
    let job = "mpirun --sim moonshot-12 --mca btl self,hlink -host c1n1,c4n1 -np 2 ./stream 1 8";
    let outcome = sandbox.run(job).fails_with("is unreachable");
    outcome.says("on c4n1").says("on c1n1").says("hlink");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("broken.json", "{\"cartridges\": [\n  {\"name\": \"c1\", \"nodes\": [");
    for (options, cause) in [
        ("--sim broken.json", "broken.json:2:"),
        ("--sim cartrige", "cartridge"),
        ("--sim cartridge -host c9n9", "no node called \"c9n9\""),
        ("--sim cartridge --sim-cut srio,c1n1,c1n3", "no srio link joins c1n1 and c1n3"),
        ("--sim cartridge --sim-cut srio,c1n1,nowhere", "no node called \"nowhere\""),
        ("--sim cartridge --sim-cut usb,c1n1,c1n2", "srio or hyperlink"),
        ("--sim cartridge --sim-cut srio,c1n1", "its two ends"),
        ("--sim cartridge --sim-cut srio,c1n1,c1n2,soon", "\"soon\" is not a number of bytes"),
        ("--sim cartridge --sim-cut srio,c1n1,c1n2,1k,long", "\"long\" is not a time"),
        ("--sim cartridge --sim-cut srio,c1n1,c1n2,1k,0ms", "\"0ms\" is not a time"),
        ("--sim cartridge --sim-cut srio,c1n1,c1n2,1k,1s,1", "nothing follows TIME"),
        ("--sim cartridge --sim-cut srio,c1n1:x,c1n2", "\"x\" in c1n1:x is not a port"),
        ("--sim cartridge --sim-cut srio,c1n1:9,c1n2", "joins port 9 of c1n1 and c1n2"),
        ("--sim cartridge --sim-fail nowhere", "no node called \"nowhere\""),
        ("--sim cartridge --sim-fail c1n2,c1n3", "\"c1n3\" is not a number of seconds"),
        ("--sim cartridge --sim-fail c1n1,2", "c1n1 runs a rank"),
        ("--sim cartridge --sim-report missing/report.json", "cannot write the report"),
        ("--sim cartridge --topology cartridge", "--topology is for real boards"),
        ("--sim cartridge --without c1n1 -host c1n1", "both wanted and left out"),
        ("--sim-report report.json", "--sim"),
        ("--sim-state empty", "holds no virtual cluster"),
    ] {
        sandbox.run(format!("mpirun {options} -np 1 touch ran")).fails_with(cause);
        assert!(!sandbox.path("ran").exists(), "{options}");
    }
    sandbox.run("mpirun --sim cartridge -np 4 ./absent").fails_with("./absent");
}

#[test]
fn bad_fabric_settings_are_named() {
    let sandbox = sandbox_with(&["stream"]);
    let job = "mpirun --sim cartridge --mca btl_fabric_ring_size 3000 -np 2 ./stream 1 8";
    sandbox.run(job).fails_with("3000").says("power of two");
}

#[test]
fn jobs_work_whichever_way_the_unconfirmed_behaviours_go() {
    let sandbox = sandbox_with(&["all_pairs"]);
    let names = k2mpi_model::Behaviour::ALL.iter().map(ToString::to_string).collect::<Vec<_>>();
    for behaviours in names.iter().chain([&names.join(",")]) {
        let options = format!("--sim cartridge --sim-behaviour {behaviours} --mca btl ^tcp");
        let outcome = sandbox.run(format!("mpirun {options} -np 4 ./all_pairs 400000"));
        assert_eq!(outcome.succeeds().quietly().sorted_lines(), ["checked 505637"; 4]);
    }
}

#[test]
fn all_pairs_on_a_ring_of_switches_with_wide_ids_and_unlike_nodes() {
    let sandbox = sandbox_with(&["all_pairs"]);
    let line = format!(
        "mpirun --sim '{}' --mca btl ^tcp -np 5 ./all_pairs 400000",
        super::switch_ring().display()
    );
    assert_eq!(sandbox.run(line).succeeds().quietly().sorted_lines(), ["checked 505637"; 5]);
}
