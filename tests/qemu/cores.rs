//! Several ranks on a node, and several programs in a job.

use std::fs;

use k2mpi_tests::{Sandbox, cross};

use crate::firmware::{TEMPLATE, mpirun};

#[test]
fn c_nbody_matches_the_host_as_16_ranks_on_four_nodes() {
    let sandbox = Sandbox::new();
    sandbox.compile("examples/nbody.c");
    sandbox.cross_compile("firmware", "examples/nbody.c");
    let expected = sandbox.run("./nbody 40 2").succeeds();
    let job = mpirun(&sandbox, "cartridge -np 16 nbody.firmware 40 2").succeeds();
    assert_eq!(job.stdout, expected.stdout);
}

/// The m800's monitor has only TI's command, and its Hyperlink does not snoop.
#[test]
fn two_programs_share_nodes_and_keep_their_own_memory() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "tests/c/cores.c");
    let other = r#"mpicc -O1 -DNAME='"other"' "$REPOSITORY/tests/c/cores.c" -o second"#;
    sandbox.cross_run("firmware", other);
    let steps = "introduce globals messages windows";
    let programs = format!("-np 2 cores.firmware {steps} : -np 3 second {steps} linger");
    let job = mpirun(&sandbox, &format!("evm-pair --sim-board m800 --tag-output {programs}"));
    let job = job.succeeds();
    let mut lines = Vec::from_iter(job.stdout.lines());
    lines.sort();
    assert_eq!(
        lines,
        [
            "[1,0]<stdout>:rank 0 is cores from cores.firmware, program 0, on c1n1",
            "[1,1]<stdout>:rank 1 is cores from cores.firmware, program 0, on c1n1",
            "[1,2]<stdout>:rank 2 has lingered",
            "[1,2]<stdout>:rank 2 is other from second, program 1, on c1n1",
            "[1,3]<stdout>:rank 3 has lingered",
            "[1,3]<stdout>:rank 3 is other from second, program 1, on c1n2",
            "[1,4]<stdout>:rank 4 has lingered",
            "[1,4]<stdout>:rank 4 is other from second, program 1, on c1n2",
        ]
    );
}

/// Mainline's monitor has only PSCI, and starts cores in Hyp mode.
#[test]
fn each_rank_can_have_all_the_free_ddr_of_its_node() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "tests/c/cores.c");
    mpirun(&sandbox, "evm-pair --sim-board mainline -host c1n1:2 cores.firmware memory").succeeds();
}

#[test]
fn each_programs_log_is_decoded_with_its_own_file() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "sum.c",
        "#include <mpi.h>
         int main(void) {
             unsigned rank = 0, sum;
             MPI_Init(0, 0);
             MPI_Allreduce(&rank, &sum, 1, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
             return MPI_Finalize();
         }",
    );
    sandbox.cross_run("firmware", "mpicc sum.c -o sum");
    let job = mpirun(&sandbox, &format!("evm-pair -host c1n1 sum : -host c1n1 {TEMPLATE}"));
    let job = job.succeeds().prints("c1n1 is rank 1 of 2; the ranks add up to 1\n");
    job.says("INFO  rank 0 has met all 2 ranks\n").says("INFO  my rank is 1\n");
}

#[test]
fn a_rank_that_fails_on_another_core_is_named_and_ends_the_job() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "tests/c/crash.c");
    for (hosts, action, status, report) in [
        ("c1n1,c1n2:3", "recurse", 139, "c1n2: rank 3: bad access to 0x813FF"),
        ("c1n1:3", "abort", 7, "c1n1: rank 2 aborted the job"),
        ("c1n1:2", "leave", 1, "c1n1: rank 1: the program ended without finalising MPI"),
    ] {
        let job = mpirun(&sandbox, &format!("evm-pair -host {hosts} crash.firmware {action}"));
        job.exits_with(status).prints("about to").says(report);
    }
}

/// Spoils PSCI's command in the binary, so that this board's monitor knows neither.
#[test]
fn a_core_that_the_monitor_does_not_start_is_reported() {
    let mut program = fs::read(cross().join("programs/template")).unwrap();
    let words = program.as_chunks_mut().0.iter_mut();
    let commands = words.filter(|word| **word == 0x8400_0003_u32.to_le_bytes());
    assert_ne!(commands.map(|word| word[0] = 0xFF).count(), 0);
    let sandbox = Sandbox::new();
    sandbox.write("spoilt", program);
    let job = mpirun(&sandbox, "evm-pair --sim-board mainline -host c1n1:2 spoilt");
    job.exits_with(1).says("the boot monitor has not started core 1");
}

#[test]
fn k2mpi_image_places_programs_as_mpirun_does() {
    let line = format!("k2mpi image evm-pair {TEMPLATE} -n 1 -- a : -n 4 {TEMPLATE} -- b");
    Sandbox::new().run(line).succeeds().prints("c1n1.img: ranks 0, 1, 2\n./c1n2.img: ranks 3, 4\n");
}
