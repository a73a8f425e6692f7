//! Ranks and a modelled FPGA, which is cabled to c1n1 of a cartridge.

use k2mpi_tests::{Outcome, Sandbox};
use k2mpi_topology::Topology;

fn sandbox() -> Sandbox {
    let sandbox = super::sandbox_with(&["dsp/endpoint"]);
    sandbox.run(r#"cp "$REPOSITORY/examples/dsp/pipeline.json" fpga.json"#).succeeds();
    sandbox
}

fn mpirun(sandbox: &Sandbox, line: &str) -> Outcome {
    sandbox.run(format!("mpirun --sim fpga.json {line}"))
}

#[test]
fn every_node_gets_its_stream_whole_and_keeps_what_it_holds() {
    let sandbox = sandbox();
    sandbox.compile_kernels("tests/c/dsp/kernels.c");
    let job = "--sim-board m800 -np 4 ./endpoint stream reuse";
    mpirun(&sandbox, job).succeeds().prints("done").quietly();
    let job = "--dsp-image kernels.dsp -host c1n3 -np 1 ./endpoint kernel";
    mpirun(&sandbox, job).succeeds().prints("done").quietly();
}

#[test]
fn the_endpoint_records_what_it_is_sent() {
    let sandbox = sandbox();
    let job = "--sim-record fpga,record -host c1n2 -np 1 ./endpoint transfers";
    mpirun(&sandbox, job).succeeds().quietly();
    let record = sandbox.read("record");
    let first = "k2mpi-endpoint-record 1\nc1n2 nwrite_r 0x00001000 8192 0700000008000000";
    let last = "c1n2 swrite 0x00001000 16 090000000a0000000b0000000c000000\n\
                c1n2 doorbell 0xbeef\nc1n2 nread 0x00001004 12\n";
    assert!(record.starts_with(first) && record.ends_with(last), "{record}");
}

#[test]
fn a_file_is_streamed_to_its_last_byte() {
    let sandbox = sandbox();
    sandbox.write("samples", ["a".repeat(4224), "b".repeat(4224), "c".repeat(301)].concat());
    for node in ["c1n1", "c1n3"] {
        let job = format!("--sim-stream fpga,samples -host {node} -np 1 ./endpoint file");
        let blocks = "4224 bytes of a\n4224 bytes of b\n301 bytes of c\ndone\n";
        assert_eq!(mpirun(&sandbox, &job).succeeds().stdout, blocks);
    }
    mpirun(&sandbox, "--sim-stream fpga,samples -np 1 ./endpoint end").succeeds().prints("done");
}

#[test]
fn overruns_and_mistakes_are_reported() {
    let sandbox = sandbox();
    mpirun(&sandbox, "--sim-stream-rate 1m -np 2 ./endpoint overrun").succeeds().prints("done");
    mpirun(&sandbox, "--sim-stream-rate 1 -np 1 ./endpoint cancel mistakes").succeeds();
    for (options, cause) in [
        ("--sim-stream adc,fpga.json", "no endpoint is called adc, only fpga"),
        ("--sim-stream fpga:64,fpga.json", "from 0 to 63"),
        ("--sim-stream fpga,absent", "cannot read absent"),
        ("--sim-stream fpga,fpga.json --sim-record fpga,./fpga.json", "would be lost"),
        ("--sim-stream-rate 0", "bytes a second"),
    ] {
        mpirun(&sandbox, &format!("{options} -np 1 ./endpoint")).fails_with(cause);
    }
}

#[test]
fn a_stream_goes_on_round_a_cut_and_hides_no_damage() {
    let sandbox = sandbox();
    let job = "--sim-cut srio,c1n1,c1n2,100k --sim-report report -host c1n2 -np 1 ./endpoint cut";
    mpirun(&sandbox, job).succeeds().prints("done");
    let report: k2mpi_model::Report = sandbox.read_json("report");
    assert!(
        report.link(k2mpi_model::LinkKind::Srio, "c1n3", "c1n2").unwrap().write_bytes > 100_000
    );
}

#[test]
fn the_blocks_that_came_before_an_endpoint_was_cut_off_are_delivered() {
    let job = "--sim-cut srio,c1n1,fpga,500k --sim-stream-rate 1m --mca btl_fabric_patience 0 \
               -np 1 ./endpoint cut_off";
    let outcome = mpirun(&sandbox(), job).fails_with("may yet write").prints("3 received");
    assert!(!outcome.stderr.contains("routed round"), "{}", outcome.stderr);
}

#[test]
fn the_stream_of_a_rank_that_has_died_is_stopped() {
    let sandbox = sandbox();
    let run =
        |case| mpirun(&sandbox, &format!("--sim-state state -host c1n2 -np 1 ./endpoint {case}"));
    run("die").fails_with("SIGABRT");
    run("idle").succeeds();
}

#[test]
fn an_endpoint_is_discovered_and_passes_the_doctor() {
    let sandbox = Sandbox::new();
    let file = k2mpi_tests::repository().join("examples/dsp/pipeline.json").display().to_string();
    let found = sandbox.run(format!("k2mpi topo discover --sim '{file}'")).succeeds().quietly();
    let found =
        Topology::parse("the output", found.stdout.replace("endpoint64", "fpga").as_bytes());
    assert_eq!(found.unwrap().wiring(), Topology::load(&file).unwrap().wiring());
    sandbox.run(format!("k2mpi provision --sim '{file}' --sim-state state")).succeeds();
    sandbox.run("k2mpi doctor --sim-state state").succeeds();
    let doctor = sandbox.run("k2mpi doctor --sim-state state --sim-cut srio,c1n1,fpga");
    doctor.exits_with(1).prints("SRIO port 2, to fpga port 0, is down");
}
