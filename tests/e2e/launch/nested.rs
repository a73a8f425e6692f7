//! Jobs that a rank of another job starts.

use super::{hosts_of, this_host, with_actor};

#[test]
fn a_job_within_a_virtual_one_runs_on_this_machine() {
    let sandbox = with_actor();
    // A rank that inherited this would print its transports.
    let outer = "mpirun --sim cartridge --mca btl_base_verbose 1 -np 1";
    for (inner, ranks) in [("mpirun -np 2", 2), ("env -u K2MPI_CONTROL", 1)] {
        let job = sandbox.run(format!("{outer} {inner} ./actor init say finalize"));
        assert_eq!(hosts_of(&job.succeeds().quietly()), vec![this_host(); ranks].join(" "));
    }
}

#[test]
fn a_nested_job_inherits_the_environment_but_not_the_outer_jobs_options() {
    let outer = "mpirun -np 1 --profile --mca coll_sm_priority 1 --mca routed_radix 2";
    let job = format!(
        "OMPI_MCA_btl_base_verbose=3 {outer} env OMPI_MCA_routed_radix=4 mpirun -np 1 env \
         | grep -e ^OMPI_MCA_ -e ^K2MPI_PROFILE"
    );
    assert_eq!(
        with_actor().run(job).succeeds().sorted_lines(),
        [
            "OMPI_MCA_btl_base_verbose=3",
            "OMPI_MCA_orte_app_num=0",
            "OMPI_MCA_orte_ess_num_procs=1",
            "OMPI_MCA_orte_num_nodes=1",
            "OMPI_MCA_routed_radix=4"
        ]
    );
}
