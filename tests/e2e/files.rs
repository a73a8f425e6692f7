//! MPI-IO. `tests/c/files.c` has the cases.

use k2mpi_tests::Sandbox;

const SOURCE: &str = "tests/c/files.c";

fn passes(cases: &str) {
    Sandbox::with(SOURCE).run(format!("mpirun -np 4 ./files {cases}")).succeeds().quietly();
}

#[test]
fn a_matrix_written_through_subarray_views_equals_the_one_written_serially() {
    let sandbox = Sandbox::with(SOURCE);
    for placement in ["", "--sim cartridge"] {
        sandbox.run(format!("mpirun {placement} -np 4 ./files subarray")).succeeds().quietly();
        for name in ["collective", "non-blocking", "independent"] {
            sandbox.run(format!("cmp serial {name} && rm {name}")).succeeds();
        }
    }
}

#[test]
fn gaps_are_kept_and_reads_stop_at_the_end() {
    passes("gaps");
}

#[test]
fn writers_of_neighbouring_bytes_keep_each_others_data() {
    passes("neighbours");
}

#[test]
fn short_runs_of_a_local_file_are_written_many_in_a_call() {
    let sandbox = Sandbox::with(SOURCE);
    let traced = "strace -ff -e trace=pwrite64,process_vm_readv -o calls ./files short_runs";
    sandbox.run(format!("mpirun -np 4 {traced}")).succeeds();
    sandbox.run("test $(cat calls.* | wc -l) -lt 1000").succeeds();
}

#[test]
fn short_runs_on_a_full_disk_give_an_error() {
    let job = "mount -t tmpfs -o size=64k none small && mpirun -np 4 ./files full_disk";
    Sandbox::with(SOURCE)
        .run(format!("mkdir small && unshare -rm sh -c '{job}'"))
        .succeeds()
        .quietly();
}

#[test]
fn a_file_can_pass_4_gib() {
    passes("large");
}

#[test]
fn the_shared_pointer_and_atomic_mode_order_ranks_on_one_node_or_several() {
    passes("shared atomic");
    Sandbox::with(SOURCE)
        .run("mpirun --sim cartridge -np 4 ./files shared atomic")
        .succeeds()
        .quietly();
}

#[test]
fn data_is_converted_to_external32_and_to_the_programs_own_form() {
    passes("representations");
}

#[test]
fn a_failure_has_its_class_on_every_rank() {
    let sandbox = Sandbox::with(SOURCE);
    sandbox.run("touch denied && chmod 0 denied").succeeds();
    // Root may read any file, unless it gives that up.
    let drop_privileges = match nix::unistd::geteuid().is_root() {
        true => "setpriv --bounding-set -dac_override,-dac_read_search",
        false => "",
    };
    sandbox.run(format!("mpirun -np 4 {drop_privileges} ./files errors")).succeeds().quietly();
}
