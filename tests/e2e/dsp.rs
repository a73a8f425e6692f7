//! Kernels on the DSPs of virtual SoCs.

use std::fmt::Write;

use k2mpi_dsp::layout;
use k2mpi_model::Report;
use k2mpi_tests::{Outcome, Sandbox};

pub fn sandbox_with(program: &str) -> Sandbox {
    let sandbox = Sandbox::with(&format!("tests/c/dsp/{program}.c"));
    sandbox.compile_kernels("tests/c/dsp/kernels.c");
    sandbox
}

pub fn mpirun(sandbox: &Sandbox, job: &str) -> Outcome {
    sandbox.run(format!("mpirun --sim evm-pair --dsp-image kernels.dsp {job}"))
}

fn dsp_bytes(sandbox: &Sandbox) -> Vec<u64> {
    let report: Report = sandbox.read_json("report");
    report.nodes.iter().flat_map(|node| node.dsp_bytes).collect()
}

#[test]
fn the_c_library_has_the_ranks_layout() {
    use k2mpi_k2h::dsp_edma::{CHANNELS as EDMA_CHANNELS, SETS as EDMA_SETS};
    use layout::*;
    macro_rules! constants {
        ($($name:ident)+) => { [$((stringify!($name), $name as usize)),+] };
    }
    let mut source = String::from("#include <channel.h>\n");
    let mut check = |what: String, value| {
        writeln!(source, "_Static_assert({what} == {value}, \"{what}\");").unwrap();
    };
    for (structure, field, offset) in FIELDS {
        check(format!("offsetof({structure}, {field})"), *offset);
    }
    for (name, value) in constants!(
        FORMAT SLOTS NAME_BYTES ARGUMENT_BYTES MAX_BUFFERS MAX_MESSAGES MAX_LAUNCHES DOORBELL POLL IPC QUEUE LAUNCH
        RESULT DONE UNKNOWN CRASH SEND RECEIVE STAGE PRINT FAIL FOR_MESSAGE FOR_CORES TEXT_BYTES
        EDMA_CHANNELS EDMA_SETS
    ) {
        check(format!("K2DSP_{name}"), value);
    }
    source += "#include <mpi.h>\n";
    for name in ["ANY_SOURCE", "ANY_TAG", "PROC_NULL"] {
        writeln!(source, "_Static_assert(K2DSP_{name} == MPI_{name}, \"{name}\");").unwrap();
    }
    let sandbox = Sandbox::new();
    sandbox.write("layout.c", source);
    sandbox.run(r#"k2mpi cc --dsp --sim -fsyntax-only -I"$TREE/include" layout.c"#).succeeds();
}

#[test]
fn nbody_on_32_dsps_matches_the_a15s() {
    let sandbox = Sandbox::with("examples/nbody.c");
    sandbox.compile_kernels("examples/dsp/kernels.c");
    let expected = sandbox.run("./nbody 512 2").succeeds();
    sandbox.run(r#"mpicc -O1 -DON_DSPS "$REPOSITORY/examples/nbody.c" -o on_dsps -lm"#).succeeds();
    for ranks in [4, 11] {
        let options =
            format!("--sim cartridge --sim-report report --dsp-image kernels.dsp -np {ranks}");
        let job = sandbox.run(format!("mpirun {options} ./on_dsps 512 2")).succeeds().quietly();
        assert_eq!(job.stdout, expected.stdout);
        // Each of three kernels has a core write two lines to report, and with four ranks 16 forces.
        let least = 3 * (256 + if ranks == 4 { 16 * 24 } else { 0 });
        assert_eq!(dsp_bytes(&sandbox).iter().filter(|&&bytes| bytes >= least).count(), 32);
    }
}

#[test]
fn a_gateway_takes_no_cores_from_the_ranks_beside_it() {
    let sandbox = Sandbox::new();
    sandbox.compile_kernels("examples/dsp/kernels.c");
    sandbox.run(r#"mpicc -O1 -DON_DSPS "$REPOSITORY/examples/nbody.c" -o on_dsps -lm"#).succeeds();
    let job = r#"mpirun --sim "$REPOSITORY/tests/topologies/two-islands.json" --sim-report report \
        --mca btl ^tcp --dsp-image kernels.dsp -host h1,g1,g2,s1 -np 4 ./on_dsps 512 2"#;
    sandbox.run(job).succeeds().quietly();
    assert_eq!(dsp_bytes(&sandbox).iter().filter(|&&bytes| bytes > 0).count(), 32);
}

#[test]
fn every_signal_works_with_the_rings_in_either_memory() {
    let sandbox = sandbox_with("coherence");
    for (signal, memory, ranks) in
        [("poll", "ddr", 1), ("ipc", "msmc", 2), ("queue", "ddr", 4), ("queue", "msmc", 1)]
    {
        let options = format!("--mca dsp_signal {signal} --mca dsp_channel_memory {memory}");
        let job =
            mpirun(&sandbox, &format!("{options} --mca dsp_cores 2-6 -np {ranks} ./coherence"));
        assert_eq!(job.succeeds().quietly().sorted_lines(), vec!["coherent"; ranks]);
    }
}

#[test]
fn bytes_go_from_dsp_to_dsp_with_no_copy() {
    let sandbox = sandbox_with("traffic");
    let direct = [
        "bcast 0: 1 direct",
        "bcast 1: 0 direct",
        "kernels 0: 2 direct",
        "kernels 1: 2 direct",
        "put 0: 1 direct",
        "put 1: 0 direct",
        "send 0: 1 direct",
        "send 1: 0 direct",
    ];
    let traffic = |btl: &str, memories: &str| {
        let options =
            format!("--mca btl self,{btl} --mca dsp_cores 0-1 --mca coll_bcast_algorithm tree");
        mpirun(&sandbox, &format!("{options} -np 2 ./traffic {memories}")).succeeds().quietly()
    };
    for (btl, memories) in [
        ("hlink", "ddr ddr"),
        ("hlink", "msmc ddr"),
        ("hlink", "registered registered"),
        ("hlink,srio", "ddr ddr"),
        ("srio", "ddr msmc"),
        ("srio", "registered registered"),
    ] {
        assert_eq!(traffic(btl, memories).sorted_lines(), direct, "{btl}, {memories}");
    }
    traffic("tcp", "msmc ddr").prints("kernels 1: 0 direct\n");
}

#[test]
fn kernels_pass_messages_while_their_ranks_make_no_call() {
    let job = mpirun(&sandbox_with("unattended"), "-np 2 ./unattended");
    assert_eq!(job.succeeds().quietly().sorted_lines(), ["played", "played", "started", "started"]);
}

#[test]
fn each_mistake_is_named_and_the_rank_goes_on() {
    let sandbox = sandbox_with("mistakes");
    for signal in ["ipc", "queue"] {
        mpirun(&sandbox, &format!("--mca dsp_signal {signal} -np 1 ./mistakes"))
            .succeeds()
            .prints("went on");
    }
}

#[test]
fn a_core_that_hangs_is_named_and_restarted() {
    let job = "--mca dsp_timeout 8 --mca dsp_cores 0 -np 1 ./mistakes hang";
    mpirun(&sandbox_with("mistakes"), job).succeeds().prints("went on");
}

#[test]
fn a_job_that_cannot_have_dsps_is_told_why() {
    let sandbox = Sandbox::with("examples/dsp/scale.c");
    sandbox.compile_kernels("examples/dsp/kernels.c");
    for (options, cause) in [
        ("-np 1", "this rank has no DSPs"),
        ("--sim evm-pair -np 2", "give mpirun --dsp-image FILE"),
        ("--sim evm-pair -np 2 --dsp-image absent", "cannot use the DSP image"),
        ("--sim evm-pair -np 2 --dsp-image scale", "not made by this version's `k2mpi cc --dsp`"),
        ("--sim evm-pair -np 2 --mca dsp_cores 7-8", "dsp_cores names DSP 8"),
        ("--sim evm-pair -np 4 --mca dsp_cores 0 --dsp-image kernels.dsp", "this rank has 0"),
    ] {
        sandbox.run(format!("mpirun {options} ./scale")).fails_with(cause);
    }
}

#[test]
fn a_rank_that_starts_no_kernel_starts_no_core() {
    let sandbox = sandbox_with("coherence");
    sandbox.compile("examples/hello.c");
    mpirun(&sandbox, "--sim-report report -np 2 ./hello").succeeds();
    assert_eq!(dsp_bytes(&sandbox), [0; 16]);
}

#[test]
fn jobs_on_a_kept_cluster_keep_off_each_others_cores() {
    let sandbox = sandbox_with("coherence");
    sandbox.compile("tests/c/dsp/unattended.c");
    let job = |rest: &str| {
        format!("mpirun --sim evm-pair --sim-state lab --dsp-image kernels.dsp {rest}")
    };
    // With no progress thread, this one keeps its core until it is ended.
    let first = sandbox.spawn_until(
        job("--mca dsp_cores 0 --mca osc_deputy_period 0 -np 2 ./unattended"),
        "started",
        2,
    );
    sandbox.run(job("-np 2 ./coherence")).fails_with("another program is using DSP 0");
    sandbox.run(job("--mca dsp_cores 1 -np 2 ./coherence")).succeeds();
    drop(first);
    sandbox.run(job("--mca dsp_cores 0 -np 2 ./coherence")).succeeds();
}
