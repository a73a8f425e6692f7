//! Faults that other MPI libraries have shipped. The checks are in the C programs.

use std::time::Duration;

use k2mpi_tests::Sandbox;

fn survives(case: &str, ranks: u32) {
    let sandbox = Sandbox::with("tests/c/field_faults.c");
    let job = sandbox.command(format!("mpirun -np {ranks} ./field_faults {case}"));
    job.deadline(Duration::from_secs(600)).run().succeeds().quietly();
}

fn is_portable(case: &str) {
    let sandbox = Sandbox::with("tests/c/portability.c");
    sandbox.run(format!("mpirun -np 2 ./portability {case}")).succeeds().prints("ok").quietly();
}

#[test]
fn a_million_short_messages_arrive_whole() {
    survives("short_messages", 2);
}

#[test]
fn misaligned_values_are_sent_reduced_and_accumulated() {
    is_portable("misaligned");
}

#[test]
fn arrays_of_padded_structs_arrive() {
    is_portable("structs");
}

#[test]
fn two_gibibytes_of_ints_arrive() {
    survives("huge_count", 2);
}

#[test]
fn senders_that_outrun_their_receiver_cost_bounded_memory() {
    survives("flood", 4);
}

#[test]
fn more_ranks_than_cores_do_not_spin_through_their_time_slices() {
    survives("barriers", 8);
}
